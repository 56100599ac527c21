"""How well an exact fit suits a few hundred rows, with the derivative in each entry of their covariance."""

import numpy as np
from scipy.linalg import lapack

from wellposed.data.rows import Array


def marginal_likelihood(covariance: Array, Y: Array) -> tuple[float, Array]:
    """Minus the log likelihood of a Gaussian process, at the best amplitude. It overfits little."""
    inverse, log_determinant = _invert(covariance)
    alpha = inverse @ Y
    misfit = np.vdot(alpha, Y)
    inverse *= Y.shape[1] / 2
    inverse -= (alpha * (Y.size / 2 / misfit)) @ alpha.T
    return (Y.shape[1] * log_determinant + Y.size * np.log(misfit)) / 2, inverse


def leave_one_out(covariance: Array, Y: Array, weights: Array) -> tuple[float, Array]:
    """The squared error of predicting each row from the others. It assumes nothing about the noise."""
    inverse, _ = _invert(covariance)
    alpha, diagonal = inverse @ Y, inverse.diagonal()
    errors = alpha / diagonal[:, None]
    losses = weights * np.einsum("ij,ij->i", errors, errors)
    pulled = inverse @ (errors * (weights / diagonal)[:, None])
    inverse *= np.sqrt(2 * losses / diagonal)
    derivative = inverse @ inverse.T
    derivative -= np.hstack([pulled, alpha]) @ np.hstack([alpha, pulled]).T
    return float(losses.sum()), derivative


def _invert(matrix: Array) -> tuple[Array, float]:
    """The inverse and the log determinant. The matrix is overwritten."""
    factor, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("The covariance is singular to working precision.")
    log_determinant = 2 * np.log(factor.diagonal()).sum()
    half = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    inverse = np.add(half, half.T, order="C")
    np.fill_diagonal(inverse, half.diagonal())
    return inverse, log_determinant
