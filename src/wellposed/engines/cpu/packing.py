"""Points in the order, scale and precision that the compiled loop reads."""

import math
from typing import NamedTuple

import numpy as np

from wellposed.data.rows import Array, Points, densify
from wellposed.engines.base import Precision
from wellposed.engines.cpu import sweep
from wellposed.engines.cpu.compiling import specialized
from wellposed.engines.cpu.recipe import Method, Recipe
from wellposed.kernels.base import FormulaKernel
from wellposed.kernels.pairwise import Anchors

# The expanded distance is off by about ε‖z‖², so it serves only while the centres' squared norms,
# in length scales, stay below these.
_EXPANDABLE = {32: 1e3, 64: 1e4}
_TYPICALLY_EXPANDABLE = 30
# Coordinates are cut here, so that their squares stay finite.
_FARTHEST = {32: 1e15, 64: 1e150}


class PackedRows(NamedTuple):
    points: Array
    rest: tuple[Array, ...] = ()  # Sparse features, which are not in `points`.

    @property
    def nbytes(self) -> int:
        return self.points.nbytes + sum(array.nbytes for array in self.rest)


class DensePacking:
    fills_strips = False  # Whether `prefill` needs strips for all its rows at once.

    def __init__(self, kernel: FormulaKernel, anchors: Anchors, precision: Precision) -> None:
        self.anchors, self.precision = anchors, precision
        centers, bits = self._dense_centers(), np.finfo(precision).bits
        method: Method = kernel.statistic
        if method == "sqeuclidean" and not kernel.has_cusp:
            norms = np.einsum("ij,ij->i", centers, centers)
            if norms.max() < _EXPANDABLE[bits] and (bits == 64 or norms.mean() < _TYPICALLY_EXPANDABLE):
                method = "expanded"
        self.recipe = Recipe(kernel.formula, method, bits)
        self.panels = to_panels(self._with_own_term(centers), self.recipe.panel, precision)
        self.work = centers.shape[1]  # Multiply-adds for one entry of K.
        self._shift_and_scale = None if self.fills_strips else _shift_and_scale(kernel, anchors)

    def _dense_centers(self) -> Array:
        return self.anchors.points

    def pack(self, X: Points) -> PackedRows:
        if self._shift_and_scale is None:
            return PackedRows(self._with_own_term(self.anchors.embed(X)))
        return PackedRows(self._with_own_term(densify(X), self._shift_and_scale))

    def prefill(self, packed: PackedRows, strips: Array, layout: tuple[int, ...], first_panel: int) -> int:
        """Write any part of the statistic that the loop cannot compute, and say what the strips hold."""
        return sweep.NOTHING

    def _with_own_term(self, points: Array, shift_and_scale: Array | None = None) -> Array:
        """Whole tiles of rows, with a last column for the term that belongs to each point alone."""
        packed = np.empty((round_up(len(points), self.recipe.rows), points.shape[1] + 1), self.precision)
        packed[len(points) :] = 0
        expanded = self.recipe.method == "expanded"
        scale, norm_factor = (math.sqrt(-2 / self.recipe.unit), -0.5) if expanded else (1.0, 0.0)
        farthest = math.inf if self.recipe.method == "dot" else _FARTHEST[self.recipe.bits]
        if shift_and_scale is None:
            shift_and_scale = np.repeat([[0.0], [1.0]], points.shape[1], axis=1)
        # Read-only and writable arrays would be two signatures.
        points = np.require(points, np.float32 if points.dtype == np.float32 else float, ["C", "A"]).view(
            np.ndarray
        )
        points.flags.writeable = False
        variant = f"{points.dtype}_{self.recipe.bits}"
        copy_rows = specialized(_copy_rows, variant, fastmath=frozenset({"reassoc"}))
        copy_rows(points, shift_and_scale[0], scale * shift_and_scale[1], farthest, norm_factor, packed)
        return packed


def _shift_and_scale(kernel: FormulaKernel, anchors: Anchors) -> Array | None:
    """The embedding as two rows, if that is all it does, so that packing can take one pass in all."""
    if kernel.linear_map is not None or anchors.points.shape[1] != anchors.n_features:
        return None
    ones = np.ones((1, anchors.n_features))
    return np.vstack([0 * ones if anchors.origin is None else anchors.origin, kernel.embed(ones)])


def _copy_rows(
    points: Array, shift: Array, scale: Array, farthest: float, norm_factor: float, packed: Array
) -> None:
    for i in range(len(points)):
        squares = 0.0
        for k in range(points.shape[1]):
            packed[i, k] = min(max((points[i, k] - shift[k]) * scale[k], -farthest), farthest)
            squares += np.float64(packed[i, k]) ** 2
        packed[i, points.shape[1]] = norm_factor * squares if norm_factor else 0.0


def to_panels(by_center: Array, width: int, precision: Precision) -> Array:
    """From centres × columns to panels × columns × `width`, padded with zeros."""
    (full, extra), n_columns = divmod(len(by_center), width), by_center.shape[1]
    panels = aligned((full + (extra > 0), n_columns, width), precision, fill=0)
    panels[:full] = by_center[: full * width].reshape(full, width, n_columns).transpose(0, 2, 1)
    panels[full:, :, :extra] = by_center[full * width :].T
    return panels


def aligned(shape: tuple[int, ...], precision: Precision, fill: float | None = None) -> Array:
    """An array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(precision).itemsize
    raw = np.empty(size + 64, np.uint8)
    skip = -raw.__array_interface__["data"][0] % 64
    array = raw[skip : skip + size].view(precision).reshape(shape)
    if fill is not None:
        array.fill(fill)
    return array


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
