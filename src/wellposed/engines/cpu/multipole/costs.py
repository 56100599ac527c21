"""What fast sums would cost, before their tree is built. benchmarks/fast_sums.py fits the constants."""

import dataclasses
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from wellposed.data.rows import Points, Rows
from wellposed.engines.base import NO_ALLOWANCE, Allowance, Engine, Precision
from wellposed.engines.cpu.multipole.accuracy import Accuracy
from wellposed.engines.cpu.multipole.stationary import Stationary

# By dimension: the entries that a symmetric product computes for each point, if no other box is in reach,
_LEAST_ENTRIES = {1: 100, 2: 400, 3: 1200}
# and the further ones for each node of a skeleton, if many points are spread evenly.
_ENTRIES_PER_NODE = {1: 2, 2: 6, 3: 18}
# One thread's time to find the skeletons: at least, and for each pair of nodes in one of them.
_SKELETON_SECONDS, _NODE_PAIR_SECONDS = 0.025, 8e-7
# One thread's time for each point: to build the tree, and to move a column's charges and potentials.
_TREE_SECONDS, _MOVING_SECONDS = 3e-7, 5e-8
# By dimension, the most memory for each point: of a tree while it is built, and of each column in a product.
_BYTES = {1: (160, 48), 2: (300, 120), 3: (640, 170)}
# Rows that are worth sharing one tree, and the columns and bytes worth sharing one pass over it.
_MOST_ROWS, _MOST_COLUMNS, _MOST_COLUMN_BYTES = 2**21, 16, 2**28


@dataclasses.dataclass(frozen=True, eq=False)
class Estimate:
    """The time and memory of products with k(X, Z), fast and dense."""

    engine: Engine
    kernel: Stationary
    X: Rows
    Z: Points
    precision: Precision
    allowance: Allowance = NO_ALLOWANCE
    n_parts: int = 1  # The kernels of a sum that share the memory.

    def relaxed(self, allowance: Allowance) -> "Estimate":
        return dataclasses.replace(self, allowance=allowance)

    @property
    def accuracy(self) -> Accuracy:
        return Accuracy.of(self.precision, self.allowance, self.kernel.size)

    @property
    def memory(self) -> int:
        """A quarter of it is for the skeletons. A fit needs room for its preconditioner too."""
        return self.engine.memory // (3 * self.n_parts)

    def chunk_rows(self, n_columns: int) -> int:
        """The most rows of X that share a tree with Z. Zero if there is too little memory for fast sums."""
        n, m, point_bytes = self.X.shape[0], self.Z.shape[0], sum(_BYTES[self.kernel.dimension])
        spare = 3 * self.memory // 4 - m * point_bytes
        rows = min(spare // (point_bytes + 48 * n_columns), max(m, _MOST_ROWS))
        return n if self.X is self.Z and spare >= 0 and n_columns == 1 else max(0, min(n, rows))

    def columns_at_once(self, n_points: int) -> int:
        tree_bytes, column_bytes = _BYTES[self.kernel.dimension]
        spare = min(3 * self.memory // 4 - n_points * tree_bytes, _MOST_COLUMN_BYTES)
        return int(np.clip(spare // (n_points * column_bytes), 1, _MOST_COLUMNS))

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
        return _SKELETON_SECONDS + _NODE_PAIR_SECONDS * self._rank**2 + points * _TREE_SECONDS

    def product_seconds(self, n_columns: int = 1) -> float:
        """The time of a fast product. Only a single chunk keeps its tree from one product to the next."""
        if not (rows := self.chunk_rows(1)):
            return np.inf
        seconds = self.fast_seconds(self._entries, rows, n_columns)
        return seconds if rows == self.X.shape[0] else (seconds + self.setup_seconds) * self.X.shape[0] / rows

    @property
    def _tolerance(self) -> float:
        return float(self.accuracy.among(max(self.X.shape[0], self.Z.shape[0])))

    @property
    def _rank(self) -> float:
        """Of a Matérn kernel's skeletons."""
        return 0.7 * (-np.log10(self._tolerance)) ** self.kernel.dimension

    @cached_property
    def _entries(self) -> float:
        """For one chunk. A short reach or a small problem needs fewer than is typical."""
        n, m, d = self.chunk_rows(1), self.Z.shape[0], self.kernel.dimension
        rows, centers = (
            self.kernel.place(source[np.unique(np.linspace(0, source.shape[0] - 1, count).astype(int))]).T
            for source, count in ((self.X, 127), (self.Z, 512))
        )
        reach = 1.5 * self.kernel.reach(self._tolerance)
        in_reach = n * (m * np.mean(cdist(rows, centers) < reach) + 2 * _LEAST_ENTRIES[d])
        typical = (_LEAST_ENTRIES[d] + _ENTRIES_PER_NODE[d] * self._rank) * (2 * min(n, m) + abs(n - m) / 4)
        return min(in_reach, typical) / (2 if self.X is self.Z else 1)
