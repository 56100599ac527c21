"""What fast sums would cost, before their tree is built. benchmarks/fast_sums.py fits the constants."""

from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from wellposed.data.rows import Points, Rows
from wellposed.engines.base import Engine, Precision
from wellposed.engines.cpu.multipole.stationary import Stationary

# The error allowed in a kernel value, relative to the kernel's size. Solvers measure float32's error on a few
# rows, which are multiplied densely. Rounding errors average out over a row and ours need not, so ours must
# be far smaller for that measurement to cover them.
TOLERANCE = {np.float32: 1e-9, np.float64: 2e-15}
# By dimension: the entries that a symmetric product computes for each of many evenly spread points,
_ENTRIES = {np.float32: {1: 160, 2: 1500, 3: 22_000}, np.float64: {1: 160, 2: 3000, 3: 50_000}}
# those that it computes when the kernel reaches no other box,
_LEAST_ENTRIES = {1: 100, 2: 400, 3: 1200}
# and the seconds that finding the skeletons takes.
_SKELETON_SECONDS = {np.float32: {1: 0.02, 2: 0.04, 3: 0.5}, np.float64: {1: 0.02, 2: 0.08, 3: 2.5}}
# One thread's time for each point: to build the tree, and to move a column's charges and potentials.
_TREE_SECONDS, _MOVING_SECONDS = 3e-7, 5e-8
# The memory for each point: of a tree while it is built, and of each column in a product.
_TREE_BYTES, _COLUMN_BYTES = 240, 72
# Rows that are worth sharing one tree, and the columns and bytes worth sharing one pass over it.
_MOST_ROWS, _MOST_COLUMNS, _MOST_COLUMN_BYTES = 2**21, 16, 2**28


class Estimate:
    """The time and memory of products with k(X, Z), fast and dense."""

    def __init__(self, engine: Engine, kernel: Stationary, X: Rows, Z: Points, precision: Precision) -> None:
        self.engine, self.kernel, self.X, self.Z, self.precision = engine, kernel, X, Z, precision
        # A fit may hold two matrices, beside its preconditioner.
        self.memory = engine.memory // 4

    def chunk_rows(self, n_columns: int) -> int:
        """The most rows of X that share a tree with Z. Zero if there is too little memory for fast sums."""
        n, m = self.X.shape[0], self.Z.shape[0]
        spare = 3 * self.memory // 4 - m * (_TREE_BYTES + _COLUMN_BYTES)
        rows = min(spare // (_TREE_BYTES + _COLUMN_BYTES + 48 * n_columns), max(m, _MOST_ROWS))
        return n if self.X is self.Z and spare >= 0 and n_columns == 1 else max(0, min(n, rows))

    def columns_at_once(self, n_points: int) -> int:
        spare = min(3 * self.memory // 4 - n_points * _TREE_BYTES, _MOST_COLUMN_BYTES)
        return int(np.clip(spare // (n_points * _COLUMN_BYTES), 1, _MOST_COLUMNS))

    def dense_seconds(self, n_rows: int, n_columns: int = 1) -> float:
        entries = n_rows * self.Z.shape[0] / (2 if self.X is self.Z else 1)
        return entries * self.engine.entry_seconds(self.Z.shape[1], n_columns, self.precision)

    def fast_seconds(self, entries: float, n_rows: int, n_columns: int = 1) -> float:
        """The time of a product with a tree that computes this many entries."""
        points = n_rows if self.X is self.Z else n_rows + self.Z.shape[0]
        passes = -(-n_columns // self.columns_at_once(points))
        entry = self.engine.entry_seconds(self.kernel.dimension, n_columns // passes, np.float64)
        return 1.3 * passes * entries * entry + n_columns * points * _MOVING_SECONDS

    @cached_property
    def setup_seconds(self) -> float:
        """For one chunk of rows."""
        points = self.Z.shape[0] + (0 if self.X is self.Z else self.chunk_rows(1))
        return _SKELETON_SECONDS[self.precision][self.kernel.dimension] + points * _TREE_SECONDS

    def product_seconds(self, n_columns: int = 1) -> float:
        """The time of a fast product. Only a single chunk keeps its tree from one product to the next."""
        if not (rows := self.chunk_rows(1)):
            return np.inf
        seconds = self.fast_seconds(self._entries, rows, n_columns)
        return seconds if rows == self.X.shape[0] else (seconds + self.setup_seconds) * self.X.shape[0] / rows

    @cached_property
    def _entries(self) -> float:
        """For one chunk. A short reach or a small problem needs fewer than is typical."""
        n, m, d = self.chunk_rows(1), self.Z.shape[0], self.kernel.dimension
        rows, centers = (
            self.kernel.place(source[np.unique(np.linspace(0, source.shape[0] - 1, count).astype(int))]).T
            for source, count in ((self.X, 127), (self.Z, 512))
        )
        reach = 1.5 * self.kernel.reach(TOLERANCE[self.precision])
        in_reach = n * (m * np.mean(cdist(rows, centers) < reach) + 2 * _LEAST_ENTRIES[d])
        typical = _ENTRIES[self.precision][d] * (2 * min(n, m) + abs(n - m) / 4)
        return min(in_reach, typical) / (2 if self.X is self.Z else 1)
