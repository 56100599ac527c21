"""What a loss is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array
from wellposed.parameters import Parameters


@dataclass(eq=False, repr=False)
class Loss(Parameters, ABC):
    """A convex function of the model's values F, for targets Y. Both are rows × outputs.

    The defaults suit a loss that, like the squared, treats each output alone and predicts its mean.
    """

    # Whether one linear solve minimises it.
    quadratic: ClassVar[bool] = False
    # Whether the outputs are the scores of classes. They then share one loss and one penalty.
    classifies: ClassVar[bool] = False
    # What the mean of `errors` is called.
    error_name: ClassVar[str]

    @abstractmethod
    def value(self, F: Array, Y: Array) -> Array:
        """The losses, which are never negative: rows × outputs, or rows × 1 if it classifies."""

    @abstractmethod
    def slope(self, F: Array, Y: Array) -> Array:
        """The first derivative by each entry of F."""

    @abstractmethod
    def curvature(self, F: Array, Y: Array) -> Array:
        """The second derivative by each entry of F."""

    def step_curvature(self, F: Array, Y: Array, expected: Array) -> Array:
        """The curvature for a Newton step, where each slope is `expected` to end near the given value.

        A loss whose curvature changes fast does better with a mean over the way there. This is the
        primal-dual method of Chan, Golub and Mulet (1999).
        """
        return self.curvature(F, Y)

    def hessians(self, F: Array, curvatures: Array) -> Array:
        """Each row's Hessian, as the rows × outputs numbers that `hessians_times` needs."""
        return curvatures

    def hessians_times(self, hessians: Array, V: Array) -> Array:
        """Each row's Hessian times its row of V."""
        return hessians * V

    def errors(self, F: Array, Y: Array) -> Array:
        """The losses by which held-out rows compare models, in the shape of `value`."""
        return self.value(F, Y)

    def predictions(self, F: Array) -> Array:
        """The inverse of the link function."""
        return F

    def link_slope(self, F: Array) -> Array:
        """The derivative of a regressor's `predictions` by F."""
        return np.ones_like(F)

    def noise_scale(self, F: Array) -> Array:
        """How the standard deviation of a target depends on F, up to a constant factor."""
        return np.ones_like(F)

    def residuals(self, data: Dataset, F: Array) -> Array:
        """The errors from which standard deviations are estimated, in units of `noise_scale`."""
        return (data.targets() - self.predictions(F)) / self.noise_scale(F)

    def check_targets(self, data: Dataset) -> None:
        """Raise a ValueError if the loss cannot be fitted to these targets."""

    def constant(self, data: Dataset) -> Array:
        """The best constant value of F, for each output."""
        return data.moments.mean

    def penalty_unit(self, data: Dataset) -> Array:
        """Half the typical curvature near a good fit, for each output.

        A least-squares penalty, multiplied by this, smooths about as much under this loss.
        """
        return np.ones(data.n_outputs)

    def pseudo_targets(self, data: Dataset, F: Array | None = None) -> Array:
        """Targets in the units of F, whose least-squares fit wants much the same kernel as this loss.

        F holds the values of a pilot fit at these rows, if there is one.
        """
        return data.targets()

    @property
    def needs_pilot(self) -> bool:
        """Whether a width is still "auto". Nothing can be fitted until `with_widths` has set it."""
        return False

    def with_widths(self, data: Dataset, F: Array) -> Self:
        """A copy whose "auto" widths suit the residuals of a pilot fit, which has values F at these rows."""
        return self
