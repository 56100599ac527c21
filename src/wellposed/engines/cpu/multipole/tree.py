"""An adaptive tree of boxes, and the pairs of boxes that together cover every pair of points once."""

from collections.abc import Callable

import numpy as np

from wellposed.data.rows import Array
from wellposed.engines.cpu.compiling import specialized

# Points that are closer than this are copies of each other.
_LEAST_WIDTH = 2.0**-300


class Tree:
    """Boxes over some sets of points. Box s is the root of set s.

    Any other box is the smallest cube around its points whose width is a power of two and divides its
    corner. So no coordinate is rounded, and a far outlier adds one box, and not a chain of them.
    """

    def __init__(self, points: Array, sizes: list[int], leaf_size: Callable[[float, Array], float]) -> None:
        """`points` is dimension × rows, and is sorted in place, so that each box holds one range of them.

        `leaf_size(width, boxes' counts)` is the most points that a box of that width keeps undivided.
        """
        d, n = points.shape
        fields = [(name, np.intp) for name in ("start", "stop", "root", "first_child", "n_children")]
        boxes = np.zeros(len(sizes), [("corner", float, (d,)), ("width", float), *fields])
        half = np.ldexp(1.0, np.frexp(max(points.max(), -points.min()))[1])
        boxes["corner"], boxes["width"], boxes["root"] = -half, 2 * half, np.arange(len(sizes))
        boxes["start"], boxes["stop"] = np.cumsum(sizes) - sizes, np.cumsum(sizes)
        order, scratch = np.arange(n), (np.empty((d, n)), np.empty(n, np.intp), np.empty(n, np.uint8))
        places, width = np.arange(n), 2 * half
        while width > _LEAST_WIDTH:
            level = np.flatnonzero(boxes["width"] == width)
            counts = boxes["stop"][level] - boxes["start"][level]
            parents = level[counts > leaf_size(width, counts)]
            children, boxes["n_children"][parents] = _divide(points, order, boxes[parents], scratch)
            boxes["first_child"][parents] = len(boxes) + starts_of(boxes["n_children"][parents])
            boxes = np.concatenate([boxes, children])
            width = boxes["width"].max(initial=0, where=boxes["width"] < width)
        # Copies of one point cannot be divided. The first takes the charges of all.
        copies = np.flatnonzero(boxes["width"] == _LEAST_WIDTH)
        first, counts = boxes["start"][copies], boxes["stop"][copies] - boxes["start"][copies]
        places[ranges(first, counts)], boxes["stop"][copies] = np.repeat(first, counts), first + 1
        self.boxes, self.places = boxes, np.empty_like(places)  # For each row, where it is in `points`.
        self.places[order] = places

    def children(self, parents: Array) -> tuple[Array, Array]:
        """All their children, and for each its parent's place in `parents`."""
        counts = self.boxes["n_children"][parents]
        return ranges(self.boxes["first_child"][parents], counts), np.repeat(np.arange(len(parents)), counts)

    def placements(self, pairs: Array) -> Array:
        """A number that is the same for pairs of boxes that are shifted copies. Distant pairs get −1."""
        widths, corners = self.boxes["width"][pairs], self.boxes["corner"]
        kinds, unit = np.array([2**12, 1]) @ (np.frexp(widths)[1] + 2**11), widths.min(axis=0)
        with np.errstate(over="ignore"):
            for axis in corners.T:
                steps = (axis[pairs[0]] - axis[pairs[1]]) / unit
                known = (abs(steps) < 8) & (kinds >= 0)
                kinds = np.where(known, 16 * kinds + (steps.clip(-8, 8) + 8).astype(np.intp), -1)
        return kinds

    def interactions(self, roots: tuple[int, int], has_nodes: Array, reach: float) -> tuple[Array, Array]:
        """Pairs of boxes, 2 × pairs, and whether each box is far enough from the other to use its nodes.

        Within one set, a pair stands for its mirror image too. Pairs beyond `reach` are left out.
        """
        corners, widths, leaves = (
            self.boxes["corner"].T.copy(),
            self.boxes["width"],
            self.boxes["n_children"] == 0,
        )
        pairs, found = np.array(roots)[:, None], []
        while pairs.size:
            a, b = pairs
            apart = corners[:, a] - corners[:, b]
            gaps = np.maximum(apart - widths[b], -apart - widths[a]).clip(0)
            matters = np.einsum("ij,ij->j", gaps, gaps) < reach**2
            far = has_nodes[pairs] & (gaps.max(axis=0) >= widths[pairs])
            open_widths = np.where((far | leaves[pairs]) | ~matters, 0, widths[pairs])
            done = ~open_widths.any(axis=0)
            found.append((pairs[:, done & matters], far[:, done & matters]))
            # The wider box is opened, or both if they are alike.
            opens = (open_widths == open_widths.max(axis=0))[:, ~done]
            pairs = pairs[:, ~done]
            counts = np.where(opens, self.boxes["n_children"][pairs], 1)
            firsts = np.where(opens, self.boxes["first_child"][pairs], pairs)
            owners = np.repeat(np.arange(pairs.shape[1]), counts.prod(axis=0))
            steps = np.divmod(ranges(0 * counts[0], counts.prod(axis=0)), counts[1, owners])
            mirrored = (pairs[0] == pairs[1])[owners] & (steps[0] > steps[1])
            pairs = (firsts[:, owners] + steps)[:, ~mirrored]
        return np.hstack([each for each, _ in found]), np.hstack([far for _, far in found])


def starts_of(counts: Array) -> Array:
    return np.cumsum(counts) - counts


def ranges(starts: Array, counts: Array) -> Array:
    """The concatenation of arange(start, start + count)."""
    return np.repeat(starts - starts_of(counts), counts) + np.arange(counts.sum())


def _divide(points: Array, order: Array, parents: Array, scratch: tuple[Array, ...]) -> tuple[Array, Array]:
    """The boxes around the points in each orthant of each parent, and how many of them each parent has."""
    d = len(points)
    middles = parents["corner"] + parents["width"][:, None] / 2
    counts, bounds = np.zeros((len(parents), 2**d), np.intp), np.empty((len(parents), 2**d, 2, d))
    bounds[:, :, 0], bounds[:, :, 1] = np.inf, -np.inf
    spans = np.column_stack([parents["start"], parents["stop"]])
    specialized(_sort_by_orthant, "")(
        points, order, spans, middles, counts, bounds, np.empty(8, np.intp), scratch
    )

    filled, stops = counts > 0, spans[:, :1] + np.cumsum(counts, axis=1)
    children = np.zeros(filled.sum(), parents.dtype)
    children["start"], children["stop"] = (stops - counts)[filled], stops[filled]
    children["root"] = np.repeat(parents["root"], filled.sum(axis=1))
    low, high = bounds[filled].transpose(1, 0, 2)
    extents = (high - low).max(axis=1, keepdims=True)
    widths = np.ldexp(1.0, np.frexp(np.maximum(extents, _LEAST_WIDTH / 2))[1])
    while (cut := (np.floor(low / widths) != np.floor(high / widths)).any(axis=1)).any():
        widths[cut] *= 2
    children["corner"], children["width"] = np.floor(low / widths) * widths, widths[:, 0]
    return children, filled.sum(axis=1)


def _sort_by_orthant(
    points: Array,
    order: Array,
    spans: Array,  # boxes × (start, stop)
    middles: Array,  # boxes × dimension
    counts: Array,  # boxes × orthants, filled in.
    bounds: Array,  # boxes × orthants × (low, high) × dimension, filled in.
    cursors: Array,
    scratch: tuple[Array, Array, Array],
) -> None:
    old_points, old_order, orthants = scratch
    for box in range(len(spans)):
        start, stop = spans[box, 0], spans[box, 1]
        for i in range(start, stop):
            orthant = 0
            for k in range(len(points)):
                old_points[k, i] = points[k, i]
                orthant = 2 * orthant + (points[k, i] >= middles[box, k])
            orthants[i], old_order[i] = orthant, order[i]
            counts[box, orthant] += 1
        cursors[0] = start
        for orthant in range(1, counts.shape[1]):
            cursors[orthant] = cursors[orthant - 1] + counts[box, orthant - 1]
        for i in range(start, stop):
            orthant = orthants[i]
            order[cursors[orthant]] = old_order[i]
            for k in range(len(points)):
                points[k, cursors[orthant]] = x = old_points[k, i]
                bounds[box, orthant, 0, k] = min(bounds[box, orthant, 0, k], x)
                bounds[box, orthant, 1, k] = max(bounds[box, orthant, 1, k], x)
            cursors[orthant] += 1
