"""The rows that a search sees."""

import math
from functools import cached_property

import numpy as np
from scipy import sparse

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, densify, row_width
from wellposed.kernels import Kernel
from wellposed.parameters import is_auto
from wellposed.selection.copies import merge_copies
from wellposed.selection.descent import FEW_ROWS
from wellposed.selection.extremes import without_extreme_rows
from wellposed.selection.request import Request
from wellposed.selection.scales import feature_scales
from wellposed.selection.trials import centered_gram
from wellposed.selection.validation import Folds, splits

# Up to this many features, a sparse sample is searched as a dense one.
_DENSE_ENOUGH = 1024
_LEAST_ROWS = 4
_MOST_FOLDS = 5
_MOST_HELD_OUT = 20_000
_MOST_DESCENT_OUTPUTS, _MOST_DESCENT_ENTRIES = 64, 2**23


class Sample:
    """At most `size` of the `n_rows` rows that have any weight, in memory, and their scales."""

    def __init__(self, request: Request, data: Dataset, n_rows: int, size: int) -> None:
        self._request, self._data, self._size = request, data, size
        self.rng = np.random.default_rng([request.seed, 12])
        drawn = read_sample(data, size, self.rng)
        self.rows = merge_copies(drawn, size)
        self.is_small = self.rows.n_rows <= FEW_ROWS
        # Past a point, more rows only make the penalty too small to solve with, and change nothing else.
        self.effective_rows = self.rows.n_rows * min(n_rows / drawn.n_rows, 32)
        spread = np.sqrt(self.for_least_squares(self.rows).moments.variance)
        self.units = np.ones(len(spread)) if request.classifies else np.where(spread > 0, spread, 1.0)
        self.can_validate = self.rows.n_rows >= _LEAST_ROWS and bool(spread.any())
        self.has_users_split = isinstance(request.validation, Dataset | Folds)
        # Of each feature, unless the rows are sparse.
        self.spreads: Array | None = None
        if not sparse.issparse(self.rows.X):
            self.spreads = feature_scales(self.rows.X[:])

    @cached_property
    def splits(self) -> list[tuple[Dataset, Dataset]]:
        """The rows to learn from and those to validate on, for each fold."""
        validation, seed, n = self._request.validation, self._request.seed, self.rows.n_rows
        if self.has_users_split:
            pairs = splits(self._data, validation, seed, _MOST_FOLDS if self.is_small else 1)
            return [self._read_split(*pair) for pair in pairs]
        if self.is_small and is_auto(validation):
            fold = self.rng.permutation(n) % min(n, _MOST_FOLDS - 1)
            numbers = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]
            validation = Folds(numbers)
        pairs = splits(self.rows, validation, seed, _MOST_FOLDS)
        return [(training.in_memory(), held_out) for training, held_out in pairs]

    def _read_split(self, training: Dataset, held_out: Dataset) -> tuple[Dataset, Dataset]:
        training = merge_copies(read_sample(training, self._size, self.rng), self._size)
        return training, read_sample(held_out, _MOST_HELD_OUT, self.rng)

    def for_least_squares(self, rows: Dataset) -> Dataset:
        """Some rows with the targets on which least squares stands in for the loss."""
        loss = self._request.loss
        return rows if loss.quadratic else Dataset(rows.X, loss.pseudo_targets(rows), rows.weights)

    def for_descent(self, every_row: bool) -> Dataset:
        """The rows with standardised targets, without the held-out ones unless it needs `every_row`."""
        rows = self.for_least_squares(self.rows if every_row else self.splits[-1][0])
        if rows.n_rows > (most := max(4 * FEW_ROWS, _MOST_DESCENT_ENTRIES // row_width(rows.X))):
            rows = rows.take(np.sort(self.rng.choice(rows.n_rows, most, replace=False)))
        Y = ((rows.targets() - rows.moments.mean) / self.units).round(6)
        if Y.shape[1] > _MOST_DESCENT_OUTPUTS:
            Y = Y @ np.linalg.svd(Y[:2000], full_matrices=False)[2][:_MOST_DESCENT_OUTPUTS].T
        weights = None if rows.weights is None else rows.row_weights() / rows.row_weights().mean()
        return Dataset(rows.X, Y, weights)

    def size_of(self, kernel: Kernel) -> float:
        """The variance of the kernel's features, to the nearest power of ten."""
        rows = self.rows.take(np.arange(0, self.rows.n_rows, 1 + self.rows.n_rows // 200))
        variance = np.median(centered_gram(kernel, rows.X, rows.row_weights()).diagonal())
        return 10.0 ** round(math.log10(variance)) if variance > 0 else 1.0


def read_sample(data: Dataset, count: int, rng: np.random.Generator) -> Dataset:
    """At most `count` rows in memory. None has an extreme cell, which would decide every comparison."""
    if data.weights is not None and data.n_rows <= 4 * count:
        # Drawing by weight would repeat some rows and miss others, when nearly all are wanted.
        rows = np.flatnonzero(data.row_weights())
        if len(rows) > count:
            rows = np.sort(rng.choice(rows, count, replace=False))
        sample = data.take(rows)
    else:
        sample = data.sample(count, rng).in_memory()
    X = densify(sample.X) if data.n_features <= _DENSE_ENOUGH else sample.X
    return without_extreme_rows(Dataset(X, sample.Y, None if data.weights is None else sample.weights))
