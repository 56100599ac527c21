"""Engines know the hardware: tiling, precision and memory. They are passed in, never global."""

import re

from wellposed.engines import cuda
from wellposed.engines.base import Engine
from wellposed.engines.cpu import CpuEngine
from wellposed.engines.failures import with_fallback

# Multiply-adds in one pass below which starting a GPU costs more than it saves.
_WORTH_A_GPU = 2e10
# "auto" leaves alone a card with fewer free bytes, which could not hold the CPU's usual number of centres.
_LEAST_ROOM = 4 * 10**9


def select_engine(
    device: str = "auto",
    *,
    work: float = 0,
    n_jobs: int | None = None,
    max_memory: float | str | None = None,
    required: bool = True,
) -> Engine:
    """The engine for `device`. "auto" takes a GPU if one works and `work`, about n·M·d, is large.

    A named card that cannot be opened is an error if it is `required`, and otherwise gives way to the CPU.
    """
    if not (isinstance(device, str) and re.fullmatch(r"auto|cpu|cuda(:\d+)?", device)):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:<number>', not {device!r}.")
    host = CpuEngine(n_jobs, max_memory)
    if device == "cpu" or (device == "auto" and work < _WORTH_A_GPU):
        return host
    if required and device != "auto":
        return with_fallback(lambda: cuda.open_engine(device, host), None)
    if not cuda.is_available():
        return host
    name, least_room = ("cuda", _LEAST_ROOM) if device == "auto" else (device, 0)
    return with_fallback(lambda: cuda.open_engine(name, host, least_room), lambda: host)
