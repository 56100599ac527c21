"""The GPU engine: what runs on the card, in which precision, and what it costs."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from scipy import sparse

from wellposed.data.rows import Array, Points, Rows
from wellposed.engines.base import Basis, Engine, KernelMatrix, Precision, Symmetric
from wellposed.engines.cuda.basis import CudaBasis
from wellposed.engines.cuda.card import Card
from wellposed.engines.cuda.centers import MOST_FUSED, Centers, DenseCenters
from wellposed.engines.cuda.matrix import DTYPES, CudaMatrix
from wellposed.engines.cuda.sparse import SparseCenters
from wellposed.engines.cuda.symmetric import CudaSymmetric
from wellposed.engines.cuda.triangles import Triangle, scratch_bytes, triangle_bytes
from wellposed.kernels import Kernel
from wellposed.kernels.base import FormulaKernel

# Rough rates of one multiprocessor, per second: float32-grade and float64 operations in a matrix product,
# on cards that are fast and slow at float64, and exponentials.
_FLOPS = {np.float32: {True: 1e12, False: 3e11}, np.float64: {True: 3e11, False: 8e9}}
_EXPONENTIALS = 2.5e10
# A card that is slow at float64 still takes an exact factor, if that is done within this time.
_PATIENCE_SECONDS = 5.0


class CudaEngine(Engine):
    def __init__(self, card: Card, host: Engine) -> None:
        self.card, self.host = card, host
        self.memory, self.memory_name = card.memory - card.workspace, f"GPU memory ({card.name})"

    def centers(self, kernel: FormulaKernel, Z: Points, precision: Precision) -> Centers:
        if sparse.issparse(Z):
            return SparseCenters(self.card, kernel, Z)
        return DenseCenters(self.card, kernel, Z, precision)

    def matrix(
        self, kernel: Kernel, X: Rows, Z: Points, precision: Precision = np.float64, *, cache_bytes: int = 0
    ) -> KernelMatrix:
        if not isinstance(kernel, FormulaKernel):
            return self.host.matrix(
                kernel, X, Z, precision, cache_bytes=min(cache_bytes, self.host.memory // 2)
            )
        return CudaMatrix(self.centers(kernel, Z, precision), X, precision, cache_bytes)

    def basis(self, kernel: Kernel, Z: Points) -> Basis:
        if not isinstance(kernel, FormulaKernel):
            return self.host.basis(kernel, Z)
        return CudaBasis(self, kernel, Z, self._factor_dtype(Z.shape[0]))

    def symmetric(self, matrix: Array) -> Symmetric:
        def upload() -> Triangle:
            return Triangle(
                self.card, len(matrix), torch.float64, lambda s: self.card.upload(matrix[s.start :, s])
            )

        return CudaSymmetric(upload(), upload, self.host)

    def basis_bytes(self, n_centers: int, precision: Precision) -> int:
        factor = torch.float64 if precision is np.float64 else self._factor_dtype(n_centers)
        return _peak_bytes(n_centers, factor, DTYPES[precision])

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

    def _factor_dtype(self, n_centers: int) -> torch.dtype:
        quick = self.card.fast_float64 or n_centers**3 / 3 * self.flop_seconds(np.float64) < _PATIENCE_SECONDS
        fits = _peak_bytes(n_centers, torch.float64, torch.float32) <= self.memory
        return torch.float64 if quick and fits else torch.float32


def _peak_bytes(n_centers: int, factor: torch.dtype, covariance: torch.dtype) -> int:
    triangles = triangle_bytes(n_centers, factor) + triangle_bytes(n_centers, covariance)
    return triangles + scratch_bytes(n_centers)
