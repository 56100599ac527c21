"""From a request to a plan, when the rows are functionals."""

import dataclasses
import time

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.functionals import Functionals
from wellposed.data.rows import Array, Points
from wellposed.engines.base import Engine
from wellposed.engines.cpu.threads import blas_threads
from wellposed.fitting import Plan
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
    """The choice's data has each block divided by its size and noise, so that one penalty suits all rows."""
    began, budget, data = time.monotonic(), request.time_budget, data.in_memory()
    _check(request)
    data = dataclasses.replace(data, X=(X := Functionals.of(data.X).merged()))
    kernel, penalty, noise, signal = request.kernel, request.penalty, np.ones(len(X)), None
    if request.needs_search or validate:
        sizes.check_search_fits(len(X), data, engine)
        with blas_threads(1):
            guess, signal = FunctionalSearch(request, data, engine, began + SEARCH_SHARE * budget).run()
        kernel = guess.kernel
        if penalty is None and request.solver.needs_penalty:
            ridges = guess.ridge * (noise if guess.factors is None else guess.factors[X.blocks]) + LEAST_RIDGE
            ridge = ridges[X.are_values.argmax()]  # The penalty is that of any plain values.
            noise, penalty = ridges / ridge, float(ridge * _typical(kernel, X) / len(X))
    assert isinstance(kernel, Kernel)
    penalty, scales = 0.0 if penalty is None else penalty, 1 / np.sqrt(block_sizes(kernel, X) * noise)
    data = Dataset(X * scales, data.targets() * scales[:, None], data.weights)
    stopping, rows = choose_stopping(request, penalty, data)
    seconds = (1 - SEARCH_SHARE * request.needs_search) * budget
    plan = dataclasses.replace(request, precision=FLOAT64).plan(
        kernel,
        penalty,
        _centers(request, kernel, penalty, rows, engine, seconds),
        solver=request.solver,
        stopping=dataclasses.replace(stopping, deadline=began + budget),
        verbose=request.verbose,
    )
    if type(plan.solver) is Fastest:
        plan = dataclasses.replace(plan, solver=_solver(plan, X, engine))
    variances = None if signal is None else (signal, signal * penalty * len(X) * X.are_values.any())
    return Choice(plan, rows, penalty, Findings(variances=variances))


def _typical(kernel: Kernel, X: Functionals) -> float:
    return float(kernel.diagonal(X.points[:: 1 + len(X.points) // 256]).mean())


def _check(request: Request) -> None:
    if not request.loss.quadratic:
        raise ValueError(f"Functionals and gradients are fitted with the squared loss, not {request.loss!r}.")
    terms = request.kernel.leaves if isinstance(request.kernel, Kernel) else []
    if any(term.has_auto and getattr(term, "linear_map", None) is not None for term in terms):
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


def _solver(plan: Plan, X: Functionals, engine: Engine) -> Solver:
    """The automatic solver, with two exceptions that its cost model does not know."""
    if plan.stopping.held_out:
        return Falkon()
    # Below these penalties it would take an eigendecomposition, or raise the penalty.
    if plan.centers is None:
        size, least, most = len(X), 10 * LEAST_RIDGE / len(X), _MOST_REFINED_ROWS
    else:
        size, least, most = plan.centers.shape[0], _LEAST_PENALTY, 3 * _SPANNING_CENTERS
    if (
        np.max(plan.penalty) < least * _typical(plan.kernel, X)
        and size <= most
        and engine.holds(24 * size**2)
    ):
        return Refined()
    # With several rows at each point, products are so cheap that a modest preconditioner wins.
    if plan.centers is None and size > max(_MOST_DIRECT_ROWS, 3 * len(X.points)):
        in_memory = most_centers(lambda count: engine.basis_bytes(count, np.float64), engine.memory / 2)
        return Falkon(min(_LANDMARKS, in_memory))
    return plan.solver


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
            # Derivatives magnify what little they miss, so more are added. The basis drops any excess.
            return np.vstack([few, Uniform().select(points, wanted._replace(n_centers=2 * len(few)))])
    return (request.centers if isinstance(request.centers, Selector) else Uniform()).select(points, wanted)
