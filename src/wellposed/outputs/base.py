"""What a loss between outputs must give."""

from abc import ABC, abstractmethod

import numpy as np

from wellposed.data.rows import Array


class Code(ABC):
    """loss(c, y) = weights(c) · encode(y), plus a term that does not depend on the candidate c.

    Ridge regression is linear in its targets. So if it predicts `values` for encode(y), then
    weights(c) · values is Σᵢ αᵢ(x) loss(c, yᵢ), the estimated risk of c (Ciliberto, Rudi and Rosasco, 2016).
    Outputs are the rows of an array.
    """

    @abstractmethod
    def encode(self, outputs: Array) -> Array:
        """Training outputs × coordinates."""

    @abstractmethod
    def weights(self, candidates: Array) -> Array:
        """Candidates × coordinates. It refuses what is not an output."""

    @abstractmethod
    def decode(self, values: Array) -> Array:
        """For each row of predicted coordinates, the output with the least risk."""

    @abstractmethod
    def paired(self, candidates: Array, outputs: Array) -> Array:
        """The loss of each candidate against the output in the same row."""

    def losses(self, values: Array, targets: Array) -> Array:
        """What each decoded row loses against its true coordinates, but for the term that is left out."""
        return np.einsum("ij,ij->i", self.weights(self.decode(values)), targets)
