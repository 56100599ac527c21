"""How well an exact fit suits a few hundred rows, with the derivative in each entry of their covariance."""

from functools import lru_cache
from typing import Any

import numpy as np

from wellposed.data.rows import Array
from wellposed.engines.cpu import lapack

# Above this ridge, as a share of k(x, x), float32 inverts a covariance to about three digits.
_FLOAT32_RIDGE = 2e-3


def precision_for(ridge: float) -> Any:
    return np.float32 if ridge > _FLOAT32_RIDGE else np.float64


def marginal_likelihood(covariance: Array, Y: Array) -> tuple[float, Array]:
    """Minus the log likelihood of a Gaussian process, at the best amplitude. It overfits little."""
    inverse, log_determinant = _invert(covariance)
    alpha = inverse @ Y.astype(inverse.dtype)
    misfit = float(np.vdot(alpha, Y)) + 1e-30
    inverse *= Y.shape[1] / 2
    lapack.gemm(inverse, alpha, alpha.T.copy(), -Y.size / 2 / misfit)
    return (Y.shape[1] * log_determinant + Y.size * np.log(misfit)) / 2, inverse


def leave_one_out(covariance: Array, Y: Array, weights: Array) -> tuple[float, Array]:
    """The squared error of predicting each row from the others. It assumes nothing about the noise."""
    inverse, _ = _invert(covariance)
    alpha, diagonal, weights = (
        inverse @ Y.astype(inverse.dtype),
        inverse.diagonal(),
        weights.astype(inverse.dtype),
    )
    errors = alpha / diagonal[:, None]
    losses = weights * np.einsum("ij,ij->i", errors, errors)
    pulled = inverse @ (errors * (weights / diagonal)[:, None])
    inverse *= np.sqrt(2 * losses / diagonal)
    derivative = inverse @ inverse.T
    lapack.gemm(derivative, np.hstack([pulled, alpha]), np.vstack([alpha.T, pulled.T]), -1.0)
    return float(losses.sum()), derivative


def _invert(matrix: Array) -> tuple[Array, float]:
    """The inverse, in the matrix's own memory, and the log determinant."""
    if not lapack.potrf(matrix.T):
        raise np.linalg.LinAlgError("The covariance is singular to working precision.")
    log_determinant = 2 * float(np.log(matrix.diagonal(), dtype=float).sum())
    lapack.potri(matrix.T)
    np.copyto(matrix, matrix.T.copy(), where=_below_diagonal(len(matrix)))
    return matrix, log_determinant


@lru_cache(maxsize=4)
def _below_diagonal(n: int) -> Array:
    return np.tri(n, k=-1, dtype=bool)
