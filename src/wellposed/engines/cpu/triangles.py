"""Dense linear algebra on lower triangles, in tiles spread over the threads."""

from collections.abc import Sequence
from functools import partial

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


def mirrored(lower: Array, threads: Threads) -> Array:
    """A new symmetric matrix with this lower triangle."""
    matrix = np.empty(lower.shape)
    for half in (matrix, matrix.T):
        assign(half, lower, threads)
    return matrix


def assign_inverse(A: Array, L: Array, threads: Threads) -> None:
    """Set A's lower triangle to L⁻¹."""

    def solve(tile: slice) -> None:
        width = tile.stop - tile.start
        columns = np.eye(len(L) - tile.start, width, order="F")
        lapack.trsm(L[tile.start :, tile.start :], columns)
        np.copyto(A[tile.start :, tile], columns, where=np.tri(*columns.shape, dtype=bool))

    threads.run(solve, slices(len(L), _TILE))


def add_gram(C: Array, factors: Sequence[Array], scale: float, threads: Threads) -> None:
    """C += scale · A Aᵀ for each A. A short A stands for one that goes on with zeros."""

    def add(tile: slice) -> None:
        for A in factors:
            _add_columns(C[: len(A), : len(A)], A, tile, scale)

    threads.run(add, _tiles(len(C), threads))


def cholesky(A: Array, threads: Threads) -> bool:
    """A ← L, where L Lᵀ = A. Says whether A was positive definite."""

    def advance(tile: slice, done: slice) -> bool:
        """Take the finished columns out of a tile. The next is finished while others are still at that."""
        _add_columns(A, A[:, done], tile, -1.0)
        if tile.start > done.stop:
            return True
        definite = lapack.potrf(A[tile, tile])
        lapack.trsm(A[tile, tile], A[tile.stop :, tile].T)
        return definite

    if len(A) <= _TILE:
        return lapack.potrf(A) and bool(np.isfinite(A.diagonal()).all())
    tiles = _tiles(len(A), threads)
    with blas_threads(1):
        for step, done in enumerate([slice(0, 0), *tiles[:-1]]):
            waiting = tiles[step:] if step else tiles[:1]
            if not all(list(threads.map(partial(advance, done=done), waiting))):
                return False
    return bool(np.isfinite(A.diagonal()).all())


def divide(L: Array, B: Array, threads: Threads, *, transposed: bool = False) -> Array:
    """L⁻¹ B, or L⁻ᵀ B."""
    # BLAS is faster on a few columns if each is contiguous. Many are not worth transposing.
    few = B.shape[1] < 256
    X = np.array(B, dtype=L.dtype, order="F" if few else "K")
    divide_in_place(L, X, threads, transposed=transposed)
    return np.ascontiguousarray(X) if few else X


def divide_in_place(L: Array, B: Array, threads: Threads, *, transposed: bool = False) -> None:
    columns = threads.split(B.shape[1], 512, least=max(2, 2**22 // max(1, len(L)) ** 2))
    threads.run(lambda part: lapack.trsm(L, B[:, part], transposed), columns)


def _tiles(size: int, threads: Threads) -> list[slice]:
    """Wide ones are more efficient, but each thread needs several."""
    return slices(size, min(max(size // (256 * threads.count) * 64, 128), 2 * _TILE))


def _add_columns(C: Array, A: Array, tile: slice, scale: float) -> None:
    """C += scale · A Aᵀ in these columns."""
    lapack.syrk(C[tile, tile], A[tile], scale)
    lapack.gemm(C[tile.stop :, tile], A[tile.stop :], A[tile].T, scale)
