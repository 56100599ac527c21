"""Stopping an iteration early: the rows that choose its iterate, and the arithmetic that it can afford."""

import numpy as np

from wellposed.data.rows import Array
from wellposed.fitting.plan import Stopping
from wellposed.problems.learning import LearningProblem
from wellposed.solvers import Solver
from wellposed.solvers.stopping import BestIterate, Watch

_LEAST_CENTERED_SHARE = 0.1


def held_out_watch(problem: LearningProblem, solver: Solver, stopping: Stopping) -> Watch:
    """Keeps, for each output, the iterate with the least squared error; or for all, the best `scoring`."""
    held_out = stopping.held_out
    assert held_out is not None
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
        if stopping.scoring is not None:
            return np.full(len(units), stopping.scoring(predictions, held_out) / units.sum())
        return shares @ ((predictions - targets) / problem.scale) ** 2

    return BestIterate(problem, units, score, solver.patience, stopping.least_gain)


def in_tolerable_precision(problem: LearningProblem, solver: Solver, stopping: Stopping) -> LearningProblem:
    """An iteration that stops early may use float32, which blurs only eigenvalues that it never reaches."""
    ignored = _ignored_eigenvalues(problem, solver, stopping)
    rounds = ignored > 0 or (problem.policy.insists_on_float32 and not solver.holds_matrix)
    return problem.in_fastest_precision(ignored) if rounds else problem


def _ignored_eigenvalues(problem: LearningProblem, solver: Solver, stopping: Stopping) -> float:
    """The size of the eigenvalues that rounding may blur without changing the answer. Zero if unknown."""
    share = solver.resolution(stopping.max_iter or solver.default_max_iter)
    if share == 0 or not (stopping.held_out is not None or stopping.counted):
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
    K = problem.kernel(problem.data.sample(64, problem.rng("diagonal")).in_memory().X)
    return float(1 - K.mean() / trace) if (trace := K.diagonal().mean()) > 0 else 0.0
