"""The fast multipole method: up the tree to the nodes, across between boxes, and down to the points."""

import math
from typing import NamedTuple

import numpy as np

from wellposed.data.rows import Array, slices
from wellposed.engines.cpu.multipole.blocks import Blocks, Summation
from wellposed.engines.cpu.multipole.skeletons import GRID, Skeleton, find_skeleton
from wellposed.engines.cpu.multipole.stationary import Stationary
from wellposed.engines.cpu.multipole.tree import Tree
from wellposed.engines.cpu.recipe import panel_width
from wellposed.engines.cpu.threads import Threads

# Smaller boxes would leave the tiles ragged.
_LEAST_LEAF = {1: 96, 2: 160, 3: 256}
_MOST_NODES = 2560


class _Level(NamedTuple):
    """The boxes of one width and one set that have nodes."""

    root: int
    skeleton: Skeleton
    nodes: slice  # Among all points, box after box.
    checks: slice
    gather: Blocks  # Each box's check points, by its children's nodes or points.


class FastSums:
    """Products with k(X, Z) and its transpose, for points from `Stationary.place`. X is None if it is Z."""

    def __init__(
        self,
        kernel: Stationary,
        X: Array | None,
        Z: Array,
        tolerance: float,
        threads: Threads,
        skeleton_bytes: int,
    ) -> None:
        sets = [Z] if X is None else [Z, X]
        points, sizes = np.hstack(sets), [each.shape[1] for each in sets]
        reach, diameter = kernel.reach(tolerance), np.ptp(points, axis=1).max()
        skeletons: dict[float, Skeleton] = {}

        def leaf_size(width: float, counts: Array) -> int:
            """Children save work only with more points than nodes, or out of each other's reach."""
            spare = max(0, skeleton_bytes - sum(each.factors.nbytes for each in skeletons.values()))
            least, most_nodes = (
                _LEAST_LEAF[kernel.dimension],
                min(counts.max(), _MOST_NODES, math.isqrt(spare // 24)),
            )
            if width >= min(reach, diameter) or most_nodes < least // 8:
                return least
            # This covers every point that is in reach, and the check points of every larger box.
            farthest = min(reach + width, 2 * diameter - width / 2)
            if (skeleton := find_skeleton(kernel, width, farthest, tolerance, most_nodes)) is None:
                return least
            skeletons[width] = skeleton
            return max(least, 2 ** (kernel.dimension - 1) * skeleton.rank)

        tree = Tree(points, sizes, leaf_size)
        boxes, self._places = tree.boxes, np.split(tree.places, sizes[:-1])
        own = np.column_stack([boxes["start"], boxes["stop"]])
        stand_ins, has_nodes = own.copy(), np.zeros(len(boxes), bool)
        exact_nodes = abs(boxes["corner"]).max(axis=1) < 2**51 * GRID * boxes["width"]
        self.n_points = self._size = points.shape[1]
        parts, self._levels = [points], []
        for width, skeleton in sorted(skeletons.items()):
            gains = (boxes["width"] == width) & exact_nodes & (own[:, 1] - own[:, 0] > skeleton.rank)
            for root in np.unique(boxes["root"][gains]):
                level = np.flatnonzero(gains & (boxes["root"] == root))
                nodes = self._append(parts, boxes["corner"][level], skeleton.nodes)
                checks = self._append(parts, boxes["corner"][level], skeleton.checks)
                (children, parents), leaves = tree.children(level), boxes["n_children"][level] == 0
                gather = Blocks(
                    np.vstack([checks[parents], checks[leaves]]),
                    np.vstack([stand_ins[children], own[level[leaves]]]),
                )
                self._levels.append(_Level(root, skeleton, _joined(nodes), _joined(checks), gather))
                stand_ins[level], has_nodes[level] = nodes, True

        pairs, far = tree.interactions((len(sets) - 1, 0), has_nodes, reach)
        spans, apart = np.where(far[..., None], stand_ins[pairs], own[pairs]), pairs[0] != pairs[1]
        self._between, self._within = Blocks(*spans[:, apart]), Blocks(*spans[:, ~apart])
        self._size += panel_width(64)
        parts.append(np.zeros((kernel.dimension, panel_width(64))))
        self._summation = Summation(kernel, np.hstack(parts), threads)
        gathered = sum(level.gather.entries for level in self._levels)
        self.entries = self._between.entries + self._within.entries + gathered * (3 - len(sets))

    def _append(self, parts: list[Array], corners: Array, offsets: Array) -> Array:
        """Add points at these offsets from each corner, and return each box's (start, stop)."""
        parts.append((corners[:, None] + offsets).reshape(-1, corners.shape[1]).T)
        starts = self._size + len(offsets) * np.arange(len(corners))
        self._size += parts[-1].shape[1]
        return np.column_stack([starts, starts + len(offsets)])

    def multiply(self, V: Array, columns_at_once: int, *, transposed: bool = False) -> Array:
        """k(X, Z) V, or k(Z, X) V."""
        source, target = (len(self._places) - 1, 0) if transposed else (0, len(self._places) - 1)
        product = np.empty((len(self._places[target]), V.shape[1]))
        for columns in slices(V.shape[1], columns_at_once):
            charges = np.array([np.bincount(self._places[source], v, self._size) for v in V[:, columns].T])
            product[:, columns] = self._potentials(charges, source, target)[:, self._places[target]].T
        return product

    def _potentials(self, charges: Array, source: int, target: int) -> Array:
        potentials, add, t = np.zeros(charges.shape), self._summation.add, len(charges)
        for root, skeleton, nodes, checks, gather in self._levels:
            if root == source:
                add(gather, charges, potentials, to_rows=True, to_columns=False)
                at_checks = potentials[:, checks].reshape(-1, skeleton.rank)
                charges[:, nodes] = skeleton.charges_on_nodes(at_checks).reshape(t, -1)
        add(self._between, charges, potentials, to_rows=source == 0, to_columns=target == 0)
        add(self._within, charges, potentials, to_rows=True, to_columns=False)
        # The transpose of the way up, so that the whole is symmetric to within rounding.
        for root, skeleton, nodes, checks, gather in reversed(self._levels):
            if root == target:
                at_nodes = potentials[:, nodes].reshape(-1, skeleton.rank)
                charges[:, checks] = skeleton.charges_on_checks(at_nodes).reshape(t, -1)
                add(gather, charges, potentials, to_rows=False, to_columns=True)
        return potentials


def _joined(spans: Array) -> slice:
    return slice(spans[0, 0], spans[-1, 1])
