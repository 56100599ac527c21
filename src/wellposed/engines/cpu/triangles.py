"""Dense linear algebra on lower triangles, in tiles spread over the threads."""

from collections.abc import Sequence

import numpy as np

from wellposed.data.rows import Array, slices
from wellposed.engines.cpu import lapack
from wellposed.engines.cpu.threads import Threads, blas_threads

_TILE = 256


def pair(size: int, dtype: type) -> tuple[Array, Array]:
    """Two square matrices whose lower triangles share the memory of one."""
    # The odd width keeps the rows of a tile from competing for one cache set.
    buffer: Array = np.empty((size, size + 1 + size % 2), dtype)
    return buffer[:, :size], buffer[:, 1 : size + 1].T


def assign(A: Array, source: Array | float, threads: Threads) -> None:
    """Set A's lower triangle from a number, or from another matrix's."""
    values = np.broadcast_to(source, A.shape)

    def copy(tile: slice) -> None:
        A[tile.stop :, tile] = values[tile.stop :, tile]
        np.copyto(A[tile, tile], values[tile, tile], where=np.tri(tile.stop - tile.start, dtype=bool))

    threads.run(copy, slices(len(A), _TILE))


def assign_inverse(A: Array, L: Array, threads: Threads) -> None:
    """Set A's lower triangle to L⁻¹."""

    def solve(tile: slice) -> None:
        width = tile.stop - tile.start
        columns = np.eye(len(L) - tile.start, width, order="F")
        lapack.trsm(L[tile.start :, tile.start :], columns)
        np.copyto(A[tile.start :, tile], columns, where=np.tri(*columns.shape, dtype=bool))

    threads.run(solve, slices(len(L), _TILE))


def add_gram(C: Array, factors: Sequence[Array], scale: float, threads: Threads) -> None:
    """C += scale · A Aᵀ for each A."""

    def add(tile: slice) -> None:
        for A in factors:
            lapack.syrk(C[tile, tile], A[tile], scale)
            lapack.gemm(C[tile.stop :, tile], A[tile.stop :], A[tile].T, scale)

    threads.run(add, slices(len(C), _TILE * (1 + (len(C) > 1000 * threads.count))))


def cholesky(A: Array, threads: Threads) -> bool:
    """A ← L, where L Lᵀ = A. Says whether A was positive definite."""
    if len(A) <= _TILE:
        return lapack.potrf(A) and bool(np.isfinite(A.diagonal()).all())
    with blas_threads(1):
        for tile in slices(len(A), _TILE * (1 + (len(A) > 4096))):
            if not lapack.potrf(A[tile, tile]):
                return False
            below = A[tile.stop :, tile]
            _divide_in_place(A[tile, tile], below.T, threads)
            add_gram(A[tile.stop :, tile.stop :], [below], -1.0, threads)
    return bool(np.isfinite(A.diagonal()).all())


def divide(L: Array, B: Array, threads: Threads, *, transposed: bool = False) -> Array:
    """L⁻¹ B, or L⁻ᵀ B."""
    X = np.array(B, dtype=L.dtype, order="F")
    _divide_in_place(L, X, threads, transposed)
    return np.ascontiguousarray(X)


def _divide_in_place(L: Array, B: Array, threads: Threads, transposed: bool = False) -> None:
    columns = threads.split(B.shape[1], 512, least=max(2, 2**22 // max(1, len(L)) ** 2))
    threads.run(lambda part: lapack.trsm(L, B[:, part], transposed), columns)
