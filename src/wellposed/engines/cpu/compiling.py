"""Compiling with Numba, through its disk cache."""

import threading
import types
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numba

_lock = threading.Lock()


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
    with suppress(RuntimeError):  # Raised when no folder is writable.
        dispatcher.enable_caching()
    return dispatcher
