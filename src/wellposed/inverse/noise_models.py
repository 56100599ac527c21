"""Gaussian models of the data's coefficients along the singular vectors of A.

The coefficient along the i-th singular vector has the variance

    σ² (1 / (1 + (κ i / m)²) + ratio · sᵢ² (sᵢ^μ i^(−q) + ρ i^(−p)) min(1, sᵢ / s₀)^γ),

where s₁ = 1 and g has m rows.
The first term is noise, which is white if κ = 0. The second is A times a solution whose coefficients do not
grow as s falls (Picard's condition). Each model on a grid of shapes (μ, q, ρ, p, κ, γ) and ratios is weighted
by its likelihood, with σ at its most likely value, and they compete with models of exact data.
All constants are fitted to benchmarks/ill_posed.py.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from wellposed.data.rows import Array

RATIOS = np.exp(np.arange(-2.0, 78.0, 0.5))  # Up to 1/ε², where rounding is the only noise.
# A row of μ, q, ρ, p, κ and γ for each shape.
_COMMON = [
    *product((0, 0.5, 1, 2, 4), (0, 1, 2, 3, 4, 6, 9), (0, 1e-3, 1e-6), [0], [0], [0]),
    *product((8, 16), [0], [0], [0], [0], [0]),  # A few singular vectors.
    *product((1, 4), (0, 4), (1e-2, 1e-4, 1e-6, 1e-8), (2, 4), [0], [0]),  # Smooth, but for a jump or kink.
]
# Where A smooths, correlated noise can be told from signal.
_IF_SMOOTHING = np.array([*_COMMON, *product((0, 1), (1, 2, 4, 9), [0], [0], (2, 6, 25), [0])])
# Where it does not, its few small singular values have erratic vectors, of which f may have almost none.
_OTHERWISE = np.array([*_COMMON, *product((0.5, 1, 2, 4), (0, 1, 2, 4), (0, 1e-3), [0], [0], [2])])
_KNEE = 0.95  # The share of the singular values that exceed s₀.
# Prior weights, where others have 1: of a white f, of a rough f where A smooths, and of correlated noise.
_WHITE_PRIOR, _ROUGH_PRIOR, _CORRELATED_PRIOR = 20.0, 0.05, 0.01
# Past this condition number, data that breaks Picard's condition is not taken to be exact.
_SINGULAR = 1e10
# Noise swamps least squares if, with this confidence, that has this many times the best error.
_CONFIDENCE, _SWAMPED, _NEGLIGIBLE_ERROR = 0.6, 2.0, 1e-8
# Standard deviations by which the energy of the last coefficients must exceed that of noise.
_FAINT = 3.0


class Weighing(NamedTuple):
    """What the models say of each column of the data."""

    log_odds: Array  # (values, k): of signal to noise.
    variance: Array  # (k,): the expected ‖f − true f‖², for the f that fits the signal alone.
    chance: Array  # (k,): the probability that noise does harm to least squares.
    swamped: Array  # (k,): whether that is high enough to act on.


class Models:
    """Every model, for `count` singular vectors at each of the descending values `s`.

    Arrays have the axes (shapes, ratios, values), and `weigh` replaces the values by the data's columns.
    """

    def __init__(self, s: Array, count: Array, ratios: Array, smooths: bool, is_residual: bool) -> None:
        rank = np.maximum(np.cumsum(count) - (count - 1) / 2, 1)
        mu, q, rho, p, kappa, gamma = (_IF_SMOOTHING if smooths else _OTHERWISE).T[..., None]
        decay, self._count, self._size = rank[0] / rank, count, count.sum()
        self._colour = 1 / (1 + (kappa * rank / self._size) ** 2)  # The noise's variance over σ².
        self._gain = np.divide(1, s**2, out=np.zeros_like(s), where=s > 0)  # Of least squares, on a variance.
        live = np.cumsum(count * (s > 0))
        knee = s[np.searchsorted(live, _KNEE * live[-1])]
        shapes = s**2 * (s**mu * decay**q + rho * decay**p) * np.minimum(s / knee, 1) ** gamma
        odds = ratios[:, None] * (shapes / self._colour)[:, None]
        # The shares of each coefficient that are noise and signal.
        self._noise = 1 / (1 + odds)
        self._signal = np.multiply(odds, self._noise, out=odds)
        prior = np.where(rho > 0, _ROUGH_PRIOR if smooths else 1, np.where(mu + q == 0, _WHITE_PRIOR, 1))
        prior = np.where(kappa > 0, _CORRELATED_PRIOR, prior)
        log_determinant = (np.log(self._colour) @ count)[:, None] - np.log(self._noise) @ count
        self._log_weight = (np.log(prior / prior.sum() / len(ratios)) - log_determinant / 2)[..., None]

        variances, prior = _exact_models(np.maximum(s, 1e-30), count, smooths)
        never_exact = s[s > 0].min() < 1 / _SINGULAR or (smooths and is_residual)
        self._exact_precisions = 1 / variances
        self._exact_log_weight = (np.log(prior) - 700 * never_exact - np.log(variances) @ count / 2)[:, None]

    def weigh(self, energy: Array) -> Weighing:
        """`energy` is the sum of the squared coefficients at each value, with a column for each of g."""
        level = self._noise @ (energy / self._colour[..., None]) / self._size  # The most likely σ².
        evidence = self._log_weight - self._size * np.log(level) / 2
        exact = self._exact_log_weight - self._size * np.log(self._exact_precisions @ energy / self._size) / 2
        variance, harmful = self._errors(energy, level)
        top = np.maximum(evidence.max(axis=(0, 1)), exact.max(axis=0))
        likelihood = _exp(evidence - top)
        chance = np.sum(likelihood * harmful, (0, 1)) / (likelihood.sum((0, 1)) + _exp(exact - top).sum(0))
        swamped = chance > _CONFIDENCE

        # Dividing by the variance minimises the expected ratio to the best error.
        log_variance = np.log(variance)
        scores = np.where(swamped & ~harmful, -np.inf, evidence - log_variance)
        weights = _exp(scores - scores.max(axis=(0, 1)))
        weights /= weights.sum(axis=(0, 1))
        flat = weights.reshape(-1, energy.shape[1])
        signal, noise = (shares.reshape(len(flat), -1).T @ flat for shares in (self._signal, self._noise))
        log_odds = np.log(signal + 1e-300) - np.log(noise)
        faint = self._faint_tail(energy, self._colour.T @ np.sum(weights * level, axis=1), expit(log_odds))
        variance = np.exp(np.sum(weights * log_variance, axis=(0, 1)))
        return Weighing(np.where(faint, -700.0, log_odds), variance, chance, swamped)

    def _errors(self, energy: Array, level: Array) -> tuple[Array, Array]:
        """For each model: the expected squared error of its best f, and whether noise harms least squares."""
        amplified = energy * self._gain[:, None]
        variance = level * (self._signal @ (self._colour * self._gain * self._count)[..., None])
        variance += _NEGLIGIBLE_ERROR**2 * (self._signal**2 @ amplified)
        # The left side is ‖least squares − the model's best f‖².
        return variance, self._noise**2 @ amplified > (_SWAMPED**2 - 1) * variance

    def _faint_tail(self, energy: Array, noise: Array, shares: Array) -> Array:
        """The smallest singular values, as far up as noise of this variance could explain their part of f.

        Leaving them out costs about as much as their noise. Fitting them where f has none can cost far more.
        """
        reach, count = shares**2 * self._gain[:, None], self._count[:, None]
        excess = np.cumsum((reach * (energy - count * noise))[::-1], axis=0)
        spread = np.sqrt(np.cumsum((2 * count * (reach * noise) ** 2)[::-1], axis=0))
        return np.logical_and.accumulate(excess <= _FAINT * spread, axis=0)[::-1]


def _exp(logs: Array) -> Array:
    """Results below 10⁻⁸⁶ do not matter, and arithmetic near underflow is slow."""
    return np.exp(np.maximum(logs, -200))


def _exact_models(s: Array, count: Array, smooths: bool) -> tuple[Array, Array]:
    """Variances and prior weights for exact systems, such as discretised PDEs, whose f grows as s falls."""
    models = [(np.ones_like(s), 3.0)]  # An arbitrary right-hand side.
    if not smooths:
        ratios = (0, *np.logspace(0, 5, 11))
        models += [(s**power + ratio * s**2, 0.1) for power, ratio in product((0.5, 1, 1.5), ratios)]
        # The mean of a matrix's entries gives it one large singular value, along which any g may be large.
        if count[s > 0.6].sum() < 2:
            models += [(np.where(s > 0.6, peak, 1.0), 1.0) for peak in np.logspace(1, 7, 7)]
    variances, prior = zip(*models, strict=True)
    return np.array(variances), np.array(prior)
