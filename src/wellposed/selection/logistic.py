"""From decided settings to a fitted model, with the logistic loss."""

import dataclasses

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import row_width
from wellposed.engines.base import Engine
from wellposed.engines.cpu.threads import blas_threads
from wellposed.problems.logistic import LogisticProblem
from wellposed.problems.model import Model
from wellposed.problems.nystrom import NystromProblem
from wellposed.selection.costs import check_centers_fit, nystrom_bytes
from wellposed.selection.settings import Settings
from wellposed.solvers import Result
from wellposed.solvers.base import Step
from wellposed.solvers.driver import Journal, run
from wellposed.solvers.newton import Newton


def pose_logistic(settings: Settings, data: Dataset, engine: Engine) -> tuple[LogisticProblem, Newton]:
    centers = settings.centers
    if isinstance(centers, str):
        check_centers_fit(data.n_rows, "auto", data, engine)
        centers = data.in_memory().X
    options = settings.problem_options
    squares = NystromProblem(data, settings.kernel, centers, settings.penalty, engine, **options)
    size = centers.shape[0]
    squares.reserved_bytes = nystrom_bytes(size, data, engine)
    rows = min(data.n_rows, max(2 * size, 2000))
    # A new preconditioner is due when the products since the last one have cost as much.
    setup = (2.3 * rows + size / 3) * size**2 * engine.flop_seconds(squares.precision)
    product = (
        min(2, data.n_outputs)
        * data.n_rows
        * size
        * engine.entry_seconds(row_width(data.X), data.n_outputs, np.float32)
    )
    solves = 4 * size**2 * (20 + data.n_outputs) * engine.flop_seconds(np.float64)
    refresh_after = int(setup / (product + solves)) if size > 500 else 0
    return LogisticProblem(squares), Newton(rows, refresh_after)


@blas_threads(1)  # They spin after each call, and take cores from the engine.
def fit_logistic(
    settings: Settings,
    data: Dataset,
    engine: Engine,
    *,
    previous: Model | None = None,
    journal: Journal | None = None,
) -> tuple[Model, Result]:
    """`previous` is a model to start from."""
    problem, solver = pose_logistic(settings, data, engine)
    result = run(
        solver,
        problem,  # type: ignore[arg-type]
        max_iter=settings.max_iter,
        tol=settings.tol,
        start=None if previous is None else _warm_start(problem, previous),
        journal=journal,
        verbose=settings.verbose,
    )
    model, used = problem.model(result.solution), np.dtype(problem.squares.precision).name
    return model, dataclasses.replace(
        result, solution=model.coefficients, precision=used, penalty=settings.penalty
    )


def _warm_start(problem: LogisticProblem, previous: Model) -> Step | None:
    squares, shapes = problem.squares, (previous.centers.shape[1], len(previous.intercept))
    if previous.kernel != squares.kernel or shapes != (problem.data.n_features, problem.data.n_outputs):
        return None
    x = np.vstack([squares.coordinates(previous) * squares.scale, previous.intercept * squares.fit_intercept])
    without, with_it = problem.along(np.zeros_like(x), x, np.array([0.0, 1.0]))
    return Step(x) if with_it < without else None
