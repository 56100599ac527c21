"""What users pass as A: checked, and applied to blocks of real columns."""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from wellposed.data.columns import dots, squares
from wellposed.data.rows import Array, Points, densify
from wellposed.engines.cpu.threads import Threads, thread_count
from wellposed.memory import NotEnoughMemory, available_memory, format_size
from wellposed.problems.linear import Operator

# A thread is worth starting for this many entries of a sparse matrix.
_ENTRIES_PER_THREAD = 2**18
# A larger matrix comes from memory for every product.
_CACHED_ENTRIES = 2**23


def as_operator(A: Any, *, complex_data: bool = False, n_jobs: int | None = None) -> Operator:
    """A complex problem becomes a real one of twice the size, with real and imaginary parts in turn."""
    if not (sparse.issparse(A) or hasattr(A, "matvec")):
        A = np.asarray(A)
    if len(A.shape) != 2 or 0 in A.shape:
        raise ValueError(f"A has shape {A.shape}, but must have some rows and columns.")
    if hasattr(A, "matvec"):
        A = aslinearoperator(A)
        return _Functions(A, complex_data or np.dtype(A.dtype).kind == "c")
    if A.dtype.kind not in "biufc":
        raise ValueError(f"A holds {A.dtype}, but must hold numbers.")
    if complex_data or A.dtype.kind == "c":
        kron = sparse.kron if sparse.issparse(A) else np.kron
        A = kron(A.real, np.eye(2)) + kron(A.imag, np.array([[0.0, -1.0], [1.0, 0.0]]))
    if sparse.issparse(A):
        return _Sparse(sparse.csr_array(A, dtype=float), Threads(thread_count(n_jobs)))
    A = A.astype(float, copy=False)
    if A.size > _CACHED_ENTRIES and A.flags.c_contiguous and A.flags.aligned:
        return _Large(A, Threads(thread_count(n_jobs)))
    return Matrix(A)


def as_real(U: Array) -> Array:
    return np.stack([U.real, U.imag], axis=1).reshape(-1, *U.shape[1:]).astype(float, copy=False)


def as_complex(U: Array) -> Array:
    return U[0::2] + 1j * U[1::2]


class Matrix(Operator):
    def __init__(self, A: Points) -> None:
        self.A, self.shape = A, A.shape

    def forward(self, V: Array) -> Array:
        return self.A @ V

    def adjoint(self, U: Array) -> Array:
        return self.A.T @ U

    def dense(self) -> Array:
        _check_room_for_svd(*self.shape)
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


class _Functions(Operator):
    """A LinearOperator. It is given one flat vector at a time, which is all that most are written for."""

    def __init__(self, A: LinearOperator, is_complex: bool) -> None:
        self._A, self._is_complex = A, is_complex
        self.shape = ((1 + is_complex) * A.shape[0], (1 + is_complex) * A.shape[1])
        self._scratch = {size: np.empty(size) for size in self.shape}
        self._check_adjoint()

    def forward(self, V: Array) -> Array:
        return self._each(self._A.matvec, V, self.shape[0])

    def adjoint(self, U: Array) -> Array:
        return self._each(self._A.rmatvec, U, self.shape[1])

    def dense(self) -> Array:
        m, n = self.shape
        _check_room_for_svd(m, n)
        return self.forward(np.eye(n)) if n <= m else self.adjoint(np.eye(m)).T

    def descend(self, direction: Array, errors: Array, step_for: Callable[[Array], Any]) -> tuple[Any, Array]:
        if direction.ndim > 1:
            return super().descend(direction, errors, step_for)
        # New arrays of this size cost more than the arithmetic on them.
        image = self._image(self._A.matvec, direction)
        step = step_for(image)
        errors -= np.multiply(image, step, out=self._scratch[len(errors)])
        return step, self._image(self._A.rmatvec, errors)

    def _each(self, function: Callable[[Array], Array], V: Array, length: int) -> Array:
        images = np.empty((length, V.shape[1]))
        for j, v in enumerate(V.T):
            images[:, j] = self._image(function, v)
        return images

    def _image(self, function: Callable[[Array], Array], v: Array) -> Array:
        """Valid until the next call: a function may work in place, or return the same array each time."""
        if not self._is_complex:
            np.copyto(copy := self._scratch[len(v)], v)
            if np.iscomplexobj(image := function(copy)):
                raise ValueError("A gives complex values, but its dtype is real. Give it dtype=complex.")
            return np.asarray(image, dtype=float)
        z = as_complex(v)
        if np.dtype(self._A.dtype).kind == "c":
            return as_real(function(z))
        return as_real(np.array(function(z.real.copy())) + 1j * function(z.imag.copy()))

    def _check_adjoint(self) -> None:
        rng = np.random.default_rng(0)
        u, v = (rng.uniform(-2, 2, (size, 1)) for size in self.shape)
        try:
            image, pulled = self.forward(v), self.adjoint(u)
        except NotImplementedError as error:
            raise ValueError("A has no adjoint. Give the LinearOperator an rmatvec.") from error
        left, right = dots(image, u)[0], dots(v, pulled)[0]
        tolerance = 1e-3 if self._A.dtype in (np.float32, np.complex64) else 1e-5
        # Either product is about as large as ‖A v‖.
        if abs(left - right) > tolerance * (squares(image)[0] ** 0.5 + squares(pulled)[0] ** 0.5):
            raise ValueError(
                f"A's rmatvec is not the adjoint of its matvec: for random u and v, ⟨A v, u⟩ = {left:.6g} "
                f"but ⟨v, A* u⟩ = {right:.6g}."
            )


def _check_room_for_svd(m: int, n: int) -> None:
    needed = 8 * (3 * m * n + 5 * min(m, n) ** 2)
    if needed > 2**24 and needed > (free := available_memory()):
        raise NotEnoughMemory(
            f"The SVD of a {m:,} × {n:,} matrix needs {format_size(needed)}, but {format_size(free)} is "
            "available. Use ConjugateGradient, which needs only products."
        )
