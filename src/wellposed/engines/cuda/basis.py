"""The Cholesky factor of K_MM on the card, and the covariance of the features that it defines."""

import math
from typing import Protocol

import numpy as np
import torch

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Points
from wellposed.engines.base import Basis, Covariance, Engine, Precision
from wellposed.engines.cpu.basis import MOST_JITTER
from wellposed.engines.cpu.symmetric import NOT_DEFINITE
from wellposed.engines.cuda import triangles
from wellposed.engines.cuda.card import Card, download
from wellposed.engines.cuda.centers import Centers
from wellposed.engines.cuda.matrix import DTYPES, CudaMatrix
from wellposed.engines.cuda.symmetric import ROUNDING, CudaSymmetric
from wellposed.engines.cuda.triangles import Triangle
from wellposed.kernels import Kernel

# Rounding a factor to float32 moves the metric by about √(this · size / jitter).
_STORAGE_ERROR = 2.0**-48
# Panels' worth of rows whitened at once, memory allowing. Each batch splits the whole factor into halves.
_MOST_BATCH = 8


class CardEngine(Protocol):
    """What a basis needs of the engine that makes it."""

    card: Card
    memory: int

    @property
    def host(self) -> Engine: ...

    def holds(self, size: float) -> bool: ...

    def centers(self, kernel: Kernel, Z: Points, precision: Precision) -> Centers: ...


class CudaBasis(Basis):
    """T is computed and kept in float64, with two exceptions for which `metric` makes up.

    With `try_float32`, float32 is tried first, and stands if K_MM is far enough from singular. With
    `compact`, a T that was computed in float64 is kept in float32.
    """

    def __init__(
        self,
        engine: CardEngine,
        kernel: Kernel,
        Z: Points,
        kept: Array | None,
        *,
        try_float32: bool,
        compact: bool,
    ) -> None:
        self._engine, self._card, self._kernel = engine, engine.card, kernel
        self.kept, self.centers = (np.arange(Z.shape[0]), Z) if kept is None else (kept, Z[kept])
        self._in_float64 = engine.centers(kernel, self.centers, np.float64)
        if not (try_float32 and self._float32_suffices()):
            least_jitter = compact * _STORAGE_ERROR * Z.shape[0]
            if not (needed := self._factorize_exactly(least_jitter)).all() and kept is None:
                self.kept = np.flatnonzero(needed) if needed.any() else self.kept[:1]
                self.centers = Z[self.kept]
                self._in_float64 = engine.centers(kernel, self.centers, np.float64)
                self._factorize_exactly(least_jitter)
            if compact:
                self._factor.round_to_float32()
        self.pivots = download(self._factor.diagonal() ** 2)

    def _factorize(self, dtype: torch.dtype, jitter: float) -> bool:
        def columns(span: slice) -> torch.Tensor:
            return matrix.transposed(span, dtype)[span.start :]

        matrix = CudaMatrix(self._in_float64, self.centers, np.float64)
        vars(self).pop("_factor", None)  # An earlier attempt holds the memory.
        self._factor = Triangle(self._card, len(self.kept), dtype, columns)
        diagonal = self._factor.diagonal()
        added = torch.where(diagonal == 0, 1.0, jitter * diagonal)
        self._factor.add_to_diagonal(added)
        self._added = download(added)[:, None]
        return self._factor.factorize()

    def _factorize_exactly(self, least_jitter: float) -> Array:
        """Use the least jitter that works in float64, and mark the centres that stand above it."""
        jitter = max(least_jitter, 2 * math.sqrt(len(self.kept)) * ROUNDING[torch.float64])
        while not self._factorize(torch.float64, jitter):
            if (jitter := 30 * jitter) > MOST_JITTER:
                raise ValueError(NOT_DEFINITE)
        # A repeated centre leaves twice the jitter: its own, and its twin's.
        return download(self._factor.diagonal() ** 2) > 4 * self._added[:, 0]

    def _float32_suffices(self) -> bool:
        """Factorize in float32. Where jitter hides a direction of K_MM, CG would crawl or diverge."""
        if not self._factorize(torch.float32, 2 * math.sqrt(len(self.kept)) * ROUNDING[torch.float32]):
            return False
        # Power iteration finds the largest share that the jitter has of any function's squared norm.
        x = np.random.default_rng(0).standard_normal(self._added.shape)
        for _ in range(12):
            x = self.whiten(self._added * self.coefficients(x / np.linalg.norm(x)))
        # This jitter is too large to be part of the problem, so `metric` leaves it out.
        self._added = np.zeros_like(self._added)
        return bool(np.linalg.norm(x) < 0.5)

    def coefficients(self, B: Array) -> Array:
        return self._factor.apply(B, self._factor.divide_transposed_)

    def whiten(self, R: Array) -> Array:
        return self._factor.apply(R, self._factor.divide_)

    def metric(self, B: Array) -> Array:
        if self._factor.dtype == torch.float64:
            return B
        C = self.coefficients(B)
        return self.whiten(
            CudaMatrix(self._in_float64, self.centers, np.float64).product(C) + self._added * C
        )

    def covariance(
        self,
        data: Dataset,
        precision: Precision,
        *,
        centered: bool,
        center_share: float = 0.0,
        allowance: float = 0.0,
    ) -> Covariance:
        size = len(self.kept)
        both_bytes = triangles.peak_bytes(size, self._factor.dtype, torch.float64)
        if self._factor.dtype == torch.float32 and not self._engine.holds(both_bytes):
            precision = np.float32  # It can only be for a preconditioner: a direct solve takes an exact T.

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
        spare = self._engine.memory - triangles.peak_bytes(C.size, self._factor.dtype, C.dtype)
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
