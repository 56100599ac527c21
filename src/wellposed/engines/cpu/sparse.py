"""Sparse points for the compiled loop.

Features that many centres have are made dense, and go through the loop's vector code. The rest are
matched through each feature's list of centres, and the loop adds their sum.
"""

import numpy as np

from wellposed.data.rows import Array, Points
from wellposed.engines.base import Precision
from wellposed.engines.cpu.compiling import specialized
from wellposed.engines.cpu.packing import DensePacking, PackedRows
from wellposed.engines.cpu.recipe import unit_of
from wellposed.kernels.pairwise import Anchors, rough_median

# One match through a list costs as much as this many multiply-adds in vector code.
_MATCH_COST = 100
# Features with values this large are dense too, up to a count, so that their offset can be removed.
_LARGE_VALUE, _MOST_LARGE_FEATURES = 1e3, 256
# Distances are cut here, to stay finite in float32.
_FARTHEST = 1e30
_STATISTICS = ("dot", "sqeuclidean", "cityblock")
_DOT, _SQUARED, _CITYBLOCK = range(3)


class SparsePacking(DensePacking):
    fills_strips = True

    def __init__(self, anchors: Anchors, precision: Precision) -> None:
        self.anchors, postings = anchors, anchors.postings
        counts = np.diff(postings.indptr)
        matches = (counts / len(anchors.norms)) ** 2  # For an average pair of points.
        dense = matches * _MATCH_COST > 1
        large = (
            np.searchsorted(postings.indptr, np.flatnonzero(abs(postings.data) > _LARGE_VALUE), "right") - 1
        )
        dense[np.unique(large)[:_MOST_LARGE_FEATURES]] = True
        # The last entries serve features that no centre has, whose place is −1.
        self._dense_places = np.append(np.where(dense, np.cumsum(dense) - 1, -1), -1).astype(np.int32)
        self._lists = (
            np.append(postings.indptr[:-1], 0).astype(np.int64),
            np.append(np.where(dense, 0, counts), 0).astype(np.int32),
            postings.indices.astype(np.uint32),
            postings.data,
        )
        self._statistic = _STATISTICS.index(anchors.statistic)
        self._origin = np.zeros(dense.sum())
        self._centers, (*_, self._center_norms) = self._split(anchors.points)
        if self._statistic != _DOT:
            self._origin = rough_median(self._centers)
        super().__init__(anchors, precision)
        self.work += int(_MATCH_COST * (1 + matches[~dense].sum()))
        del self._centers

    def _dense_centers(self) -> Array:
        return self._centers - self._origin

    def pack(self, X: Points) -> PackedRows:
        dense, rest = self._split(self.anchors.embed(X))
        return PackedRows(self._with_own_term(dense), rest)

    def _split(self, points: Points) -> tuple[Array, tuple[Array, ...]]:
        starts, places = (
            points.indptr.astype(np.int64),
            self.anchors.used_features.places(points).astype(np.int32),
        )
        dense, norms = np.tile(-self._origin, (points.shape[0], 1)), np.zeros(points.shape[0])
        values = np.array(points.data, dtype=float)
        specialized(_take_dense, "")(
            starts, places, values, self._dense_places, self._statistic, dense, norms
        )
        return dense, (starts, places, values, norms)

    def prefill(self, packed: PackedRows, strips: Array, layout: tuple[int, ...], first_panel: int) -> None:
        width = self.panels.shape[2]
        sums = np.zeros(len(self.panels) * width)
        specialized(_match, str(self.bits))(
            packed.rest,
            self._lists,
            self._center_norms,
            self._statistic,
            1 / unit_of(self.method),
            sums.reshape(-1, width),
            sums,
            first_panel,
            strips,
            layout,
        )


def _take_dense(
    starts: Array,
    places: Array,
    values: Array,
    dense_places: Array,
    statistic: int,
    dense: Array,
    norms: Array,
) -> None:
    """Add each row's dense features to `dense`, and the norm of its others to `norms`."""
    for i in range(len(norms)):
        for entry in range(starts[i], starts[i + 1]):
            column, x = dense_places[places[entry]], values[entry]
            if column >= 0:
                dense[i, column] += x
            else:
                norms[i] += abs(x) if statistic == _CITYBLOCK else x * x


def _match(
    rows: tuple[Array, ...],
    lists: tuple[Array, ...],
    center_norms: Array,
    statistic: int,
    scale: float,
    panels: Array,  # `sums`, a panel to a row.
    sums: Array,
    first_panel: int,
    strips: Array,
    layout: tuple[int, ...],
) -> None:
    """Write the statistic of the features that stayed sparse into the strips."""
    starts, places, values, norms = rows
    list_starts, list_lengths, centers, center_values = lists
    tile_rows, strip_rows, strip_stride, panel_stride, row_stride = layout
    n = len(norms)
    for i in range(-(-n // tile_rows) * tile_rows):
        if i < n:
            for entry in range(starts[i], starts[i + 1]):
                x, first = values[entry], np.uint64(list_starts[places[entry]])
                for k in range(first, first + np.uint64(list_lengths[places[entry]])):
                    z = center_values[k]
                    sums[centers[k]] += abs(x) + abs(z) - abs(x - z) if statistic == _CITYBLOCK else x * z
            if statistic != _DOT:
                for j in range(len(center_norms)):
                    apart = norms[i] + center_norms[j]
                    distance = apart - (2 if statistic == _SQUARED else 1) * sums[j]
                    # What is left of equal points is rounding error, which a square root would magnify.
                    sums[j] = 0.0 if distance < 1e-14 * apart else min(_FARTHEST, distance)
        at = i // strip_rows * strip_stride + i % strip_rows * row_stride
        for panel in range(first_panel, len(panels)):
            start = np.uint64(at + (panel - first_panel) * panel_stride)
            for j in range(np.uint64(panels.shape[1])):
                strips[start + j] = scale * panels[panel, j]
        for j in range(len(sums)):
            sums[j] = 0
