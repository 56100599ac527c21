"""Inputs, targets and weights, kept together."""

import dataclasses
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wellposed.data.rows import BLOCK_ENTRIES, Array, Mapped, Rows, Subset, blocks, row_width


class Moments(NamedTuple):
    total_weight: float
    mean: Array
    variance: Array


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """X is n × d, Y is n × t, and `weights` has n entries, or is None for equal ones."""

    X: Rows
    Y: Rows
    weights: Rows | None = None

    @classmethod
    def unlabeled(cls, X: Rows, weights: Rows | None = None) -> "Dataset":
        """Rows with no targets. One column of zeros, which takes no memory, stands in for them."""
        return cls(X, np.broadcast_to(0.0, (X.shape[0], 1)), weights)

    @property
    def n_rows(self) -> int:
        return self.X.shape[0]

    @property
    def n_features(self) -> int:
        return self.X.shape[1]

    @property
    def n_outputs(self) -> int:
        return self.Y.shape[1]

    def targets(self, rows: slice | Array = slice(None)) -> Array:
        return np.asarray(self.Y[rows], dtype=float)

    def row_weights(self, rows: slice = slice(None)) -> Array:
        if self.weights is None:
            return np.ones(len(range(self.n_rows)[rows]))
        return np.asarray(self.weights[rows], dtype=float)

    @cached_property
    def moments(self) -> Moments:
        """The total weight, and each output's weighted mean and variance."""
        total, mean, scatter = 0.0, np.zeros(self.n_outputs), np.zeros(self.n_outputs)
        for rows in blocks(self.Y):
            weights, targets = self.row_weights(rows), self.Y[rows]
            if (weight := weights.sum()) == 0:
                continue
            # Measured from one of its own rows, a constant target has a variance of exactly zero.
            first = targets[weights.argmax()]
            deviations = np.subtract(targets, first, dtype=float)
            shift = np.einsum("i,ij->j", weights, deviations) / weight
            deviations -= shift
            deviations *= deviations
            step, share = first + shift - mean, weight / (total + weight)
            scatter += np.einsum("i,ij->j", weights, deviations) + total * share * step**2
            mean, total = mean + share * step, total + weight
        return Moments(total, mean, scatter / total)

    def take(self, rows: Array) -> "Dataset":
        """These rows, in ascending order, read into memory."""
        weights = None if self.weights is None else np.asarray(self.weights[rows], dtype=float)
        return Dataset(self.X[rows], self.targets(rows), weights)

    def in_memory(self) -> "Dataset":
        """The rows that have any weight, read into memory."""
        if self.weights is None and type(self.X) is type(self.Y) is np.ndarray and self.Y.dtype == float:
            return self
        if self.weights is None:
            return Dataset(self.X[:], self.targets())
        return self.take(np.flatnonzero(self.row_weights()))

    def without(self, rows: Array) -> "Dataset":
        """The same data, uncopied, with no weight on these rows."""
        kept = np.ones(self.n_rows, dtype=bool)
        kept[rows] = False
        weights = kept if self.weights is None else Mapped(np.multiply, self.weights, kept)
        return dataclasses.replace(self, weights=weights)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw rows in proportion to their weight: ascending row numbers, and how often each came up.

        One draw falls in each of `count` equal stretches of the total weight, so sorted data is covered.
        """
        places = (np.arange(count) + rng.random(count)) * (self.moments.total_weight / count)
        if self.weights is None:
            return np.unique(np.minimum(places.astype(np.int64), self.n_rows - 1), return_counts=True)
        drawn, passed = [], 0.0
        for rows in blocks(self.Y):
            ends = passed + np.cumsum(self.row_weights(rows))
            inside = places[np.searchsorted(places, passed) : np.searchsorted(places, ends[-1])]
            drawn.append(rows.start + np.searchsorted(ends, inside, side="right"))
            passed = ends[-1]
        return np.unique(np.concatenate(drawn), return_counts=True)

    def sample(self, count: int, rng: np.random.Generator) -> "Dataset":
        """At most `count` rows, weighted to stand for all. A large X is read only when asked for."""
        if count >= self.n_rows:
            return self
        if self.weights is None:
            edges = np.arange(count + 1) * self.n_rows // count
            rows, weights = rng.integers(edges[:-1], edges[1:]), np.diff(edges)
        else:
            rows, weights = self.draw(count, rng)
        X = Subset(self.X, rows)
        return Dataset(
            X[:] if len(rows) * row_width(X) <= 4 * BLOCK_ENTRIES else X,
            self.targets(rows),
            weights.astype(float),
        )
