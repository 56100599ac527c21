"""Sums over the columns for each pair of a batch's rows, and their gradients. Points are columns × rows."""

from typing import Any

import numpy as np

from wellposed.data.rows import Array
from wellposed.selection.mixture.columns import Batch


class Cityblock:
    """Σⱼ |uⱼ − vⱼ| over the `points`, plus Σⱼ weightⱼ [uⱼ ≠ vⱼ] over the batch's levels, in float32.

    The points are rising functions of the batch's numbers, or there are none. A small batch needs no compiled
    loop: |u − v| is u sign(u − v) + v sign(v − u), and the batch knows the signs.
    """

    def __init__(self, batch: Batch, points: Array, weights: Array) -> None:
        self.batch, self.weights = batch, weights.astype(np.float32)
        self.points = np.ascontiguousarray(points, np.float32)

    def values(self) -> Array:
        n = len(self.batch.Y)
        if self.batch.compiled:
            total = np.empty((n, n), np.float32)
            _compile(_fill_distances)(self.points, self.batch.levels, self.weights, total)
            return total
        factors = np.vstack([self.points, self.weights[:, None].repeat(n, axis=1) / 2]).T.copy()
        half = (factors[:, None] @ self._comparisons)[:, 0]
        return half + half.T

    def gradients(self, W: Array) -> tuple[Array, Array]:
        """Those of Σ Wᵢₖ distanceᵢₖ in the points and in the weights, for a symmetric W."""
        W, d = np.ascontiguousarray(W, np.float32), len(self.points)
        if self.batch.compiled:
            sums = np.empty((d + len(self.weights), len(W)), np.float32)
            _compile(_fill_sums)(self.points, self.batch.levels, W, sums)
        else:
            sums = (self._comparisons @ W[:, :, None])[..., 0].T
        return 2.0 * sums[:d], sums[d:].sum(axis=1, dtype=float)

    @property
    def _comparisons(self) -> Array:
        return self.batch.comparisons[:, len(self.batch.places) - len(self.points) :]


def squared_distances(points: Array, precision: Any) -> Array:
    """The products are taken in float64, since they cancel."""
    norms, ones = np.sum(points**2, axis=0), np.ones(points.shape[1])
    squares = np.vstack([points, norms, ones]).T @ np.vstack([-2 * points, ones, norms])
    np.fill_diagonal(squares, 0)
    return np.abs(squares, dtype=precision)


def pull_squares(points: Array, W: Array) -> Array:
    """The gradient of Σ Wᵢₖ ‖pᵢ − pₖ‖² in the points, for a symmetric W."""
    # Far from the origin, the difference below would cancel all the digits of float32.
    precision = W.dtype if abs(points).max(initial=0) < 50 else np.float64
    sums = np.vstack([points, np.ones(len(W))], dtype=precision) @ W
    return 4 * (sums[-1] * points - sums[:-1])


def _compile(loop: Any) -> Any:
    from wellposed.engines.cpu.compiling import specialized

    return specialized(loop, "float32", fastmath=frozenset({"reassoc", "contract", "nsz"}))


def _fill_distances(points: Array, levels: Array, weights: Array, total: Array) -> None:
    n, zero = len(total), np.float32(0)
    for i in range(n):
        for k in range(n):
            total[i, k] = zero
        for j in range(len(points)):
            u = points[j, i]
            for k in range(n):
                total[i, k] += abs(u - points[j, k])
        for j in range(len(levels)):
            u, weight = levels[j, i], weights[j]
            for k in range(n):
                total[i, k] += weight if u != levels[j, k] else zero


def _fill_sums(points: Array, levels: Array, W: Array, sums: Array) -> None:
    n, zero = len(W), np.float32(0)
    for i in range(n):
        for j in range(len(points)):
            u, total = points[j, i], zero
            for k in range(n):
                w, v = W[i, k], points[j, k]
                total += (w if u > v else zero) - (w if u < v else zero)
            sums[j, i] = total
        for j in range(len(levels)):
            u, total = levels[j, i], zero
            for k in range(n):
                w = W[i, k]
                total += w if u != levels[j, k] else zero
            sums[len(points) + j, i] = total
