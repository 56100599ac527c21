"""Rankings, as rows that hold each item's rank."""

from dataclasses import dataclass

import numpy as np

from wellposed.data.rows import Array
from wellposed.outputs.base import Code

_MOST_ITEMS = 200  # Each pair of items is a column of targets.


def is_rankings(outputs: Array) -> bool:
    """Whether each row holds the same consecutive numbers, in some order."""
    if outputs.ndim != 2 or outputs.shape[1] < 2 or outputs.dtype.kind not in "iuf":
        return False
    return bool(np.all(np.sort(outputs, axis=1) == outputs.min() + np.arange(outputs.shape[1])))


@dataclass(eq=False, repr=False)
class Kendall(Code):
    """The share of the pairs of items that two rankings order differently: (1 − τ) / 2. A tie counts half."""

    n_items: int
    first: int  # The rank of the first item.

    @classmethod
    def of(cls, outputs: Array) -> "Kendall":
        if outputs.ndim != 2 or outputs.dtype.kind not in "iuf" or not 2 <= outputs.shape[1] <= _MOST_ITEMS:
            raise ValueError(
                f"loss='kendall' needs rows of ranks, with a column for each of 2 to {_MOST_ITEMS} items, "
                f"not {outputs.dtype} in the shape {outputs.shape[1:]}."
            )
        return cls(outputs.shape[1], int(outputs.min() > 0))

    def encode(self, outputs: Array) -> Array:
        i, j = np.triu_indices(self.n_items, 1)
        return np.sign(np.subtract(outputs[:, j], outputs[:, i], dtype=float))

    def weights(self, candidates: Array) -> Array:
        return -self.encode(candidates) / (self.n_items * (self.n_items - 1))

    def paired(self, candidates: Array, outputs: Array) -> Array:
        return (1 - np.mean(self.encode(candidates) * self.encode(outputs), axis=1)) / 2

    def decode(self, values: Array) -> Array:
        """Sort by Borda's count, then move single items while that gains. The exact optimum is NP-hard."""
        n, size = len(values), self.n_items
        before, (i, j) = np.zeros((n, size, size)), np.triu_indices(size, 1)
        before[:, i, j], before[:, j, i] = values, -values  # The gain from putting i before j.
        ranks = np.argsort(np.argsort(-before.sum(axis=2), axis=1, kind="stable"), axis=1)
        rows = np.arange(n)
        while len(rows):
            moved = np.zeros(len(rows), bool)
            for item in range(size):
                own, now = ranks[rows], ranks[rows, item, None]
                passed = np.take_along_axis(before[rows, item], np.argsort(own, axis=1), axis=1)
                # The cost of each place is that of standing behind the items that would come before it.
                costs = np.cumsum(passed, axis=1) - passed * (np.arange(size) < now)
                gains = np.take_along_axis(costs, now, axis=1) - costs
                new = np.where(gains.max(axis=1) > 1e-12, gains.argmax(axis=1), now[:, 0])[:, None]
                own += ((own >= new) & (own < now)).astype(int) - ((own <= new) & (own > now))
                own[:, item] = new[:, 0]
                ranks[rows], moved = own, moved | (new != now)[:, 0]
            rows = rows[moved]
        return ranks + self.first
