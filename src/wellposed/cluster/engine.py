"""An engine that leaves each shard of rows to the worker that holds it."""

import uuid
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from typing import Any

import dask
import numpy as np

from wellposed.cluster import worker
from wellposed.cluster.basis import SharedBasis
from wellposed.cluster.rows import ShardedRows, constant
from wellposed.data.rows import Array, Points, Rows
from wellposed.engines.base import (
    NO_ALLOWANCE,
    Allowance,
    Basis,
    Engine,
    KernelMatrix,
    Link,
    Precision,
    Pullback,
    Symmetric,
)
from wellposed.engines.neighborhoods import Neighborhoods
from wellposed.kernels import Kernel


class ClusterEngine(Engine):
    """Products with sharded rows run on the workers. All that has only M rows runs on `local`."""

    def __init__(self, local: Engine, rows: ShardedRows, options: dict[str, Any]) -> None:
        """`options` select each worker's engine."""
        self._local, self._rows, self._client, self._options = local, rows, rows.client, options
        self.memory, self.memory_name = local.memory, local.memory_name
        self._fit = uuid.uuid4().hex

    @property
    def host(self) -> Engine:
        return self if self._local.host is self._local else self._local.host

    def matrix(
        self, kernel: Kernel, X: Rows, Z: Points, precision: Precision = np.float64, *, cache_bytes: int = 0
    ) -> KernelMatrix:
        if not isinstance(X, ShardedRows):
            return self._local.matrix(kernel, X, Z, precision, cache_bytes=cache_bytes)
        order = worker.Order(
            self._fit,
            uuid.uuid4().hex,
            kernel,
            Z,
            precision,
            self._options,
            entries=X.shape[0] * Z.shape[0],
            rows_each=X.shape[0] / X.n_workers,
            memory=X.worker_memory,
            keeps=cache_bytes > 0 and X.client is not None,
        )
        return ShardedMatrix(X, order)

    def basis(self, kernel: Kernel, Z: Points, *, exact: bool = False, kept: Array | None = None) -> Basis:
        if exact or self._client is None:
            return self._local.basis(kernel, Z, exact=exact, kept=kept)
        return SharedBasis(self._local, self._rows, kernel, Z, self._options)

    def symmetric(self, matrix: Array) -> Symmetric:
        return self._local.symmetric(matrix)

    def gram(
        self, kernel: Kernel, Z: Points, weights: Array, *, centered: bool = False
    ) -> tuple[Symmetric, Array]:
        return self._local.gram(kernel, Z, weights, centered=centered)

    def neighborhoods(self, kernel: Kernel, Z: Array) -> Neighborhoods:
        return self._local.neighborhoods(kernel, Z)

    def basis_bytes(self, n_centers: int, precision: Precision) -> int:
        return self._local.basis_bytes(n_centers, precision)

    def flop_seconds(self, precision: Precision) -> float:
        return self._local.flop_seconds(precision)

    def entry_seconds(self, n_features: int, n_outputs: int, precision: Precision) -> float:
        return self._local.entry_seconds(n_features, n_outputs, precision)

    def product_seconds(
        self,
        kernel: Kernel,
        X: Rows,
        Z: Points,
        n_outputs: int,
        precision: Precision,
        allowance: Allowance = NO_ALLOWANCE,
    ) -> float:
        if isinstance(X, ShardedRows):
            return super().product_seconds(kernel, X, Z, n_outputs, precision)
        return self._local.product_seconds(kernel, X, Z, n_outputs, precision, allowance)

    def gains_from_float32(self, kernel: Kernel, Z: Points) -> bool:
        return self._local.gains_from_float32(kernel, Z)

    def expect(self, entries: int) -> None:
        self._local.expect(entries)

    @contextmanager
    def limits(self) -> Iterator[None]:
        try:
            with self._local.limits():
                yield
        finally:
            worker.forget(self._fit)
            if self._client is not None:
                with suppress(OSError):  # A cluster that is gone holds nothing.
                    self._client.run(worker.forget, self._fit, on_error="ignore")


class ShardedMatrix(KernelMatrix):
    """K as a stack of its shards. Their sums are added in the order of the rows, whoever computed them."""

    def __init__(self, X: ShardedRows, order: worker.Order) -> None:
        self.shape, self._X = (X.shape[0], order.centers.shape[0]), X
        (self._order,) = X.keep([constant(order)])
        self._kept: weakref.WeakKeyDictionary[Any, Sequence[Any]] = weakref.WeakKeyDictionary()

    def dense(self) -> Array:
        return np.concatenate(self._each("dense"))

    def product(self, V: Array) -> Array:
        return np.concatenate(self._each("product", V))

    def adjoint(self, U: Rows) -> Array:
        return reduce(np.add, self._each("adjoint", U=U))

    def normal(
        self, V: Array, shift: Array, weights: Rows | None = None, targets: Rows | None = None
    ) -> Pullback:
        return _add_up(self._each("normal", V, shift, weights=weights, targets=targets))

    def pullback(self, V: Array, link: Link, targets: Rows, weights: Rows | None = None) -> Pullback:
        return _add_up(self._each("pullback", V, link, targets=targets, weights=weights))

    def _each(self, method: str, *shared: Any, **by_row: Rows | None) -> Sequence[Any]:
        X, call = self._X, constant(worker.Call(method, shared))
        sources = {name: self._shards(source) for name, source in by_row.items() if source is not None}

        def task(index: int) -> Any:
            beside = {name: shards[index] for name, shards in sources.items()}
            return dask.delayed(worker.run)(self._order, call, index, X.shards[index], **beside)

        return X.compute([task(index) for index, length in enumerate(np.diff(X.edges)) if length])

    def _shards(self, source: Rows) -> Sequence[Any]:
        """Weights and targets reach the workers once. A plain array may change, and is sent each time."""
        if isinstance(source, np.ndarray):
            return self._X.beside(source)
        if source not in self._kept:
            self._kept[source] = self._X.keep(self._X.beside(source))
        return self._kept[source]


def _add_up(parts: Sequence[Pullback]) -> Pullback:
    return Pullback(*(reduce(np.add, terms) for terms in zip(*parts, strict=True)))
