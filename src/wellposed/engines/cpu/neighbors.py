"""Nearest neighbours among the first so many points: by a k-d tree, or by the kernel's own values."""

import math

import numpy as np
from numba.extending import register_jitable

from wellposed.data.rows import Array, slices
from wellposed.engines.cpu.compiling import specialized
from wellposed.engines.cpu.fused import FusedMatrix, Packing
from wellposed.engines.cpu.threads import Threads
from wellposed.kernels import Kernel
from wellposed.kernels.forms import AnchoredForm, Form

_LEAF_POINTS = 32
_TASK_ROWS = 2048
_SPACING_RATIO = 1.4
# A block of K that stays in the cache, and the entries of a row that are dismissed together.
_BLOCK_ROWS, _BLOCK_COLUMNS, _RUN = 192, 2048, 64


class Tree:
    """A balanced k-d tree. Node i has the children 2i and 2i + 1, and the root is 1.

    Unlike SciPy's, each node knows its lowest point number, so that a search can skip all later points.
    """

    def __init__(self, points: Array) -> None:
        n = self._count = len(points)
        depth = max(0, math.ceil(math.log2(n / _LEAF_POINTS)))
        # Copies fill the leaves up. No search reaches their numbers, which are n and above.
        numbers: Array = np.arange(-(-n // 2**depth) << depth)
        columns = np.ascontiguousarray(points[numbers % n].T)
        self.boxes = np.empty((2 << depth, 2, len(columns)))
        self.firsts = np.empty(2 << depth, np.int64)
        for count in 2 ** np.arange(depth + 1):
            nodes, numbers = columns.reshape(len(columns), count, -1), numbers.reshape(count, -1)
            low, high = nodes.min(axis=2).T, nodes.max(axis=2).T
            self.boxes[count : 2 * count] = np.stack([low, high], axis=1)
            self.firsts[count : 2 * count] = numbers.min(axis=1)
            if count < 2**depth:
                widest = nodes[(high - low).argmax(axis=1), np.arange(count)]
                order = widest.argpartition(numbers.shape[1] // 2, axis=1)
            else:
                order = numbers.argsort(axis=1)
            order += numbers.shape[1] * np.arange(count)[:, None]
            columns, numbers = columns.take(order.ravel(), axis=1), numbers.take(order)
        self.numbers, self.points = numbers, np.ascontiguousarray(columns.T).reshape(*numbers.shape, -1)

    def farthest_first(self) -> Array:
        """Rounds at ever closer spacings. Each follows the tree, so near points stay near in memory."""
        take = specialized(_take_spaced, "tree")
        # Each point's squared distance from those taken, if that is below the spacing. Taken ones have −1.
        gaps = np.where(self.numbers < self._count, np.inf, -1.0)
        order, taken, stack = np.empty(self._count, np.int64), 0, np.empty(128, np.int64)
        spacing = np.sum(np.ptp(self.boxes[1], axis=0) ** 2)
        while taken < self._count:
            spacing = min(spacing, gaps.max()) / _SPACING_RATIO**2
            taken = take(self.boxes, self.numbers, self.points, spacing, gaps, order, taken, stack)
        return order

    def nearest(self, queries: Array, count: int, before: Array, threads: Threads) -> Array:
        search = specialized(_search, "tree")
        found = np.full((len(queries), count), -1, np.int32)

        def task(rows: slice) -> None:
            scratch = (np.empty(count), np.empty(128, np.int64), np.empty(128))
            tree = (self.boxes, self.firsts, self.numbers, self.points)
            search(tree, np.array(queries[rows], order="C"), before[rows], found[rows], scratch)

        threads.run(task, threads.split(len(queries), _TASK_ROWS))
        return found


def most_correlated(kernel: Kernel, X: Array, Z: Array, count: int, before: Array, threads: Threads) -> Array:
    """For each x, the z with the largest k(x, z) / √k(z, z), from blocks of K."""
    found, best = np.full((len(X), count), -1, np.int32), np.full((len(X), count), np.inf)
    select, form = specialized(_select, "block"), Form(kernel.trace)
    for columns in slices(min(len(Z), before.max()), _BLOCK_COLUMNS):
        anchored = AnchoredForm(form, Z[columns])
        packing = Packing(anchored, np.float32 if anchored.suits_float32 else np.float64)
        matrix = FusedMatrix(X, packing, threads, 0, symmetric=False)
        scales = -(kernel.diagonal(Z[columns]).clip(1e-30) ** -0.5).astype(np.float32)

        def task(
            rows: slice, matrix: FusedMatrix = matrix, first: int = columns.start, scales: Array = scales
        ) -> None:
            if before[rows].max() > first:
                scores = np.multiply(matrix.compute_block(rows), scales, dtype=np.float32, order="C")
                select(scores, first, before[rows], best[rows], found[rows])

        threads.run(task, threads.split(len(X), _BLOCK_ROWS))
    return found


@register_jitable(_nrt=False, inline="always")
def _insert(best: Array, found: Array, score: float, number: int) -> None:
    """Put a point in its place among the lowest scores so far, and drop the last."""
    place = len(best) - 1
    while place and best[place - 1] > score:
        best[place], found[place] = best[place - 1], found[place - 1]
        place -= 1
    best[place], found[place] = score, number


def _search(
    tree: tuple[Array, ...], queries: Array, before: Array, found: Array, scratch: tuple[Array, ...]
) -> None:
    """Depth first, nearer child first. The stack holds nodes, with their squared distances in `gaps`."""
    boxes, firsts, numbers, points = tree
    best, stack, gaps = scratch
    for q in range(len(queries)):
        x, top = queries[q], 1
        best[:], stack[0], gaps[0] = np.inf, 1, 0.0
        while top:
            top -= 1
            node = stack[top]
            if gaps[top] >= best[-1] or firsts[node] >= before[q]:
                continue
            if node < len(numbers):
                left = right = 0.0
                for k in range(len(x)):
                    left += max(boxes[2 * node, 0, k] - x[k], x[k] - boxes[2 * node, 1, k], 0.0) ** 2
                    right += max(boxes[2 * node + 1, 0, k] - x[k], x[k] - boxes[2 * node + 1, 1, k], 0.0) ** 2
                stack[top], stack[top + 1] = 2 * node + (left <= right), 2 * node + (left > right)
                gaps[top], gaps[top + 1] = max(left, right), min(left, right)
                top += 2
                continue
            leaf = node - len(numbers)
            for j in range(numbers.shape[1]):
                if numbers[leaf, j] >= before[q]:
                    break
                distance = 0.0
                for k in range(len(x)):
                    distance += (points[leaf, j, k] - x[k]) ** 2
                if distance < best[-1]:
                    _insert(best, found[q], distance, numbers[leaf, j])


def _take_spaced(
    boxes: Array,
    numbers: Array,
    points: Array,
    spacing: float,
    gaps: Array,
    order: Array,
    taken: int,
    stack: Array,
) -> int:
    """Add to `order` each point whose squared distance from all those taken is at least `spacing`."""
    for own_leaf in range(len(numbers)):
        for own in range(numbers.shape[1]):
            if gaps[own_leaf, own] < spacing:
                continue
            x, top, stack[0] = points[own_leaf, own], int(spacing > 0), 1
            order[taken], gaps[own_leaf, own] = numbers[own_leaf, own], -1.0
            taken += 1
            while top:
                top -= 1
                node, gap = stack[top], 0.0
                for k in range(len(x)):
                    gap += max(boxes[node, 0, k] - x[k], x[k] - boxes[node, 1, k], 0.0) ** 2
                if gap >= spacing:
                    continue
                if node < len(numbers):
                    stack[top], stack[top + 1] = 2 * node, 2 * node + 1
                    top += 2
                    continue
                leaf = node - len(numbers)
                for j in range(numbers.shape[1]):
                    distance = 0.0
                    for k in range(len(x)):
                        distance += (points[leaf, j, k] - x[k]) ** 2
                    gaps[leaf, j] = min(gaps[leaf, j], distance)
    return taken


def _select(scores: Array, first: int, before: Array, best: Array, found: Array) -> None:
    """Merge a block's lowest scores into each row's. Its columns are numbered from `first`."""
    for q in range(len(scores)):
        row = scores[q, : max(0, before[q] - first)]
        for start in range(0, len(row), _RUN):
            run, worst, any_better = row[start : start + _RUN], np.float32(best[q, -1]), False
            for j in range(len(run)):
                any_better |= run[j] < worst
            for j in range(len(run) if any_better else 0):
                if run[j] < best[q, -1]:
                    _insert(best[q], found[q], run[j], first + start + j)
