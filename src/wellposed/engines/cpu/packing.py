"""Points in the order, scale and precision that the compiled loop reads."""

import math
from typing import Any, NamedTuple, cast

import numpy as np

from wellposed.data.rows import Array, Points, densify
from wellposed.engines.base import Precision
from wellposed.engines.cpu.compiling import specialized
from wellposed.engines.cpu.recipe import TILE_ROWS, Method, panel_width, unit_of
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
    """One term's centres, and its way of packing rows."""

    fills_strips = False  # Whether `prefill` writes a part of the statistic for all the rows at once.

    def __init__(self, anchors: Anchors, precision: Precision) -> None:
        self.anchors, self.precision, self.bits = anchors, precision, np.finfo(precision).bits
        centers, self.method = self._dense_centers(), cast(Method, anchors.statistic)
        if self.method == "sqeuclidean" and not anchors.term.has_cusp:
            norms = np.einsum("ij,ij->i", centers, centers)
            if norms.max() < _EXPANDABLE[self.bits] and (
                self.bits == 64 or norms.mean() < _TYPICALLY_EXPANDABLE
            ):
                self.method = "expanded"
        self.panels = to_panels(self._with_own_term(centers), panel_width(self.bits), precision)
        self.work = centers.shape[1]  # Multiply-adds for one entry of K.

    def _dense_centers(self) -> Array:
        return self.anchors.points

    def pack(self, X: Points) -> PackedRows:
        if (scaling := self.anchors.scaling) is None or scaling.ndim == 2:
            return PackedRows(self._with_own_term(self.anchors.embed(X)))
        # An embedding that only scales the columns is done in the same pass.
        points, origin = densify(self.anchors.term.select_columns(X)), self.anchors.origin
        return PackedRows(self._with_own_term(points, 0.0 if origin is None else origin, scaling))

    def prefill(self, packed: PackedRows, strips: Array, layout: tuple[int, ...], first_panel: int) -> None:
        """Write the part of the statistic that the loop cannot compute."""

    def _with_own_term(self, points: Array, shift: Any = 0.0, scale: Any = 1.0) -> Array:
        """Whole tiles of rows, with a last column for the term that belongs to each point alone."""
        packed = np.empty((round_up(len(points), TILE_ROWS), points.shape[1] + 1), self.precision)
        packed[len(points) :] = 0
        factor, norm_factor = 1.0, 0.0
        if self.method == "expanded":
            factor, norm_factor = math.sqrt(-2 / unit_of(self.method)), -0.5
        farthest = _FARTHEST[self.bits] if self.anchors.is_distance else math.inf
        shift, scale = np.full(points.shape[1], shift), np.full(points.shape[1], factor * scale)
        # Read-only and writable arrays would be two signatures.
        points = np.require(points, np.float32 if points.dtype == np.float32 else float, ["C", "A"]).view(
            np.ndarray
        )
        points.flags.writeable = False
        variant = f"{points.dtype}_{self.bits}"
        copy_rows = specialized(_copy_rows, variant, fastmath=frozenset({"reassoc"}))
        copy_rows(points, shift, scale, farthest, norm_factor, packed)
        return packed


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
