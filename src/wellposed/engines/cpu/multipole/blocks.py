"""Direct sums over many small blocks of a kernel matrix, in float64, by one compiled loop."""

from functools import reduce
from itertools import pairwise
from operator import add
from typing import Any

import numpy as np

from wellposed.data.rows import Array
from wellposed.engines.cpu import tiles
from wellposed.engines.cpu.compiling import specialized
from wellposed.engines.cpu.multipole.stationary import Stationary
from wellposed.engines.cpu.multipole.tree import starts_of
from wellposed.engines.cpu.packing import aligned
from wellposed.engines.cpu.recipe import TILE_ROWS, Recipe, panel_width, tile_vectors
from wellposed.engines.cpu.threads import Threads

# Rows whose partial sums stay in the L1 cache.
_STRIP_ROWS = 128
# Entries in one task: a few milliseconds, which hides Python's overhead.
_TASK_ENTRIES = 2**23


class Blocks:
    """Blocks of k(points, points), each a range of rows by a range of columns."""

    def __init__(self, rows: Array, columns: Array) -> None:
        """Both are blocks × (start, stop)."""
        order = np.lexsort((columns[:, 0], rows[:, 1], rows[:, 0]))
        rows, columns = rows[order], columns[order]
        # Blocks with the same rows make a band. Those that also touch are joined, for fewer ragged tiles.
        opens_band = np.count_nonzero(np.diff(rows, axis=0, prepend=-1), axis=1) > 0
        opens_block = opens_band | (columns[:, 0] != np.roll(columns[:, 1], 1))
        self.columns = _laid_out(columns[opens_block, 0], columns[np.roll(opens_block, -1), 1])
        self.rows = _laid_out(*rows[opens_band].T)
        self.bands = np.append(np.flatnonzero(opens_band[opens_block]), len(self.columns) - 1)
        entries = np.diff(self.rows[:, 2]) * np.diff(self.columns[self.bands, 2])
        self.entries = int(entries.sum())
        cuts = np.flatnonzero(np.diff(starts_of(entries) // _TASK_ENTRIES, prepend=-1))
        self.tasks = list(pairwise([*cuts, len(entries)]))


def _laid_out(starts: Array, stops: Array) -> Array:
    """Rows of (start, stop, place when laid end to end), and a last one whose place is the total length."""
    return np.column_stack(
        [np.append(starts, 0), np.append(stops, 0), np.append(0, np.cumsum(stops - starts))]
    )


class Summation:
    """Adds the potentials that charges on some points cause at others. Both are outputs × points."""

    def __init__(self, kernel: Stationary, points: Array, threads: Threads) -> None:
        """`points` is dimension × points, and ends with a panel of padding, since tiles overrun blocks."""
        recipe = Recipe(kernel.form.program(), tuple("sqeuclidean" for _ in kernel.metrics), 64)
        self._loop = specialized(_sum_blocks, f"{recipe._numba_type_.name}_{kernel.dimension}")
        self._operands = (recipe, tuple(points), kernel.metrics, np.array(kernel.form.constants, float))
        self._threads = threads

    def add(self, blocks: Blocks, charges: Array, potentials: Array, to_rows: bool, to_columns: bool) -> None:
        """Multiply by the blocks, by their transposes, or by both with each entry computed once."""
        t, width = len(charges), panel_width(64)

        def multiply(task: tuple[int, int]) -> list[tuple[Array, Array]]:
            rows, bands = (each[task[0] : task[1] + 1] for each in (blocks.rows, blocks.bands))
            columns = blocks.columns[bands[0] : bands[-1] + 1]
            across = np.zeros((t * to_rows, rows[-1, 2] - rows[0, 2]))
            down = np.zeros((t * to_columns, columns[-1, 2] - columns[0, 2]))
            shapes = (t, _STRIP_ROWS, width // tile_vectors()), (_STRIP_ROWS, t), (1, t, width), (1, t, width)
            scratch = tuple(aligned(shape, np.float64, fill=0) for shape in shapes)
            self._loop(*self._operands, rows, columns, bands - bands[0], charges, across, down, scratch)
            return [(rows, across), (columns, down)]

        # Tasks share points, so each has sums of its own. Added in order, they never depend on the threads.
        for sides in self._threads.map(multiply, blocks.tasks):
            for spans, sums in sides:
                specialized(_scatter, "")(spans, sums, potentials)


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


def _sum_blocks(
    recipe: Recipe,
    points: tuple[Array, ...],  # An array for each coordinate.
    metrics: Array,
    constants: Array,
    rows: Array,  # Of each band, as `_laid_out` gives them.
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
        for top in range(rows[band, 0], rows[band, 1], _STRIP_ROWS):
            height = min(_STRIP_ROWS, rows[band, 1] - top)
            for r in range(_STRIP_ROWS):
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
                for r in range(min(_STRIP_ROWS, height + TILE_ROWS)):
                    total = tiles.take_sum(recipe, lane_sums, output, r)
                    if r < height:
                        across[output, at + r] = total


def _scatter(spans: Array, sums: Array, potentials: Array) -> None:
    for output in range(len(sums)):
        for span in range(len(spans) - 1):
            start, at = spans[span, 0], spans[span, 2] - spans[0, 2]
            for j in range(spans[span, 1] - start):
                potentials[output, np.uintp(start + j)] += sums[output, np.uintp(at + j)]
