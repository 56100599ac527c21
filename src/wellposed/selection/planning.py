"""From a request to a plan: the kernel and the penalty, then the stopping rule, the rows and the centres."""

import dataclasses
import math
import time
from dataclasses import dataclass

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Points
from wellposed.engines.base import Engine
from wellposed.engines.cpu.threads import blas_threads
from wellposed.fitting import Plan
from wellposed.fitting.memory import check_centers_fit
from wellposed.kernels import Kernel, Linear
from wellposed.parameters import is_auto
from wellposed.problems.precision import FLOAT64
from wellposed.selection import extremes, sizes
from wellposed.selection.centers import CenterRequest, Selector, Uniform, axes
from wellposed.selection.every_row import EveryRow
from wellposed.selection.request import Request
from wellposed.selection.stopping import choose_stopping
from wellposed.selection.tuning import SEARCH_SHARE, Findings, tune
from wellposed.selection.widths import choose_widths
from wellposed.solvers import Falkon
from wellposed.solvers.falkon import Fastest
from wellposed.uncertainty.posterior import MOST_LINEAR_FEATURES, suits_local_variances

# A solve that is still running at this share of the time budget is stopped.
_LAST_MOMENT = 1.1


@dataclass(frozen=True, eq=False)
class Choice:
    plan: Plan
    data: Dataset  # The rows to run it on. Any that are held out or wrong have no weight.
    penalty: float | Array  # For the weights as they were given. The plan's is for those of `data`.
    findings: Findings
    leaves_one_out: bool = False  # Whether the final model's own errors can replace those of a trial.
    limit: str | None = None  # The name of the time or memory limit that reduced the centres, if any.


def choose(request: Request, data: Dataset, engine: Engine, *, validate: bool = False) -> Choice:
    """Decide all that is "auto". `validate` asks for held-out predictions even if nothing is."""
    began, budget = time.monotonic(), request.time_budget
    request.loss.check_targets(data)
    if request.kernel == "linear" and request.penalty is not None:
        request = dataclasses.replace(request, kernel=Linear())
    n_rows, searches = sizes.rows_with_weight(data), request.needs_search
    count = _planned_count(request, data, n_rows, engine)

    decided, findings, every_row = request, Findings(), EveryRow(request, data, n_rows, count, engine)
    if not searches:
        count = every_row.best_count(request, budget)
    has_own_errors = not (searches or request.classifies) and _leaves_one_out(request, data, count >= n_rows)
    if searches or (validate and not has_own_errors):
        tuned_for = n_rows if searches and every_row.is_likely((1 - SEARCH_SHARE) * budget) else count
        with blas_threads(1):  # Its threads slow small factorizations down. The engine's are not affected.
            decided, findings = tune(request, data, engine, n_rows, tuned_for)
    kernel, penalty = decided.kernel, 0.0 if request.regularizes_by_stopping else decided.penalty
    assert isinstance(kernel, Kernel)
    assert penalty is not None

    stopping, rows = choose_stopping(decided, penalty, data)
    rows, factor = _tame_extremes(request, kernel, float(np.mean(penalty)) * n_rows, rows, engine)
    if factor is not None:  # Even with no weight, an extreme row can overflow float32.
        decided = dataclasses.replace(decided, precision=FLOAT64)
    count = sizes.given_count(decided, n_rows) or count
    if sizes.given_count(request, n_rows) is None:
        left = max(began + budget - time.monotonic(), 0.2 * budget)
        count = every_row.best_count(decided, left) if searches else count
        if count == n_rows > every_row.count:
            decided = dataclasses.replace(decided, centers=None)
        elif budget < math.inf:
            count = min(count, sizes.affordable_count(request, data, n_rows, engine, left))
            in_time = sizes.affordable_rows(request, count, data, engine, left)
            rows = rows.sample(in_time, np.random.default_rng(0))
    may_fall_short = request.centers is None and count < n_rows and request.loss.quadratic
    limit = every_row.limit(count) if may_fall_short else None

    # With a penalty, a centre that has no row to learn from could get a wild coefficient.
    candidates = data if request.regularizes_by_stopping and factor is None else rows
    plan = decided.plan(
        kernel,
        penalty * (factor or 1.0),
        _centers(decided, kernel, penalty, candidates, count >= n_rows, count, engine),
        loss=decided.loss,
        solver=Falkon() if stopping.held_out and type(request.solver) is Fastest else request.solver,
        stopping=dataclasses.replace(stopping, deadline=began + _LAST_MOMENT * budget),
        verbose=request.verbose,
    )
    if plan.loss.needs_pilot:
        plan = dataclasses.replace(plan, loss=choose_widths(plan, rows, engine))
    return Choice(plan, rows, penalty, findings, _leaves_one_out(decided, rows, plan.centers is None), limit)


def _planned_count(request: Request, data: Dataset, n_rows: int, engine: Engine) -> int:
    """The centres to plan for, before any search. A fit that memory cannot hold is refused here, at once."""
    if request.needs_search:
        sizes.check_search_fits(n_rows, data, engine)
    seconds = (1 - SEARCH_SHARE * request.needs_search) * request.time_budget
    count = sizes.given_count(request, n_rows) or sizes.affordable_count(
        request, data, n_rows, engine, seconds
    )
    is_exact = count == n_rows and isinstance(request.centers, int | None) and request.loss.quadratic
    check_centers_fit(None if is_exact else count, request.solver, data, engine)
    return count


def _leaves_one_out(request: Request, data: Dataset, is_exact: bool) -> bool:
    """Whether the final model's leave-one-out errors can calibrate its intervals.

    They cannot if the user holds out whole groups or later times, which are harder to predict than one row.
    """
    is_ridge = request.loss.quadratic and request.solver.gives_tikhonov and not request.early_stopping
    if not (is_exact and is_ridge and isinstance(request.kernel, Kernel) and is_auto(request.validation)):
        return False
    return suits_local_variances(request.kernel, data.X, sizes.rows_with_weight(data), calibrated=True)


def _tame_extremes(
    request: Request, kernel: Kernel, ridge: float, data: Dataset, engine: Engine
) -> tuple[Dataset, float | None]:
    """Data on which no extreme cell decides the fit, and the factor on the penalty if there was any."""
    is_warped = request.searches_kernel and extremes.is_warped(kernel)
    if not (is_warped or extremes.is_unbounded(kernel, data)) or not len(rows := extremes.extreme_rows(data)):
        return data, None
    if request.searches_kernel or request.penalty is None:  # A stated problem keeps all its rows.
        data = extremes.without_wrong_rows(data, rows, kernel, ridge, request.loss, engine)
    if is_warped:  # Its values are bounded.
        return data, None
    bounded = extremes.with_bounded_leverage(data, rows, kernel)
    return bounded, data.moments.total_weight / bounded.moments.total_weight


def _centers(
    request: Request,
    kernel: Kernel,
    penalty: float | Array,
    data: Dataset,
    every_row: bool,
    count: int,
    engine: Engine,
) -> Points | None:
    centers, rng = request.centers, np.random.default_rng(request.seed)
    linear = kernel.is_linear and data.n_features <= min(count, MOST_LINEAR_FEATURES)
    if centers is None and linear and request.solver.needs_factor:
        return axes(data, rng)
    if isinstance(centers, int | None):
        if every_row:
            return None
        centers = Uniform()
    if not isinstance(centers, Selector):
        return centers
    return centers.select(data, CenterRequest(count, kernel, float(np.mean(penalty)), engine, rng))
