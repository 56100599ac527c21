"""The default kernel while it is learned: a weighted mean of terms, and a ridge."""

import copy
from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from wellposed.data.rows import Array
from wellposed.selection.adam import Gradients, Variable
from wellposed.selection.criteria import precision_for
from wellposed.selection.mixture.columns import Batch, Columns
from wellposed.selection.mixture.smooth import Smooth
from wellposed.selection.mixture.summands import Summand
from wellposed.selection.surface import Candidate

# From a batch's covariance, which it overwrites, to a loss and its derivative in each entry.
Criterion = Callable[[Array], tuple[float, Array]]


class Mixture:
    def __init__(self, terms: list[Summand], ridge: float, ridges: tuple[float, float]) -> None:
        self.terms, self._start = terms, float(np.clip(ridge, *ridges))
        self.log_ridge, self._bounds = Variable((), 0.35), np.log(np.array(ridges) / self._start)
        self._usual_error, self._patches = 0.0, 0
        self.least_share = 0.0

    @property
    def ridge(self) -> float:
        return float(self._start * np.exp(self.log_ridge.value))

    def scale_ridge(self, factor: float) -> None:
        self.log_ridge.value[...] = np.clip(self.log_ridge.value + np.log(factor), *self._bounds)

    @property
    def shares(self) -> Array:
        sizes = np.array([term.share * np.exp(term.amplitude.value) for term in self.terms])
        return sizes / sizes.sum()

    @property
    def smooth(self) -> Smooth:
        return next(term for term in self.terms if isinstance(term, Smooth))

    def keeping(self, keeps: Callable[[Summand], bool] = bool) -> "Mixture":
        """A copy with some of the terms. The noise keeps its size beside them."""
        other = copy.deepcopy(self)
        other.terms = [new for old, new in zip(self.terms, other.terms, strict=True) if keeps(old)]
        other.scale_ridge(1 / self.shares[list(map(keeps, self.terms))].sum())
        return other

    def differentiate(self, batch: Batch, criterion: Criterion) -> tuple[float, Callable[[], Gradients]]:
        """The criterion on a batch, and the function that gives its gradients."""
        try:
            return self._differentiate(batch, criterion, precision_for(self.ridge), self.ridge)
        except np.linalg.LinAlgError:  # Cityblock distances are rounded to float32.
            return self._differentiate(batch, criterion, np.float64, self.ridge + 1e-4)

    def _differentiate(
        self, batch: Batch, criterion: Criterion, precision: Any, ridge: float
    ) -> tuple[float, Callable[[], Gradients]]:
        grams, pulls = zip(*(term.gram(batch, precision) for term in self.terms), strict=True)
        shares, noise = self.shares, ridge / batch.weights.clip(1e-6)
        covariance = np.ones(grams[0].shape, precision)  # The intercept has a prior variance of 1.
        scratch = np.empty_like(covariance)
        for share, K in zip(shares.tolist(), grams, strict=True):
            covariance += np.multiply(K, share, out=scratch, dtype=precision)
        covariance.flat[:: len(noise) + 1] += noise
        value, G = criterion(covariance)

        def pull() -> Gradients:
            gradients: Gradients = {self.log_ridge: G.diagonal() @ noise}
            by_log = shares * [np.vdot(G, K) for K in grams]
            for term, share, own, pull in zip(self.terms, shares.tolist(), by_log, pulls, strict=True):
                gradients[term.amplitude] = own - share * by_log.sum()
                gradients |= pull(np.multiply(G, share, out=scratch))
            return gradients

        return value, pull

    def usual_error(self, latest: float) -> float:
        """A running mean of the errors on patches, which now includes the latest."""
        self._patches += 1
        self._usual_error += (latest - self._usual_error) / min(self._patches, 10)
        return self._usual_error + 1e-12

    def step(self, gradients: list[Gradients], cooling: float, prior_share: float) -> None:
        """Along the sum of some batches' gradients."""
        for variable in gradients[0]:
            variable.step(sum(each[variable] for each in gradients), cooling, prior_share)
        self.scale_ridge(1.0)
        for term, share in zip(self.terms, self.shares, strict=True):
            term.amplitude.value += np.log(max(1, self.least_share / share))

    def coordinates(self, batch: Batch, rng: np.random.Generator) -> Array:
        """Rows × coordinates, where near rows are alike under every term. Each level has a random place."""
        places = [rng.standard_normal(int(codes.max()) + 1)[codes.astype(int)] for codes in batch.levels]
        levels = np.reshape(places, batch.levels.shape)
        pairs = zip(self.terms, self.shares, strict=True)
        parts = [np.sqrt(share) * term.coordinates(batch, levels) for term, share in pairs]
        return np.vstack([*parts, np.zeros(len(batch.Y))], dtype=np.float32).T.copy()

    def candidate(self, columns: Columns) -> Candidate:
        pairs = zip(self.terms, self.shares.tolist(), strict=True)
        return Candidate(reduce(add, (term.kernel(columns, share) for term, share in pairs)), self.ridge)

    def __str__(self) -> str:
        pairs = zip(self.terms, self.shares, strict=True)
        return " + ".join(f"{share:.2g} {term}" for term, share in pairs)
