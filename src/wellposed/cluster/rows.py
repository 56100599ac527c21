"""Rows that stay in shards on Dask's workers."""

import math
import warnings
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import dask
import numpy as np

from wellposed.cluster import active_client
from wellposed.data.rows import Array, Mapped, Points, Rows, blocks

# Shards shorter than this cost more to schedule than to compute.
_SHORT_SHARD = 4096
_SHARD_BYTES = 2**27


def as_array(collection: Any, *, lengths: bool) -> Any:
    """A Dask array, data frame or series as an array in whole rows. `lengths` finds any unknown ones."""
    if hasattr(collection, "to_dask_array"):
        collection = collection.to_dask_array(lengths=lengths or None)
    elif lengths and np.isnan(collection.shape).any():
        collection = collection.copy().compute_chunk_sizes()
    if collection.ndim > 1:
        return collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return collection


class ShardedRows:
    """A Dask array as a source of rows. Shard i has the rows from `edges[i]` to `edges[i + 1]`."""

    def __init__(self, array: Any) -> None:
        self.shape, self.client = tuple(array.shape), active_client()
        workers = [] if self.client is None else self.client.scheduler_info(n_workers=-1)["workers"].values()
        self.n_workers, self.n_threads = max(1, len(workers)), max(1, sum(w["nthreads"] for w in workers))
        self.worker_memory = min((w["memory_limit"] or math.inf for w in workers), default=math.inf)
        count = len(array.chunks[0])
        wanted = max(4 * self.n_threads, int(array.nbytes // _SHARD_BYTES))
        if count < self.n_threads or (count > 4 * wanted and len(array) < count * _SHORT_SHARD):
            array = array.rechunk({0: -(-len(array) // wanted)})
        # Without a cluster, shards are computed again for each pass, so that they need not fit in memory.
        self.array = array if self.client is None else array.persist()
        self.edges = np.cumsum([0, *self.array.chunks[0]])
        self.shards = self.array.to_delayed(optimize_graph=False).ravel().tolist()

    def __getitem__(self, rows: slice | Array) -> Array:
        numbers = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        groups = np.split(numbers, np.searchsorted(numbers, self.edges[1:-1]))
        tasks = [
            dask.delayed(_take)(shard, _compact(group - first))
            for shard, group, first in zip(self.shards, groups, self.edges, strict=False)
            if len(group)
        ]
        return np.concatenate(self.compute(tasks) or [np.empty((0, *self.shape[1:]), self.array.dtype)])

    def scan(self, function: Callable[[Points, int], Any]) -> list[Any]:
        pairs = zip(self.shards, self.edges.tolist(), strict=False)
        parts = self.compute([dask.delayed(_scan)(shard, first, function) for shard, first in pairs])
        return [value for part in parts for value in part]

    def beside(self, source: Rows) -> list[Any]:
        """Another source with as many rows, cut into the same shards."""
        if isinstance(source, ShardedRows):
            return source.array.rechunk({0: self.array.chunks[0]}).to_delayed().ravel().tolist()
        if isinstance(source, Mapped):
            parts = zip(*map(self.beside, source.sources), strict=True)
            return [dask.delayed(source.function)(*part) for part in parts]
        return [constant(np.asarray(source[start:stop])) for start, stop in pairwise(self.edges.tolist())]

    def keep(self, tasks: Sequence[Any]) -> Sequence[Any]:
        """Leave the tasks' results on the workers. The scheduler can make them again if one dies."""
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return tasks if self.client is None else self.client.persist(list(tasks))

    def compute(self, tasks: Sequence[Any]) -> Sequence[Any]:
        # Dask warns of a graph that carries a few megabytes, as the coefficients do.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return dask.compute(*tasks, scheduler=self.client or "synchronous")


def constant(value: Any) -> Any:
    """A value that travels once, however many tasks use it."""
    return dask.delayed(value, traverse=False, pure=False)


def _compact(numbers: Array) -> slice | Array:
    first, last = int(numbers[0]), int(numbers[-1])
    return slice(first, last + 1) if np.all(np.diff(numbers) == 1) else numbers


def _take(shard: Array, rows: slice | Array) -> Array:
    return np.asarray(shard[rows])


def _scan(shard: Array, first: int, function: Callable[[Points, int], Any]) -> list[Any]:
    return [function(shard[rows], first + rows.start) for rows in blocks(shard)]
