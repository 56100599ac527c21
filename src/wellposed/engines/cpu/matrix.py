"""K on the CPU, a chunk of rows at a time. This class multiplies dense chunks with BLAS."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from wellposed.data.rows import Array, Points, Rows, row_width
from wellposed.engines.base import KernelMatrix, Link, Precision, Pullback
from wellposed.engines.cpu.cache import ChunkCache
from wellposed.engines.cpu.threads import Threads, Value, add_up

# The entries of K, or of X, that a thread holds at once.
CHUNK_ENTRIES = 2**21


class Multiplier:
    """Multiplies chunks of K by one V, and by their own U."""

    def __init__(self, matrix: "HostMatrix", V: Array | None) -> None:
        self.matrix = matrix
        self.V = None if V is None else V.astype(matrix.precision, copy=False)

    def __call__(self, rows: slice, U: Array | None = None, gain: Array | None = None) -> tuple[Any, Any]:
        """F = K V and Kᵀ U for these rows, after U += gain · F."""
        return self.through(self.matrix.block(rows), U, gain)

    def through(self, block: Array, U: Array | None, gain: Array | None) -> tuple[Any, Any]:
        F = None if self.V is None else block @ self.V
        if U is None:
            return F, None
        if gain is not None:
            U += gain[:, None] * F
        return F, (U.astype(block.dtype, copy=False).T @ block).T


class HostMatrix(KernelMatrix):
    # How many passes over kept entries save the time that keeping them takes.
    _passes_to_repay = 1.0

    def __init__(
        self,
        X: Rows,
        n_centers: int,
        threads: Threads,
        cache_bytes: int,
        precision: Precision,
    ) -> None:
        self.shape = (X.shape[0], n_centers)
        self.X, self.threads, self.precision = X, threads, precision
        self._cache = ChunkCache(cache_bytes)

    def chunks(self, n_columns: int) -> list[slice]:
        """The rows of each task, for products with this many columns."""
        # BLAS repacks V for every chunk, so chunks cannot be very short. Each output has several copies.
        most = max(CHUNK_ENTRIES // max(self.shape[1], row_width(self.X), 6 * n_columns), 96)
        return self.threads.split(self.shape[0], most, least=1 + 2**16 // self.shape[1], multiple=24)

    def multiplier(self, V: Array | None, n_columns: int) -> Multiplier:
        return Multiplier(self, V)

    @abstractmethod
    def compute_block(self, rows: slice) -> Array:
        """These rows of K, in a new array."""

    def block(self, rows: slice) -> Array:
        key = ("block", rows.start, rows.stop)
        if (block := self._cache.get(key)) is None:
            block = self.compute_block(rows)
            if self._cache.admits(key, rows.stop * block.itemsize * self.shape[1], self._passes_to_repay):
                self._cache[key] = block
        return block

    def map(self, task: Callable[[slice], Value], chunks: list[slice]) -> Iterator[Value]:
        """Each chunk's result, in order. A task that runs out of memory is done again without the cache."""

        def attempt(rows: slice) -> Value:
            try:
                return task(rows)
            except MemoryError:
                self._cache.abandon()
            return task(rows)

        return self.threads.map(attempt, chunks)

    def dense(self) -> Array:
        return self.fill(np.empty(self.shape, self.precision))

    def fill(self, K: Array) -> Array:
        def copy(rows: slice) -> None:
            K[rows] = self.compute_block(rows)

        self.threads.run(
            copy, self.threads.split(len(K), max(96, 2**18 // K.shape[1]), least=2**16 // K.shape[1])
        )
        return K

    def product(self, V: Array) -> Array:
        multiply, F = self.multiplier(V, V.shape[1]), np.empty((self.shape[0], V.shape[1]))

        def fill(rows: slice) -> None:
            F[rows] = multiply(rows)[0]

        list(self.map(fill, self.chunks(V.shape[1])))
        return F

    def adjoint(self, U: Rows) -> Array:
        multiply = self.multiplier(None, U.shape[1])
        parts = self.map(lambda rows: multiply(rows, _read(U, rows))[1:], self.chunks(U.shape[1]))
        return add_up(parts)[0]

    def normal(
        self, V: Array, shift: Array, weights: Rows | None = None, targets: Rows | None = None
    ) -> Pullback:
        multiply = self.multiplier(V, V.shape[1])

        def pull(rows: slice) -> Pullback:
            w = np.ones(rows.stop - rows.start) if weights is None else _read(weights, rows)
            offset = shift if targets is None else shift - _read(targets, rows)
            U = np.multiply(w[:, None], offset, order="C")
            F, adjoint = multiply(rows, U, w)
            return Pullback(adjoint, np.einsum("ij->j", U), np.einsum("ij,ij->j", U, F + offset))

        return Pullback(*add_up(self.map(pull, self.chunks(V.shape[1]))))

    def pullback(self, V: Array, link: Link, targets: Rows, weights: Rows | None = None) -> Pullback:
        multiply, transposed = self.multiplier(V, V.shape[1]), self.multiplier(None, V.shape[1])

        def pull(rows: slice) -> Pullback:
            U, losses = link(multiply(rows)[0].astype(float, copy=False), _read(targets, rows))
            w = 1.0 if weights is None else _read(weights, rows)[:, None]
            U = np.multiply(w, U, order="C")
            adjoint = transposed(rows, U)[1] if U.any() else np.zeros((self.shape[1], U.shape[1]))
            return Pullback(adjoint, np.einsum("ij->j", U), np.einsum("ij->j", w * losses))

        return Pullback(*add_up(self.map(pull, self.chunks(V.shape[1]))))


class EvaluatedMatrix(HostMatrix):
    """K from a function that gives its rows for some points."""

    def __init__(self, evaluate: Callable[[Points], Array], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._evaluate = evaluate

    def compute_block(self, rows: slice) -> Array:
        return self._evaluate(self.X[rows]).astype(self.precision, copy=False)


def _read(source: Rows, rows: slice) -> Array:
    return np.array(source[rows], dtype=float, order="C")
