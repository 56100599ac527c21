"""K with products by fast sums wherever they are clearly faster. Its entries are the dense matrix's."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from wellposed.data.rows import Array, slices
from wellposed.engines.base import Allowance
from wellposed.engines.cpu.fused import FusedMatrix, Packing
from wellposed.engines.cpu.matrix import Multiplier
from wellposed.engines.cpu.multipole.costs import Estimate
from wellposed.engines.cpu.multipole.splitting import Split
from wellposed.engines.cpu.multipole.sums import FastSums
from wellposed.engines.cpu.threads import Threads, Value
from wellposed.kernels.forms import AnchoredForm

# A matrix that is offered a cache will be used about this often, and any other once.
_PRODUCTS = 8
# How much faster the estimate must be.
_CLEAR_GAIN = 1.5
# Clusters and smooth kernels often cost far less than the estimate. This share of time may go on trying.
_TRIAL_SHARE = 0.15


class MultipoleMatrix(FusedMatrix):
    def __init__(self, estimate: Estimate, packing: Packing, threads: Threads, cache_bytes: int) -> None:
        super().__init__(estimate.X, packing, threads, cache_bytes, symmetric=estimate.X is estimate.Z)
        self._estimate, self._cache_bytes = estimate, cache_bytes
        self._latest: tuple[slice, FastSums] | None = None

    def relaxed(self, allowance: Allowance) -> "MultipoleMatrix":
        return MultipoleMatrix(
            self._estimate.relaxed(allowance), self.packing, self.threads, self._cache_bytes
        )

    @cached_property
    def is_fast(self) -> bool:
        """Whether products use fast sums. The first product decides, for all."""
        estimate, n = self._estimate, self.shape[0]
        if not (rows := estimate.chunk_rows(1)):
            return False
        # A solver wants Kᵀ K V of a rectangular matrix, which is one dense pass but two fast ones.
        products, passes = (_PRODUCTS, 1 if self._symmetric else 2) if self._cache_bytes else (1, 1)
        dense, setup = products * estimate.dense_seconds(n), estimate.setup_seconds
        promising = _CLEAR_GAIN * (setup + products * passes * estimate.product_seconds()) < dense
        if not (promising or setup < _TRIAL_SHARE * dense):
            return False
        fast = passes * estimate.fast_seconds(self.sums(slice(0, rows)).entries, rows) + setup * (rows < n)
        if fast > estimate.dense_seconds(rows):
            self._latest = None
        return self._latest is not None

    def sums(self, rows: slice) -> FastSums:
        if self._latest is None or self._latest[0] != rows:
            self._latest, estimate = None, self._estimate  # Frees the old tree first.
            kernel, whole = estimate.kernel, self._symmetric and rows == slice(0, self.shape[0])
            X, Z = None if whole else kernel.place(self.X[rows]), kernel.place(estimate.Z)
            sums = FastSums(kernel, X, Z, estimate.accuracy, self.threads, estimate.memory // 4)
            self._latest = rows, sums
        return self._latest[1]

    def multiply(self, rows: slice, V: Array, *, transposed: bool = False) -> Array:
        sums = self.sums(rows)
        return sums.multiply(V, self._estimate.columns_at_once(sums.n_points), transposed=transposed)

    def product(self, V: Array) -> Array:
        if self.is_fast and self._estimate.chunk_rows(1) == self.shape[0]:
            return self.multiply(slice(0, self.shape[0]), V)
        return super().product(V)

    def chunks(self, n_columns: int) -> list[slice]:
        if not self.is_fast:
            return super().chunks(n_columns)
        return slices(self.shape[0], max(self._estimate.chunk_rows(n_columns), 1024))

    def map(self, task: Callable[[slice], Value], chunks: list[slice]) -> Iterator[Value]:
        """Fast sums take one chunk at a time, and share it among the threads."""
        return map(task, chunks) if self.is_fast else super().map(task, chunks)

    def multiplier(self, V: Array | None, n_columns: int) -> Multiplier:
        return _FastMultiplier(self, V) if self.is_fast else super().multiplier(V, n_columns)


class SplitMatrix(FusedMatrix):
    """K V is taken part by part, which serves exact fits and predictions. All else is dense."""

    def __init__(self, split: Split, packing: Packing, threads: Threads, cache_bytes: int) -> None:
        first = split.estimates[0]
        super().__init__(first.X, packing, threads, cache_bytes, symmetric=first.X is first.Z)
        self._split, self._cache_bytes = split, cache_bytes
        products = _PRODUCTS if cache_bytes else 1
        fast = split.setup_seconds / products + split.product_seconds()
        self.is_fast = _CLEAR_GAIN * fast < first.dense_seconds(self.shape[0])

    def relaxed(self, allowance: Allowance) -> "SplitMatrix":
        return SplitMatrix(self._split.relaxed(allowance), self.packing, self.threads, self._cache_bytes)

    @cached_property
    def _parts(self) -> list[MultipoleMatrix]:
        estimates = self._split.estimates
        packings = (Packing(AnchoredForm(each.kernel.form, each.Z), np.float64) for each in estimates)
        options = (self.threads, self._cache_bytes // len(estimates))
        return [MultipoleMatrix(*pair, *options) for pair in zip(estimates, packings, strict=True)]

    def product(self, V: Array) -> Array:
        if not self.is_fast:
            return super().product(V)
        F = np.zeros((self.shape[0], V.shape[1]))
        for part in self._parts:
            F += part.product(V)
        self._split.add_trends(V, F)
        return F


class _FastMultiplier(Multiplier):
    matrix: MultipoleMatrix

    def __init__(self, matrix: MultipoleMatrix, V: Array | None) -> None:
        self.matrix, self.V = matrix, V

    def __call__(self, rows: slice, U: Array | None = None, gain: Array | None = None) -> tuple[Any, Any]:
        F = None if self.V is None else self.matrix.multiply(rows, self.V)
        if U is None:
            return F, None
        if gain is not None:
            U += gain[:, None] * F
        return F, self.matrix.multiply(rows, U, transposed=True)
