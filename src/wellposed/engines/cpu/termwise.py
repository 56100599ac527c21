"""K for a sum of many terms, from one general loop for their statistics and NumPy for the formula.

The fused loop is about twice as fast, but it is compiled anew for each formula, which takes seconds.
A learned kernel's formula depends on the data, so a fit to a few thousand rows would seldom repay that.
"""

from typing import Any

import numpy as np

from wellposed.data.rows import Array, slices
from wellposed.engines.cpu.compiling import specialized
from wellposed.engines.cpu.matrix import HostMatrix
from wellposed.kernels.forms import AnchoredForm
from wellposed.kernels.programs import QUICK_NUMPY

_TILE_ROWS, _TILE_CENTERS = 128, 256
_SQEUCLIDEAN, _CITYBLOCK, _DOT, _MISMATCH = range(4)
_KINDS = {"sqeuclidean": _SQEUCLIDEAN, "cityblock": _CITYBLOCK, "dot": _DOT, "mismatch": _MISMATCH}
# Coordinates are cut here, so that their squares stay finite.
_FARTHEST = {np.float32: 1e15, np.float64: 1e150}


class TermwiseMatrix(HostMatrix):
    def __init__(self, anchored: AnchoredForm, *arguments: Any, symmetric: bool) -> None:
        super().__init__(*arguments)
        self._anchored, self._symmetric, self._program = anchored, symmetric, anchored.form.program()
        self._tiles = slices(anchored.count, _TILE_CENTERS)
        centers = [self._rounded(anchors.points) for anchors in anchored.anchors]
        self._panels = [[points[tile].T.copy() for points in centers] for tile in self._tiles]
        self._measure = specialized(_measure, self.precision.__name__, fastmath=frozenset({"contract"}))

    def compute_block(self, rows: slice) -> Array:
        return self._write(rows, np.empty((rows.stop - rows.start, self.shape[1]), self.precision))

    def fill(self, K: Array) -> Array:
        if not self._symmetric:
            return super().fill(K)

        def write_and_mirror(rows: slice) -> None:
            self._write(rows, K[rows, : rows.stop])
            for tile in slices(rows.start, _TILE_CENTERS):
                K[tile, rows] = K[rows, tile].T

        self.threads.run(write_and_mirror, self._tiles[::-1])
        return K

    def _write(self, rows: slice, block: Array) -> Array:
        """Fill these rows of K, as far as the block's columns go."""
        X, terms = self.X[rows], self._anchored.anchors
        embedded = [self._rounded(anchors.embed(X)) for anchors in terms]
        for tile, panels in zip(slices(block.shape[1], _TILE_CENTERS), self._panels, strict=False):
            for own in slices(len(block), _TILE_ROWS):
                statistics = np.zeros((len(terms), *block[own, tile].shape), self.precision)
                for anchors, points, panel, total in zip(terms, embedded, panels, statistics, strict=True):
                    self._measure(_KINDS[anchors.statistic], points[own], panel, total)
                (block[own, tile],) = self._program.run(
                    list(statistics), self._anchored.form.constants, QUICK_NUMPY
                )
        return block

    def _rounded(self, points: Array) -> Array:
        farthest = _FARTHEST[self.precision]
        return np.ascontiguousarray(points.clip(-farthest, farthest), self.precision)


def _measure(kind: int, X: Array, Z: Array, total: Array) -> None:
    """Add the statistic of each row of X with each column of Z."""
    width, zero = len(Z) // 2 if kind == _MISMATCH else len(Z), total[0, 0]
    for i in range(len(X)):
        for j in range(width):
            x = X[i, j]
            if kind == _SQEUCLIDEAN:
                for k in range(Z.shape[1]):
                    total[i, k] += (x - Z[j, k]) * (x - Z[j, k])
            elif kind == _CITYBLOCK:
                for k in range(Z.shape[1]):
                    total[i, k] += abs(x - Z[j, k])
            elif kind == _DOT:
                for k in range(Z.shape[1]):
                    total[i, k] += x * Z[j, k]
            else:
                weight = X[i, width + j]
                for k in range(Z.shape[1]):
                    total[i, k] += weight if x != Z[j, k] else zero
