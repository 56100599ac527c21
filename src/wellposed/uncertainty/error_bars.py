"""Turning a fit's variances into error bars, by how rows that were held out fared."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
from scipy import linalg

from wellposed.data.dataset import Dataset
from wellposed.data.functionals import are_functionals
from wellposed.data.rows import Array, densify
from wellposed.engines.base import Engine
from wellposed.engines.neighborhoods import tree_width
from wellposed.fitting import Plan
from wellposed.fitting.functionals import variance_about_constant
from wellposed.losses import Loss
from wellposed.problems.learning import least_penalty
from wellposed.problems.model import Model
from wellposed.uncertainty.leave_one_out import leave_one_out
from wellposed.uncertainty.posterior import Posterior, suits_local_variances
from wellposed.uncertainty.shape import Shape
from wellposed.uncertainty.spread import Spread, variance_of

_MOST_NOISE_FEATURES = 500  # Over all outputs. With more, the noise follows the predictions alone.
_TUNED_PER_COLUMN = 2  # Effective parameters of the default kernel. Set by benchmarks/intervals.py.
_BLUR = 0.3  # Of the median error.
_EVIDENCE_ROWS = 600
_DENSE = 0.05  # Rows are dense if the others leave less than this share of a row's prior variance.
# Ridges, as shares of k(x, x), above which data is noisy, and below which a fit interpolates.
_NOISY_RIDGE, _INTERPOLATING_RIDGE = 1e-2, 1e-7
# Data is also noisy if its held-out squared error is above this share of the target's variance. The ridge
# alone can mislead, since a strong trend makes k(x, x) large.
_NOISY_ERROR = 5e-3
# A design has gaps if the variance between its rows is this many times that at a held-out row.
_GAP_RATIO = 4.0
# Held-out errors with this many times the residuals' variance say nothing of the noise.
_DROWNING_RATIO = 10.0
# The lengths were fitted to the same rows, which lowers the estimate. Set by benchmarks/designs.py.
_SIGNAL_MARGIN = 2.0


class HeldOut(NamedTuple):
    """A trial fit's values at rows that it had not seen."""

    rows: Dataset
    values: Array  # Rows × outputs.
    ridges: Array  # For each output, the penalty times the number of rows, as for least squares.
    # From those ridges to the posterior variance at some of the rows, and their numbers.
    variances: Callable[[Array], tuple[Array, Array]]
    effective_rows: float  # The number of rows that turns a ridge into the final fit's penalty.
    is_random: bool = True  # False for the user's own split, such as by group or by time.


def error_bars(
    plan: Plan,
    model: Model,
    data: Dataset,
    trial: HeldOut | None,
    engine: Engine,
    categorical: Collection[int] = (),
    *,
    leaves_one_out: bool = False,
    tuned_columns: int = 0,
) -> tuple[Posterior, list[Spread] | None]:
    """The Gaussian process that is scaled to a trial's errors, and how each output's errors depart from it.

    With no trial it is the plain process. `categorical` names the features that are codes of levels.
    With `leaves_one_out`, which needs an exact fit, the errors are the model's own in place of the trial's.
    `tuned_columns` is the number of columns whose part in the kernel was learned from these rows.
    """
    loss, spreads = plan.loss, None
    posterior = Posterior.of(plan.kernel, plan.centers, plan.penalty / loss.penalty_unit(data), data, engine)
    if plan.centers is None:
        n_rows = model.centers.shape[0]
        posterior.is_local = suits_local_variances(plan.kernel, data.X, n_rows, calibrated=leaves_one_out)
    if posterior.is_local:
        posterior.penalty = np.maximum(posterior.penalty, least_penalty(plan.kernel, model.centers))
    if leaves_one_out:
        held_out, values, at_rows = leave_one_out(model, data.in_memory(), posterior, engine)
        numbers, prior = np.arange(held_out.n_rows), np.median(plan.kernel.diagonal(held_out.X))
        if tree_width(plan.kernel, data.X) and np.median(at_rows) < _DENSE * prior:
            posterior.far_variance = data.moments.variance
        trial = HeldOut(held_out, values, posterior.penalty * n_rows, lambda _: (at_rows, numbers), n_rows)
    elif trial is not None and loss.quadratic and plan.centers is None:
        trial = _with_error_of_solve(trial, plan.stopping.tol)
    if trial is not None:
        variances, rows = trial.variances(trial.ridges)
        errors, weights = loss.residuals(trial.rows, trial.values)[rows], trial.rows.row_weights()[rows]
        signal, posterior.noise = _signal_and_noise(errors, variances, weights, trial.ridges)
        misfit = np.average(errors**2, axis=0, weights=weights)
        is_quiet = misfit < _NOISY_ERROR * data.moments.variance
        in_gaps = _signal_in_gaps(plan, data, trial.ridges, is_quiet, categorical, not leaves_one_out)
        posterior.signal = np.maximum(signal, in_gaps)
        # Where held-out rows say nothing of the gaps between the rows, nor do their errors' size and shape.
        std = np.sqrt(signal * variances + posterior.noise) * (in_gaps == 0)
        n_tuned = _TUNED_PER_COLUMN * tuned_columns * (tuned_columns <= _MOST_NOISE_FEATURES)
        spreads = _spreads(loss, trial, rows, errors, std, categorical, n_tuned / data.n_rows)
        if not trial.is_random:
            # New groups or later times can have errors that drown the noise, but the residuals show it.
            least = _residual_variance(loss, model, data, engine)
            is_lost = misfit > _DROWNING_RATIO * least
            posterior.noise = np.maximum(posterior.noise, least * is_lost)
            spreads = [Spread() if lost else spread for lost, spread in zip(is_lost, spreads, strict=True)]
        # An early-stopped fit has no penalty of its own.
        posterior.penalty = np.where(
            posterior.penalty > 0, posterior.penalty, trial.ridges / trial.effective_rows
        )
    elif not loss.quadratic:  # The noise that the fit leaves is the signal times the ridge.
        noise = _residual_variance(loss, model, data, engine)
        posterior.signal = noise / np.maximum(posterior.penalty * data.n_rows, 1e-12)
    elif plan.fit_intercept:
        variance = variance_about_constant(data) if are_functionals(data.X) else data.moments.variance
        posterior.signal = np.where(variance > 0, variance, 1.0)
    return posterior, spreads


def _residual_variance(loss: Loss, model: Model, data: Dataset, engine: Engine) -> Array:
    sample = data.sample(_EVIDENCE_ROWS, np.random.default_rng(0)).in_memory()
    return np.average(loss.residuals(sample, model.predict(sample.X, engine)) ** 2, 0, sample.row_weights())


def _with_error_of_solve(trial: HeldOut, tol: float) -> HeldOut:
    """The final solve is off by up to `tol` times the typical error, even where the trial has none."""
    squares = np.average((trial.values - trial.rows.targets()) ** 2, 0, trial.rows.row_weights())
    noise = np.random.default_rng(1).standard_normal(trial.values.shape)
    return trial._replace(values=trial.values + tol * np.sqrt(squares) * noise)


def _spreads(
    loss: Loss,
    trial: HeldOut,
    rows: Array,
    errors: Array,
    std: Array,
    categorical: Collection[int],
    tuned_share: float,
) -> list[Spread]:
    """From the `errors` and the posterior's `std` at some held-out `rows`, both rows × outputs."""
    held_out, values = trial.rows.take(rows), trial.values[rows]
    predictions, weights = loss.predictions(values), held_out.row_weights()
    # A robust loss's own errors are centred and clipped, but an interval must hold the targets as they are.
    misses = (held_out.targets() - predictions) / loss.noise_scale(values)
    is_narrow = held_out.n_features * held_out.n_outputs <= _MOST_NOISE_FEATURES
    X = densify(held_out.X) if is_narrow else np.empty((len(rows), 0))
    blur = np.random.default_rng(0).standard_normal(len(rows))

    def spread_of(predictions: Array, errors: Array, misses: Array, std: Array) -> Spread:
        if not (std.all() and errors.any()):
            return Spread()
        # Where the mean is flat, a leave-one-out prediction moves against its row's error, and would give it
        # away. Blurring hides differences between predictions that are so small.
        predictions = predictions + _BLUR * np.median(abs(errors)) * blur
        spread = Spread.of(X, predictions, errors, std, weights, categorical)
        spread.shape = Shape.of(misses / std / spread.factors(X, predictions, std), predictions, weights)
        spread.allow_for_tuning(len(errors), tuned_share)
        return spread

    return list(map(spread_of, predictions.T, errors.T, misses.T, std.T))


def _signal_in_gaps(
    plan: Plan,
    data: Dataset,
    ridges: Array,
    is_quiet: Array,
    categorical: Collection[int],
    trusts_sample: bool,
) -> Array:
    """For each output, the signal's variance if held-out rows cannot show it, and otherwise zero.

    On a noise-free design such as a sweep, a held-out row lies between its neighbours, and says nothing of
    the gaps between the settings. The estimate is then MacKay's: ‖f‖² over the degrees of freedom of f.
    `is_quiet` marks the outputs whose held-out errors are near zero. With `trusts_sample`, a fit whose ridge
    is small enough to interpolate takes the estimate too, even if its design has no gaps.
    """
    if not (plan.loss.quadratic and plan.kernel.has_formula and ridges.min() < _NOISY_RIDGE):
        return np.zeros(len(ridges))
    rng = np.random.default_rng(0)
    sample = data.sample(_EVIDENCE_ROWS, rng).in_memory()
    X, K = sample.X[:], plan.kernel(sample.X)
    size = float(np.median(K.diagonal()))
    values, vectors = linalg.eigh(K, driver="evd")
    values, ridges = values.clip(0)[:, None], np.maximum(ridges, 1e-13 * size)
    inverse = 1 / (values + ridges)
    targets = vectors.T @ (sample.targets() - sample.moments.mean * plan.fit_intercept)
    signal = np.sum(values * (inverse * targets) ** 2, axis=0) / np.sum(values * inverse, axis=0).clip(1)
    # Both variances include the ridge: that of a row given the others, and that midway between two rows.
    between = 0.5 * X + 0.5 * X[rng.permutation(sample.n_rows)]
    if categorical:  # There is no level between two levels.
        between[:, list(categorical)] = X[:, list(categorical)]
    at_rows = np.median(1 / (vectors**2 @ inverse), axis=0)
    in_gaps = (
        plan.kernel.diagonal(between)[:, None] + ridges - (plan.kernel(between, X) @ vectors) ** 2 @ inverse
    )
    has_gaps = (np.median(in_gaps, axis=0) > _GAP_RATIO * at_rows) & is_quiet & (ridges < _NOISY_RIDGE * size)
    return _SIGNAL_MARGIN * signal * (has_gaps | (trusts_sample & (ridges < _INTERPOLATING_RIDGE * size)))


def _signal_and_noise(errors: Array, variances: Array, weights: Array, ridges: Array) -> tuple[Array, Array]:
    """For each output, the a and b under which errors of variance a · v + b are likeliest.

    The model itself says that b / a is its ridge. The errors must give evidence for another ratio.
    """
    log_factors, shares = np.linspace(-7, 7, 57), weights / weights.sum()
    costs = []
    for log_factor in log_factors:
        expected = variances + ridges * np.exp(log_factor)
        misfit = np.log(shares @ (errors**2 / expected) + np.finfo(float).tiny) + shares @ np.log(expected)
        costs.append(min(len(errors), 200) * misfit + log_factor**2)
    best = np.argmin(costs, axis=0)
    ratio = ridges * np.exp(log_factors[best])
    signal = variance_of(errors**2 / (variances + ratio), shares)
    return signal, signal * ratio
