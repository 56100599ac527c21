"""Noticing that a stream has moved away from the rows that decided its centres and scales."""

import dataclasses
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from wellposed.data.dataset import Dataset
from wellposed.data.reservoir import Reservoir
from wellposed.data.rows import Array, Points, densify

_MOST_COLUMNS = 64  # Wider rows are compared by sums of their columns.
_MIXTURES = 8  # Random combinations of the columns, which show a change in how they vary together.
_FALSE_ALARMS = 1e-7  # A bound on the chance that rows from one distribution are told apart.
# The factors of growth that call for a comparison, for new centres and for a new search. Each thus happens
# a logarithmic number of times in a stream.
_COMPARE, _RECENTER, _RETUNE = 1.125, 1.25, 1.5
_WORSE_FIT = 1.2


@dataclass(eq=False, repr=False)
class History:
    """A sample of a stream's rows, its latest rows in full, and totals that tell when to compare them.

    A row's projection error is k(x, x) − ‖φ(x)‖², its squared distance from the span of the centres.
    """

    older: Reservoir
    recent: Reservoir  # The latest rows, none of them dropped.
    n_rows: float
    imitated: float  # The weight of rows that were lost, for which the centres stand in.
    totals: Array  # The weight, and the weighted sums of squared prediction errors and of projection errors.
    compared: Array  # The totals at the last comparison.
    centered: float  # The sum of projection errors when the centres were chosen.
    tuned: Array  # The `scales` at the last search.

    @property
    def weight(self) -> float:
        return float(self.totals[0])

    def with_batch(self, batch: Reservoir, n_rows: int, totals: Array) -> "History":
        return dataclasses.replace(
            self, recent=self.recent + batch, n_rows=self.n_rows + n_rows, totals=self.totals + totals
        )

    def trimmed(self, size: int) -> "History":
        """With a sample of at most `size` rows, and at most half as many recent ones."""
        if len(self.recent) <= size // 2:
            return self
        older = (self.older + self.recent).thinned(size)
        return dataclasses.replace(self, older=older, recent=self.recent[np.arange(0)])

    def sample(self, size: int) -> Dataset:
        """Rows that stand for the whole stream, with a mean weight of 1."""
        rows = (self.older + self.recent).thinned(size).dataset()
        weights = rows.row_weights()
        return Dataset(rows.X, rows.Y, weights / weights.mean() if np.ptp(weights) else None)

    def is_due(self, negligible: float) -> bool:
        """Whether to compare again. A mean projection error below `negligible` does no harm."""
        allowed = _COMPARE * self.compared + [0, 0, negligible * self.weight]
        return bool(np.any(self.totals > allowed))

    def has_moved(self) -> bool:
        """Whether the recent inputs, or their targets, are distributed unlike the older ones."""
        # Above this priority, both hold rows in proportion to their weight.
        least = min(self.older.threshold, max(self.older.weights.max(), self.recent.weights.max()))
        recent = self.recent[self.recent.priorities > least]
        return differ(self.older.dataset(), recent.dataset(), targets=not self.imitated)

    def outgrew_centers(self, negligible: float) -> bool:
        return bool(self.totals[2] > _RECENTER * self.centered + negligible * self.weight)

    def recount(self, totals: Array, *, recentered: bool) -> None:
        """Replace the totals, so that the errors which a drift has caused do not hide the next drift."""
        self.totals = self.compared = totals
        if recentered:
            self.centered = totals[2]

    def outgrew_search(self, now: Array) -> bool:
        """Whether these `scales` are far from those of the last search."""
        if self.imitated > self.weight / 2:  # Rows without noise would mislead a search.
            return False
        changed = (now > _RETUNE * self.tuned) | (self.tuned > _RETUNE * now)
        return bool(now[0] > _WORSE_FIT * self.tuned[0] or changed[1:].any())


def scales(error: float, weight: float, rows: Dataset) -> Array:
    """What a search depends on: the mean squared error, the weight, and the spread of each column."""
    columns = _columns(rows, targets=True)
    return np.concatenate([[error, weight], (columns - columns[0]).std(axis=0)])


def choices_stand(rows: Dataset, tuned_at: int) -> bool:
    """Whether a search on the first `tuned_at` of these rows, which are in memory, serves for them all."""
    if not _COMPARE * tuned_at < rows.n_rows < 2 * tuned_at:
        return rows.n_rows < 2 * tuned_at
    first, later = (rows.take(part) for part in np.split(np.arange(rows.n_rows), [tuned_at]))
    return not differ(first, later, targets=True)


def differ(first: Dataset, second: Dataset, *, targets: bool) -> bool:
    """Whether two samples come from different distributions, beyond any reasonable doubt.

    Each column is cut at quantiles that crowd towards its ends, and each cut gets a G-test.
    """
    n, m = first.n_rows, second.n_rows
    if not (n and m):
        return False
    columns = np.vstack([_columns(first, targets), _columns(second, targets)])
    columns -= columns[0].copy()
    mixing = np.random.default_rng(0).normal(size=(columns.shape[1], _MIXTURES))
    spreads = columns.std(axis=0)
    # Unlike BLAS, einsum gives equal rows equal values.
    mixtures = np.einsum("ij,jk->ik", columns / np.where(spreads > 0, spreads, 1), mixing)
    tail = np.geomspace(1, (n + m + 1) // 2, 24).astype(int)
    ranks, below = np.concatenate([tail - 1, n + m - 1 - tail]), []
    for column in (*columns.T, *mixtures.T):
        cuts = np.sort(column)[ranks]
        below.append([np.searchsorted(np.sort(part), cuts, "right") for part in (column[:n], column[n:])])
    counts, sizes = np.array(below), np.array([[n], [m]])
    expected = sizes * counts.sum(axis=1, keepdims=True) / (n + m)
    surprise = special.rel_entr(counts, expected) + special.rel_entr(sizes - counts, sizes - expected)
    return bool(surprise.sum(axis=1).max() > np.log(counts.size / _FALSE_ALARMS))


def _columns(rows: Dataset, targets: bool) -> Array:
    parts = [rows.X, rows.targets()] if targets else [rows.X]
    return np.hstack([_narrowed(part) for part in parts], dtype=float)


def _narrowed(X: Points) -> Array:
    if (width := X.shape[1]) > _MOST_COLUMNS:
        signs, columns = np.random.default_rng(0).choice([-1.0, 1.0], width), np.arange(width)
        X = X @ sparse.csr_array((signs, (columns, columns % _MOST_COLUMNS)))
    return densify(X)
