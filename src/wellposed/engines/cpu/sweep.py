"""The one compiled loop over K: it fills blocks, and multiplies by K and Kᵀ with each entry computed once."""

import threading
import types
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numba

from wellposed.data.rows import Array
from wellposed.engines.cpu import tiles
from wellposed.engines.cpu.recipe import Recipe

# What the strips hold on entry.
NOTHING, PART_OF_STATISTIC, KERNEL_VALUES = range(3)
# Rows that are summed in working precision before the sum moves to float64.
_SHORT_SUM = 384


def _sweep(
    recipe: Recipe,
    X: Array,  # rows × (features + 1)
    Z: Array,  # panels × (features + 1) × panel width
    strips: Array,  # Flat. Empty if K need not be kept even briefly.
    layout: tuple[int, int, int, int, int],  # Rows of a tile, of a strip; strides of strips, panels, rows.
    contents: int,
    V: Array,  # panels × outputs × panel width
    F: Array,  # Receives K V.
    gain: Array,
    U: Array,  # gain · F is added to it, and then Kᵀ U to `adjoint`.
    adjoint: Array,
    scratch: tuple[Array, Array, Array],
) -> None:
    tile_rows, strip_rows, strip_stride, panel_stride, row_stride = layout
    lane_sums, u, short_sums = scratch
    n, n_features = len(F), Z.shape[1] - 1
    for first in range(0, n, strip_rows):
        rows = min(strip_rows, n - first)
        base = first // strip_rows * strip_stride
        for panel in range(len(Z)):
            for r in range(0, rows, tile_rows):
                at = base + panel * panel_stride + r * row_stride
                if contents == KERNEL_VALUES:
                    tile = tiles.load(recipe, strips, at, row_stride)
                else:
                    tile = tiles.start(recipe, X, first + r, Z, panel, n_features)
                    for feature in range(n_features):
                        tile = tiles.add_feature(recipe, tile, X, first + r, Z, panel, feature)
                    if contents == PART_OF_STATISTIC:
                        tile = tiles.add_stored(recipe, tile, strips, at, row_stride)
                    tile = tiles.finish(recipe, tile)
                    if len(strips):
                        tiles.store(recipe, tile, strips, at, row_stride)
                for output in range(F.shape[1]):
                    tiles.add_product(recipe, tile, V, panel, output, lane_sums, r)

        for r in range(rows):
            for output in range(F.shape[1]):
                F[first + r, output] = tiles.take_sum(recipe, lane_sums, output, r)
        if U.shape[1] == 0:
            continue

        for r in range(strip_rows):
            for output in range(U.shape[1]):
                if r < rows and len(gain):
                    U[first + r, output] += gain[first + r] * F[first + r, output]
                u[r, output] = U[first + r, output] if r < rows else 0
        # The strip is still in the cache.
        for panel in range(len(Z)):
            for r in range(0, rows, tile_rows):
                tile = tiles.load(recipe, strips, base + panel * panel_stride + r * row_stride, row_stride)
                for output in range(U.shape[1]):
                    tiles.add_adjoint(recipe, tile, u, r, output, short_sums, panel)
        if first + rows == n or (first + rows) % _SHORT_SUM < strip_rows:
            for panel in range(len(Z)):
                for output in range(U.shape[1]):
                    for j in range(Z.shape[2]):
                        adjoint[panel, output, j] += short_sums[panel, output, j]
                        short_sums[panel, output, j] = 0


_compiling = threading.Lock()


def sweep_for(recipe: Recipe) -> Callable[..., None]:
    with _compiling:
        return _sweep_named(recipe._numba_type_.name)


@cache
def _sweep_named(name: str) -> Callable[..., None]:
    # Numba numbers the cache files of one function without a lock, so that processes compiling
    # different recipes at once could swap their code. Under its own name each has its own files.
    function = types.FunctionType(_sweep.__code__, globals())
    function.__qualname__ = f"sweep_{name}"
    return compiled(function, _nrt=False)


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first use, through the disk cache if there is anywhere to write it."""
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", **options)
    with suppress(RuntimeError):
        dispatcher.enable_caching()
    return dispatcher
