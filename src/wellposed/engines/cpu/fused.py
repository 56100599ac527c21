"""K for a built-in kernel, through the compiled loop."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from wellposed.data.rows import Array, Rows, row_width
from wellposed.engines.base import Precision
from wellposed.engines.cpu import sweep
from wellposed.engines.cpu.matrix import CHUNK_ENTRIES, HostMatrix, Multiplier
from wellposed.engines.cpu.packing import DensePacking, PackedRows, aligned, round_up, to_panels
from wellposed.engines.cpu.sparse import SparsePacking
from wellposed.engines.cpu.threads import Threads
from wellposed.kernels.base import FormulaKernel
from wellposed.kernels.pairwise import Anchors

# With more columns than this, BLAS on dense chunks is faster than the fused products.
_MOST_FUSED_COLUMNS = 40
# With fewer features than this, computing an entry is about as fast as reading it from memory.
_FEATURES_WORTH_CACHING = 40
# Writing an entry to fresh memory takes as long as computing this many features: about 200 for a small K,
# and 600 for the 4 GB file of benchmarks/scale.py.
_FEATURES_PER_FILL = 350
# Rows that are read only once are not worth keeping.
_PASSES_TO_REPAY_PACKING = 2
# Multiply-adds in one task: a few milliseconds, which hides Python's overhead.
_TASK_WORK = 2**30


class FusedMatrix(HostMatrix):
    def __init__(
        self,
        X: Rows,
        packing: DensePacking,
        threads: Threads,
        cache_bytes: int,
        symmetric: bool,
    ) -> None:
        anchors, precision = packing.anchors, packing.precision
        super().__init__(X, len(anchors.norms), threads, cache_bytes, precision)
        self.packing, self._symmetric = packing, symmetric
        self.recipe = self.packing.recipe
        self._sweep = sweep.sweep_for(self.recipe)
        self._padded_centers = len(self.packing.panels) * self.recipe.panel
        self._row_bytes = self._padded_centers * np.dtype(precision).itemsize
        # With room for only a little of K, the cache does more good holding the packed rows.
        roomy = 4 * cache_bytes >= self.shape[0] * self._row_bytes
        self._caches_entries = roomy and self.packing.work >= _FEATURES_WORTH_CACHING
        self._passes_to_repay = _FEATURES_PER_FILL / max(1, self.packing.work - _FEATURES_WORTH_CACHING / 2)
        # A strip should stay in the L2 cache, unless streaming many features past it costs more.
        self._strip_rows = 24 if self.packing.work * np.dtype(precision).itemsize < 4096 else 48

    def chunks(self, n_columns: int) -> list[slice]:
        if n_columns > _MOST_FUSED_COLUMNS:
            return super().chunks(n_columns)
        # Each task also pays for sums with an entry for each centre, so that it needs enough rows.
        row_work = self.shape[1] * (self.packing.work + 20)
        most = min(max(_TASK_WORK // row_work, 1024), 2**14)
        most = min(most, CHUNK_ENTRIES // 2 // row_width(self.X))
        if self.packing.fills_strips:
            most = min(most, 2 * CHUNK_ENTRIES // self.shape[1])
        least = min(most, 1 + _TASK_WORK // 64 // row_work)
        return self.threads.split(self.shape[0], max(most, 96), least=least, multiple=self._strip_rows)

    def multiplier(self, V: Array | None, n_columns: int) -> Multiplier:
        kind = Multiplier if n_columns > _MOST_FUSED_COLUMNS else _FusedMultiplier
        return kind(self, V)

    def block(self, rows: slice) -> Array:
        return super().block(rows) if self._caches_entries else self.compute_block(rows)

    def compute_block(self, rows: slice) -> Array:
        n, width = rows.stop - rows.start, self._padded_centers
        block = aligned((round_up(n, self.recipe.rows), width), self.precision)
        layout = (self._strip_rows * width, self.recipe.panel, width)
        self._run(self.packing.pack(self.X[rows]), n, block.reshape(-1), layout)
        return block[:n, : self.shape[1]]

    def product(self, V: Array) -> Array:
        if not self._symmetric or V.shape[1] > _MOST_FUSED_COLUMNS:
            return super().product(V)
        panels, step = self.to_panels(V), math.lcm(self.recipe.panel, 384)

        def multiply(rows: slice) -> tuple[Array, Array]:
            """Rows from the diagonal rightwards, which stand for the columns below it too."""
            return self.sweep(rows, panels, V[rows].copy(), None, first_panel=rows.start // self.recipe.panel)

        F, n = np.zeros(V.shape), self.shape[0]
        chunks = [slice(start, min(start + step, n)) for start in range(0, n, step)]
        for rows, (across, down) in zip(chunks, self.map(multiply, chunks), strict=True):
            F[rows] += across
            F[rows.stop :] += down[rows.stop - rows.start :]
        return F

    def to_panels(self, V: Array) -> Array:
        return to_panels(V, self.recipe.panel, self.precision)

    def sweep(
        self, rows: slice, V: Array | None, U: Array | None, gain: Array | None, first_panel: int = 0
    ) -> tuple[Array, Array]:
        """A multiplier's step, with V in panels, and from `first_panel` on."""
        n, key = rows.stop - rows.start, (rows.start, rows.stop, first_panel)
        strip_size = self._strip_rows * (self._padded_centers - first_panel * self.recipe.panel)
        strides = (strip_size, self._strip_rows * self.recipe.panel, self.recipe.panel)
        # The cache holds either the strips of K or the packed rows.
        kept = self._cache.get(key)
        if kept is not None and self._caches_entries:
            return self._run(None, n, kept, strides, V, U, gain, first_panel)

        packed = kept or self.packing.pack(self.X[rows])
        if self._caches_entries:
            keeps = self._cache.admits(key, rows.stop * self._row_bytes, self._passes_to_repay)
        else:
            keeps = False
            if self._cache.admits(key, rows.stop * (packed.nbytes // n), _PASSES_TO_REPAY_PACKING):
                self._cache[key] = packed
        if keeps or self.packing.fills_strips:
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
        packed: PackedRows | None,
        n: int,
        strips: Array,
        strides: tuple[int, int, int],
        V: Array | None = None,
        U: Array | None = None,
        gain: Array | None = None,
        first_panel: int = 0,
    ) -> tuple[Array, Array]:
        """Call the compiled loop on n rows. Without `packed`, the strips hold their kernel values."""
        recipe, Z = self.recipe, self.packing.panels[first_panel:]
        layout = (recipe.rows, self._strip_rows, *strides)
        if packed is None:
            X, contents = np.empty((0, 0), self.precision), sweep.KERNEL_VALUES
        else:
            X, contents = packed.points, self.packing.prefill(packed, strips, layout, first_panel)
        V = np.empty((0, 0, 0), self.precision) if V is None else V[first_panel:]
        U = np.empty((n, 0)) if U is None else U
        F, adjoint = np.zeros((n, V.shape[1])), np.zeros((len(Z), U.shape[1], recipe.panel))
        scratch = (
            aligned((V.shape[1], self._strip_rows, recipe.lanes), self.precision, fill=0),
            np.empty((self._strip_rows, U.shape[1]), self.precision),
            aligned(adjoint.shape, self.precision, fill=0),
        )
        gain = np.empty(0) if gain is None else gain
        self._sweep(recipe, X, Z, strips, layout, contents, V, F, gain, U, adjoint, scratch)
        by_center = adjoint.transpose(0, 2, 1).reshape(len(Z) * recipe.panel, U.shape[1])
        return F, by_center[: self.shape[1] - first_panel * recipe.panel]


class _FusedMultiplier(Multiplier):
    matrix: FusedMatrix

    def __init__(self, matrix: FusedMatrix, V: Array | None) -> None:
        self.matrix = matrix
        self.V = None if V is None else matrix.to_panels(V)

    def __call__(self, rows: slice, U: Array | None = None, gain: Array | None = None) -> tuple[Any, Any]:
        return self.matrix.sweep(rows, self.V, U, gain)


def pack(kernel: FormulaKernel, anchors: Anchors, precision: Precision) -> DensePacking:
    return (SparsePacking if sparse.issparse(anchors.points) else DensePacking)(kernel, anchors, precision)
