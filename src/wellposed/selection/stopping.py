"""What ends a fit: held-out rows, a count of iterations, or a tolerance."""

from typing import NamedTuple

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array
from wellposed.parameters import is_auto
from wellposed.problems.learning import LearningProblem
from wellposed.selection.settings import Settings
from wellposed.selection.sizes import rows_with_weight
from wellposed.solvers import Falkon, Solver
from wellposed.solvers.driver import DEFAULT_TOL
from wellposed.solvers.stopping import BestIterate, Watch

# With no penalty the error is a relative residual, and the solution can be far off while that is small.
_UNPENALIZED_TOL = 1e-8
# Without refinement in float64, rounding often leaves more than the usual tolerance.
_FLOAT32_TOL = 1e-2
_LEAST_CENTERED_SHARE = 0.1


class Stopping(NamedTuple):
    early: bool  # Held-out rows choose the iterate.
    counted: bool  # Iterate `max_iter` is the answer.
    max_iter: int | None
    tol: float

    @classmethod
    def of(cls, settings: Settings, data: Dataset) -> "Stopping":
        solver, max_iter = Falkon() if is_auto(settings.solver) else settings.solver, settings.max_iter
        name, early = type(solver).__name__, settings.early_stopping
        default = _FLOAT32_TOL if settings.precision == "float32" else DEFAULT_TOL
        tol = default if settings.tol is None else settings.tol
        if not solver.iterative:
            if early and not (is_auto(early) or isinstance(solver, Falkon)):
                raise ValueError(f"early_stopping=True needs an iterative solver, but {name} takes one step.")
            return cls(not is_auto(early) and bool(early), False, max_iter, tol)
        penalized = solver.converges and bool(np.all(np.asarray(settings.penalty) > 0))
        if is_auto(early):
            early = not penalized
            if early and rows_with_weight(data) < 2:
                return cls(False, True, max_iter or solver.patience, 0.0)
        elif not early and max_iter is not None:
            return cls(False, True, max_iter, settings.tol or 0.0)
        if not (early or solver.converges):
            raise ValueError(f"With early_stopping=False, nothing would stop {name}. Set max_iter.")
        if not penalized and (early or settings.tol is None):
            tol = _UNPENALIZED_TOL
        return cls(bool(early), False, max_iter, tol)


def held_out_watch(problem: LearningProblem, held_out: Dataset, solver: Solver, settings: Settings) -> Watch:
    """Keeps, for each output, the iterate with the least squared error; or for all, the best `scoring`."""
    units = problem.scale**2 / held_out.n_outputs
    targets, shares = held_out.targets(), held_out.row_weights() / held_out.moments.total_weight
    # The smaller set is prepared as the centres. A solver that promises little memory caches nothing.
    swapped = not solver.needs_factor and problem.centers.shape[0] > held_out.n_rows
    X, Z = (problem.centers, held_out.X) if swapped else (held_out.X, problem.centers)
    cache_bytes = problem.cache_bytes // 4 if solver.needs_factor else 0
    matrix = problem.engine.matrix(problem.kernel, X, Z, problem.precision, cache_bytes=cache_bytes)

    def score(x: Array, misfit: Array) -> Array:
        model = problem.model(x)
        values = (matrix.adjoint if swapped else matrix.product)(model.coefficients / problem.scale)
        predictions = values * problem.scale + model.intercept
        if settings.scoring is not None:
            return np.full(len(units), settings.scoring(predictions, held_out) / units.sum())
        return shares @ ((predictions - targets) / problem.scale) ** 2

    return BestIterate(
        problem, units, score, solver.patience, DEFAULT_TOL if settings.tol is None else settings.tol
    )


def tolerable_blur(problem: LearningProblem, solver: Solver, stopping: Stopping) -> float:
    """The size of the eigenvalues that rounding may blur without changing the answer. Zero if unknown."""
    share = solver.resolution(stopping.max_iter or solver.default_max_iter)
    if share == 0 or not (stopping.early or stopping.counted):
        return 0.0
    # Centring takes away most of a wide kernel, and none of its error.
    if (left := _centered_share(problem)) < _LEAST_CENTERED_SHARE:
        return 0.0
    # In a basis of features, an error moves the answer by the square root of the eigenvalue that it makes.
    margin = 0.01 if solver.needs_factor and not problem.dual else 1.0
    return margin * share * left * problem.mean_diagonal


def _centered_share(problem: LearningProblem) -> float:
    """The share of the kernel's trace that is left to learn from, once the intercept has taken its own."""
    if not problem.fit_intercept:
        return 1.0
    K = problem.kernel(problem.data.sample(64, problem.rng(9)).in_memory().X)
    return float(1 - K.mean() / trace) if (trace := K.diagonal().mean()) > 0 else 0.0
