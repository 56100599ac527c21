"""Turning a fit's variances into error bars, by how rows that were held out fared."""

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array
from wellposed.engines.base import Engine
from wellposed.problems.posterior import Posterior
from wellposed.selection.tuning import Tuned

_ROWS_FOR_A_TAIL = 1000


def posterior_for(tuned: Tuned, data: Dataset, engine: Engine, *, calibrated: bool) -> Posterior:
    """The plain Gaussian process, or one that is scaled to the errors on held-out rows, with their noise."""
    settings = tuned.settings
    posterior = Posterior.of(settings.kernel, settings.centers, settings.penalty, data, engine)
    if calibrated and tuned.held_out is not None:
        variances, rows = tuned.variances(tuned.ridges)
        errors = (tuned.predictions - tuned.held_out.targets())[rows]
        weights = tuned.held_out.row_weights()[rows]
        posterior.signal, posterior.noise = _signal_and_noise(errors, variances, weights, tuned.ridges)
        # An early-stopped fit has no penalty of its own.
        searched = tuned.ridges / tuned.effective_rows
        posterior.penalty = np.where(posterior.penalty > 0, posterior.penalty, searched)
    elif settings.fit_intercept:
        posterior.signal = np.where(data.moments.variance > 0, data.moments.variance, 1.0)
    return posterior


def _signal_and_noise(errors: Array, variances: Array, weights: Array, ridges: Array) -> tuple[Array, Array]:
    """For each output, the a and b under which errors of variance a · v + b are likeliest.

    The model itself says that b / a is its ridge. The errors must give evidence for another ratio.
    """
    log_factors, shares = np.linspace(-7, 7, 57), weights / weights.sum()
    signals, costs = [], []
    for log_factor in log_factors:
        expected = variances + ridges * np.exp(log_factor)
        signals.append(shares @ (errors**2 / expected))
        misfit = np.log(signals[-1] + np.finfo(float).tiny) + shares @ np.log(expected)
        costs.append(min(len(errors), 200) * misfit + log_factor**2)
    best = np.argmin(costs, axis=0)
    signal = np.array(signals)[best, np.arange(len(best))]
    ratio = ridges * np.exp(log_factors[best])
    if len(errors) >= _ROWS_FOR_A_TAIL:
        # Errors are rarely Gaussian, and it is the 95% interval that is most often read.
        squares = errors**2 / (variances + ratio)
        tail = np.quantile(squares, 0.95, axis=0, weights=shares, method="inverted_cdf") / 1.96**2
        signal = tail.clip(0.7 * signal, 2 * signal)
    return signal, signal * ratio
