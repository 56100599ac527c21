"""The GPU engine: what runs on the card, in which precision, and what it costs."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import sparse

from wellposed.data.rows import Array, Points, Rows
from wellposed.engines.base import Basis, Engine, KernelMatrix, Precision, Symmetric, centering
from wellposed.engines.cuda.basis import CudaBasis
from wellposed.engines.cuda.card import Card
from wellposed.engines.cuda.centers import MOST_FUSED, Centers, DenseCenters
from wellposed.engines.cuda.matrix import DTYPES, CudaMatrix
from wellposed.engines.cuda.sparse import SparseCenters
from wellposed.engines.cuda.symmetric import CudaSymmetric
from wellposed.engines.cuda.triangles import Triangle, peak_bytes
from wellposed.engines.failures import GPU_MEMORY
from wellposed.kernels import Kernel
from wellposed.kernels.forms import Form

# Rough rates of one multiprocessor, per second: float32-grade and float64 operations in a matrix product,
# on cards that are fast and slow at float64, and exponentials.
_FLOPS = {np.float32: {True: 1e12, False: 3e11}, np.float64: {True: 3e11, False: 8e9}}
_EXPONENTIALS = 2.5e10
# A card that is slow at float64 tries float32 for a factor that would take longer than this.
_PATIENCE_SECONDS = 1.0


class CudaEngine(Engine):
    def __init__(self, card: Card, host: Engine) -> None:
        self.card, self._host = card, host
        self.memory, self.memory_name = card.memory - card.workspace, f"{GPU_MEMORY} ({card.name})"

    @property
    def host(self) -> Engine:
        return self._host

    def centers(self, kernel: Kernel, Z: Points, precision: Precision) -> Centers:
        if sparse.issparse(Z):
            return SparseCenters(self.card, Form(kernel.trace), Z)
        return DenseCenters(self.card, Form(kernel.trace), Z, precision)

    def matrix(
        self, kernel: Kernel, X: Rows, Z: Points, precision: Precision = np.float64, *, cache_bytes: int = 0
    ) -> KernelMatrix:
        if not kernel.has_formula:
            return self.host.matrix(
                kernel, X, Z, precision, cache_bytes=min(cache_bytes, self.host.memory // 2)
            )
        return CudaMatrix(self.centers(kernel, Z, precision), X, precision, cache_bytes)

    def basis(self, kernel: Kernel, Z: Points, *, exact: bool = False, kept: Array | None = None) -> Basis:
        if not kernel.has_formula:
            return self.host.basis(kernel, Z, exact=exact, kept=kept)
        size = Z.shape[0]
        slow = not self.card.fast_float64 and size**3 / 3 * self.flop_seconds(np.float64) > _PATIENCE_SECONDS
        tight = not self._has_room_for_float64(size)
        return CudaBasis(self, kernel, Z, kept, try_float32=slow and not exact, compact=tight and not exact)

    def symmetric(self, matrix: Array) -> Symmetric:
        def upload() -> Triangle:
            return Triangle(
                self.card, len(matrix), torch.float64, lambda s: self.card.upload(matrix[s.start :, s])
            )

        return CudaSymmetric(upload(), upload, self.host)

    def gram(
        self, kernel: Kernel, Z: Points, weights: Array, *, centered: bool = False
    ) -> tuple[Symmetric, Array]:
        K = self.matrix(kernel, Z, Z)
        if not isinstance(K, CudaMatrix):
            return self.host.gram(kernel, Z, weights, centered=centered)
        mean = K.product(weights[:, None])[:, 0] if centered else np.zeros(len(weights))
        shift, roots = map(self.card.upload, (centering(mean, weights), np.sqrt(weights)))

        def columns(span: slice) -> torch.Tensor:
            below = slice(span.start, None)
            panel = K.transposed(span, torch.float64)[below].sub_(shift[below, None] + shift[span])
            return panel.mul_(roots[below, None] * roots[span])

        build = partial(Triangle, self.card, len(weights), torch.float64, columns)
        return CudaSymmetric(build(), build, self.host), mean

    def basis_bytes(self, n_centers: int, precision: Precision) -> int:
        compact = precision is np.float32 and not self._has_room_for_float64(n_centers)
        return peak_bytes(n_centers, torch.float32 if compact else torch.float64, DTYPES[precision])

    def flop_seconds(self, precision: Precision) -> float:
        return 1 / (_FLOPS[precision][self.card.fast_float64] * self.card.multiprocessors)

    def entry_seconds(self, n_features: int, n_outputs: int, precision: Precision) -> float:
        flop = self.flop_seconds(precision)
        if precision is np.float32:
            evaluation = 1 / (_EXPONENTIALS * self.card.multiprocessors) + 2 * n_features * flop
        else:  # Off the tensor cores, at about half the rate of a matrix product.
            evaluation = (120 + 8 * n_features) * flop
        if n_outputs <= MOST_FUSED[precision] or (precision is np.float32 and not self.card.fast_float64):
            return 2 * evaluation * -(-n_outputs // 32) + 8 * n_outputs * flop
        return evaluation + (300 + 4 * n_outputs) * self.flop_seconds(np.float64)

    def limits(self) -> AbstractContextManager[Any]:
        return self.host.limits()

    def _has_room_for_float64(self, n_centers: int) -> bool:
        return peak_bytes(n_centers, torch.float64, torch.float32) <= self.memory
