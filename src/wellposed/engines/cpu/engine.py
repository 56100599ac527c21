"""The CPU engine: which implementation serves which matrix, and what each costs."""

import copy
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from wellposed.data.functionals import are_functionals
from wellposed.data.rows import Array, Points, Rows
from wellposed.engines.base import NO_ALLOWANCE, Allowance, Basis, Engine, Precision, Symmetric
from wellposed.engines.cpu.basis import HostBasis
from wellposed.engines.cpu.covariance import FEATURE_ROWS
from wellposed.engines.cpu.functionals import FunctionalMatrix, pairs_in_product
from wellposed.engines.cpu.linear import LinearMatrix
from wellposed.engines.cpu.matrix import CHUNK_ENTRIES, EvaluatedMatrix, HostMatrix
from wellposed.engines.cpu.multipole.costs import Estimate
from wellposed.engines.cpu.multipole.splitting import Split
from wellposed.engines.cpu.multipole.stationary import Stationary
from wellposed.engines.cpu.symmetric import HostSymmetric
from wellposed.engines.cpu.threads import Threads, blas_threads, thread_count
from wellposed.engines.neighborhoods import Neighborhoods
from wellposed.kernels import Kernel
from wellposed.kernels.forms import AnchoredForm, Form
from wellposed.memory import available_memory, parse_size

# NumPy computes this many entries in less time than importing Numba takes.
COMPILE_ENTRIES = 2**23
# Formulas of this many terms are too various to have been compiled before. They are compiled only above this
# work, a few seconds' worth: the entries times the coordinates, with 100 more for the formula itself.
_MANY_TERMS, _FUSED_WORK = 3, 2**34
_FLOAT32_FLOPS_PER_THREAD = 2e11
# With fewer entries, or fewer rows or centres, fast sums cannot repay their tree.
_FAST_SUM_ENTRIES, _FAST_SUM_SIDE = 2**27, 1024


class _Centers(NamedTuple):
    """The latest centres, prepared: one fit asks for several matrices on the same ones."""

    kernel: Kernel
    points: Points
    anchored: AnchoredForm
    packings: dict[Precision, Any]


class CpuEngine(Engine):
    def __init__(self, n_jobs: int | None = None, max_memory: float | str | None = None) -> None:
        self.threads, self._n_jobs = Threads(thread_count(n_jobs)), n_jobs
        self._max_memory = None if max_memory is None else parse_size(max_memory)
        self.memory_name = "host memory" if max_memory is None else f"host memory (max_memory={max_memory!r})"
        # Once one matrix has been worth compiling for, smaller ones use the compiled loop too.
        self._compiles, self._most_entries = False, 0
        self._centers: _Centers | None = None

    @cached_property
    def memory(self) -> int:  # type: ignore[override]
        free = int(0.9 * available_memory())
        return min(free, self._max_memory or free)

    def holds(self, size: float) -> bool:
        # Asking the system how much is free takes longer than a tiny fit.
        return (self._max_memory is None and size < 2**25) or size <= self.memory

    def matrix(
        self, kernel: Kernel, X: Rows, Z: Points, precision: Precision = np.float64, *, cache_bytes: int = 0
    ) -> HostMatrix:
        if are_functionals(X, Z):
            return FunctionalMatrix(kernel, X, Z, self, self.threads, cache_bytes, self._compiles)
        layout = (X, Z.shape[0], self.threads, cache_bytes, precision)
        if not kernel.has_formula:
            return EvaluatedMatrix(lambda rows: kernel(rows, Z), *layout)
        latest = self._centers
        if latest is None or latest.points is not Z or latest.kernel != kernel:
            own = kernel.map_leaves(copy.copy)
            latest = self._centers = _Centers(own, Z, AnchoredForm(Form(own.trace), Z), {})
        _, _, anchored, packings = latest
        self.expect(X.shape[0] * Z.shape[0])
        if not self._compiles:
            return EvaluatedMatrix(anchored.evaluate, *layout)
        if precision is np.float64 and _is_factored(kernel, Z):
            (anchors,) = anchored.anchors
            return LinearMatrix(X, anchors.term.embed(anchors.points).T, self.threads)
        from wellposed.engines.cpu.fused import FusedMatrix, Packing
        from wellposed.engines.cpu.multipole.matrix import MultipoleMatrix, SplitMatrix
        from wellposed.engines.cpu.termwise import TermwiseMatrix

        precision = precision if anchored.suits_float32 else np.float64
        if not self._repays_fusing(anchored):
            return TermwiseMatrix(anchored, *layout[:-1], precision, symmetric=X is Z)
        if precision not in packings:
            packings[precision] = Packing(anchored, precision)
        options = (packings[precision], self.threads, cache_bytes)
        match self._fast_sums(kernel, X, Z, precision):
            case Estimate() as estimate:
                return MultipoleMatrix(estimate, *options)
            case Split() as split:
                return SplitMatrix(split, *options)
        return FusedMatrix(X, *options, symmetric=X is Z)

    def _repays_fusing(self, anchored: AnchoredForm) -> bool:
        points = [anchors.points for anchors in anchored.anchors]
        if len(points) < _MANY_TERMS or any(map(sparse.issparse, points)):
            return True
        return self._most_entries * (100 + sum(each.shape[1] for each in points)) > _FUSED_WORK

    def _fast_sums(self, kernel: Kernel, X: Rows, Z: Points, precision: Precision) -> Estimate | Split | None:
        """Their cost, if they can serve this kernel and the matrix is large enough to be worth asking."""
        small = X.shape[0] * Z.shape[0] < _FAST_SUM_ENTRIES or min(X.shape[0], Z.shape[0]) < _FAST_SUM_SIDE
        if small or not kernel.has_formula:
            return None
        kernel = kernel.map_leaves(copy.copy)
        if stationary := Stationary.of(Form(kernel.trace), Z):
            return Estimate(self, stationary, X, Z, precision)
        return Split.of(self, kernel, X, Z, precision)

    def product_seconds(
        self,
        kernel: Kernel,
        X: Rows,
        Z: Points,
        n_outputs: int,
        precision: Precision,
        allowance: Allowance = NO_ALLOWANCE,
    ) -> float:
        if are_functionals(X, Z):
            return pairs_in_product(X, Z) * n_outputs * self.entry_seconds(Z.shape[1], 1, np.float64)
        dense = super().product_seconds(kernel, X, Z, n_outputs, precision) / (2 if X is Z else 1)
        estimate = self._fast_sums(kernel, X, Z, precision)
        return min(dense, estimate.relaxed(allowance).product_seconds(n_outputs)) if estimate else dense

    def gains_from_float32(self, kernel: Kernel, Z: Points) -> bool:
        return not _is_factored(kernel, Z)

    def expect(self, entries: int) -> None:
        self._compiles |= entries > COMPILE_ENTRIES
        self._most_entries = max(self._most_entries, entries)

    def basis(self, kernel: Kernel, Z: Points, *, exact: bool = False, kept: Array | None = None) -> Basis:
        return HostBasis(self, kernel, Z, kept)

    def symmetric(self, matrix: Array) -> Symmetric:
        return HostSymmetric(matrix.T, self.threads, mirrored=True)

    def neighborhoods(self, kernel: Kernel, Z: Array) -> Neighborhoods:
        from wellposed.engines.cpu.local import HostNeighborhoods

        return HostNeighborhoods(kernel, Z, self.threads)

    def basis_bytes(self, n_centers: int, precision: Precision) -> int:
        factors = (12 if precision is np.float32 else 8) * n_centers**2
        held_rows = max(FEATURE_ROWS, 64 * self.threads.count) * n_centers
        chunks = 2 * self.threads.count * min(CHUNK_ENTRIES, 1024 * n_centers)
        return factors + np.dtype(precision).itemsize * (held_rows + chunks)

    def flop_seconds(self, precision: Precision) -> float:
        return np.dtype(precision).itemsize / 4 / (_FLOAT32_FLOPS_PER_THREAD * self.threads.count)

    def entry_seconds(self, n_features: int, n_outputs: int, precision: Precision) -> float:
        # In operations of a matrix product: the formula's cost, or that of reading an entry from memory.
        formula = 50 if n_features == 0 else 20 if precision is np.float32 else 28
        return self.flop_seconds(precision) * (formula + 2 * n_features + 4.5 * n_outputs)

    def limits(self) -> AbstractContextManager[Any]:
        return nullcontext() if self._n_jobs is None else blas_threads(self.threads.count)


def _is_factored(kernel: Any, Z: Points) -> bool:
    """Whether K is X times a small dense matrix."""
    return (
        kernel.is_linear and kernel.linear_map is None and kernel.columns is None and not sparse.issparse(Z)
    )
