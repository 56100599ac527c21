"""The one compiled loop over K: it fills blocks, and multiplies by K and Kᵀ with each entry computed once."""

from collections.abc import Callable

from wellposed.data.rows import Array
from wellposed.engines.cpu import tiles
from wellposed.engines.cpu.compiling import specialized
from wellposed.engines.cpu.recipe import Recipe

# Rows that are summed in working precision before the sum moves to float64.
_SHORT_SUM = 384


def _sweep(
    recipe: Recipe,
    X: tuple[Array, ...],  # For each term: rows × (features + 1). Empty if the strips already hold K.
    Z: tuple[Array, ...],  # For each term: panels × (features + 1) × panel width.
    constants: Array,
    stored: tuple[Array, ...],  # For each term: nothing, or a part of its statistic, laid out as the strips.
    strips: Array,  # Flat. Empty if K need not be kept even briefly.
    layout: tuple[int, int, int, int, int],  # Rows of a tile, of a strip; strides of strips, panels, rows.
    V: Array,  # panels × outputs × panel width
    F: Array,  # K V is added to it.
    gain: Array,
    U: Array,  # gain · F is added to it, and then Kᵀ U to `adjoint`.
    adjoint: Array,
    scratch: tuple[Array, Array, Array],
) -> None:
    tile_rows, strip_rows, strip_stride, panel_stride, row_stride = layout
    lane_sums, u, short_sums = scratch
    n, n_panels, n_features = len(F), len(Z[0]), 0
    for panels in Z:
        n_features += panels.shape[1] - 1
    # Panels that are summed in working precision. With many features, short sums cost next to nothing.
    summed_panels = 2 if n_features > 16 * F.shape[1] + 64 else n_panels
    # If U depends on K V, each strip's share of Kᵀ U is added one round late, so that reading the strip
    # back from the cache overlaps with computing the next. The last round only does that.
    late_rows, prompt_outputs = 0, 0 if len(gain) else U.shape[1]
    for first in range(0, n + strip_rows, strip_rows):
        rows = min(strip_rows, n - first)
        base = first // strip_rows * strip_stride
        for r in range(strip_rows):
            for output in range(prompt_outputs):
                u[r, output] = U[first + r, output] if r < rows else 0
        for panel in range(n_panels):
            for r in range(0, max(rows, late_rows), tile_rows):
                at = base + panel * panel_stride + r * row_stride
                if r < late_rows:
                    tile = tiles.load(recipe, strips, at - strip_stride, row_stride)
                    for output in range(U.shape[1]):
                        tiles.add_adjoint(recipe, tile, u, r, output, short_sums, panel)
                if r >= rows:
                    continue
                if not len(X[0]):
                    tiles.prefetch(recipe, strips, at)
                    tile = tiles.load(recipe, strips, at, row_stride)
                else:
                    tile = tiles.evaluate(recipe, X, first + r, Z, panel, constants, stored, at, row_stride)
                    if len(strips):
                        tiles.store(recipe, tile, strips, at, row_stride)
                for output in range(F.shape[1]):
                    tiles.add_product(recipe, tile, V, panel, output, lane_sums, r)
                for output in range(prompt_outputs):
                    tiles.add_adjoint(recipe, tile, u, r, output, short_sums, panel)
            if panel % summed_panels == summed_panels - 1 or panel == n_panels - 1:
                for r in range(rows):
                    for output in range(F.shape[1]):
                        F[first + r, output] += tiles.take_sum(recipe, lane_sums, output, r)
        late_rows = rows if len(gain) else 0
        for r in range(strip_rows):
            for output in range(F.shape[1]):
                if r < late_rows:
                    U[first + r, output] += gain[first + r] * F[first + r, output]
                if late_rows:
                    u[r, output] = U[first + r, output] if r < rows else 0
        if rows <= 0 or first % _SHORT_SUM == _SHORT_SUM - strip_rows:
            for panel in range(n_panels):
                for output in range(U.shape[1]):
                    for j in range(adjoint.shape[2]):
                        adjoint[panel, output, j] += short_sums[panel, output, j]
                        short_sums[panel, output, j] = 0


def sweep_for(recipe: Recipe) -> Callable[..., None]:
    return specialized(_sweep, recipe._numba_type_.name)
