"""The fast multipole method: up the tree to the nodes, across between boxes, and down to the points."""

from typing import NamedTuple

import numpy as np

from wellposed.data.rows import Array, slices
from wellposed.engines.cpu.multipole.accuracy import Accuracy
from wellposed.engines.cpu.multipole.blocks import Blocks, Summation, find_repeats
from wellposed.engines.cpu.multipole.skeletons import GRID, NODES_PER_POINT, Skeleton, Skeletons
from wellposed.engines.cpu.multipole.stationary import Stationary
from wellposed.engines.cpu.multipole.tree import Tree
from wellposed.engines.cpu.recipe import panel_width
from wellposed.engines.cpu.threads import Threads, blas_threads


class _Spans(NamedTuple):
    """Each box's (start, stop) among all points."""

    points: Array
    nodes: Array  # Zeros if it has none.
    fewest: Array  # Of those two, the cheaper to stand for it.

    @property
    def has_nodes(self) -> Array:
        return self.nodes[:, 1] > 0


class _Level(NamedTuple):
    """The boxes of one width and one set that have nodes."""

    root: int
    skeleton: Skeleton
    nodes: slice  # Among all points, box after box.
    checks: slice
    gather: Blocks


class FastSums:
    """Products with k(X, Z) and its transpose, for points from `Stationary.place`. X is None if it is Z."""

    def __init__(
        self,
        kernel: Stationary,
        X: Array | None,
        Z: Array,
        accuracy: Accuracy,
        threads: Threads,
        skeleton_bytes: int,
    ) -> None:
        sets = [Z] if X is None else [Z, X]
        points, sizes = np.hstack(sets), [each.shape[1] for each in sets]
        skeletons = Skeletons(kernel, accuracy, max(sizes), np.ptp(points, axis=1).max(), skeleton_bytes)
        with blas_threads(1):
            tree = Tree(points, sizes, skeletons.leaf_size)
        self.n_points = self._size = points.shape[1]
        self._places, self._levels = np.split(tree.places, sizes[:-1]), list[_Level]()
        parts = [points]
        spans = self._add_levels(tree, skeletons.by_width, parts)

        pairs, far = tree.interactions((len(sets) - 1, 0), spans.has_nodes, skeletons.reach)
        apart = pairs[0] != pairs[1]
        self._within = Blocks(*spans.points[pairs[:, ~apart]])
        self._between = _between(tree, spans, pairs[:, apart], far[:, apart], symmetric=X is None)
        self._size += panel_width(64)
        parts.append(np.zeros((kernel.dimension, panel_width(64))))
        self._summation = Summation(kernel, np.hstack(parts), threads)
        gathered = sum(level.gather.entries for level in self._levels)
        # A product's cost, in computed entries.
        self.entries = self._between.entries + self._within.entries + gathered * (3 - len(sets))

    def _add_levels(self, tree: Tree, skeletons: dict[float, Skeleton], parts: list[Array]) -> _Spans:
        """Give nodes to the boxes that gain by them, from the narrowest to the widest."""
        boxes = tree.boxes
        own = np.column_stack([boxes["start"], boxes["stop"]])
        spans, counts = _Spans(own, np.zeros_like(own), own.copy()), _lengths(own)
        exact_nodes = abs(boxes["corner"]).max(axis=1) < 2**51 * GRID * boxes["width"]
        for width, skeleton in sorted(skeletons.items()):
            gains = (boxes["width"] == width) & exact_nodes & (NODES_PER_POINT * counts > skeleton.rank)
            for root in np.unique(boxes["root"][gains]):
                level = np.flatnonzero(gains & (boxes["root"] == root))
                nodes = self._append(parts, boxes["corner"][level], skeleton.nodes)
                checks = self._append(parts, boxes["corner"][level], skeleton.checks)
                gather = _gather(tree, spans, level, checks)
                self._levels.append(_Level(root, skeleton, _joined(nodes), _joined(checks), gather))
                spans.nodes[level] = nodes
                spans.fewest[level] = np.where(counts[level, None] > skeleton.rank, nodes, own[level])
        return spans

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
            with blas_threads(1):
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


def _gather(tree: Tree, spans: _Spans, level: Array, checks: Array) -> Blocks:
    """Each box's check points, by its children's nodes or points, or by its own points if it is a leaf."""
    (children, parents), leaves = tree.children(level), tree.boxes["n_children"][level] == 0
    kinds = np.where(spans.has_nodes[children], tree.placements(np.array([level[parents], children])), -1)
    rows, columns = checks[parents], spans.fewest[children]
    entries = _lengths(rows) * _lengths(columns)
    repeats, left = find_repeats(kinds, np.array([rows, spans.nodes[children]]), entries)
    rows = np.vstack([rows[left], checks[leaves]])
    return Blocks(rows, np.vstack([columns[left], spans.points[level[leaves]]]), repeats)


def _between(tree: Tree, spans: _Spans, pairs: Array, far: Array, symmetric: bool) -> Blocks:
    kinds = tree.placements(pairs)
    if symmetric:  # Each block serves in both directions, so that a mirror image is a copy too.
        turns = (mirrored := tree.placements(pairs[::-1])) > kinds
        pairs[:, turns], far[:, turns], kinds[turns] = pairs[::-1, turns], far[::-1, turns], mirrored[turns]
    direct = np.where(far[..., None], spans.fewest[pairs], spans.points[pairs])
    entries = _lengths(direct).prod(axis=0)
    repeats, left = find_repeats(np.where(far.all(axis=0), kinds, -1), spans.nodes[pairs], entries)
    return Blocks(direct[0, left], direct[1, left], repeats)


def _lengths(spans: Array) -> Array:
    return spans[..., 1] - spans[..., 0]


def _joined(spans: Array) -> slice:
    return slice(spans[0, 0], spans[-1, 1])
