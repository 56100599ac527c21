"""What the losses that grow only linearly share: statistics that wild targets cannot move."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array
from wellposed.losses.base import Loss
from wellposed.parameters import check_positive, given

# The median of |z|, for a standard normal z.
_NORMAL_MEDIAN = 0.6745
# Pseudo-targets lie within this many standard deviations of the median, or of a pilot fit.
_CLIP_AT_MEDIAN, _CLIP_AT_PILOT = 6.0, 3.0
_QUANTILE_ROWS = 2**15
# A row on a straight stretch that is expected to stay there keeps a little curvature, to bound the steps.
MOST_AGREEMENT = 0.99


def quantiles(values: Array, weights: Array, level: float) -> Array:
    """Each column's weighted quantile. `weights` has one column, or as many as `values`."""
    order = np.argsort(values, axis=0)
    passed = np.take_along_axis(np.broadcast_to(weights, values.shape), order, axis=0).cumsum(axis=0)
    columns = np.arange(values.shape[1])
    return values[order[np.argmax(passed >= level * passed[-1], axis=0), columns], columns]


def target_quantiles(data: Dataset, level: float) -> Array:
    """Each output's weighted quantile, from a sample if there are many rows."""
    sample = Dataset(data.Y, data.Y, data.weights).sample(_QUANTILE_ROWS, np.random.default_rng(0))
    return quantiles(sample.targets(), sample.row_weights()[:, None], level)


def spread(residuals: Array, weights: Array) -> Array:
    """Each column's standard deviation about zero, from the median size of its nonzero residuals."""
    sizes = abs(residuals)
    median = quantiles(sizes, weights[:, None] * (sizes > 0), 0.5)
    return median / _NORMAL_MEDIAN


@dataclass(eq=False, repr=False)
class RobustLoss(Loss):
    """A loss of the residual y − f that is curved within some width of zero, and straight beyond it."""

    # The parameter that holds the width, and its automatic value in standard deviations of the noise.
    width_name: ClassVar[str]
    auto_width: ClassVar[float]

    @property
    def width(self) -> Any:
        return getattr(self, self.width_name)

    def check(self) -> None:
        for width in [] if self.needs_pilot else np.ravel(self.width).tolist():
            check_positive(self.width_name, width)

    def check_targets(self, data: Dataset) -> None:
        if np.shape(self.width) not in ((), (data.n_outputs,)):
            raise ValueError(
                f"{self.width_name} has shape {np.shape(self.width)}, but y has {data.n_outputs} outputs."
            )

    def pseudo_targets(self, data: Dataset, F: Array | None = None) -> Array:
        """The targets, with the wild ones pulled in."""
        center, clip = (target_quantiles(data, 0.5), _CLIP_AT_MEDIAN) if F is None else (F, _CLIP_AT_PILOT)
        Y, weights = data.targets(), data.row_weights()
        center = center + quantiles(Y - center, weights[:, None], 0.5)
        reach = clip * spread(Y - center, weights)
        return Y.clip(center - reach, center + reach)

    def residuals(self, data: Dataset, F: Array) -> Array:
        return self.pseudo_targets(data, F) - F

    @property
    def needs_pilot(self) -> bool:
        return given(self.width) is None

    def with_widths(self, data: Dataset, F: Array) -> Self:
        if not self.needs_pilot:
            return self
        Y, weights = data.targets(), data.row_weights()
        noise = spread(Y - F - quantiles(Y - F, weights[:, None], 0.5), weights)
        # A pilot may fit most rows exactly, as when most targets are zero. The width must stay usable.
        least = 1e-3 * spread(Y - target_quantiles(data, 0.5), weights)
        sizes = abs(Y).max(axis=0)
        noise = np.where(least > 0, np.maximum(noise, least), 1e-6 * np.where(sizes > 0, sizes, 1.0))
        changes: dict[str, Any] = {self.width_name: self.auto_width * noise}
        return replace(self, **changes)
