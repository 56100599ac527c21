"""Telling a GPU's failures from other errors, and going on with the CPU."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from wellposed.alerts import warn

Value = TypeVar("Value")

# Every refusal for lack of room on a card has these words.
GPU_MEMORY = "GPU memory"


class CardError(RuntimeError):
    """The GPU cannot be used, or failed in use."""


def with_fallback(attempt: Callable[[], Value], on_cpu: Callable[[], Value] | None) -> Value:
    """`attempt()`. If a GPU fails in it: a warning and `on_cpu()`, or without `on_cpu` a clear error."""
    if on_cpu is None:
        with naming_card_errors():
            return attempt()
    try:
        return attempt()
    except Exception as error:
        if not _is_card_failure(error):
            raise
        warn(f"Going on with the CPU, because the GPU failed: {error}", RuntimeWarning)
    # Outside the handler, whose traceback holds on to the attempt's memory.
    return on_cpu()


@contextmanager
def naming_card_errors() -> Iterator[None]:
    """Raise what PyTorch and Triton raise as a `CardError`, which a process without them can unpickle."""
    try:
        yield
    except (CardError, ImportError, MemoryError, ValueError):
        raise  # These name their cause already.
    except Exception as error:
        if not _is_card_failure(error):
            raise
        raise CardError(
            f"The GPU raised {type(error).__name__}: {error}\nUse device='cpu' to do without it."
        ) from error


def _is_card_failure(error: Exception) -> bool:
    """Judged by where the error arose, since PyTorch and Triton raise errors of every type.

    The GPU engine also calls the user's sources of rows, through `wellposed.data`. Their errors stand.
    """
    if isinstance(error, CardError) or (isinstance(error, MemoryError) and GPU_MEMORY in str(error)):
        return True
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    for module in reversed(modules):
        if module.startswith(("wellposed.data.", "wellposed.engines.cpu", "wellposed.engines.cuda.tensors")):
            return False
        if module.startswith("wellposed.engines.cuda"):
            return True
    return False
