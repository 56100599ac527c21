"""The GPU engine: Triton tiles on tensor cores, and PyTorch. Neither is imported until a card is opened."""

import ctypes

from wellposed.engines.base import Engine


def is_available() -> bool:
    """Whether `open_engine("cuda", ...)` will work."""
    try:
        ctypes.CDLL("libcuda.so.1")  # Without the driver, spare the seconds that importing PyTorch takes.
        from wellposed.engines.cuda.card import Card

        Card.open("cuda")
    except (OSError, ImportError, RuntimeError):
        return False
    return True


def open_engine(device: str, host: Engine) -> Engine:
    """The engine for the card "cuda" or "cuda:<number>". It leaves to `host` what a card cannot do."""
    try:
        from wellposed.engines.cuda.card import Card
        from wellposed.engines.cuda.engine import CudaEngine
    except ModuleNotFoundError as error:
        raise ImportError(
            f"device={device!r} needs PyTorch and Triton, but {error.name} is not installed. "
            "Run: pip install 'wellposed[gpu]'"
        ) from error
    return CudaEngine(Card.open(device), host)
