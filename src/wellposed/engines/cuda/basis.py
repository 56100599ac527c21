"""The Cholesky factor of K_MM on the card, and the covariance of the features that it defines."""

import math
from typing import TYPE_CHECKING

import numpy as np
import torch

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Points
from wellposed.engines.base import Basis, Covariance, Precision
from wellposed.engines.cpu.symmetric import NOT_DEFINITE
from wellposed.engines.cuda import triangles
from wellposed.engines.cuda.card import download
from wellposed.engines.cuda.matrix import DTYPES, CudaMatrix
from wellposed.engines.cuda.symmetric import ROUNDING, CudaSymmetric
from wellposed.engines.cuda.triangles import Triangle
from wellposed.kernels.base import FormulaKernel

if TYPE_CHECKING:
    from wellposed.engines.cuda.engine import CudaEngine

_MOST_JITTER = {torch.float64: 1e-4, torch.float32: 10.0}
# Panels' worth of rows whitened at once, memory allowing. Each batch splits the whole factor into halves.
_MOST_BATCH = 8


class CudaBasis(Basis):
    """In float32, T is that of K_MM with a visible jitter, and `metric` makes up for it."""

    def __init__(self, engine: "CudaEngine", kernel: FormulaKernel, Z: Points, dtype: torch.dtype) -> None:
        self._engine, self._card, self._kernel = engine, engine.card, kernel
        self.kept, self.centers = np.arange(Z.shape[0]), Z
        needed = self._factorize(dtype)
        if dtype == torch.float64 and not needed.all():
            self.kept = np.flatnonzero(needed) if needed.any() else self.kept[:1]
            self.centers = Z[self.kept]
            del self._factor
            self._factorize(dtype)
        self.pivots = download(self._factor.diagonal() ** 2)

    def _factorize(self, dtype: torch.dtype) -> Array:
        """Factorize K_MM with the least jitter that works, and mark the centres that stand above it."""
        size, Z = len(self.kept), self.centers
        self._exact = centers = self._engine.centers(self._kernel, Z, np.float64)

        def columns(span: slice) -> torch.Tensor:
            return centers.block(centers.prepare(centers.load(Z, span)), dtype)[span.start :]

        jitter = 2 * math.sqrt(size) * ROUNDING[dtype]
        while jitter < _MOST_JITTER[dtype]:
            self._factor = Triangle(self._card, size, dtype, columns)
            diagonal = self._factor.diagonal()
            added = torch.where(diagonal == 0, 1.0, jitter * diagonal)
            self._factor.add_to_diagonal(added)
            if self._factor.factorize():
                # A repeated centre leaves twice the jitter: its own, and its twin's.
                return download(self._factor.diagonal() ** 2 > 4 * added)
            del self._factor
            jitter *= 30
        raise ValueError(NOT_DEFINITE)

    def coefficients(self, B: Array) -> Array:
        return self._factor.apply(B, self._factor.divide_transposed_)

    def whiten(self, R: Array) -> Array:
        return self._factor.apply(R, self._factor.divide_)

    def metric(self, B: Array) -> Array:
        if self._factor.dtype == torch.float64:
            return B
        return self.whiten(CudaMatrix(self._exact, self.centers, np.float64).product(self.coefficients(B)))

    def covariance(
        self, data: Dataset, precision: Precision, *, centered: bool, center_share: float = 0.0
    ) -> Covariance:
        size = len(self.kept)

        def moments() -> tuple[Triangle, Array, Array]:
            C = Triangle(self._card, size, DTYPES[precision])
            mean, cross = np.zeros(size), np.zeros((size, data.n_outputs))
            if center_share < 1:
                mean, cross = self._add_rows(C, 1 - center_share, data, precision, centered)
            if center_share > 0:
                self._add_centers(C, center_share, centered)
            return C, mean, cross

        C, mean, cross = moments()
        return Covariance(CudaSymmetric(C, lambda: moments()[0], self._engine.host), mean, cross)

    def _add_rows(
        self, C: Triangle, share: float, data: Dataset, precision: Precision, centered: bool
    ) -> tuple[Array, Array]:
        centers = self._engine.centers(self._kernel, self.centers, precision)
        # Taking out a rough mean first leaves nothing large to cancel when the exact one is known.
        rough, offset = np.zeros((C.size, 1)), np.zeros(data.n_outputs)
        if centered:
            drawn, _ = data.draw(32, np.random.default_rng(0))
            rough = CudaMatrix(centers, data.X[drawn], precision).dense().mean(0)[:, None]
            offset = data.moments.mean
        shift, target_mean = self._card.upload(rough, C.dtype), self._card.upload(offset)
        sums = target_mean.new_zeros(C.size, 1 + data.n_outputs)
        row_bytes = 16 * C.size + centers.row_bytes(data.X)[1]
        spare = self._card.room() - triangles.scratch_bytes(C.size)
        n_rows = triangles.PANEL * int(np.clip(spare // (2 * row_bytes * triangles.PANEL), 1, _MOST_BATCH))
        for _, strip, (Y, w) in CudaMatrix(centers, data.X, precision).strips(n_rows, data.Y, data.weights):
            roots = ((Y.new_ones(len(Y)) if w is None else w) / data.moments.total_weight).sqrt()
            F = centers.block(strip, C.dtype).contiguous()
            self._factor.divide_(F.sub_(shift).mul_(roots.to(C.dtype)))
            C.add_gram(F, share)
            sums.addmm_(F.double(), torch.cat([roots[:, None], roots[:, None] * (Y - target_mean)], 1))
            del F
        if not centered:
            return np.zeros(C.size), download(sums[:, 1:])
        C.add_gram(sums[:, :1], -share)
        return download(sums[:, 0]) + self.whiten(rough)[:, 0], download(sums[:, 1:])

    def _add_centers(self, C: Triangle, share: float, centered: bool) -> None:
        """The centres' own features are the rows of the factor."""
        total = torch.zeros(C.size, dtype=torch.float64, device=self._card.device)
        for features in self._factor.rows():
            C.add_gram(features.T, share / C.size)
            total[: features.shape[1]] += features.sum(0, dtype=torch.float64)
        if centered:
            C.add_gram(total[:, None] / C.size, -share)
