"""Finite differences on a regular grid, as an operator that stores nothing."""

import math

import numpy as np
from scipy import fft

from wellposed.data.rows import Array
from wellposed.problems.linear import Operator

# Below this condition number, a preconditioner saves fewer iterations than its cosine transforms cost.
_WORTH_PRECONDITIONING = 30.0


class Differences(Operator):
    """A block of rows for each axis, with a row for each cell. A difference past the edge is zero."""

    def __init__(self, sides: list[int], order: int, is_complex: bool) -> None:
        n = math.prod(sides) * (1 + is_complex)
        self.shape, self.complex_sides = (len(sides) * n, n), (is_complex, is_complex)
        # For each axis, the shape in which it is the middle one of three.
        self._shapes = [(math.prod(sides[:axis]), side, -1) for axis, side in enumerate(sides)]
        self._sides, self._order = sides, order
        self.gain = len(sides) * 4.0**order

    def forward(self, V: Array) -> Array:
        blocks = np.empty((len(self._shapes), V.size))
        for shape, block in zip(self._shapes, blocks, strict=True):
            # Differences of the flat array are quickest. Those that cross the edge are then set to zero.
            lower, stride = V.reshape(-1), V.size // (shape[0] * shape[1])
            for _ in range(self._order - 1):
                lower = lower[stride:] - lower[:-stride]
            np.subtract(lower[stride:], lower[:-stride], out=block[: -self._order * stride])
            block.reshape(shape)[:, -self._order :] = 0
        return blocks.reshape(-1, *V.shape[1:])

    def adjoint(self, U: Array) -> Array:
        total = np.zeros((self.shape[1], *U.shape[1:]))
        for shape, block in zip(self._shapes, U.reshape(-1, *total.shape), strict=True):
            block, out = block.reshape(shape)[:, : -self._order], total.reshape(shape)
            for shift in range(self._order + 1 if block.size else 0):
                # The weights of np.diff are binomial coefficients, with signs that alternate.
                weight, part = math.comb(self._order, shift), out[:, shift : shift + block.shape[1]]
                add = np.subtract if (self._order - shift) % 2 else np.add
                add(part, block if weight == 1 else weight * block, out=part)
        return total

    def preconditioner(self, weight: float) -> Operator | None:
        """Cosines are the eigenvectors of L*L: exactly for order 1, and otherwise but for the edges."""
        if weight * self.gain < _WORTH_PRECONDITIONING:
            return None
        waves = np.ix_(*(np.pi * np.arange(side) / side for side in self._sides))
        eigenvalues = sum((2 * np.sin(wave / 2)) ** (2 * self._order) for wave in waves)
        return _Cosines(1 / np.sqrt(1 + weight * eigenvalues))


class _Cosines(Operator):
    """From coefficients to the sum of the grid's cosines, each times its amplitude."""

    def __init__(self, amplitudes: Array) -> None:
        self._amplitudes, self._axes = amplitudes[..., None], range(amplitudes.ndim)
        self._grid = (*amplitudes.shape, -1)

    def forward(self, V: Array) -> Array:
        return fft.idctn(V.reshape(self._grid) * self._amplitudes, axes=self._axes, norm="ortho").reshape(
            V.shape
        )

    def adjoint(self, U: Array) -> Array:
        return (fft.dctn(U.reshape(self._grid), axes=self._axes, norm="ortho") * self._amplitudes).reshape(
            U.shape
        )
