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
from threadpoolctl import ThreadpoolController

from wellposed.parameters import is_count

Item = TypeVar("Item")
Value = TypeVar("Value")
_WORKER = "wellposed-worker"


def thread_count(n_jobs: int | None) -> int:
    """None is every core, or as many as BLAS is held to: by joblib, by a variable, or by threadpoolctl."""
    if n_jobs is None:
        with _limits_lock:
            return min(_cores(), _limiters[0][1] if _limiters else _blas_count())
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
        # A task that waited for its own pool, as in a kernel that calls another model, would wait for ever.
        if self.count == 1 or threading.current_thread().name.startswith(_WORKER):
            with blas_threads(1):
                yield from map(function, items)
            return
        pool = _pool(self.count)
        running: deque[Future[Value]] = deque()
        with blas_threads(1):
            try:
                for item in items:
                    running.append(pool.submit(function, item))
                    if len(running) > 2 * self.count:
                        yield running.popleft().result()
                while running:
                    yield running.popleft().result()
            finally:
                for future in running:
                    future.cancel()

    def run(self, function: Callable[[Item], Any], items: Sequence[Item]) -> None:
        deque(self.map(function, items), maxlen=0)

    def split(self, count: int, most: int, *, least: int = 1, multiple: int = 1) -> list[slice]:
        """Equal slices of at most about `most`, as many for each thread, unless under `least` long."""
        rounds = -(-count // (most * self.count))
        step = max(1, least, -(-count // max(1, rounds * self.count)))
        step = -(-step // multiple) * multiple
        return [slice(start, min(start + step, count)) for start in range(0, count, step)]


_limits: list[int] = []
_limiters: list[tuple[Any, int]] = []  # The cap in force, and the count before it.
_limits_lock = threading.Lock()


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Cap BLAS's threads. The setting is global, so concurrent fits share the lowest cap."""

    def apply(change: Callable[[int], None]) -> None:
        with _limits_lock:
            before = min(_limits, default=None)
            change(count)
            if (after := min(_limits, default=None)) != before:
                if _limiters:
                    _limiters.pop()[0].restore_original_limits()
                if after is not None:
                    unlimited = _blas_count()
                    _limiters.append((_blas().limit(limits=after), unlimited))

    apply(_limits.append)
    try:
        yield
    finally:
        apply(_limits.remove)


def _blas_count() -> int:
    return max((library.num_threads for library in _blas().lib_controllers), default=_cores())


@cache
def _cores() -> int:
    return joblib.cpu_count()


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@cache
def _pool(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, thread_name_prefix=_WORKER)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # Threads do not survive a fork.
