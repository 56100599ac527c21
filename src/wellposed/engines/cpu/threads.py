"""One pool of threads does all the CPU engine's work, with BLAS held to one thread inside each.

BLAS's own threads spin after every call, taking cores from the compiled loops. Short tasks also let
Ctrl-C through.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import joblib
import numpy as np
from threadpoolctl import ThreadpoolController

from wellposed import forks
from wellposed.data.rows import Array
from wellposed.parameters import is_count

Item = TypeVar("Item")
Value = TypeVar("Value")


def thread_count(n_jobs: int | None) -> int:
    """None is every core, or as many as BLAS is held to: by joblib, by a variable, or by threadpoolctl."""
    if n_jobs is None:
        with _limits_lock:
            return min(_cores(), max(_unlimited if _limits else _blas_counts(), default=_cores()))
    if not is_count(n_jobs, least=-(2**31)) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a whole number other than zero, not {n_jobs!r}.")
    return int(n_jobs) if n_jobs > 0 else max(1, _cores() + 1 + int(n_jobs))


class Threads:
    def __init__(self, count: int) -> None:
        self.count = count

    def map(self, function: Callable[[Item], Value], items: Sequence[Item]) -> Iterator[Value]:
        """Results in order, with few of them waiting at any time."""
        if len(items) == 1:
            yield function(items[0])
            return
        if self.count == 1:
            with blas_threads(1):
                yield from map(function, items)
            return
        pool = _pool(self.count - 1)
        tasks: deque[tuple[Item, Future[Value]]] = deque()
        with blas_threads(1):
            try:
                for item in items:
                    tasks.append((item, pool.submit(function, item)))
                    if len(tasks) > 2 * self.count:
                        yield _first_result(function, tasks)
                while tasks:
                    yield _first_result(function, tasks)
            finally:
                for _, future in tasks:
                    future.cancel()

    def run(self, function: Callable[[Item], Any], items: Sequence[Item]) -> None:
        deque(self.map(function, items), maxlen=0)

    def split(self, count: int, most: int, *, least: int = 1, multiple: int = 1) -> list[slice]:
        """Equal slices of at most about `most`, as many for each thread, unless under `least` long."""
        rounds = -(-count // (most * self.count))
        step = max(1, least, -(-count // max(1, rounds * self.count)))
        step = -(-step // multiple) * multiple
        return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def add_up(parts: Iterator[tuple[Array, ...]]) -> list[Array]:
    """Sum in float64 and in order, so that a result never depends on which thread was first."""
    totals = [np.array(array, dtype=float, order="C") for array in next(parts)]
    for part in parts:
        for total, array in zip(totals, part, strict=True):
            total += array
    return totals


def _first_result(function: Callable[[Item], Value], tasks: deque[tuple[Item, Future[Value]]]) -> Value:
    """Until it is ready, do tasks that no worker has begun. So a task may itself wait for the pool."""
    for place in range(len(tasks)):
        if tasks[0][1].done():
            break
        item, future = tasks[place]
        if future.cancel():
            tasks[place] = item, (future := Future())
            future.set_result(function(item))
    return tasks.popleft()[1].result()


_limits: dict[object, int] = {}  # The caps in force, by their holders.
_unlimited: list[int] = []  # Each library's own count, while there is a cap.
_limits_lock = threading.Lock()
forks.wait_for(_limits_lock)


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Cap BLAS's threads. The setting is global, so concurrent fits share the lowest cap."""
    holder = object()
    _change_limits(lambda: _limits.update({holder: count}))
    try:
        yield
    finally:
        _change_limits(lambda: _limits.pop(holder, None))


def _change_limits(change: Callable[[], Any]) -> None:
    with _limits_lock:
        if (before := min(_limits.values(), default=None)) is None:
            _unlimited[:] = _blas_counts()
        change()
        if (after := min(_limits.values(), default=None)) != before:
            for library, own in zip(_blas(), _unlimited, strict=True):
                _set_blas_count(library, after or own)


def _set_blas_count(library: Any, count: int) -> None:
    """threadpoolctl 3.8 ignores all threads but the first to set OpenBLAS's count, unless that is cleared."""
    clear = getattr(library, "clear_controlling_thread", lambda force: None)
    clear(force=True)
    library.set_num_threads(count)
    clear(force=True)


def _blas_counts() -> list[int]:
    return [library.num_threads for library in _blas()]


@cache
def _cores() -> int:
    return joblib.cpu_count()


@cache
def _blas() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def _pool(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, thread_name_prefix="wellposed-worker")


def _forget_other_threads() -> None:
    """The pool's threads do not survive a fork, nor do those that would have lifted their caps."""
    _pool.cache_clear()
    if _limits:
        _change_limits(_limits.clear)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
