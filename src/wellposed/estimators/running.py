"""A summary of all the rows so far, with the sample that lets its kernel and centres follow them."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.reservoir import Reservoir
from wellposed.data.rows import Points
from wellposed.engines.base import Engine
from wellposed.kernels import Kernel
from wellposed.parameters import named_rng
from wellposed.problems.features import FeatureMap
from wellposed.problems.summary import Carrier, Summary
from wellposed.selection.request import ALL_ROWS, Request
from wellposed.selection.unsupervised import center_count, chosen_centers, scaled_kernel

USUAL_CENTERS = 1024
SAMPLE_ROWS = 4096
# A mean projection error below this share of k(x, x) is no reason to move the centres.
_NEGLIGIBLE = 1e-6


@dataclass(eq=False, repr=False)
class RunningSummary:
    """It never changes: more rows give a new one."""

    kernel: Kernel
    centers: Points
    summary: Summary
    sample: Reservoir
    n_rows: int
    diagonal: float  # The weighted sum of k(x, x).
    first_error: float = 0.0  # The mean projection error when the centres were chosen.

    @classmethod
    def start(
        cls, request: Request, data: Dataset, engine: Engine, rounding: float = 0.0
    ) -> "RunningSummary":
        """`rounding` is the error that the covariance may have, as a share of k(x, x)."""
        sample = Reservoir.of(data, _sample_size(request), named_rng(request.seed, "sample"))
        running = cls._of(_choose(request, sample.dataset(), engine), data, sample, rounding)
        return dataclasses.replace(running, first_error=running.error)

    @classmethod
    def _of(cls, features: FeatureMap, data: Dataset, sample: Reservoir, rounding: float) -> "RunningSummary":
        diagonal = _diagonal(features.kernel, sample)
        summary = Summary.of(data, features.basis, True, rounding * diagonal / _weight(sample))
        return cls(features.kernel, features.centers, summary, sample, data.n_rows, diagonal)

    def features(self, engine: Engine) -> FeatureMap:
        return FeatureMap(self.kernel, self.centers, engine, kept=self.summary.kept)

    @property
    def error(self) -> float:
        """The mean squared distance of the rows from the span of the centres."""
        return self.summary.projection_error(self.diagonal / self.summary.weight)

    def with_rows(
        self, request: Request, data: Dataset, engine: Engine, rounding: float = 0.0
    ) -> "RunningSummary":
        """One more batch. If the rows have left the centres behind, what is "auto" is chosen again."""
        features, size = self.features(engine), _sample_size(request)
        batch = Reservoir.of(data, size, named_rng(request.seed, f"sample after {self.n_rows}"))
        joined = self.joined(self._of(features, data, batch, rounding), size, engine)
        negligible = _NEGLIGIBLE * joined.diagonal / joined.summary.weight
        if request.given_points is not None or joined.error <= 2 * self.first_error + negligible:
            return joined
        moved, older = _choose(request, joined.sample.dataset(), engine), self.sample.dataset()
        if older.n_rows == self.n_rows:
            summary = Summary.of(older, moved.basis, True)
        else:
            like = features.model(np.zeros((features.size, data.n_outputs)), np.zeros(data.n_outputs))
            penalty, share = max(self.error / older.n_rows, negligible), older.n_rows / self.n_rows
            carrier = Carrier(self.summary, like, features.basis, penalty, True, older, share)
            summary = carrier.to(moved.kernel, moved.basis, engine)
        summary += Summary.of(data, moved.basis, True)
        diagonal = summary.weight * _diagonal(moved.kernel, joined.sample) / _weight(joined.sample)
        running = RunningSummary(moved.kernel, moved.centers, summary, joined.sample, joined.n_rows, diagonal)
        return dataclasses.replace(running, first_error=running.error)

    def without_targets(self) -> "RunningSummary":
        cross = np.zeros((len(self.summary.kept), 1))
        summary = dataclasses.replace(self.summary, target_mean=np.zeros(1), cross=cross)
        sample = dataclasses.replace(self.sample, Y=np.zeros((len(self.sample), 1)))
        return dataclasses.replace(self, summary=summary, sample=sample)

    def joined(self, other: "RunningSummary", size: int, engine: Engine) -> "RunningSummary":
        """With the rows of another that has the same kernel and centres, and a sample of `size` at most."""
        summary = other.summary
        if not np.array_equal(summary.kept, self.summary.kept):  # Another machine's rounding can do that.
            theirs = other.features(engine)
            change = self.features(engine).project(other.centers, theirs.coefficients(np.eye(theirs.size)))
            summary = summary.mapped(change, self.summary.kept)
        # Both samples must be cut at the higher threshold, which is that of the first in a sum.
        first, second = sorted([self.sample, other.sample], key=lambda sample: -sample.threshold)
        return dataclasses.replace(
            self,
            summary=self.summary + summary,
            sample=(first + second).thinned(size),
            n_rows=self.n_rows + other.n_rows,
            diagonal=self.diagonal + other.diagonal,
        )


def _choose(request: Request, sample: Dataset, engine: Engine) -> FeatureMap:
    kernel = scaled_kernel(request, sample)
    return FeatureMap(kernel, chosen_centers(request, kernel, sample, engine, USUAL_CENTERS), engine)


def _sample_size(request: Request) -> int:
    if (count := center_count(request, USUAL_CENTERS)) == ALL_ROWS:
        raise ValueError("A summary has a fixed size, so centers cannot be 'all'. Give a number, or points.")
    return max(SAMPLE_ROWS, 4 * count)


def _weight(sample: Reservoir) -> float:
    return float(sample.dataset().moments.total_weight)


def _diagonal(kernel: Kernel, sample: Reservoir) -> float:
    return float(kernel.diagonal(sample.X) @ sample.dataset().row_weights())
