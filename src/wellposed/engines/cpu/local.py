"""Many small kernel regressions at once: each point on a few of its neighbours.

A batch of regressions moves in step, one in each lane of the last axis, so that every loop is vectorized.
A lower triangle is stored row by row, with the point itself as the last row.
"""

import math
from functools import cached_property
from typing import Any, get_args

import numpy as np
from scipy.spatial import KDTree

from wellposed.data.rows import Array, slices
from wellposed.engines.cpu import tiles
from wellposed.engines.cpu.compiling import specialized
from wellposed.engines.cpu.factors import HostFactor
from wellposed.engines.cpu.neighbors import Tree, most_correlated
from wellposed.engines.cpu.packing import aligned
from wellposed.engines.cpu.recipe import TILE_ROWS, Recipe, panel_width
from wellposed.engines.cpu.threads import Threads
from wellposed.engines.neighborhoods import Neighborhoods, Regressions, tree_width
from wellposed.kernels import Kernel
from wellposed.kernels.forms import AnchoredForm, Form
from wellposed.kernels.pairwise import CACHED_ENTRIES, Statistic

_LANES = 64
_TASK_ENTRIES = 2**18
_STATISTICS = get_args(Statistic)
_SQEUCLIDEAN, _CITYBLOCK, _DOT, _MISMATCH = range(len(_STATISTICS))
# Added to each neighbour's noise, as a share of k(z, z), since rounding hides anything smaller.
_JITTER = 1e-13
_FAST = frozenset({"contract"})


class HostNeighborhoods(Neighborhoods):
    def __init__(self, kernel: Kernel, Z: Array, threads: Threads) -> None:
        self._kernel, self._Z, self._threads = kernel, Z, threads
        self._form = Form(kernel.trace)
        self._anchors = AnchoredForm(self._form, Z).anchors
        self._has_tree = tree_width(kernel, Z) is not None

    @cached_property
    def _tree(self) -> Tree:
        return Tree(self._coordinates(self._Z))

    def _coordinates(self, X: Array) -> Array:
        return np.hstack([anchors.embed(X) for anchors in self._anchors if anchors.is_distance])

    def farthest_first(self, rng: np.random.Generator) -> Array:
        return self._tree.farthest_first() if self._has_tree else rng.permutation(len(self._Z))

    def near_together(self, rng: np.random.Generator) -> Array:
        if not self._has_tree:
            return rng.permutation(len(self._Z))
        return KDTree(self._coordinates(self._Z), leafsize=2, compact_nodes=False).indices

    def nearest(self, X: Array, count: int, before: Array | int | None = None) -> Array:
        limits = np.full(len(X), len(self._Z) if before is None else before, np.int64)
        if not self._has_tree:
            return most_correlated(self._kernel, X, self._Z, count, limits, self._threads)
        return self._tree.nearest(self._coordinates(X), count, limits, self._threads)

    def regress(
        self, X: Array, neighbors: Array, noise: Array, features: tuple[Array, Array] | None = None
    ) -> Regressions:
        count = neighbors.shape[1]
        pairs = (count + 1) * (count + 2) // 2
        result = Regressions(np.empty(neighbors.shape), np.empty(len(X)), np.empty(neighbors.shape))
        solve = specialized(_solve, "local", fastmath=_FAST)
        queries = [np.ascontiguousarray(anchors.embed(X)) for anchors in self._anchors]

        def task(rows: slice) -> None:
            near = np.ascontiguousarray(neighbors[rows].clip(0), np.int32)
            triangles = self._kernel_values([each[rows] for each in queries], near, pairs)
            explained = np.empty((0, 0, 0))
            if features is not None:
                explained = _feature_grams(features[0][rows], features[1], near)
            own_noise = np.ascontiguousarray(np.where(neighbors[rows] < 0, np.inf, noise[rows]))
            solve(triangles, explained, own_noise, *(part[rows] for part in result), np.empty(_LANES))

        most = _TASK_ENTRIES // pairs
        self._threads.run(task, self._threads.split(len(X), max(most, _LANES), multiple=_LANES))
        return result

    def factor(self, neighbors: Array, weights: Array, variances: Array) -> HostFactor:
        return HostFactor(neighbors.clip(0), weights, variances, self._threads)

    def _kernel_values(self, queries: list[Array], neighbors: Array, pairs: int) -> Array:
        """Batches × pairs × lanes."""
        shape, panel = (-(-len(neighbors) // _LANES), pairs, _LANES), panel_width(64)
        size, tile = math.prod(shape), TILE_ROWS * panel
        statistics = tuple(aligned((-(-size // tile) * tile,), np.float64, fill=0) for _ in queries)
        measure, gathered = specialized(_measure, "local", fastmath=_FAST), np.zeros((pairs, _LANES))
        for anchors, points, own, out in zip(self._anchors, self._points, queries, statistics, strict=True):
            kind = _STATISTICS.index(anchors.statistic)
            measure(kind, points, own, neighbors, gathered, out[:size].reshape(shape))
        # The tiles take the statistics as stored, and add those of points with no features.
        recipe = self._recipe
        X, Z = (np.empty((TILE_ROWS, 1)),) * len(queries), (np.empty((1, 1, panel)),) * len(queries)
        apply = specialized(_apply_formula, recipe._numba_type_.name)
        apply(recipe, X, Z, np.array(self._form.constants, float), statistics, panel, tile)
        return statistics[0][:size].reshape(shape)

    @cached_property
    def _recipe(self) -> Recipe:
        return Recipe(self._form.program(), tuple("dot" for _ in self._anchors), 64)

    @cached_property
    def _points(self) -> list[Array]:
        return [np.ascontiguousarray(anchors.points) for anchors in self._anchors]


def _feature_grams(own: Array, others: Array, neighbors: Array) -> Array:
    """For each row, the dot products among its neighbours' features and its own, which come last."""
    size, places = neighbors.shape[1] + 1, np.column_stack([neighbors, neighbors[:, 0]])
    grams = np.empty((len(own), size, size))
    for rows in slices(len(own), 1 + CACHED_ENTRIES // (size * max(own.shape[1], 1))):
        F = others[places[rows]]
        F[:, -1] = own[rows]
        np.matmul(F, F.swapaxes(1, 2), out=grams[rows])
    return grams


def _measure(kind: int, points: Array, queries: Array, neighbors: Array, gathered: Array, out: Array) -> None:
    """Add one term's statistic of each pair to `out`, a feature at a time."""
    count, width = neighbors.shape[1], points.shape[1] // (2 if kind == _MISMATCH else 1)
    for batch in range(len(out)):
        first = batch * _LANES
        for k in range(width):
            for lane in range(min(_LANES, len(neighbors) - first)):
                gathered[count, lane] = queries[first + lane, k]
                for i in range(count):
                    gathered[i, lane] = points[neighbors[first + lane, i], k]
            weight = points[0, width + k] if kind == _MISMATCH else 1.0
            for i in range(count + 1):
                for j in range(i + 1):
                    x, z, total = gathered[i], gathered[j], out[batch, i * (i + 1) // 2 + j]
                    for lane in range(len(total)):
                        if kind == _SQEUCLIDEAN:
                            total[lane] += (x[lane] - z[lane]) ** 2
                        elif kind == _CITYBLOCK:
                            total[lane] += abs(x[lane] - z[lane])
                        elif kind == _DOT:
                            total[lane] += x[lane] * z[lane]
                        else:
                            total[lane] += weight * (x[lane] != z[lane])


def _apply_formula(
    recipe: Any, X: Any, Z: Any, constants: Array, statistics: Any, panel: int, tile: int
) -> None:
    """Overwrite the first term's statistics with the kernel's values."""
    for at in range(0, len(statistics[0]), tile):
        values = tiles.evaluate(recipe, X, 0, Z, 0, constants, statistics, at, panel)
        tiles.store(recipe, values, statistics[0], at, panel)


def _solve(
    triangles: Array,
    explained: Array,
    noise: Array,
    weights: Array,
    variances: Array,
    gains: Array,
    floor: Array,
) -> None:
    """Cholesky's method and back substitution. The diagonal keeps the reciprocals of L's."""
    count = noise.shape[1]
    last = count * (count + 1) // 2
    for batch in range(len(triangles)):
        L, first = triangles[batch], batch * _LANES
        lanes = min(_LANES, len(noise) - first)
        for i in range(count + 1):
            row = i * (i + 1) // 2
            for lane in range(lanes):
                floor[lane] = _JITTER * L[row + i, lane] + 1e-300
                if i < count:
                    L[row + i, lane] += noise[first + lane, i] + 2 * floor[lane]
                for j in range(i + 1 if len(explained) else 0):
                    L[row + j, lane] -= explained[first + lane, i, j]
            for j in range(i + 1):
                above, entry = j * (j + 1) // 2, L[row + j]
                for k in range(0, j - 3, 4):
                    a, b = L[row + k : row + k + 4], L[above + k : above + k + 4]
                    for n in range(lanes):
                        entry[n] -= (
                            a[0, n] * b[0, n] + a[1, n] * b[1, n] + a[2, n] * b[2, n] + a[3, n] * b[3, n]
                        )
                for k in range(j - j % 4, j):
                    for lane in range(lanes):
                        entry[lane] -= L[row + k, lane] * L[above + k, lane]
                for lane in range(lanes if j < i else 0):
                    entry[lane] *= L[above + j, lane]
            for lane in range(lanes):
                pivot = L[row + i, lane]
                if i == count:
                    variances[first + lane] = max(pivot, floor[lane])
                # A neighbour whose pivot is lost in rounding is left out, as is one with infinite noise.
                L[row + i, lane] = 1 / math.sqrt(pivot) if pivot > floor[lane] else 0.0
        for lane in range(lanes):
            for i in range(count):
                gains[first + lane, i] = L[last + i, lane] ** 2
        for i in range(count - 1, -1, -1):
            row, solved = i * (i + 1) // 2, L[last + i]
            for lane in range(lanes):
                solved[lane] *= L[row + i, lane]
                weights[first + lane, i] = solved[lane]
            for j in range(i):
                for lane in range(lanes):
                    L[last + j, lane] -= solved[lane] * L[row + j, lane]
