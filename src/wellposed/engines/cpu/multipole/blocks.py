"""Sums over many small blocks of a kernel matrix: by a compiled loop, or by BLAS where a block repeats."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from wellposed.data.rows import Array, slices
from wellposed.engines.cpu.compiling import specialized
from wellposed.engines.cpu.multipole import loops
from wellposed.engines.cpu.multipole.stationary import Stationary
from wellposed.engines.cpu.multipole.tree import starts_of
from wellposed.engines.cpu.packing import aligned, round_up
from wellposed.engines.cpu.recipe import TILE_ROWS, Recipe, panel_width, tile_vectors
from wellposed.engines.cpu.threads import Threads

# Entries in one task: a few milliseconds, which hides Python's overhead.
_TASK_ENTRIES = 2**23
# A task takes at least this many copies of a block, to repay computing it, or this many charges.
_TASK_COPIES, _TASK_CHARGES = 512, 2**16
# In units of one computed entry: calling BLAS, multiplying by a stored entry, and moving a charge.
_CALL_COST, _STORED_COST, _MOVING_COST = 2**15, 1 / 20, 1.0

Sums: TypeAlias = list[tuple[Array, Array]]  # Ranges as `laid_out` gives them, with what to add there.


class Repeat(NamedTuple):
    """Equal blocks. Both arrays are blocks × (start, stop)."""

    rows: Array
    columns: Array

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.rows[0, 1] - self.rows[0, 0]), int(self.columns[0, 1] - self.columns[0, 0])

    @property
    def entries(self) -> float:
        """The computed entries that would take as long."""
        height, width = self.shape
        each = _STORED_COST * height * width + _MOVING_COST * (height + width)
        return _CALL_COST + 1.5 * height * width + len(self.rows) * each

    def parts(self, n_outputs: int) -> list["Repeat"]:
        step = max(16, max(_TASK_COPIES, _TASK_CHARGES // max(self.shape)) // n_outputs)
        return [Repeat(self.rows[part], self.columns[part]) for part in slices(len(self.rows), step)]


def find_repeats(kinds: Array, spans: Array, entries: Array) -> tuple[list[Repeat], Array]:
    """The kinds of block that are cheaper as repeats, and which blocks are left.

    `spans` is (rows, columns) × blocks × (start, stop), and equal `kinds` mark equal blocks unless they are
    negative. Left out of a repeat, each block would cost its `entries`.
    """
    order, left, repeats = np.argsort(kinds, kind="stable"), np.ones(len(kinds), bool), []
    firsts = np.flatnonzero(np.diff(kinds[order], prepend=-1) > 0)
    for members in np.split(order, firsts)[1:]:
        if len(members) > 2 and (repeat := Repeat(*spans[:, members])).entries < entries[members].sum():
            repeats.append(repeat)
            left[members] = False
    return repeats, left


class Blocks:
    """Blocks of k(points, points), each a range of rows by a range of columns."""

    def __init__(self, rows: Array, columns: Array, repeats: Sequence[Repeat] = ()) -> None:
        """Both arrays are blocks × (start, stop), for those that are not among the repeats."""
        order = np.lexsort((columns[:, 0], rows[:, 1], rows[:, 0]))
        rows, columns, self.repeats = rows[order], columns[order], repeats
        # Blocks with the same rows make a band. Those that also touch are joined, for fewer ragged tiles.
        opens_band = np.count_nonzero(np.diff(rows, axis=0, prepend=-1), axis=1) > 0
        opens_block = opens_band | (columns[:, 0] != np.roll(columns[:, 1], 1))
        self.columns = laid_out(columns[opens_block, 0], columns[np.roll(opens_block, -1), 1])
        self.rows = laid_out(*rows[opens_band].T)
        self.bands = np.append(np.flatnonzero(opens_band[opens_block]), len(self.columns) - 1)
        entries = np.diff(self.rows[:, 2]) * np.diff(self.columns[self.bands, 2])
        self.entries = float(entries.sum()) + sum(repeat.entries for repeat in repeats)
        cuts = np.flatnonzero(np.diff(starts_of(entries) // _TASK_ENTRIES, prepend=-1))
        self.tasks = [slice(first, last + 1) for first, last in pairwise([*cuts, len(entries)])]


def laid_out(starts: Array, stops: Array) -> Array:
    """Rows of (start, stop, place when laid end to end), and a last one whose place is the total length."""
    table = np.zeros((len(starts) + 1, 3), np.intp)
    table[:-1, 0], table[:-1, 1], table[1:, 2] = starts, stops, np.cumsum(stops - starts)
    return table


class Summation:
    """Adds the potentials that charges on some points cause at others. Both are outputs × points."""

    def __init__(self, kernel: Stationary, points: Array, threads: Threads) -> None:
        """`points` is dimension × points, and ends with a panel of padding, since tiles overrun blocks."""
        recipe = Recipe(kernel.form.program(), tuple("sqeuclidean" for _ in kernel.metrics), 64)
        variant = f"{recipe._numba_type_.name}_{kernel.dimension}"
        self._sum, self._fill = specialized(loops.sum_blocks, variant), specialized(loops.fill_block, variant)
        self._operands = (recipe, tuple(points), kernel.metrics, np.array(kernel.form.constants, float))
        self._threads = threads

    def add(self, blocks: Blocks, charges: Array, potentials: Array, to_rows: bool, to_columns: bool) -> None:
        """Multiply by the blocks, by their transposes, or by both with each entry computed once."""

        def multiply(task: slice | Repeat) -> Sums:
            if isinstance(task, Repeat):
                return self._through_copies(task, charges, to_rows, to_columns)
            return self._through_bands(blocks, task, charges, to_rows, to_columns)

        tasks: list[slice | Repeat] = [*blocks.tasks]
        tasks += [part for repeat in blocks.repeats for part in repeat.parts(len(charges))]
        scatter = specialized(loops.scatter, "")
        # Tasks share points, so each has sums of its own. Added in order, they never depend on the threads.
        for sides in self._threads.map(multiply, tasks):
            for spans, sums in sides:
                scatter(spans, sums, potentials)

    def _through_bands(
        self, blocks: Blocks, task: slice, charges: Array, to_rows: bool, to_columns: bool
    ) -> Sums:
        t, width, height = len(charges), panel_width(64), loops.STRIP_ROWS
        rows, bands = blocks.rows[task], blocks.bands[task]
        columns = blocks.columns[bands[0] : bands[-1] + 1]
        across = np.zeros((t * to_rows, rows[-1, 2] - rows[0, 2]))
        down = np.zeros((t * to_columns, columns[-1, 2] - columns[0, 2]))
        shapes = (t, height, width // tile_vectors()), (height, t), (1, t, width), (1, t, width)
        scratch = tuple(aligned(shape, np.float64, fill=0) for shape in shapes)
        self._sum(*self._operands, rows, columns, bands - bands[0], charges, across, down, scratch)
        return [(rows, across), (columns, down)]

    def _through_copies(self, repeat: Repeat, charges: Array, to_rows: bool, to_columns: bool) -> Sums:
        (height, width), step = repeat.shape, panel_width(64)
        padded = aligned((round_up(height, TILE_ROWS), round_up(width, step)), np.float64)
        corner = int(repeat.rows[0, 0]), int(repeat.columns[0, 0])
        self._fill(*self._operands, corner, (*padded.shape, step), padded.reshape(-1))

        def side(sources: Array, matrix: Array, targets: Array) -> tuple[Array, Array]:
            gathered = sliding_window_view(charges, len(matrix), axis=1)[:, sources[:, 0]]
            return laid_out(*targets.T), (gathered.reshape(-1, len(matrix)) @ matrix).reshape(
                len(charges), -1
            )

        block = padded[:height, :width]
        sides = [(repeat.columns, block.T, repeat.rows)] * to_rows
        return [side(*each) for each in sides + [(repeat.rows, block, repeat.columns)] * to_columns]
