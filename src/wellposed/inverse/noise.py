"""Telling signal from noise along the singular vectors of A, with no knowledge of the size of either.

The data's coefficient along the i-th singular vector is taken to be Gaussian, with variance

    σ² (1 / (1 + (κ i / m)²) + ratio · sᵢ² (sᵢ^μ i^(−q) + ρ i^(−p))),    where s₁ = 1 and g has m rows.

The first term is noise, which is white if κ = 0. The second is A times a solution whose coefficients do not
grow as s falls (Picard's condition). Each model on a grid of (ratio, μ, q, ρ, p, κ) is weighted by its
likelihood, with σ at its most likely value, and they compete with models of exact data.
All constants are fitted to benchmarks/ill_posed.py.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax

from wellposed.data.rows import Array

_RATIOS = np.exp(np.arange(-2.0, 78.0, 0.5))  # Up to 1/ε², where rounding is the only noise.
# Rows of μ, q, ρ, p and κ.
_WHITE_NOISE = [
    *product((0, 0.5, 1, 2, 4), (0, 1, 2, 3, 4, 6, 9), (0, 1e-3, 1e-6), [0], [0]),
    *product((8, 16), [0], [0], [0], [0]),  # A few singular vectors.
    *product((1, 4), (0, 4), (1e-2, 1e-4, 1e-6, 1e-8), (2, 4), [0]),  # Smooth, but for a small jump or kink.
]
_CORRELATED_NOISE = list(product((0, 1), (1, 2, 4, 9), [0], [0], (2, 6, 25)))
# Prior weights, where others have 1: of a white f, of a rough f where A smooths, and of correlated noise.
_WHITE_PRIOR, _ROUGH_PRIOR, _CORRELATED_PRIOR = 20.0, 0.05, 0.01
# A smooths if its median singular value is below this share of its large ones.
_SMOOTHING = 0.2
# It is of the second kind if the lower half are within this factor, and above this share of the largest.
_PLATEAU, _LEAST_PLATEAU = 1.2, 1e-5
# Past this condition number, data that breaks Picard's condition is not taken to be exact.
_SINGULAR = 1e10
# Noise swamps least squares if, with this confidence, that has this many times the best error.
_SWAMPED, _CONFIDENCE, _NEGLIGIBLE_ERROR = 2.0, 0.6, 1e-8
# Standard deviations by which the energy of the last coefficients must exceed that of noise.
_FAINT = 3.0

# Singular values are pooled on this grid, so that the cost does not grow with their number.
_PER_DECADE, _DECADES = 20, 17
_GRID = np.append(np.logspace(0, -_DECADES, _PER_DECADE * _DECADES, endpoint=False), 0.0)
_COLUMNS_AT_ONCE = 64


class Measure(NamedTuple):
    """Weights on singular values. The value zero stands for all that is outside A's range."""

    values: Array  # (r,)
    weights: Array  # (r, k)


class Counts(NamedTuple):
    """The number of singular vectors at each value, of a matrix whose shorter side is `dimension`."""

    measure: Measure
    dimension: int

    def _at_share(self, share: float) -> float:
        """The singular value that this share of them exceed. The top two do not count."""
        values, weights = self.measure
        order = np.argsort(-values)
        return float(np.interp(max(3, share * self.dimension), np.cumsum(weights[order, 0]), values[order]))

    @property
    def smooths(self) -> bool:
        """Whether A shrinks most directions to a small share of its large singular values."""
        return self._at_share(0.5) <= _SMOOTHING * self._at_share(0.02)

    @property
    def is_second_kind(self) -> bool:
        """Whether A is like a smoothing operator plus a multiple of the identity, as K + λI is."""
        floor, top = self._at_share(0.95), self.measure.values.max()
        return self.dimension > 10 and self._at_share(0.5) < _PLATEAU * floor and floor > _LEAST_PLATEAU * top


class Posterior(NamedTuple):
    top: float  # The largest singular value, which is 1 on the grid.
    log_odds: Array  # (grid, k): of signal to noise.
    variance: Array  # (k,): the expected ‖f − true f‖², for the f that fits the signal alone.
    swamped: Array  # (k,): whether noise swamps the least-squares solution.

    def shares(self, values: Array, columns: int | slice = slice(None)) -> Array:
        """The share of the data that is signal, at each of these singular values."""
        return expit(_pooling(values / self.top).T @ self.log_odds[:, columns])


def separate(
    counts: Counts, energies: list[Measure], *, is_residual: bool, resolution: float = 0.0
) -> Posterior:
    """`energies` has Σ (uᵀg)² at each singular value, for one or more columns of g in each measure.

    If g `is_residual`, what a guess of f leaves of the data, it may well be all noise.
    The measures are not trusted to tell singular values below `resolution` from zero.
    """
    top = max(measure.values.max() for measure in (counts.measure, *energies))
    pooled = np.hstack([_pooling(values / top) @ weights for values, weights in (counts.measure, *energies)])
    if resolution > 0:  # A smooth window, which quadratures integrate well.
        blurred = pooled * np.exp(-((_GRID * top / resolution) ** 2))[:, None]
        pooled -= blurred
        pooled[-1] = blurred.sum(axis=0)
    used, totals = pooled.any(axis=1), pooled[:, 1:].sum(axis=0)
    models = _Models(_GRID[used], pooled[used, 0], counts.smooths, is_residual)
    scaled = pooled[used, 1:] / np.where(totals > 0, totals, 1) + 1e-100
    blocks = np.array_split(scaled, -(-len(totals) // _COLUMNS_AT_ONCE), axis=1)
    log_odds = np.zeros((len(_GRID), len(totals)))
    log_odds[used], variance, swamped = map(np.hstack, zip(*map(models.weigh, blocks), strict=True))
    return Posterior(top, log_odds, variance * totals / top**2, swamped & (totals > 0))


def _pooling(values: Array) -> sparse.csr_array:
    """The matrix that divides each value's weight between its two neighbours on the grid."""
    last = len(_GRID) - 1
    position = np.minimum(-_PER_DECADE * np.log10(np.maximum(values, 1e-300)), last)
    below = np.minimum(position.astype(int), last - 1)
    parts, rows = np.append(below + 1 - position, position - below), np.append(below, below + 1)
    return sparse.csr_array((parts, (rows, np.tile(np.arange(len(values)), 2))), (last + 1, len(values)))


class _Family:
    """Gaussian models of the data. `variances` has a row for each, known up to a factor σ²."""

    def __init__(self, variances: Array, count: Array, prior: Array) -> None:
        self.precisions, self._size = 1 / variances, count.sum()
        self._offset = (np.log(prior) - np.log(variances) @ count / 2)[:, None]

    def fit(self, energy: Array) -> tuple[Array, Array]:
        """σ² and the log posterior, for each model (rows) and each column of the data."""
        level = self.precisions @ energy / self._size
        return level, self._offset - self._size * np.log(level) / 2


class _Models:
    """Every model, for `count` singular vectors at each of the descending values `s`."""

    def __init__(self, s: Array, count: Array, smooths: bool, is_residual: bool) -> None:
        rank = np.maximum(np.cumsum(count) - (count - 1) / 2, 1)
        mu, q, rho, p, kappa = np.transpose(_WHITE_NOISE + smooths * _CORRELATED_NOISE)[..., None]
        colour = np.tile(1 / (1 + (kappa * rank / count.sum()) ** 2), (len(_RATIOS), 1))
        decay = rank[0] / rank
        odds = np.multiply.outer(_RATIOS, s**2 * (s**mu * decay**q + rho * decay**p)).reshape(-1, len(s))
        prior = np.select(
            [kappa > 0, rho > 0, mu + q == 0],
            [_CORRELATED_PRIOR, _ROUGH_PRIOR if smooths else 1, _WHITE_PRIOR],
            1,
        )
        prior = np.tile(prior.ravel(), len(_RATIOS))
        self._noisy = _Family(colour + odds, count, prior / prior.sum())
        never_exact = s[s > 0].min() < 1 / _SINGULAR or (smooths and is_residual)
        variances, prior = _exact_models(np.maximum(s, 1e-30), count, smooths)
        self._exact = _Family(variances, count, prior * (1e-300 if never_exact else 1))
        self._colour, self._count = colour, count
        self._gain = np.divide(1, s**2, out=np.zeros_like(s), where=s > 0)
        self._signal, self._noise = odds * self._noisy.precisions, colour * self._noisy.precisions
        self._variance = ((self._signal * colour) @ (count * self._gain))[:, None]

    def weigh(self, energy: Array) -> tuple[Array, Array, Array]:
        """For each column: the log odds of signal at each s, the variance, and whether it is swamped."""
        (level, evidence), noise = self._noisy.fit(energy), self._noise
        amplified = energy * self._gain[:, None]
        variance = level * self._variance
        variance += _NEGLIGIBLE_ERROR**2 * (self._signal**2 @ amplified)
        # The left side is ‖least squares − posterior mean‖².
        harmful = noise**2 @ amplified > (_SWAMPED**2 - 1) * variance
        chances = softmax(np.vstack([evidence, self._exact.fit(energy)[1]]), axis=0)[: len(evidence)]
        swamped = np.sum(chances * harmful, axis=0) > _CONFIDENCE
        # Dividing by the variance minimises the expected ratio to the best error.
        weights = softmax(np.where(swamped & ~harmful, -np.inf, evidence - np.log(variance)), axis=0)
        log_odds = np.log(self._signal.T @ weights + 1e-300) - np.log(noise.T @ weights)
        faint = self._faint_tail(energy, self._colour.T @ (weights * level), expit(log_odds))
        variance = np.exp(np.sum(weights * np.log(variance), axis=0))
        return np.where(faint, -700.0, log_odds), variance, swamped

    def _faint_tail(self, energy: Array, noise: Array, shares: Array) -> Array:
        """The smallest singular values, as far up as noise of this variance could explain their part of f.

        Leaving them out costs about as much as their noise. Fitting them where f has none can cost far more.
        """
        reach, count = shares**2 * self._gain[:, None], self._count[:, None]
        excess = np.cumsum((reach * (energy - count * noise))[::-1], axis=0)
        spread = np.sqrt(np.cumsum((2 * count * (reach * noise) ** 2)[::-1], axis=0))
        return np.logical_and.accumulate(excess <= _FAINT * spread, axis=0)[::-1]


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
