"""The largest eigenpairs of a symmetric operator, by the block Lanczos method."""

import warnings

import numpy as np
from scipy import linalg
from sklearn.exceptions import ConvergenceWarning

from wellposed.data.rows import Array
from wellposed.engines.base import LinearMap

_EXTRA_COLUMNS, _MOST_BLOCKS, _MOST_PASSES = 6, 10, 300


def basis_columns(count: int) -> int:
    """The most vectors that `largest_eigenpairs` holds. The operator must have more rows than this."""
    return (count + _EXTRA_COLUMNS) * (_MOST_BLOCKS + 1)


def largest_eigenpairs(
    apply: LinearMap, size: int, count: int, tol: float, floor: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Descending values, and vectors of size × count, each with ‖A v − μ v‖ ≤ tol · μ + floor.

    A pass over a kernel matrix costs little more for a block than for one vector, and a block finds
    repeated eigenvalues, which ARPACK's single vector can miss.
    """
    width = count + _EXTRA_COLUMNS
    basis = images = np.empty((size, 0))
    block = rng.standard_normal((size, width))
    for _ in range(_MOST_PASSES):
        for _ in range(2):  # The second round removes what rounding left of the basis.
            block = linalg.qr(block - basis @ (basis.T @ block), mode="economic")[0]
        basis, images = np.hstack([basis, block]), np.hstack([images, apply(block)])
        values, rotation = (part[..., ::-1] for part in linalg.eigh(basis.T @ images))
        vectors = basis @ rotation[:, :width]
        block = images @ rotation[:, :width] - vectors * values[:width]
        if np.all(np.linalg.norm(block[:, :count], axis=0) <= tol * values[:count] + floor):
            break
        if basis.shape[1] >= _MOST_BLOCKS * width:
            basis, images = basis @ rotation[:, : 3 * width], images @ rotation[:, : 3 * width]
    else:
        message = f"The eigenvectors did not converge in {_MOST_PASSES} passes."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return values[:count], vectors[:, :count]
