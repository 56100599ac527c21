"""The CPU engine. Numba is imported only when a problem is large enough to gain from it."""

from wellposed.engines.cpu.engine import CpuEngine

__all__ = ["CpuEngine"]
