"""A bounded, weighted sample of rows that arrive in batches."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Points, densify


@dataclass(eq=False, repr=False)
class Reservoir:
    """A priority sample (Duffield, Lund and Thorup, 2007).

    A row's priority is its weight over a uniform random number, and the rows above `threshold` are held.
    With weights of max(weight, threshold), they estimate any weighted sum over all rows without bias.
    """

    X: Points
    Y: Array
    weights: Array
    priorities: Array
    threshold: float = 0.0

    @classmethod
    def of(cls, data: Dataset, size: int, rng: np.random.Generator) -> "Reservoir":
        """A copy of the rows that have any weight, or of `size` rows that stand for them."""
        rows = data.sample(size, rng).in_memory()
        weights = rows.row_weights() * (data.moments.total_weight / rows.row_weights().sum())
        X = rows.X[:].copy()
        return cls(X, rows.targets().copy(), weights, weights / (1 - rng.random(len(weights))))

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: slice | Array) -> "Reservoir":
        return Reservoir(
            self.X[rows], self.Y[rows], self.weights[rows], self.priorities[rows], self.threshold
        )

    def __add__(self, later: "Reservoir") -> "Reservoir":
        """The rows of both. `later` must have dropped none."""
        later = later[later.priorities > self.threshold]
        return Reservoir(
            stacked(self.X, later.X),
            np.vstack([self.Y, later.Y]),
            np.append(self.weights, later.weights),
            np.append(self.priorities, later.priorities),
            self.threshold,
        )

    def thinned(self, size: int) -> "Reservoir":
        """The `size` rows of highest priority."""
        if len(self) <= size:
            return self
        threshold = float(np.partition(self.priorities, -size - 1)[-size - 1])
        held = self[self.priorities > threshold]
        held.threshold = threshold
        return held

    def dataset(self) -> Dataset:
        """The rows, weighted to stand for those that were dropped too."""
        return Dataset(self.X, self.Y, np.maximum(self.weights, self.threshold))


def stacked(first: Points, second: Points) -> Points:
    """The rows of both, sparse if the first are."""
    if sparse.issparse(first):
        return sparse.vstack([first, sparse.csr_array(second)], "csr")
    return np.vstack([first, densify(second)])
