"""From a request to a plan, when the rows are functionals."""

import dataclasses
import time
from typing import Any

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.functionals import Functionals
from wellposed.data.rows import Array, Points
from wellposed.engines.base import Engine
from wellposed.engines.cpu.threads import blas_threads
from wellposed.fitting import Stopping
from wellposed.fitting.memory import check_centers_fit
from wellposed.kernels import Kernel, Precomputed
from wellposed.parameters import is_auto
from wellposed.problems.precision import FLOAT64
from wellposed.selection import sizes
from wellposed.selection.centers import CenterRequest, PivotedCholesky, Selector, Uniform
from wellposed.selection.functionals.blocks import block_sizes
from wellposed.selection.functionals.likelihood import LEAST_RIDGE
from wellposed.selection.functionals.tuning import FunctionalSearch
from wellposed.selection.planning import Choice
from wellposed.selection.request import ALL_ROWS, Request
from wellposed.selection.stopping import choose_stopping
from wellposed.selection.tuning import SEARCH_SHARE, Findings
from wellposed.solvers import Falkon, Solver
from wellposed.solvers.costs import most_centers
from wellposed.solvers.direct import Refined
from wellposed.solvers.falkon import Fastest

# A few rows with this many points in all, as integrals have, are still fitted exactly.
_MOST_EXACT_POINTS = 2**15
# A smooth kernel in few features is often spanned by fewer centres than this.
_SPANNING_CENTERS = 1024
_MOST_REFINED_ROWS = 8192
_LEAST_PENALTY = 1e-13  # As a share of k(x, x).
# Set by the forces of benchmarks/functionals.py.
_MOST_DIRECT_ROWS, _LANDMARKS = 12_000, 2048


def choose_for_functionals(
    request: Request, data: Dataset, engine: Engine, *, validate: bool = False
) -> Choice:
    """The choice's data has each block divided by its noise, so that one penalty suits all the rows."""
    began, budget, data = time.monotonic(), request.time_budget, data.in_memory()
    _check(request)
    X = Functionals.of(data.X).merged()
    data, kernel, penalty, factors, signal = (
        Dataset(X, data.Y, data.weights),
        request.kernel,
        request.penalty,
        1.0,
        None,
    )
    if request.needs_search or validate:
        sizes.check_search_fits(len(X), data, engine)
        with blas_threads(1):
            guess, signal = FunctionalSearch(request, data, engine, began + SEARCH_SHARE * budget).run()
        kernel = guess.kernel
        if request.penalty is None:
            noise = (
                guess.ridge * (np.ones(len(X)) if guess.factors is None else guess.factors[X.blocks])
                + LEAST_RIDGE
            )
            # The penalty is that of the plain values, if there are any.
            ridge = noise[X.are_values.argmax()]
            factors, penalty = noise / ridge, float(ridge * kernel.diagonal(X.points[:256]).mean() / len(X))
    assert isinstance(kernel, Kernel)
    penalty = 0.0 if penalty is None or request.regularizes_by_stopping else penalty
    scales = 1 / np.sqrt(block_sizes(kernel, X) * factors)
    data = Dataset(X * scales, data.targets() * scales[:, None], data.weights)
    stopping, rows = choose_stopping(request, penalty, data)
    centers = _centers(
        request, kernel, penalty, rows, engine, (1 - SEARCH_SHARE * request.needs_search) * budget
    )
    plan = dataclasses.replace(request, precision=FLOAT64).plan(
        kernel,
        penalty,
        centers,
        solver=_solver(request, kernel, penalty, centers, rows, engine, stopping),
        stopping=dataclasses.replace(stopping, deadline=began + budget),
        verbose=request.verbose,
    )
    variances = None if signal is None else (signal, signal * penalty * len(X) * X.are_values.any())
    return Choice(plan, rows, penalty, Findings(variances=variances))


def _check(request: Request) -> None:
    if not request.loss.quadratic:
        raise ValueError(f"Functionals and gradients are fitted with the squared loss, not {request.loss!r}.")
    if any(
        getattr(leaf, "has_auto", False) and getattr(leaf, "linear_map", None) is not None
        for leaf in getattr(request.kernel, "leaves", ())
    ):
        raise ValueError(
            "With functionals or gradients, a kernel that has a linear_map needs numbers for its lengths."
        )
    if isinstance(request.kernel, Precomputed):
        raise ValueError(
            "Functionals and gradients need a kernel that can be evaluated, not a precomputed one."
        )
    if request.scoring or (request.needs_search and not is_auto(request.validation)):
        raise ValueError(
            "Functionals and gradients are tuned by the marginal likelihood, without validation or "
            "scoring. To choose by those, give GridSearchCV some kernels and penalties."
        )


def _solver(
    request: Request,
    kernel: Kernel,
    penalty: Any,
    centers: Points | None,
    data: Dataset,
    engine: Engine,
    stopping: Stopping,
) -> Solver:
    if type(request.solver) is not Fastest:
        return request.solver
    if stopping.held_out:
        return Falkon()
    n, size = data.n_rows, kernel.diagonal(data.X[:].points[:256]).mean()
    # Below these penalties the usual solvers would raise the penalty, or take an eigendecomposition.
    if centers is None:
        is_refined = np.max(penalty) * n < 10 * LEAST_RIDGE * size and n <= _MOST_REFINED_ROWS
    else:
        is_refined = np.max(penalty) < _LEAST_PENALTY * size and centers.shape[0] <= 3 * _SPANNING_CENTERS
    if is_refined and engine.holds(24 * (n if centers is None else centers.shape[0]) ** 2):
        return Refined()
    if centers is None and n > _MOST_DIRECT_ROWS and len(data.X[:].points) < n / 3:
        # Products are so cheap that iterating wins. The preconditioner's time grows as n · landmarks².
        in_memory = most_centers(lambda size: engine.basis_bytes(size, np.float64), engine.memory / 2)
        return Falkon(min(_LANDMARKS, in_memory))
    return request.solver


def _centers(
    request: Request, kernel: Kernel, penalty: float | Array, data: Dataset, engine: Engine, seconds: float
) -> Points | None:
    """None for the exact problem, and otherwise points."""
    X: Functionals = data.X[:]
    n_points, asked = len(X.points), sizes.given_count(request, ALL_ROWS)
    if asked is None:
        count = sizes.affordable_count(request, data, n_points, engine, seconds)
        rows_fit = sizes.affordable_count(request, data, len(X), engine, seconds) == len(X)
        exact = count == n_points or (rows_fit and n_points <= _MOST_EXACT_POINTS)
    else:
        count, exact = min(asked, n_points), asked >= len(X)
    exact = exact and isinstance(request.centers, int | None)
    check_centers_fit(None if exact else count, request.solver, data, engine)
    if exact or request.given_points is not None:
        return request.given_points
    points = Dataset.unlabeled(X.points)
    wanted = CenterRequest(
        count, kernel, float(np.mean(penalty)), engine, np.random.default_rng(request.seed)
    )
    if request.centers is None and count > _SPANNING_CENTERS:
        few = PivotedCholesky().select(points, wanted._replace(n_centers=_SPANNING_CENTERS))
        if few.shape[0] < _SPANNING_CENTERS:
            # Derivatives magnify what little they miss, so more are added. Redundant ones cost next to nothing.
            return np.vstack([few, Uniform().select(points, wanted._replace(n_centers=2 * len(few)))])
    return (request.centers if isinstance(request.centers, Selector) else Uniform()).select(points, wanted)
