"""Engines know the hardware: tiling, precision and memory. They are passed in, never global."""

import re

from wellposed.engines.base import Engine
from wellposed.engines.cpu import CpuEngine

# Multiply-adds in one pass below which starting a GPU costs more than it saves.
_WORTH_A_GPU = 2e10


def select_engine(
    device: str = "auto", *, work: float = 0, n_jobs: int | None = None, max_memory: float | str | None = None
) -> Engine:
    """The engine for `device`. "auto" takes a GPU if there is one and `work`, about n·M·d, is large."""
    if not (isinstance(device, str) and re.fullmatch(r"auto|cpu|cuda(:\d+)?", device)):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:<number>', not {device!r}.")
    host = CpuEngine(n_jobs, max_memory)
    if device == "cpu" or (device == "auto" and work < _WORTH_A_GPU):
        return host
    from wellposed.engines import cuda

    if device == "auto":
        return cuda.open_engine("cuda", host) if cuda.is_available() else host
    return cuda.open_engine(device, host)
