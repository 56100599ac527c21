"""The GPU engine. Importing this package loads neither PyTorch nor Triton."""

from wellposed.engines.base import Engine
from wellposed.engines.cpu import CpuEngine


def is_available() -> bool:
    return False


def open_engine(device: str, host: CpuEngine) -> Engine:
    raise RuntimeError(f"device={device!r} needs an NVIDIA GPU and the `gpu` extra.")
