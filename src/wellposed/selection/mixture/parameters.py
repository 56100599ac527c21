"""What a term of the default kernel learns of each column: a scale and a warp."""

import numpy as np
from scipy.special import ndtri

from wellposed.data.rows import Array
from wellposed.selection.adam import Gradients, Variable
from wellposed.selection.mixture.columns import Batch, Columns

# This package's rates and priors were set on the first six tables of benchmarks/tables.py.
_WAVES = np.arange(1, 6)
# A column's range over that of its middle 90%: where its tails begin to count as long, and fully do.
_TAILS = (2.0, 6.0)


class Scales:
    """A positive factor for each column: its start, times a common factor, times one of its own."""

    def __init__(self, start: Array, rate: float, precision: float) -> None:
        self.start, self.common = start, Variable((), 0.15, 0.05)
        # Noise adds up over many columns, so each takes smaller steps.
        self.each = Variable(len(start), rate * min(1, (32 / len(start)) ** 0.25), precision)

    @property
    def value(self) -> Array:
        return self.start * np.exp(self.common.value + self.each.value)

    def tie(self) -> None:
        """From now on, learn only the common factor."""
        self.each.rate = 0.0

    def pull(self, by_logarithm: Array) -> Gradients:
        return {self.common: by_logarithm.sum(), self.each: by_logarithm}


class Warp:
    """A rising broken line for each number, learned as the logarithms of the rises between its knots.

    Those are `start`, plus a `bend` along `towards`, a few waves and any `detail`. The rises, each times its
    `measure`, add up to 1.
    """

    def __init__(self, columns: Columns, start: Array, towards: Array, measure: Array) -> None:
        self.start, self.towards, self.measure = start, towards, measure
        self.used, self.middles = np.diff(columns.knots) > 0, _middles(columns)
        self.waves = np.cos(np.pi * self.middles[..., None] * _WAVES) / _WAVES
        self.bend = Variable(len(start), 0.05, 4)
        self.shape = Variable((len(start), len(_WAVES)), 0.1, 2)
        self.detail: Variable | None = None
        self.is_straight = False
        self.tails = np.zeros(len(start))  # From 0 for a column with short tails to 1 for long ones.

    @classmethod
    def of_ranks(cls, columns: Columns) -> "Warp":
        """From the ranks towards the values, over a range of 1."""
        ranks = _log_rises(columns.ranks)
        warp = cls(columns, ranks, _log_rises(columns.knots) - ranks, np.ones(1))
        warp.detail = Variable(ranks.shape, 0.1, 1)
        return warp

    @classmethod
    def of_values(cls, columns: Columns) -> "Warp":
        """From the values towards their normal scores, with a mean distance of about 1 between two rows.

        A column with long tails starts at its normal scores.
        """
        values, below = _log_rises(columns.knots), _middles(columns)
        apart = below * (1 - below) * (np.diff(columns.knots) > 0)  # How often a segment is between two rows.
        towards = _log_rises(ndtri(columns.ranks)) - values
        lines = zip(columns.ranks, columns.knots, strict=True)
        tails = [np.ptp(knots) / np.ptp(np.interp([0.05, 0.95], ranks, knots)) for ranks, knots in lines]
        bent = np.interp(np.log(tails), np.log(_TAILS), [0, 1])
        warp = cls(columns, values + bent[:, None] * towards, towards, apart / apart.max(axis=1)[:, None] / 2)
        warp.tails = bent
        return warp

    def straighten(self, columns: Columns) -> None:
        self.start, self.is_straight = _log_rises(columns.knots), True

    @property
    def rises(self) -> Array:
        logs = self.start
        if not self.is_straight:
            logs = (
                logs
                + self.bend.value[:, None] * self.towards
                + (self.waves @ self.shape.value[..., None])[..., 0]
            )
            logs = logs if self.detail is None else logs + self.detail.value
        rises = self.used * np.exp(logs)
        return rises / np.sum(self.measure * rises, axis=1, keepdims=True)

    def heights(self, rises: Array) -> Array:
        """The line's values at the knots. It is zero near the median."""
        heights = np.zeros((len(rises), rises.shape[1] + 1))
        np.cumsum(rises, axis=1, out=heights[:, 1:])
        return heights - np.sum(rises * (self.middles < 0.5), axis=1, keepdims=True)

    def __call__(self, batch: Batch) -> Array:
        heights = self.heights(self.rises).ravel()
        rises = np.append(np.diff(heights), 0)
        return heights.take(batch.segments) + batch.fractions * rises.take(batch.segments)

    def pull(self, batch: Batch, by_point: Array) -> Gradients:
        if self.is_straight or not by_point.size:
            return {}
        rises, places = self.rises, batch.segments.ravel()
        whole, part = (
            np.bincount(places, each.ravel(), rises.size + len(rises)).reshape(len(rises), -1)
            for each in (by_point, by_point * batch.fractions)
        )
        total = whole.sum(axis=1, keepdims=True)
        by_rise = (part - whole.cumsum(axis=1))[:, :-1] + total * (self.middles >= 0.5)
        by_log = rises * (by_rise - self.measure * np.sum(by_rise * rises, axis=1, keepdims=True))
        gradients = {
            self.bend: np.sum(by_log * self.towards, axis=1),
            self.shape: (by_log[:, None] @ self.waves)[:, 0],
        }
        return gradients if self.detail is None else gradients | {self.detail: by_log}

    def lines(self, columns: Columns, reach: float = 0.0) -> Array:
        """As a kernel's `warp`. Each line carries on beyond both ends, for `reach` times its width.

        Where the tails are long, the line is much like a logarithm, which soon levels off.
        """
        lines = np.stack([columns.knots, self.heights(self.rises)], axis=1)
        if not reach:
            return lines
        # The outermost segment may hold very few rows, so the slope is that of the outermost two.
        last, each = self.used.sum(axis=1), np.arange(len(lines))
        ends = []
        for end, inner in [(0 * last, last.clip(max=2)), (last, (last - 2).clip(0))]:
            step = lines[each, :, end] - lines[each, :, inner]
            steps = reach * np.ptp(columns.knots, axis=1) / abs(step[:, 0])
            ends.append(lines[each, :, end] + step * (steps ** (1 - self.tails))[:, None])
        return np.dstack([ends[0], lines, ends[1]])


def _middles(columns: Columns) -> Array:
    return (columns.ranks[:, 1:] + columns.ranks[:, :-1]) / 2


def _log_rises(heights: Array) -> Array:
    """As shares of each line's range, and zero where a knot is repeated."""
    rises = np.diff(heights) / np.ptp(heights, axis=1, keepdims=True)
    return np.log(rises, where=rises > 0, out=np.zeros(rises.shape))
