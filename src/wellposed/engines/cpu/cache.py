"""Chunks that are kept from one pass over K to the next, where that repays the memory."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

# So little memory is cheap to fill, and is used from the first pass.
CHEAP_BYTES = 2**28


class ChunkCache(dict[Hashable, Any]):
    """Holds the first chunks, up to `budget` bytes.

    Filling fresh memory can cost several passes, and nobody knows how many are to come. So a chunk is kept
    once computing it again has cost as much as keeping it would have: the ski-rental rule.
    """

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._passes: Counter[Hashable] = Counter()

    def admits(self, key: Hashable, end_bytes: int, passes_to_repay: float) -> bool:
        """Count one computation of a chunk that ends `end_bytes` into the matrix. Should it be kept?"""
        self._passes[key] += 1
        return end_bytes <= self.budget and (end_bytes <= CHEAP_BYTES or self._passes[key] >= passes_to_repay)

    def abandon(self) -> None:
        self.budget = 0
        self.clear()
