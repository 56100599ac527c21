"""The linear kernel's K = X Zᵀ, whose products need none of its entries."""

from typing import Any

import numpy as np

from wellposed.data.rows import Array, Rows, densify
from wellposed.engines.cpu.matrix import HostMatrix, Multiplier
from wellposed.engines.cpu.threads import Threads

_CACHED_ENTRIES = 2**19


class LinearMatrix(HostMatrix):
    """K = X · `right`, in float64. Reading X is all that a product costs."""

    def __init__(self, X: Rows, right: Array, threads: Threads) -> None:
        super().__init__(X, right.shape[1], threads, 0, np.float64)
        self.right = right

    def chunks(self, n_columns: int) -> list[slice]:
        # Each chunk's adjoint is multiplied by the centres, which needs as many rows to be worth it.
        rows = max(_CACHED_ENTRIES // (len(self.right) + n_columns), min(self.shape[1], 2048))
        return self.threads.split(self.shape[0], rows, least=rows // 4)

    def compute_block(self, rows: slice) -> Array:
        return self.X[rows] @ self.right

    def multiplier(self, V: Array | None, n_columns: int) -> Multiplier:
        return _Factored(self, V)


class _Factored(Multiplier):
    matrix: LinearMatrix

    def __init__(self, matrix: LinearMatrix, V: Array | None) -> None:
        self.matrix, self.V = matrix, None if V is None else matrix.right @ V

    def __call__(self, rows: slice, U: Array | None = None, gain: Array | None = None) -> tuple[Any, Any]:
        F, adjoint = self.through(np.asarray(densify(self.matrix.X[rows]), dtype=float), U, gain)
        return F, None if adjoint is None else self.matrix.right.T @ adjoint
