"""What users pass as A: checked, and applied to blocks of real columns."""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

from wellposed.data.rows import Array, Points, densify
from wellposed.engines.cpu.threads import Threads, thread_count
from wellposed.inverse.data import refuse_masked
from wellposed.inverse.functions import Functions
from wellposed.problems.linear import Operator

# A thread is worth starting for this many entries of a sparse matrix.
_ENTRIES_PER_THREAD = 2**18
# A larger matrix comes from memory for every product.
_CACHED_ENTRIES = 2**23


def as_operator(
    A: Any, *, complex_data: bool = False, n_jobs: int | None = None, name: str = "A"
) -> Operator:
    """A complex problem becomes a real one of twice the size, with real and imaginary parts in turn."""
    if isinstance(A, Operator):
        return A
    if not (sparse.issparse(A) or hasattr(A, "matvec")):
        refuse_masked(name, A)
        A = np.asarray(A)
    if len(A.shape) != 2 or 0 in A.shape:
        raise ValueError(f"{name} has shape {A.shape}, but must have some rows and columns.")
    if hasattr(A, "matvec"):
        return Functions(aslinearoperator(A), complex_data, name)
    if A.dtype.kind not in "biufc":
        raise ValueError(f"{name} holds {A.dtype}, but must hold numbers.")
    if is_complex := complex_data or A.dtype.kind == "c":
        kron = sparse.kron if sparse.issparse(A) else np.kron
        A = kron(A.real, np.eye(2)) + kron(A.imag, np.array([[0.0, -1.0], [1.0, 0.0]]))
    if sparse.issparse(A):
        operator: Operator = _Sparse(sparse.csr_array(A, dtype=float), Threads(thread_count(n_jobs)))
    elif (
        (A := A.astype(float, copy=False)).size > _CACHED_ENTRIES and A.flags.c_contiguous and A.flags.aligned
    ):
        operator = _Large(A, Threads(thread_count(n_jobs)))
    else:
        operator = Matrix(A)
    operator.complex_sides = (is_complex, is_complex)
    return operator


def weigh_rows(operator: Operator, g: Array, weights: Array) -> tuple[Operator, Array]:
    """A and g with each row times the root of its weight, and without the rows of weight zero.

    A complex row has one weight.
    """
    if np.all(weights == 1):
        return operator, g
    weighted = _Weighted(operator, np.repeat(np.sqrt(weights, dtype=float), 1 + operator.complex_sides[0]))
    return weighted, weighted.scale(g)


class Matrix(Operator):
    def __init__(self, A: Points) -> None:
        self.A, self.shape, self.entries = A, A.shape, A.size

    def forward(self, V: Array) -> Array:
        return self.A @ V

    def adjoint(self, U: Array) -> Array:
        return self.A.T @ U

    def dense(self) -> Array:
        return densify(self.A)

    def rows(self) -> Points:
        return self.A


class _Threaded(Matrix):
    def __init__(self, A: Points, threads: Threads) -> None:
        super().__init__(A)
        self._threads = threads


class _Large(_Threaded):
    """A dense matrix, which a step on one column reads once."""

    def adjoint(self, U: Array) -> Array:
        if U.size > len(U):
            return super().adjoint(U)
        # BLAS's threads would spin through the first steps.
        bands = self._threads.split(len(U), len(U))
        return sum(self._threads.map(lambda rows: self.A[rows].T @ U[rows], bands), np.array(0.0))

    def descend(self, direction: Array, errors: Array, step_for: Callable[[Array], Any]) -> tuple[Any, Array]:
        if direction.ndim > 1:
            return super().descend(direction, errors, step_for)
        from wellposed.engines.cpu.dense import there_and_back

        image, image_back, errors_back = there_and_back(self.A, direction, errors, self._threads)
        step = step_for(image)
        errors -= step * image
        return step, errors_back - step * image_back


class _Sparse(_Threaded):
    """SciPy multiplies on one core, so each thread takes a band of the rows."""

    @cached_property
    def _bands(self) -> list[tuple[slice, Any, Any]]:
        """Rows, their matrix and its transpose, all sharing A's memory."""
        A = self.A
        # Each band's adjoint is a whole vector, to be added to the others.
        count = max(1, min(self._threads.count, A.nnz // max(_ENTRIES_PER_THREAD, 2 * A.shape[1])))
        edges = [0, *np.searchsorted(A.indptr, np.arange(1, count) * (A.nnz / count)), A.shape[0]]
        bands = []
        for first, last in pairwise(edges):
            entries, shape = slice(A.indptr[first], A.indptr[last]), (last - first, A.shape[1])
            pair = sparse.csr_array(shape), sparse.csc_array(shape[::-1])
            for band in pair:  # The constructors would copy a part of a larger array.
                band.data, band.indices = A.data[entries], A.indices[entries]
                band.indptr = A.indptr[first : last + 1] - A.indptr[first]
            bands.append((slice(first, last), *pair))
        return bands

    def forward(self, V: Array) -> Array:
        if V.shape[1:] in ((2,), (3,)):  # SciPy takes as long for these as for four single columns.
            return np.column_stack([self.forward(v) for v in V.T.copy()])
        if len(self._bands) == 1:
            return self.A @ V
        return np.concatenate(list(self._threads.map(lambda band: band[1] @ V, self._bands)))

    def adjoint(self, U: Array) -> Array:
        if len(self._bands) == 1:
            return self._bands[0][2] @ U
        total, *parts = self._threads.map(lambda band: band[2] @ U[band[0]], self._bands)
        for part in parts:
            total += part
        return total


class _Weighted(Operator):
    """An operator's rows times some factors, without those whose factor is zero. Nothing is copied."""

    def __init__(self, whole: Operator, factors: Array) -> None:
        self._whole, self._rows = whole, slice(None) if factors.all() else np.flatnonzero(factors)
        self._factors = factors[self._rows]
        self.shape = len(self._factors), whole.shape[1]
        self.entries, self.complex_sides = whole.entries, whole.complex_sides

    def scale(self, U: Array) -> Array:
        return (U[self._rows].T * self._factors).T

    def forward(self, V: Array) -> Array:
        return self.scale(self._whole.forward(V))

    def adjoint(self, U: Array) -> Array:
        padded = np.zeros((self._whole.shape[0], *U.shape[1:]))
        padded[self._rows] = (U.T * self._factors).T
        return self._whole.adjoint(padded)

    def rows(self) -> Points:
        return sparse.diags_array(self._factors) @ self._whole.rows()[self._rows]
