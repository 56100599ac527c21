"""Solving with a symmetric matrix that may be singular to working precision."""

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from wellposed.data.columns import squares
from wellposed.data.rows import Array
from wellposed.engines.base import LinearMap, Symmetric
from wellposed.engines.cpu import triangles
from wellposed.engines.cpu.threads import Threads

NOT_DEFINITE = "The kernel is not positive semi-definite, or its values overflow float64."
_EPSILON = np.finfo(float).eps
# A pivot that cancels to less than this share of its diagonal entry has too few digits left.
_LEAST_PIVOT = 1e-10


class HostSymmetric(Symmetric):
    def __init__(self, lower: Array, threads: Threads, *, mirrored: bool, rounding: float = _EPSILON) -> None:
        """`mirrored` says that the upper triangle is ours too, and holds the same values."""
        self._lower, self._threads, self._mirrored, self._rounding = lower, threads, mirrored, rounding
        self._diagonal = lower.diagonal().copy()

    def diagonal(self) -> Array:
        return self._diagonal

    def dense(self) -> Array:
        matrix = triangles.mirrored(self._lower.T if self._mirrored else self._lower, self._threads)
        np.fill_diagonal(matrix, self._diagonal)
        return matrix

    def solve(self, penalty: Array, B: Array) -> Array:
        if penalty.min() < penalty.max():
            return self._solve_each(penalty, B)
        may_fail = penalty[0] <= _LEAST_PIVOT * max(self._diagonal.max(), 0.0)
        original = self.dense() if may_fail and not self._mirrored else None
        diagonal = self._diagonal + penalty[0]
        if self._factorize(diagonal) and np.all(self._lower.diagonal() ** 2 > _LEAST_PIVOT * diagonal / 2):
            return self._apply_inverse(B)
        if original is None and not self._mirrored:
            raise ValueError(NOT_DEFINITE)
        return _solve_spectrally(self.dense() if original is None else original, penalty, B)

    def _solve_each(self, penalty: Array, B: Array) -> Array:
        # Eigenvalues are accurate beside the largest only, where Cholesky's method ignores scaling.
        if self._mirrored or len(B) > 256 or self._diagonal.max() < 1e8 * self._diagonal.min():
            return _solve_spectrally(self.dense(), penalty, B)
        solution = np.empty(B.shape)
        for value in np.unique(penalty):
            alone = HostSymmetric(self.dense(), self._threads, mirrored=True)
            solution[:, penalty == value] = alone.solve(np.array([value]), B[:, penalty == value])
        return solution

    def inverse(self, penalty: float) -> LinearMap:
        # Independent errors of relative size ε in the entries move an eigenvalue by about ε √size.
        margin = 4 * np.sqrt(len(self._lower)) * self._rounding * self._diagonal
        floor = 4 * np.sqrt(len(self._lower)) * _EPSILON * self._diagonal.max()
        # A user's kernel values may have been rounded to float32, and then need far more.
        for growth in (1, 1e3, 1e6, 1e8, 1e9) if self._mirrored else (1,):
            if growth > 1:
                triangles.assign(self._lower, self._lower.T, self._threads)
            if self._factorize(self._diagonal + margin + (max(penalty, growth * floor) or 1.0)):
                return self._apply_inverse
        raise ValueError(NOT_DEFINITE)

    def inverse_form(self, penalty: float) -> LinearMap:
        self.inverse(penalty)

        def form(B: Array) -> Array:
            half = triangles.divide(self._lower, B, self._threads)
            return squares(half)

        return form

    def _factorize(self, diagonal: Array) -> bool:
        np.fill_diagonal(self._lower, diagonal)
        return triangles.cholesky(self._lower, self._threads)

    def _apply_inverse(self, B: Array) -> Array:
        half = triangles.divide(self._lower, B, self._threads)
        return triangles.divide(self._lower, half, self._threads, transposed=True)


def eigenpairs(matrix: Array, rounding: float, least: float = 0.0) -> tuple[Array, Array]:
    """Those from `least` up that are above `rounding` of the largest, and the size of any negative one.

    These are LAPACK's own steps, but only the wanted vectors are turned back. The matrix is overwritten.
    """
    if not np.isfinite(matrix).all():
        raise ValueError(NOT_DEFINITE)
    work = int(lapack.dsytrd_lwork(len(matrix), lower=True)[0])
    reflectors, diagonal, beside, scales, _ = lapack.dsytrd(
        matrix.T, lower=True, lwork=work, overwrite_a=True
    )
    values, vectors = linalg.eigh_tridiagonal(diagonal, beside)
    if values[0] < -1e-5 * max(values[-1], 1e-9):
        raise ValueError(NOT_DEFINITE)
    wanted = (values >= least) & (values > max(rounding * values[-1], -2 * values[0]))
    first = len(values) - np.count_nonzero(wanted)
    values, vectors = values[first:], vectors[:, first:]
    if len(values) and len(scales):
        # The reflectors leave the first row alone. Moved one column on, they act on all rows without a copy.
        for column in range(len(scales), 0, -1):
            reflectors[:, column] = reflectors[:, column - 1]
        work = 64 * (len(values) + 65)
        vectors = lapack.dormqr(
            "L", "N", reflectors, np.append(0.0, scales), vectors, work, overwrite_c=True
        )[0]
    return values, vectors


def largest(matrix: Array, count: int) -> tuple[Array, Array]:
    """Descending eigenpairs, with zeros for any that the matrix is too small to have."""
    size = len(matrix)
    values, vectors = linalg.eigh(matrix, subset_by_index=(max(0, size - count), size - 1))
    if len(values) < min(size, count):  # LAPACK's search for a subset can fail in a cluster of equal values.
        values, vectors = (part[..., -count:] for part in linalg.eigh(matrix, driver="evd"))
    missing = (0, count - len(values))
    return np.pad(values[::-1], missing), np.pad(vectors[:, ::-1], ((0, 0), missing))


def _solve_spectrally(matrix: Array, penalty: Array, B: Array) -> Array:
    """The minimum-norm solution."""
    values, vectors = eigenpairs(matrix, np.sqrt(len(matrix)) * _EPSILON)
    return vectors @ (vectors.T @ B / (values[:, None] + penalty))
