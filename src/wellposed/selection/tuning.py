"""Running a search, and reading the kernel, the penalty and the kind of centres from its scores."""

import dataclasses
import time
from dataclasses import dataclass

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array
from wellposed.engines.base import Engine
from wellposed.kernels import Kernel
from wellposed.losses import Loss, Squared
from wellposed.selection.growth import place_centers
from wellposed.selection.request import Request
from wellposed.selection.search import Search
from wellposed.selection.sizes import affordable_count
from wellposed.selection.trials import SPECTRAL_SIZE
from wellposed.selection.validator import Score, Validator
from wellposed.solvers import Path
from wellposed.solvers.falkon import Fastest
from wellposed.uncertainty.error_bars import HeldOut

_TRIAL_CENTERS = 2048
# Where the kernel and the penalty are ours to choose, a solve stops here. The squared error is then about
# 0.25% above its least, which is well within the statistical error of either choice.
_STATISTICAL_TOL = 0.05
# The shares of a time budget: for the search, and for any one trial in it.
SEARCH_SHARE, _TRIAL_SHARE = 0.45, 0.03


@dataclass(frozen=True, eq=False)
class Findings:
    """How a smaller fit with the chosen kernel did on rows that it had not seen."""

    path: Path | None = None
    error: float | None = None
    held_out: HeldOut | None = None
    # Where no rows were held out, each output's signal and noise variances by the likelihood.
    variances: tuple[Array, Array] | None = None


def tune(
    request: Request, data: Dataset, engine: Engine, n_rows: int, count: int
) -> tuple[Request, Findings]:
    """The request with a kernel and a penalty, for a fit with `count` centres to `n_rows` weighted rows."""
    began, budget, quadratic = time.monotonic(), request.time_budget, request.loss.quadratic
    most = min(count, _TRIAL_CENTERS if request.needs_search else max(512, min(count // 4, _TRIAL_CENTERS)))
    tikhonov = dataclasses.replace(request, solver=Fastest(), loss=Squared())
    most = min(most, affordable_count(tikhonov, data, most, engine, _TRIAL_SHARE * budget))
    seconds = SEARCH_SHARE * budget
    search = Search(
        request, data, engine, n_rows, count, most, began + (seconds if quadratic else seconds / 2)
    )
    sample, rows = search.sample, search.sample.effective_rows
    if not sample.can_validate:
        guess = search.guess()
        loss = request.loss.with_widths(sample.rows, request.loss.constant(sample.rows))
        return _decided(
            request, guess.kernel, loss, guess.ridge / rows * loss.penalty_unit(sample.rows)
        ), Findings()

    # `score` has the path of ridges, and `final` is the trial most like the fit to come.
    score = final = search.run()
    validator = search.validator
    if not request.regularizes_by_stopping and _may_place_centers(search, score):
        final, selector = place_centers(search, score)
        request = dataclasses.replace(request, centers=selector)
    if not quadratic and (request.penalty is None or not request.classifies):
        in_time = affordable_count(request, sample.rows, sample.rows.n_rows, engine, _TRIAL_SHARE * budget)
        score, validator = search.under_loss(score, min(most, in_time), began + seconds)
        final = score

    ours = request.searches_kernel and request.penalty is None and request.tol is None
    if ours and request.solver.preconditioned and not (request.early_stopping or sample.is_small):
        request = dataclasses.replace(request, tol=_STATISTICAL_TOL)

    places, held_out = _ridge_places(search, validator, score), validator.trials.held_out
    ridges, predictions, variances = score.ridges[places], final.predictions, final.outcome.variances
    if np.ptp(places):
        predictions = score.outcome.predictions[places, :, np.arange(len(places))].T
        variances = score.outcome.variances
    loss = request.loss.with_widths(held_out, predictions)
    units = loss.penalty_unit(sample.rows) / rows
    trial = HeldOut(held_out, predictions, ridges, variances, rows, not sample.has_users_split)
    path = _path(score, validator, float(units.mean())) if request.penalty is None else None
    findings = Findings(path, final.error, trial)
    return _decided(request, score.candidate.kernel, loss, ridges * units), findings


def _decided(request: Request, kernel: Kernel, loss: Loss, penalties: Array) -> Request:
    """A penalty that the user gave stands."""
    tuned = penalties if np.ptp(penalties) else float(penalties[0])
    penalty = tuned if request.penalty is None else request.penalty
    return dataclasses.replace(request, kernel=kernel, loss=loss, penalty=penalty)


def _may_place_centers(search: Search, score: Score) -> bool:
    return (
        search.request.centers is None
        and search.trial_count < search.count < search.n_rows
        and bool(score.outcome.models)
        and not score.candidate.kernel.is_linear
        and time.monotonic() < search.deadline
        and (search.request.loss.quadratic or search.request.classifies)
    )


def _ridge_places(search: Search, validator: Validator, score: Score) -> Array:
    """For each output, the place of its ridge on the score's path."""
    request, n_outputs = search.request, search.data.n_outputs
    # Different penalties make a direct solve take an eigendecomposition.
    separable = search.count <= SPECTRAL_SIZE or search.n_rows >= 3 * search.count
    if separable and n_outputs > 1 and not (request.classifies or request.scoring):
        return validator.ridge_for_each_output(score)
    return np.full(n_outputs, score.chosen)


def _path(score: Score, validator: Validator, penalty_per_ridge: float) -> Path:
    held_out, loss = validator.trials.held_out, validator.loss
    errors = [loss.errors(values, held_out.targets()).mean(axis=1) for values in score.outcome.predictions]
    training_error = score.outcome.training_error if loss.quadratic else np.empty(0)
    validation_error = np.average(errors, axis=1, weights=held_out.row_weights())
    return Path("penalty", score.ridges * penalty_per_ridge, training_error, validation_error)
