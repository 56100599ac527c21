"""Running a plan with any loss that takes Newton steps."""

import dataclasses

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.engines.base import Engine
from wellposed.engines.cpu.threads import blas_threads
from wellposed.fitting.least_squares import pose
from wellposed.fitting.plan import Plan
from wellposed.problems.model import Model
from wellposed.problems.nystrom import NystromProblem
from wellposed.problems.smooth import SmoothProblem
from wellposed.solvers import Falkon, Result
from wellposed.solvers.base import Step
from wellposed.solvers.costs import newton_refresh_steps, nystrom_bytes
from wellposed.solvers.driver import DEFAULT_TOL, Journal, iterate
from wellposed.solvers.newton import Newton

# Newton's method needs a least penalty this many times that of least squares, to settle despite rounding.
_ROUNDING_MARGIN = 16
# With no penalty and redundant centres, rounding in the gradient alone can show an error near this.
_STALL_IS_ENOUGH = 0.01


def pose_smooth(plan: Plan, data: Dataset, engine: Engine) -> tuple[Newton, SmoothProblem]:
    centers = data.in_memory().X if plan.centers is None else plan.centers
    # Least squares judges what rounding can resolve, and so needs the penalty in its own units.
    unit, size = _ROUNDING_MARGIN * plan.loss.penalty_unit(data), centers.shape[0]
    squares = pose(
        dataclasses.replace(plan, centers=centers, penalty=plan.penalty / unit, solver=Falkon()), data, engine
    )
    assert isinstance(squares, NystromProblem)
    squares = squares.with_resolvable_penalty().replace(reserved_bytes=nystrom_bytes(size, data, engine))
    squares = squares.in_fastest_precision((_ROUNDING_MARGIN - 1) * squares.penalty.min())
    rows = min(data.n_rows, max(2 * size, 2000))
    solver = Newton(rows, newton_refresh_steps(squares, rows))
    return solver, SmoothProblem(squares, plan.loss, squares.penalty * unit)


@blas_threads(1)  # They spin after each call, and take cores from the engine.
def fit_smooth(
    plan: Plan, data: Dataset, engine: Engine, previous: Model | None, journal: Journal | None
) -> tuple[SmoothProblem, Result]:
    """The problem as the solver left it, and the result in that problem's coordinates."""
    solver, problem = pose_smooth(plan, data, engine)
    return iterate(
        solver,
        problem,
        **plan.stopping.limits,
        start=None if previous is None else _warm_start(problem, previous),
        enough=_STALL_IS_ENOUGH if plan.stopping.tol >= DEFAULT_TOL else 0.0,
        journal=journal,
        verbose=plan.verbose,
    )


def _warm_start(problem: SmoothProblem, previous: Model) -> Step | None:
    """A model of other targets can be a worse start than a constant."""
    if not (squares := problem.squares).can_start_from(previous):
        return None
    x = squares.features.project(previous.centers, previous.coefficients)
    x = np.vstack([x, previous.intercept * squares.fit_intercept])
    with_it, without = (problem.slope(start, rough=True).value for start in (x, problem.constant()))
    return Step(x) if np.all(with_it < without) else None
