"""The GPU engine: Triton tiles on tensor cores, and PyTorch. Neither is imported until a card is wanted."""

import ctypes
import importlib
import re

from wellposed.engines.base import Engine

# As in the "gpu" extra. Other packages install these libraries too, in versions that fail on the tiles.
LEAST_VERSIONS = {"torch": (2, 11), "triton": (3, 6)}


def is_available() -> bool:
    """Whether this machine has a card, and the libraries for it. Only opening the card shows if it works."""
    try:
        ctypes.CDLL("libcuda.so.1")  # Without the driver, spare the seconds that importing PyTorch takes.
        _check_libraries()
        return bool(importlib.import_module("torch").cuda.is_available())
    except Exception:  # A broken installation can raise anything as it is imported.
        return False


def open_engine(device: str, host: Engine, least_room: int = 0) -> Engine:
    """The engine for the card "cuda" or "cuda:<number>", which must have `least_room` bytes free.

    It leaves to `host` what a card cannot do.
    """
    _check_libraries()
    from wellposed.engines.cuda.card import Card
    from wellposed.engines.cuda.engine import CudaEngine
    from wellposed.engines.cuda.self_test import check_once

    engine = CudaEngine(Card.open(device), host)
    engine.card.require(least_room, "device='auto'")
    check_once(engine)
    return engine


def _check_libraries() -> None:
    remedy = "Run: pip install 'wellposed[gpu]'"
    for name, least in LEAST_VERSIONS.items():
        try:
            version = importlib.import_module(name).__version__
        except ModuleNotFoundError as error:
            raise ImportError(
                f"device='cuda' needs PyTorch and Triton, but {error.name} is not installed. {remedy}"
            ) from error
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < least:
            raise ImportError(
                f"device='cuda' needs {name} {least[0]}.{least[1]} or newer, not {version}. {remedy}"
            )
