"""A symmetric matrix on the card, and solving with it."""

import math
from collections.abc import Callable

import numpy as np
import torch

from wellposed.data.rows import Array
from wellposed.engines.base import Engine, LinearMap, Symmetric
from wellposed.engines.cpu.symmetric import NOT_DEFINITE
from wellposed.engines.cuda.triangles import Triangle, peak_bytes
from wellposed.memory import NotEnoughMemory, format_size

# The relative error of an entry of a product. Split halves keep 22 bits.
ROUNDING = {torch.float32: 2.0**-22, torch.float64: 2.0**-52}
# A penalty below this share of the diagonal may leave the matrix singular to working precision.
_LEAST_PENALTY = 1e-10


class CudaSymmetric(Symmetric):
    def __init__(self, matrix: Triangle, rebuild: Callable[[], Triangle], host: Engine) -> None:
        """`rebuild` makes the matrix again, should it be needed after a factorization has used it up."""
        self._held: Triangle | None = matrix
        self._rebuild, self._host = rebuild, host
        self._card, self._size, self._dtype = matrix.card, matrix.size, matrix.dtype
        self._diagonal = matrix.diagonal().clamp(min=0)

    def diagonal(self) -> Array:
        return self._diagonal.double().cpu().numpy()

    def dense(self) -> Array:
        return self._matrix().mirrored()

    def solve(self, penalty: Array, B: Array) -> Array:
        if penalty.min() <= _LEAST_PENALTY * float(self._diagonal.max()):
            return self._solve_on_host(penalty, B)
        solution, values = np.empty(B.shape), np.unique(penalty)
        for value in values:
            in_place = value == values[-1] and self._dtype == torch.float64
            size = peak_bytes(self._size, torch.float64)
            copies = not in_place and (size <= self._card.room() or self._dtype != torch.float64)
            added = torch.full_like(self._diagonal, value)
            inverse = _inverse(self._matrix().copy(torch.float64) if copies else self._take(), added)
            if inverse is None:
                return self._solve_on_host(penalty, B)
            solution[:, penalty == value] = inverse(B[:, penalty == value])
            del inverse
        return solution

    def inverse(self, penalty: float) -> LinearMap:
        # Independent errors of relative size ε in the entries move an eigenvalue by about ε √size.
        spread = 4 * math.sqrt(self._size)
        floor = spread * ROUNDING[torch.float64] * float(self._diagonal.max())
        for growth in (1, 30, 1000):
            added = growth * spread * ROUNDING[self._dtype] * self._diagonal
            if inverse := _inverse(self._take(), added + (max(penalty, growth * floor) or 1.0)):
                return inverse
        raise ValueError(NOT_DEFINITE)

    def _matrix(self) -> Triangle:
        self._held = self._held or self._rebuild()
        return self._held

    def _take(self) -> Triangle:
        matrix, self._held = self._matrix(), None
        return matrix

    def _solve_on_host(self, penalty: Array, B: Array) -> Array:
        if (size := 32 * self._size**2) > self._host.memory:
            raise NotEnoughMemory(
                f"A direct solve with a penalty of {penalty.min():g} needs {format_size(size)} of "
                f"{self._host.memory_name}. Use a larger penalty, fewer centres, or solver='falkon'."
            )
        return self._host.symmetric(self.dense()).solve(penalty, B)


def _inverse(matrix: Triangle, added: torch.Tensor) -> LinearMap | None:
    """Multiplication by the inverse of `matrix` with more on its diagonal, unless that is singular."""
    matrix.add_to_diagonal(added)
    if not matrix.factorize():
        return None
    return lambda B: matrix.apply(B, matrix.divide_, matrix.divide_transposed_)
