"""Deciding the kernel, the penalty and the centres."""

import dataclasses
import math
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Points
from wellposed.engines.base import Engine
from wellposed.engines.cpu.threads import blas_threads
from wellposed.kernels import Kernel, Linear
from wellposed.parameters import is_auto, is_count
from wellposed.problems.posterior import MOST_LINEAR_FEATURES
from wellposed.selection.centers import Request, Selector, Uniform, axes
from wellposed.selection.costs import check_centers_fit
from wellposed.selection.search import Search
from wellposed.selection.settings import Settings, needs_factor
from wellposed.selection.sizes import affordable_count, check_search_fits, given_count, rows_with_weight
from wellposed.selection.stopping import Stopping
from wellposed.selection.trials import SPECTRAL_SIZE
from wellposed.selection.validation import hold_out
from wellposed.selection.validator import Score
from wellposed.solvers import Path

_TRIAL_CENTERS = 4096
# The shares of a time budget: for the search, and for any one trial in it.
_SEARCH_SHARE, _TRIAL_SHARE = 0.45, 0.03


@dataclass
class Tuned:
    """The settings to fit with, and how a smaller fit with them did on rows that it had not seen."""

    settings: Settings
    path: Path | None = None
    error: float | None = None
    held_out: Dataset | None = None
    predictions: Array | None = None
    ridges: Array = field(default_factory=lambda: np.empty(0))  # For each output.
    variances: Any = None  # As in `Outcome`.
    effective_rows: float = 1.0


def tune(settings: Settings, data: Dataset, engine: Engine, *, rehearse: bool = False) -> Tuned:
    """Decide all that is "auto". `rehearse` asks for held-out predictions even if nothing is."""
    began, budget = time.monotonic(), settings.time_budget or math.inf
    stops_early = not (is_auto(settings.solver) or settings.solver.needs_penalty) and is_auto(
        settings.penalty
    )
    if settings.kernel == "linear" and not is_auto(settings.penalty):
        settings = dataclasses.replace(settings, kernel=Linear())
    searches = isinstance(settings.kernel, str) or (is_auto(settings.penalty) and not stops_early)
    n_rows = rows_with_weight(data)
    if searches:
        check_search_fits(n_rows, data, engine)
    if (count := given_count(settings.centers, n_rows)) is None:
        count = affordable_count(settings, data, n_rows, engine, (1 - _SEARCH_SHARE * searches) * budget)
    exact = count == n_rows and (isinstance(settings.centers, str) or is_count(settings.centers))
    check_centers_fit("all" if exact else count, settings.solver, data, engine)

    tuned = Tuned(settings)
    if searches or rehearse:
        most = min(count, _TRIAL_CENTERS if searches else max(512, min(count // 4, _TRIAL_CENTERS)))
        tikhonov = dataclasses.replace(settings, solver="auto", loss="squared")
        most = min(most, affordable_count(tikhonov, data, most, engine, _TRIAL_SHARE * budget))
        # BLAS's own threads slow small factorizations down. The engine's threads are not affected.
        with blas_threads(1):
            search = Search(settings, data, engine, n_rows, count, most, began + _SEARCH_SHARE * budget)
            tuned, count = _search(search, stops_early)
    settings = dataclasses.replace(tuned.settings, penalty=0.0) if stops_early else tuned.settings
    if settings.loss == "squared" and not stops_early and Stopping.of(settings, data).early:
        # A centre with no row to learn from would leave its coefficient to a penalty that may be tiny.
        data = hold_out(data, settings.validation, settings.seed)[0]
    tuned.settings = dataclasses.replace(settings, centers=_centers(settings, data, n_rows, count, engine))
    return tuned


def _search(search: Search, stops_early: bool) -> tuple[Tuned, int]:
    """All but the centres, and their number."""
    settings, count, rows = search.settings, search.count, search.sample.effective_rows
    if not search.sample.can_validate:
        kernel, ridge, _ = search.guess()
        return Tuned(_decided(settings, kernel, ridge / rows)), count

    # `score` has the path of ridges, and `final` is the trial most like the fit to come.
    score = final = search.run()
    held_out = search.validator.trials.held_out
    path = _path(score, held_out, rows, "squared")
    if not stops_early and _may_place_centers(search, score):
        final, selector = search.place_centers(score)
        settings, count = dataclasses.replace(settings, centers=selector), int(selector.count)
    if settings.loss == "logistic" and is_auto(settings.penalty):
        score, held_out = search.logistic_path(score.candidate)
        final, path = score, _path(score, held_out, rows, "logistic")

    places = _ridge_places(search, score, count)
    ridges = score.ridges[places]
    penalty: float | Array
    if np.ptp(places):
        predictions = score.outcome.predictions[places, :, np.arange(len(places))].T
        penalty, variances = ridges / rows, score.outcome.variances
    else:
        predictions = final.predictions
        penalty, variances = float(ridges[0] / rows), final.outcome.variances
    settings = _decided(settings, score.candidate.kernel, penalty)
    return Tuned(settings, path, final.error, held_out, predictions, ridges, variances, rows), count


def _decided(settings: Settings, kernel: Kernel, penalty: float | Array) -> Settings:
    """A penalty that the user gave stands."""
    penalty = penalty if is_auto(settings.penalty) else settings.penalty
    return dataclasses.replace(settings, kernel=kernel, penalty=penalty)


def _may_place_centers(search: Search, score: Score) -> bool:
    return (
        is_auto(search.settings.centers)
        and search.trial_count < search.count < search.n_rows
        and bool(score.outcome.models)
        and not isinstance(score.candidate.kernel, Linear)
        and time.monotonic() < search.deadline
    )


def _ridge_places(search: Search, score: Score, count: int) -> Array:
    """For each output, the place of its ridge on the score's path."""
    settings, n_outputs = search.settings, search.data.n_outputs
    # Different penalties make a direct solve take an eigendecomposition.
    separable = count <= SPECTRAL_SIZE or search.n_rows >= 3 * count
    if separable and n_outputs > 1 and not (settings.classifies or settings.scoring):
        return search.validator.ridge_for_each_output(score)
    return np.full(n_outputs, score.chosen)


def _path(score: Score, held_out: Dataset, rows: float, loss: str) -> Path | None:
    if len(score.ridges) == 1:
        return None
    if loss == "logistic":
        losses = np.average(score.losses[..., 0], axis=1, weights=held_out.row_weights())
        return Path("penalty", score.ridges / rows, validation_error=losses)
    squares = np.mean((score.outcome.predictions - held_out.targets()) ** 2, axis=2)
    validation_error = np.average(squares, axis=1, weights=held_out.row_weights())
    return Path("penalty", score.ridges / rows, score.outcome.training_error, validation_error)


def _centers(settings: Settings, data: Dataset, n_rows: int, count: int, engine: Engine) -> Points | str:
    centers = settings.centers
    linear = isinstance(settings.kernel, Linear) and data.n_features <= min(count, MOST_LINEAR_FEATURES)
    if is_auto(centers) and linear and needs_factor(settings.solver):
        return axes(data, np.random.default_rng(settings.seed))
    if isinstance(centers, str) or is_count(centers):
        if count >= n_rows:
            return "all"
        centers = Uniform()
    if not isinstance(centers, Selector):
        return centers
    rng = np.random.default_rng(settings.seed)
    request = Request(count, settings.kernel, float(np.mean(settings.penalty)), engine, rng)
    return centers.select(data, request)
