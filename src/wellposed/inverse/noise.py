"""Telling signal from noise along the singular vectors of A, with no knowledge of the size of either."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from wellposed.data.rows import Array
from wellposed.inverse.noise_models import RATIOS, Models, Weighing

# The constants are fitted to benchmarks/ill_posed.py.
# A smooths if its median singular value is below this share of its large ones.
_SMOOTHING = 0.2
# It is of the second kind if the lower half are within this factor, and above this share of the largest.
_PLATEAU, _LEAST_PLATEAU = 1.2, 1e-5
# A rough look, with these strides through the ratios and the grid, is enough if harm is this unlikely.
_RATIO_STRIDE, _GRID_STRIDE, _SLIGHT_CHANCE = 5, 4, 0.1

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
        (before, part), log_odds = _on_grid(values / self.top), self.log_odds[:, columns]
        return expit(((1 - part) * log_odds[before].T + part * log_odds[before + 1].T).T)


def separate(
    counts: Counts, energies: list[Measure], *, is_residual: bool, for_rule: bool, resolution: float = 0.0
) -> Posterior:
    """`energies` has Σ (uᵀg)² at each singular value, for one or more columns of g in each measure.

    If g `is_residual`, what a guess of f leaves of the data, it may well be all noise.
    Unless it is `for_rule`, only `swamped` can be relied on when noise swamps no column.
    The measures are not trusted to tell singular values below `resolution` from zero.
    """
    measures = [counts.measure, *energies]
    top = max(measure.values.max() for measure in measures)

    def weigh(ratios: Array, stride: int) -> tuple[Posterior, Array]:
        pooled = np.hstack([_pooled(values / top, weights, stride) for values, weights in measures])
        if resolution > 0:  # A smooth window, which quadratures integrate well.
            blurred = pooled * np.exp(-((_GRID * top / resolution) ** 2))[:, None]
            pooled -= blurred
            pooled[-1] = blurred.sum(axis=0)
        used, totals = pooled.any(axis=1), pooled[:, 1:].sum(axis=0)
        scaled = pooled[used, 1:] / np.where(totals > 0, totals, 1) + 1e-100
        models = Models(_GRID[used], pooled[used, 0], ratios, counts.smooths, is_residual)
        blocks = (scaled[:, j : j + _COLUMNS_AT_ONCE] for j in range(0, len(totals), _COLUMNS_AT_ONCE))
        found = Weighing(*map(np.hstack, zip(*map(models.weigh, blocks), strict=True)))
        log_odds = np.zeros((len(_GRID), len(totals)))
        log_odds[used] = found.log_odds
        variance, swamped = found.variance * totals / top**2, found.swamped & (totals > 0)
        return Posterior(top, log_odds, variance, swamped), found.chance

    if not for_rule:
        rough, chance = weigh(RATIOS[::_RATIO_STRIDE], _GRID_STRIDE)
        if chance.max() <= _SLIGHT_CHANCE:
            return rough
    return weigh(RATIOS, 1)[0]


def _on_grid(values: Array, stride: int = 1) -> tuple[Array, Array]:
    """The index of the grid's value before each, and the part of the way from there to the next."""
    position = np.minimum(-_PER_DECADE * np.log10(np.maximum(values, 1e-300)), len(_GRID) - 1)
    before = np.minimum(position.astype(int), len(_GRID) - 2) // stride * stride
    return before, (position - before) / stride


def _pooled(values: Array, weights: Array, stride: int) -> Array:
    """Each value's weights, divided between its two neighbours on the grid."""
    (before, part), pooled = _on_grid(values, stride), np.zeros((len(_GRID), weights.shape[1]))
    np.add.at(pooled, before, (1 - part)[:, None] * weights)
    np.add.at(pooled, before + stride, part[:, None] * weights)
    return pooled
