"""The rows that the default kernel is learned on, with their columns sorted by kind and cut at quantiles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array

_LEAST_SEGMENTS, _MOST_SEGMENTS, _ROWS_PER_SEGMENT = 4, 24, 40
_QUANTILE_ROWS = 10_000


@dataclass(eq=False)
class Batch:
    """Some rows. The first three arrays have an axis for the columns, and then one for the rows."""

    places: Array  # Of each number among the knots of all the columns: 2.5 is midway between knots 2 and 3.
    levels: Array
    angles: Array  # Of the cyclic columns.
    Y: Array
    weights: Array
    compiled: bool  # Whether the fit is large enough to repay importing Numba.

    @cached_property
    def segments(self) -> Array:
        return self.places.astype(np.intp)

    @cached_property
    def fractions(self) -> Array:
        return self.places - self.segments

    @cached_property
    def comparisons(self) -> Array:
        """Rows × columns × rows: the sign of each number's difference, and then 1 where levels differ."""
        places, levels = self.places.astype(np.float32), self.levels
        signs = (places.T[:, :, None] > places).view(np.int8) - (places.T[:, :, None] < places).view(np.int8)
        return np.concatenate([signs, levels.T[:, :, None] != levels], axis=1, dtype=np.float32)


class Columns:
    """`numbers`, `levels` and `cycles` are columns of X. Cycles are numbers too, and constants are neither.

    Each number has ascending `knots`, with their `ranks` between 0 and 1. A short list repeats its last knot.
    """

    def __init__(
        self,
        rows: Dataset,
        categorical: Sequence[int],
        periods: Mapping[int, float],
        times: Sequence[int] = (),
    ) -> None:
        self.X = X = rows.X[:]
        (self.n_rows, self.n_features), self.n_outputs = X.shape, rows.n_outputs
        least, most = X.min(axis=0), X.max(axis=0)
        varying = np.flatnonzero(least < most)
        self.numbers, self.levels = (varying[np.isin(varying, categorical, invert=k)] for k in (True, False))
        self.cycles = self.numbers[np.isin(self.numbers, list(periods))]
        self.is_time = np.isin(self.numbers, times) | (self.width == 1)  # A lone number may be a time too.
        self.periods = np.array([periods[column] for column in self.cycles], float)
        count = int(np.clip(len(X) // _ROWS_PER_SEGMENT, _LEAST_SEGMENTS, _MOST_SEGMENTS))
        self.knots, self.ranks = np.empty((2, len(self.numbers), count + 1))
        self._places = np.empty((len(self.numbers), len(X)))
        for k, column in enumerate(self.numbers):
            values = X[:, column].astype(float)
            few = np.append(values[:: 1 + len(X) // _QUANTILE_ROWS], [least[column], most[column]])
            knots, ranks = _knots(few, count)
            self._places[k] = np.interp(values, knots, k * (count + 1) + np.arange(len(knots)))
            padded = np.arange(count + 1).clip(max=len(knots) - 1)
            self.knots[k], self.ranks[k] = knots[padded], ranks[padded]
        codes = [np.unique(X[:, column], return_inverse=True)[1] for column in self.levels]
        self._codes = np.array(codes, np.float32).reshape(len(codes), len(X))
        self._angles = (2 * np.pi / self.periods * np.fmod(X[:, self.cycles], self.periods)).T
        self._Y, self._weights = rows.targets(), rows.row_weights()

    @property
    def width(self) -> int:
        return len(self.numbers) + len(self.levels)

    def batch(self, rows: Array, compiled: bool = False) -> Batch:
        by_column = (part.take(rows, axis=1) for part in (self._places, self._codes, self._angles))
        places, levels, angles = by_column
        return Batch(places, levels, angles, self._Y[rows], self._weights[rows], compiled)


def _knots(values: Array, count: int) -> tuple[Array, Array]:
    """At most `count` + 1 of the values, closer together in the tails, and their ranks."""
    distinct, counts = np.unique(values, return_counts=True)
    # Half of the rank counts each value once, so that a very common one does not squeeze the others together.
    by_row = (np.cumsum(counts) - counts / 2) / counts.sum()
    ranks = (by_row + (np.arange(len(counts)) + 0.5) / len(counts)) / 2
    if len(distinct) <= count + 1:
        return distinct, ranks
    wanted = (1 - np.cos(np.linspace(0, np.pi, count + 1))) / 2
    chosen = np.unique(np.interp(wanted, ranks, np.arange(len(ranks))).round().astype(int))
    return distinct[chosen], ranks[chosen]
