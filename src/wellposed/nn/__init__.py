"""Kernel methods as PyTorch layers."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ImportError("wellposed.nn needs PyTorch: pip install torch")

from wellposed.nn.head import KernelHead

__all__ = ["KernelHead"]
