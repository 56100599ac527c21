"""Compiling with Numba, through its disk cache."""

import pickle
import threading
import types
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numba
from numba.core import caching, serialize
from numba.core.compiler_lock import global_compiler_lock

from wellposed import forks

_lock = threading.Lock()
forks.wait_for(_lock, global_compiler_lock)


class _CheckedCode(caching.CompileResultCacheImpl):
    """Machine code with a checksum, since running damaged code would crash or give wrong numbers."""

    def reduce(self, compiled: Any) -> tuple[bytes, int]:
        code = serialize.dumps(super().reduce(compiled))
        return code, zlib.crc32(code)

    def rebuild(self, context: Any, saved: tuple[bytes, int]) -> Any:
        code, checksum = saved
        return super().rebuild(context, pickle.loads(code)) if zlib.crc32(code) == checksum else None


class _OptionalCache(caching.FunctionCache):
    """A damaged file or a full disk costs a compilation, and nothing more."""

    _impl_class = _CheckedCode

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # Unpickling a damaged file can raise anything.
            with suppress(OSError):
                self.flush()  # An empty index, so that the new code can be saved.
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


def specialized(function: Callable[..., Any], variant: str, **options: Any) -> Callable[..., Any]:
    """A compiled copy of a function that allocates nothing. Each variant must keep to one signature."""
    with _lock:
        return _compile(function, variant, **options)


@cache
def _compile(function: Callable[..., Any], variant: str, **options: Any) -> Callable[..., Any]:
    # Numba numbers the cache files of one function without a lock, so that processes compiling
    # different signatures at once could swap their code. Under its own name each has its own files.
    copy = types.FunctionType(function.__code__, function.__globals__)
    copy.__qualname__ = f"{function.__name__}_{variant}"
    options = {name: set(v) if isinstance(v, frozenset) else v for name, v in options.items()}
    dispatcher = numba.njit(copy, nogil=True, error_model="numpy", _nrt=False, **options)
    with suppress(RuntimeError, OSError):  # Raised when no folder is writable.
        dispatcher._cache = _OptionalCache(copy)
    return dispatcher
