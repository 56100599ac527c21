"""K for a built-in kernel, through the compiled loop."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from wellposed.data.rows import Array, Points, Rows, row_width
from wellposed.engines.base import Precision
from wellposed.engines.cpu import sweep
from wellposed.engines.cpu.cache import CHEAP_BYTES
from wellposed.engines.cpu.matrix import CHUNK_ENTRIES, HostMatrix, Multiplier
from wellposed.engines.cpu.packing import DensePacking, PackedRows, aligned, round_up, to_panels
from wellposed.engines.cpu.recipe import TILE_ROWS, Recipe, panel_width, tile_vectors, unit_of
from wellposed.engines.cpu.simd import register_bytes
from wellposed.engines.cpu.sparse import SparsePacking
from wellposed.engines.cpu.threads import Threads
from wellposed.kernels.forms import AnchoredForm

# With more columns than this, BLAS on dense chunks is faster than the fused products.
_MOST_FUSED_COLUMNS = 40
# Without AVX-512, computing an entry is slower but reading one is not, so caching K pays sooner.
_HAS_WIDE_VECTORS = register_bytes() == 64
# With fewer features than this, computing an entry is about as fast as reading it from memory.
_FEATURES_WORTH_CACHING = 40
# The same threshold for a K of at most `CHEAP_BYTES`.
_FEATURES_WORTH_A_SMALL_CACHE = 40 if _HAS_WIDE_VECTORS else 16
# Writing an entry to fresh memory takes as long as computing this many features: with AVX-512, about 200
# for a small K, and 600 for the 4 GB file of benchmarks/scale.py.
_FEATURES_PER_FILL = 350 if _HAS_WIDE_VECTORS else 140
# Rows that are read only once are not worth keeping.
_PASSES_TO_REPAY_PACKING = 2
# Multiply-adds in one task: a few milliseconds, which hides Python's overhead.
_TASK_WORK = 2**30


class Packing:
    """A form's centres, packed term by term, and the recipe of the loop that reads them."""

    def __init__(self, anchored: AnchoredForm, precision: Precision) -> None:
        self.count, self.precision = anchored.count, precision
        self.terms = [
            (SparsePacking if sparse.issparse(anchors.points) else DensePacking)(anchors, precision)
            for anchors in anchored.anchors
        ]
        methods = tuple(term.method for term in self.terms)
        program = anchored.form.program([unit_of(method) for method in methods])
        self.recipe = Recipe(program, methods, self.terms[0].bits)
        self.constants = np.array(anchored.form.constants, precision)
        # Multiply-adds for one entry of K. Each further formula costs about as much as 20.
        self.work = sum(term.work for term in self.terms) + 20 * (len(self.terms) - 1)
        self.width = sum(term.panels.shape[1] for term in self.terms)
        self.n_prefilled = sum(term.fills_strips for term in self.terms)

    def pack(self, X: Points) -> list[PackedRows]:
        return [term.pack(X) for term in self.terms]

    def prefill(
        self, packed: list[PackedRows], strips: Array, layout: tuple[int, ...], first_panel: int
    ) -> tuple[Array, ...]:
        """The part of each term's statistic that the loop cannot compute. The first borrows `strips`."""
        stored: list[Array] = []
        for term, rows in zip(self.terms, packed, strict=True):
            place = strips if term.fills_strips else strips[:0]
            stored.append(np.empty_like(place) if any(map(len, stored)) else place)
            term.prefill(rows, stored[-1], layout, first_panel)
        return tuple(stored)


class FusedMatrix(HostMatrix):
    def __init__(
        self,
        X: Rows,
        packing: Packing,
        threads: Threads,
        cache_bytes: int,
        symmetric: bool,
    ) -> None:
        precision = packing.precision
        super().__init__(X, packing.count, threads, cache_bytes, precision)
        self.packing, self._symmetric = packing, symmetric
        self.recipe, self._panel = packing.recipe, panel_width(packing.recipe.bits)
        self._sweep = sweep.sweep_for(self.recipe)
        self._padded_centers = round_up(packing.count, self._panel)
        self._row_bytes = self._padded_centers * np.dtype(precision).itemsize
        # With room for only a little of K, the cache does more good holding the packed rows.
        roomy = 4 * cache_bytes >= self.shape[0] * self._row_bytes
        is_small = self.shape[0] * self._row_bytes <= CHEAP_BYTES
        least_work = _FEATURES_WORTH_A_SMALL_CACHE if is_small else _FEATURES_WORTH_CACHING
        self._caches_entries = roomy and self.packing.work >= least_work
        self._passes_to_repay = _FEATURES_PER_FILL / max(1, self.packing.work - _FEATURES_WORTH_CACHING / 2)
        # A strip should stay in the L2 cache, unless streaming many features past it costs more.
        self._strip_rows = 24 if self.packing.work * np.dtype(precision).itemsize < 4096 else 48

    def chunks(self, n_columns: int) -> list[slice]:
        if n_columns > _MOST_FUSED_COLUMNS:
            return super().chunks(n_columns)
        # Each task also pays for sums with an entry for each centre, so that it needs enough rows.
        row_work = self.shape[1] * (self.packing.work + 20)
        most = min(max(_TASK_WORK // row_work, 1024), 2**14)
        most = min(most, CHUNK_ENTRIES // 2 // max(row_width(self.X), self.packing.width))
        if self.packing.n_prefilled:
            most = min(most, 2 * CHUNK_ENTRIES // (self.shape[1] * self.packing.n_prefilled))
        least = min(most, 1 + _TASK_WORK // 64 // row_work)
        return self.threads.split(self.shape[0], max(most, 96), least=least, multiple=self._strip_rows)

    def multiplier(self, V: Array | None, n_columns: int) -> Multiplier:
        kind = Multiplier if n_columns > _MOST_FUSED_COLUMNS else _FusedMultiplier
        return kind(self, V)

    def block(self, rows: slice) -> Array:
        return super().block(rows) if self._caches_entries else self.compute_block(rows)

    def compute_block(self, rows: slice) -> Array:
        n, width = rows.stop - rows.start, self._padded_centers
        block = aligned((round_up(n, TILE_ROWS), width), self.precision)
        layout = (self._strip_rows * width, self._panel, width)
        self._run(self.packing.pack(self.X[rows]), n, block.reshape(-1), layout)
        return block[:n, : self.shape[1]]

    def product(self, V: Array) -> Array:
        if not self._symmetric or V.shape[1] > _MOST_FUSED_COLUMNS:
            return super().product(V)
        panels, step = self.to_panels(V), math.lcm(self._panel, 384)

        def multiply(rows: slice) -> tuple[Array, Array]:
            """Rows from the diagonal rightwards, which stand for the columns below it too."""
            return self.sweep(rows, panels, V[rows].copy(), None, first_panel=rows.start // self._panel)

        F, n = np.zeros(V.shape), self.shape[0]
        chunks = [slice(start, min(start + step, n)) for start in range(0, n, step)]
        for rows, (across, down) in zip(chunks, self.map(multiply, chunks), strict=True):
            F[rows] += across
            F[rows.stop :] += down[rows.stop - rows.start :]
        return F

    def to_panels(self, V: Array) -> Array:
        return to_panels(V, self._panel, self.precision)

    def sweep(
        self, rows: slice, V: Array | None, U: Array | None, gain: Array | None, first_panel: int = 0
    ) -> tuple[Array, Array]:
        """A multiplier's step, with V in panels, and from `first_panel` on."""
        n, key = rows.stop - rows.start, (rows.start, rows.stop, first_panel)
        strip_size = self._strip_rows * (self._padded_centers - first_panel * self._panel)
        strides = (strip_size, self._strip_rows * self._panel, self._panel)
        # The cache holds either the strips of K or the packed rows.
        kept = self._cache.get(key)
        if kept is not None and self._caches_entries:
            return self._run(None, n, kept, strides, V, U, gain, first_panel)

        packed = kept or self.packing.pack(self.X[rows])
        if self._caches_entries:
            keeps = self._cache.admits(key, rows.stop * self._row_bytes, self._passes_to_repay)
        else:
            keeps = False
            if self._cache.admits(
                key, rows.stop * (sum(part.nbytes for part in packed) // n), _PASSES_TO_REPAY_PACKING
            ):
                self._cache[key] = packed
        if keeps or self.packing.n_prefilled:
            size = -(-n // self._strip_rows) * strip_size
        else:
            size, strides = 0 if gain is None else strip_size, (0, *strides[1:])
        strips = aligned((size,), self.precision)
        result = self._run(packed, n, strips, strides, V, U, gain, first_panel)
        if keeps:
            self._cache[key] = strips
        return result

    def _run(
        self,
        packed: list[PackedRows] | None,
        n: int,
        strips: Array,
        strides: tuple[int, int, int],
        V: Array | None = None,
        U: Array | None = None,
        gain: Array | None = None,
        first_panel: int = 0,
    ) -> tuple[Array, Array]:
        """Call the compiled loop on n rows. Without `packed`, the strips hold their kernel values."""
        Z = tuple(term.panels[first_panel:] for term in self.packing.terms)
        layout = (TILE_ROWS, self._strip_rows, *strides)
        if packed is None:
            X, stored = (np.empty((0, 0), self.precision),) * len(Z), (strips[:0],) * len(Z)
        else:
            X = tuple(part.points for part in packed)
            stored = self.packing.prefill(packed, strips, layout, first_panel)
        V = np.empty((0, 0, 0), self.precision) if V is None else V[first_panel:]
        U = np.empty((n, 0)) if U is None else U
        F, adjoint = np.zeros((n, V.shape[1])), np.zeros((len(Z[0]), U.shape[1], self._panel))
        scratch = (
            aligned((V.shape[1], self._strip_rows, self._panel // tile_vectors()), self.precision, fill=0),
            np.empty((self._strip_rows, U.shape[1]), self.precision),
            aligned(adjoint.shape, self.precision, fill=0),
        )
        gain = np.empty(0) if gain is None else gain
        self._sweep(
            self.recipe, X, Z, self.packing.constants, stored, strips, layout, V, F, gain, U, adjoint, scratch
        )
        by_center = adjoint.transpose(0, 2, 1).reshape(len(adjoint) * self._panel, U.shape[1])
        return F, by_center[: self.shape[1] - first_panel * self._panel]


class _FusedMultiplier(Multiplier):
    matrix: FusedMatrix

    def __init__(self, matrix: FusedMatrix, V: Array | None) -> None:
        self.matrix = matrix
        self.V = None if V is None else matrix.to_panels(V)

    def __call__(self, rows: slice, U: Array | None = None, gain: Array | None = None) -> tuple[Any, Any]:
        return self.matrix.sweep(rows, self.V, U, gain)
