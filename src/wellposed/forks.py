"""Make it safe to fork while another thread fits or predicts.

A child has only the thread that forked, so a lock that any other thread held would stay locked for ever.
"""

import importlib
import os
import sys
import threading
from contextlib import ExitStack, suppress
from functools import cached_property
from types import ModuleType
from typing import Any

_LOCK_TYPES = (type(threading.Lock()), type(threading.RLock()))
_awaited: list[Any] = []
_forking = threading.local()


def wait_for(*locks: Any) -> None:
    """Let a fork wait for these locks, since what they guard is unusable when half changed."""
    _awaited.extend(locks)


def _modules() -> dict[str, ModuleType]:
    loaded = sys.modules.copy().items()
    return {name: m for name, m in loaded if m and name.split(".")[0] in ("wellposed", "threadpoolctl")}


def _acquire() -> None:
    _forking.held = ExitStack()
    for name in _modules():
        with suppress(ImportError):
            importlib.import_module(
                name
            )  # Waits for a thread that is importing it, as the first large fit does.
    for lock in _awaited:
        _forking.held.enter_context(lock)


def _release() -> None:
    _forking.held.close()


def _reset() -> None:
    _release()
    for name, module in _modules().items():
        _unlock(module, name)


def _unlock(owner: Any, module_name: str) -> None:
    """Reset the locks of a module and its classes. Python 3.11 also gives each cached property one."""
    for name, value in vars(owner).items():
        if type(value) in _LOCK_TYPES:
            value._at_fork_reinit()
        elif type(value) is cached_property and "lock" in vars(value):
            vars(value)["lock"] = threading.RLock()
        elif isinstance(value, type) and (value.__module__, value.__name__) == (module_name, name):
            _unlock(value, module_name)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_acquire, after_in_parent=_release, after_in_child=_reset)
