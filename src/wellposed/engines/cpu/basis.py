"""The Cholesky factor of K_MM on the CPU, and the features that it defines."""

import weakref
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Points, Rows
from wellposed.engines.base import ENTRY_FLOPS, Basis, Covariance, Precision
from wellposed.engines.cpu import covariance, lapack, triangles
from wellposed.engines.cpu.matrix import HostMatrix
from wellposed.engines.cpu.symmetric import NOT_DEFINITE, HostSymmetric
from wellposed.engines.cpu.threads import Threads, blas_threads
from wellposed.kernels import Kernel

# Kernel values that were rounded to float32 need jitter of about 1e-6. Needing more is an error.
MOST_JITTER = 1e-4


class HostEngine(Protocol):
    """What a basis needs of the engine that makes it."""

    threads: Threads

    def holds(self, size: float) -> bool: ...

    def matrix(self, kernel: Kernel, X: Rows, Z: Points, precision: Precision = np.float64) -> HostMatrix: ...


class HostBasis(Basis):
    def __init__(self, engine: HostEngine, kernel: Kernel, Z: Points, kept: Array | None) -> None:
        self._engine, self._kernel, self._threads = engine, kernel, engine.threads
        self.kept, self.centers = (np.arange(Z.shape[0]), Z) if kept is None else (kept, Z[kept])
        jitter = self._factorize()
        # A repeated centre leaves twice the jitter: its own, and its twin's.
        needed = self._factor.diagonal() ** 2 > 4 * jitter
        if kept is None and not needed.all():
            self.kept = np.flatnonzero(needed) if needed.any() else self.kept[:1]
            self.centers = Z[self.kept]
            if not self._cut_out(np.flatnonzero(~needed), jitter):
                del self._factor, self._spare
                self._factorize()
        self.pivots = self._factor.diagonal() ** 2
        self._borrower: Any = lambda: None

    def _factorize(self) -> Array:
        """Factorize K_MM with the least jitter that works, and give what each centre got."""
        size = len(self.kept)
        self._factor, self._spare = triangles.pair(size, np.float64)
        gram = self._engine.matrix(self._kernel, self.centers, self.centers)
        jitter = 2 * np.sqrt(size) * np.finfo(float).eps
        while jitter < MOST_JITTER:
            gram.fill(self._factor)
            diagonal = self._factor.diagonal().copy()
            added = np.where(diagonal == 0, 1.0, jitter * diagonal)
            np.fill_diagonal(self._factor, diagonal + added)
            if triangles.cholesky(self._factor, self._threads):
                return added
            jitter *= 30
        raise ValueError(NOT_DEFINITE)

    def _cut_out(self, dropped: Array, jitter: Array) -> bool:
        """Remove a few centres from the factor, if that changes K_MM by no more than the jitter did."""
        kept, size = self.kept, len(self.kept)
        if 8 * len(dropped) > size:
            return False
        lost = np.sum((self._factor[:, dropped][kept] * (kept[:, None] > dropped)) ** 2, axis=1)
        if np.any(lost > 4 * jitter[kept]):
            return False
        for new in range(dropped[0], size):
            self._factor[new, : new + 1] = self._factor[kept[new], kept[: new + 1]]
        self._factor, self._spare = self._factor[:size, :size], self._spare[:size, :size]
        return True

    def coefficients(self, B: Array) -> Array:
        return triangles.divide(self._factor, B, self._threads, transposed=True)

    def whiten(self, R: Array) -> Array:
        return triangles.divide(self._factor, R, self._threads)

    @blas_threads(1)  # One small product on its own threads would leave them spinning through the rest.
    def covariance(
        self,
        data: Dataset,
        precision: Precision,
        *,
        centered: bool,
        center_share: float = 0.0,
        allowance: float = 0.0,
    ) -> Covariance:
        size, threads = len(self.kept), self._threads
        C = self._spare if self._borrower() is None else triangles.pair(size, np.float64)[1]
        spare, gram = (None, C) if precision is np.float64 else triangles.pair(size, precision)
        triangles.assign(gram, 0.0, threads)
        mean, cross = np.zeros(size), np.zeros((size, data.n_outputs))
        if center_share < 1:
            mean, cross = self._add_rows(gram, spare, 1 - center_share, data, centered, allowance)
        if center_share > 0:
            covariance.add_centers(gram, center_share, self._factor, threads, centered=centered)
        if gram is not C:
            triangles.assign(C, gram, threads)
        matrix = HostSymmetric(C, threads, mirrored=False, rounding=float(np.finfo(precision).eps))
        if C is self._spare:
            self._borrower = weakref.ref(matrix)
        return Covariance(matrix, mean, cross)

    def _add_rows(
        self, gram: Array, spare: Array | None, share: float, data: Dataset, centered: bool, allowance: float
    ) -> tuple[Array, Array]:
        """Fill `gram`, and give the mean and the cross moments. In float32, `spare` has room for a factor."""
        L, threads, precision = self._factor, self._threads, gram.dtype.type
        # Taking out a rough mean first leaves nothing large to cancel when the exact one is known.
        drawn, _ = data.draw(32, np.random.default_rng(0))
        origin = self._engine.matrix(self._kernel, data.X[drawn], self.centers, precision).dense().mean(0)
        K = self._engine.matrix(self._kernel, data.X, self.centers, precision)
        roomy = self._engine.holds(2**26 * threads.count)
        add_rows = partial(covariance.add_rows, gram, share, data, K, origin, roomy=roomy)
        if late := self._whitens_late(data.n_rows, precision, allowance):
            sums = self.whiten(add_rows(lambda _: None))
            # The rows may spread far more widely than the centres suggested.
            if late := covariance.late_rounding(L, gram.diagonal(), threads) < 4 * allowance:
                covariance.whiten_both_sides(L, gram, threads)
            else:
                triangles.assign(gram, 0.0, threads)
        if not late:
            sums = add_rows(self._whitener(spare, data.n_rows))
        step, cross = sums[:, :1], sums[:, 1:]
        mean = step + self.whiten(origin[:, None])
        triangles.add_gram(gram, [step.astype(precision)], -share, threads)
        if centered:
            return mean[:, 0], cross
        triangles.add_gram(gram, [mean.astype(precision)], share, threads)
        return np.zeros(len(L)), cross + mean * data.moments.mean

    def covariance_flops(self, n_rows: int, precision: Precision, allowance: float) -> float:
        size = len(self.kept)
        if self._whitens_late(n_rows, precision, allowance):
            return n_rows * size * (1.05 * size + ENTRY_FLOPS) + 2.5 * size**3
        return super().covariance_flops(n_rows, precision, allowance)

    def _whitens_late(self, n_rows: int, precision: Precision, allowance: float) -> bool:
        """Whitening the sum in place of each row halves the work, but squares the condition number."""
        size = len(self.kept)
        worth_it = precision is np.float64 and n_rows > 3 * size and self._engine.holds(48 * size**2)
        return worth_it and allowance > 0 and self._late_rounding < allowance

    @cached_property
    def _late_rounding(self) -> float:
        some = self.centers[:: 1 + len(self.kept) // 32]
        variances = self._engine.matrix(self._kernel, some, self.centers).dense().var(axis=0)
        return covariance.late_rounding(self._factor, variances, self._threads)

    def _whitener(self, spare: Array | None, n_rows: int) -> Callable[[Array], None]:
        """`whiten`, in place and on one thread, in the precision of `spare`."""
        if spare is None:
            return partial(lapack.trsm, self._factor)
        # BLAS multiplies by a triangle a third faster than it divides, which repays the inverse.
        if n_rows > 3 * len(spare):
            triangles.assign_inverse(spare, self._factor, self._threads)
            return partial(lapack.trmm, spare)
        triangles.assign(spare, self._factor, self._threads)
        return partial(lapack.trsm, spare)
