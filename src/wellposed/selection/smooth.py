"""From decided settings to a fitted model, with any loss that takes Newton steps."""

import dataclasses

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import row_width
from wellposed.engines.base import Engine
from wellposed.engines.cpu.threads import blas_threads
from wellposed.losses import Loss, as_loss
from wellposed.problems.model import Model
from wellposed.problems.nystrom import NystromProblem
from wellposed.problems.smooth import SmoothProblem
from wellposed.selection.costs import check_centers_fit, nystrom_bytes
from wellposed.selection.settings import Settings
from wellposed.solvers import Result
from wellposed.solvers.base import Step
from wellposed.solvers.driver import Journal, run
from wellposed.solvers.newton import Newton

# Newton's method needs a least penalty this many times that of least squares, to settle despite rounding.
_ROUNDING_MARGIN = 16
# With no penalty and redundant centres, rounding in the gradient alone can show an error near this.
_STALL_IS_ENOUGH = 0.01
_PILOT_ROWS, _PILOT_CENTERS, _PILOT_ROUNDS, _PILOT_TOL = 4000, 400, 3, 0.1


def pose_smooth(settings: Settings, data: Dataset, engine: Engine) -> tuple[SmoothProblem, Newton]:
    centers, loss = settings.centers, as_loss(settings.loss)
    if isinstance(centers, str):
        check_centers_fit(data.n_rows, "auto", data, engine)
        centers = data.in_memory().X
    # Least squares judges what rounding can resolve, and so needs the penalty in its own units.
    unit, size = _ROUNDING_MARGIN * loss.penalty_unit(data), centers.shape[0]
    options = settings.problem_options
    squares = NystromProblem(data, settings.kernel, centers, settings.penalty / unit, engine, **options)
    squares.reserved_bytes = nystrom_bytes(size, data, engine)
    squares.raise_negligible_penalty()
    squares.resolution *= _ROUNDING_MARGIN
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
    refresh_after = int(2 * setup / (product + solves)) if size > 500 else 0
    return SmoothProblem(squares, loss, squares.penalty * unit), Newton(rows, refresh_after)


@blas_threads(1)  # They spin after each call, and take cores from the engine.
def fit_smooth(
    settings: Settings,
    data: Dataset,
    engine: Engine,
    *,
    previous: Model | None = None,
    journal: Journal | None = None,
) -> tuple[Model, Result]:
    """`previous` is a model to start from. The model gives f, before the loss's inverse link."""
    problem, solver = pose_smooth(settings, data, engine)
    result = run(
        solver,
        problem,
        max_iter=settings.max_iter,
        tol=settings.tol,
        start=None if previous is None else _warm_start(problem, previous),
        enough=_STALL_IS_ENOUGH if settings.tol is None else 0.0,
        journal=journal,
        verbose=settings.verbose,
    )
    model, used = problem.model(result.solution), np.dtype(problem.squares.precision).name
    return model, dataclasses.replace(
        result, solution=model.coefficients, precision=used, penalty=settings.penalty
    )


@blas_threads(1)
def choose_widths(settings: Settings, data: Dataset, engine: Engine) -> Loss:
    """The loss with its "auto" widths set by small pilot fits, for a decided kernel, penalty and centres.

    The first widths come from the best constant, and each fit narrows them for the next. Residuals are
    taken on held-out rows, since a fit may pass through its own.
    """
    loss, rng = as_loss(settings.loss), np.random.default_rng([settings.seed, 23])
    if not loss.needs_pilot:
        return loss
    sample = data.sample(_PILOT_ROWS, rng).in_memory()
    chosen = loss.with_widths(sample, loss.constant(sample))
    if sample.n_rows < 20:
        return chosen
    held = rng.permutation(sample.n_rows) < sample.n_rows // 4
    training, held_out = sample.take(np.flatnonzero(~held)), sample.take(np.flatnonzero(held))
    centers = training.X if isinstance(settings.centers, str) else settings.centers
    centers = centers[np.sort(rng.permutation(centers.shape[0])[:_PILOT_CENTERS])]
    engine.expect(data.n_rows * centers.shape[0])
    problem, solver = pose_smooth(
        dataclasses.replace(settings, loss=chosen, centers=centers), training, engine
    )
    start = None
    for _ in range(_PILOT_ROUNDS):
        problem = dataclasses.replace(problem, loss=chosen)
        start = Step(run(solver, problem, max_iter=8, tol=_PILOT_TOL, start=start, counted=True).solution)
        chosen = loss.with_widths(held_out, problem.model(start.solution).predict(held_out.X, engine))
    return chosen


def _warm_start(problem: SmoothProblem, previous: Model) -> Step | None:
    """A model of other targets can be a worse start than a constant."""
    squares, shapes = problem.squares, (previous.centers.shape[1], len(previous.intercept))
    if previous.kernel != squares.kernel or shapes != (squares.data.n_features, squares.data.n_outputs):
        return None
    x = np.vstack([squares.coordinates(previous) * squares.scale, previous.intercept * squares.fit_intercept])
    with_it, without = (problem.slope(start, rough=True).value for start in (x, problem.constant()))
    return Step(x) if np.all(with_it < without) else None
