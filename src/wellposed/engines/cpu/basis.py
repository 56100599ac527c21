"""The Cholesky factor of K_MM on the CPU, and the covariance of the features that it defines."""

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Points, slices
from wellposed.engines.base import Basis, Covariance, Precision
from wellposed.engines.cpu import lapack, triangles
from wellposed.engines.cpu.symmetric import NOT_DEFINITE, HostSymmetric
from wellposed.kernels import Kernel

if TYPE_CHECKING:
    from wellposed.engines.cpu.engine import CpuEngine

# Rows of features that are held at once, between their computation and their use.
FEATURE_ROWS = 1536
# Kernel values that were rounded to float32 need jitter of about 1e-6. Needing more is an error.
_MOST_JITTER = 1e-4


class HostBasis(Basis):
    def __init__(self, engine: "CpuEngine", kernel: Kernel, Z: Points) -> None:
        self._engine, self._kernel, self._threads = engine, kernel, engine.threads
        self.kept, self.centers = np.arange(Z.shape[0]), Z
        jitter = self._factorize()
        # A repeated centre leaves twice the jitter: its own, and its twin's.
        needed = self._factor.diagonal() ** 2 > 4 * jitter
        if not needed.all():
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
        while jitter < _MOST_JITTER:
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

    def covariance(
        self, data: Dataset, precision: Precision, *, centered: bool, center_share: float = 0.0
    ) -> Covariance:
        size = len(self.kept)
        C = self._spare if self._borrower() is None else triangles.pair(size, np.float64)[1]
        mean, cross = np.zeros(size), np.zeros((size, data.n_outputs))
        if center_share < 1:
            mean, cross = self._assign_rows(C, 1 - center_share, data, precision, centered)
        else:
            triangles.assign(C, 0.0, self._threads)
        if center_share > 0:
            self._add_centers(C, center_share, centered)
        matrix = HostSymmetric(C, self._threads, mirrored=False, rounding=float(np.finfo(precision).eps))
        if C is self._spare:
            self._borrower = weakref.ref(matrix)
        return Covariance(matrix, mean, cross)

    def _assign_rows(
        self, C: Array, share: float, data: Dataset, precision: Precision, centered: bool
    ) -> tuple[Array, Array]:
        size, threads = len(self.kept), self._threads
        whiten: Callable[[Array, Array], None]
        factor, gram, whiten = self._factor, C, lapack.trsm
        if precision is np.float32:
            factor, gram = triangles.pair(size, precision)
            # BLAS multiplies by a triangle a third faster than it divides, which repays the inverse.
            many = data.n_rows > 3 * size
            (triangles.assign_inverse if many else triangles.assign)(factor, self._factor, threads)
            whiten = lapack.trmm if many else lapack.trsm
        triangles.assign(gram, 0.0, threads)
        matrix = self._engine.matrix(self._kernel, data.X, self.centers, precision)
        # Taking out a rough mean first leaves nothing large to cancel when the exact one is known.
        rough = np.zeros(size, precision)
        if centered:
            rows, _ = data.draw(32, np.random.default_rng(0))
            rough = self._engine.matrix(self._kernel, data.X[rows], self.centers, precision).dense().mean(0)

        def features(rows: slice) -> tuple[Array, Array]:
            roots = np.sqrt(data.row_weights(rows) / data.moments.total_weight)[:, None]
            block = matrix.compute_block(rows)
            block -= rough
            block *= roots.astype(precision)
            whiten(factor, block.T)
            ones_and_targets = np.hstack([roots, roots * (data.targets(rows) - offset)])
            return block.T, block.T @ ones_and_targets.astype(precision)

        offset = data.moments.mean if centered else 0.0
        sums = np.zeros((size, 1 + data.n_outputs))
        # Shorter tasks for many centres, so that none holds up Ctrl-C.
        most = max(64, min(FEATURE_ROWS // threads.count, 2**36 // size**2))
        tasks = threads.split(data.n_rows, most, least=1 + 2**15 // size)
        for group in slices(len(tasks), threads.count):
            blocks, parts = zip(*threads.map(features, tasks[group]), strict=True)
            triangles.add_gram(gram, blocks, share, threads)
            sums += sum(parts)
        if gram is not C:
            triangles.assign(C, gram, threads)
        if not centered:
            return np.zeros(size), sums[:, 1:]
        triangles.add_gram(C, [sums[:, :1].copy()], -share, threads)
        return sums[:, 0] + self.whiten(rough[:, None])[:, 0], sums[:, 1:]

    def _add_centers(self, C: Array, share: float, centered: bool) -> None:
        """The centres' own features are the rows of the factor."""
        size = len(self.kept)
        total = np.zeros((size, 1))
        for tile in slices(size, 256):
            features = np.tril(self._factor[tile, : tile.stop], tile.start)
            triangles.add_gram(C[: tile.stop, : tile.stop], [features.T], share / size, self._threads)
            total[: tile.stop, 0] += features.sum(axis=0)
        if centered:
            triangles.add_gram(C, [total / size], -share, self._threads)
