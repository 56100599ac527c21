"""The compiled loops over blocks of k(points, points), in float64."""

from functools import reduce
from operator import add
from typing import Any

import numpy as np

from wellposed.data.rows import Array
from wellposed.engines.cpu import tiles
from wellposed.engines.cpu.recipe import TILE_ROWS, Recipe, tile_vectors

# Rows whose partial sums stay in the L1 cache.
STRIP_ROWS = 128


@tiles.operation
def _evaluate(
    e: tiles.Emitter, points: Any, row: Any, column: Any, metrics: Any, constants: Any
) -> tiles.Tile:
    """The kernel's values. Differences are taken first, so that they are exact far from the origin too."""
    d, n_terms, panels = len(points), len(e.recipe.methods), [e.panel(axis, column) for axis in points]

    def scalar(array: Any, *index: Any) -> Any:
        return e.broadcast(e.address(array, *index), tile_vectors())

    def statistic(differences: list[Any], term: int) -> Any:
        if n_terms > 1:  # A single term's metric is the identity, and any other is triangular.
            products = ([scalar(metrics, term, i, j) * differences[j] for j in range(i, d)] for i in range(d))
            differences = [reduce(add, each) for each in products]
        return reduce(add, (each * each for each in differences))

    rows = ([scalar(axis, r) - z for axis, z in zip(points, panels, strict=True)] for r in e.each_row(row))
    return e.formula(([statistic(each, term) for term in range(n_terms)] for each in rows), constants)


def sum_blocks(
    recipe: Recipe,
    points: tuple[Array, ...],  # An array for each coordinate.
    metrics: Array,
    constants: Array,
    rows: Array,  # Of each band, as `blocks.laid_out` gives them.
    columns: Array,  # The same of each block.
    bands: Array,  # Each band's first block.
    charges: Array,
    across: Array,  # The sums for the rows, laid end to end. It has no outputs if they are not wanted.
    down: Array,  # The same for the columns.
    scratch: tuple[Array, Array, Array, Array],
) -> None:
    lane_sums, u, v, column_sums = scratch
    width = v.shape[2]
    for band in range(len(bands) - 1):
        for top in range(rows[band, 0], rows[band, 1], STRIP_ROWS):
            height = min(STRIP_ROWS, rows[band, 1] - top)
            for r in range(STRIP_ROWS):
                for output in range(len(down)):
                    u[r, output] = charges[output, top + r] if r < height else 0.0
            for block in range(bands[band], bands[band + 1]):
                for left in range(columns[block, 0], columns[block, 1], width):
                    count = min(width, columns[block, 1] - left)
                    for output in range(len(across)):
                        for j in range(width):
                            v[0, output, j] = charges[output, np.uintp(left + j)] if j < count else 0.0
                    for r in range(0, height, TILE_ROWS):
                        tile = _evaluate(recipe, points, top + r, left, metrics, constants)
                        for output in range(len(across)):
                            tiles.add_product(recipe, tile, v, 0, output, lane_sums, r)
                        for output in range(len(down)):
                            tiles.add_adjoint(recipe, tile, u, r, output, column_sums, 0)
                    at = columns[block, 2] - columns[0, 2] + left - columns[block, 0]
                    for output in range(len(down)):
                        for j in range(count):
                            down[output, np.uintp(at + j)] += column_sums[0, output, j]
                        for j in range(width):
                            column_sums[0, output, j] = 0.0
            at = rows[band, 2] - rows[0, 2] + top - rows[band, 0]
            for output in range(len(across)):
                for r in range(min(STRIP_ROWS, height + TILE_ROWS)):
                    total = tiles.take_sum(recipe, lane_sums, output, r)
                    if r < height:
                        across[output, at + r] = total


def fill_block(
    recipe: Recipe,
    points: tuple[Array, ...],
    metrics: Array,
    constants: Array,
    corner: tuple[int, int],  # The block's first row and column.
    shape: tuple[int, int, int],  # Its rows and columns, in whole tiles, and the columns of one tile.
    block: Array,  # Flat.
) -> None:
    height, width, step = shape
    for r in range(0, height, TILE_ROWS):
        for left in range(0, width, step):
            tile = _evaluate(recipe, points, corner[0] + r, corner[1] + left, metrics, constants)
            tiles.store(recipe, tile, block, r * width + left, width)


def scatter(spans: Array, sums: Array, potentials: Array) -> None:
    for output in range(len(sums)):
        for span in range(len(spans) - 1):
            start, at = spans[span, 0], spans[span, 2] - spans[0, 2]
            for j in range(spans[span, 1] - start):
                potentials[output, np.uintp(start + j)] += sums[output, np.uintp(at + j)]
