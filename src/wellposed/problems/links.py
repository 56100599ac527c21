"""What a pass over K does with each row under a smooth loss. These are objects so that they can be pickled.

Each takes K V and the targets, and gives the rows to pull back and the terms to sum: see `engines.base.Link`.
"""

from dataclasses import dataclass

import numpy as np

from wellposed.data.rows import Array
from wellposed.losses import Loss

# The share of its slope that a row is expected to keep, if no earlier step says better.
KEPT_SLOPE = 0.9


@dataclass
class _Link:
    """For float32's sake, K multiplies columns that were divided by `sizes`, and pulls back in `unit`s."""

    loss: Loss
    sizes: Array
    intercepts: Array
    unit: Array

    def values(self, products: Array) -> Array:
        return products * self.sizes + self.intercepts


class Gradient(_Link):
    """Pulls back the slopes. Sums the losses, the squared slopes and the curvatures."""

    def __call__(self, products: Array, Y: Array) -> tuple[Array, Array]:
        F, loss = self.values(products), self.loss
        slopes, losses = loss.slope(F, Y), loss.value(F, Y)
        terms = (row_sums(terms, losses.shape[1]) for terms in (slopes**2, loss.curvature(F, Y)))
        return slopes / self.unit, np.hstack([losses, *terms])


class KeptHessian(_Link):
    """Takes a direction's values, and the rows' Hessians in place of the targets."""

    def __call__(self, products: Array, hessians: Array) -> tuple[Array, Array]:
        return self.loss.hessians_times(hessians, self.values(products)) / self.unit, np.zeros(
            (len(products), 1)
        )


class FreshHessian(_Link):
    """Takes the values of a function and of a direction side by side, so that nothing is kept per row."""

    def __call__(self, products: Array, Y: Array) -> tuple[Array, Array]:
        F, V = np.hsplit(self.values(products), 2)
        hessians = self.loss.hessians(F, plain_curvature(self.loss, F, Y))
        return self.loss.hessians_times(hessians, V) / self.unit, np.zeros((len(F), 1))


@dataclass
class Line(_Link):
    """Takes a function and a direction side by side. Sums the loss's derivative at some steps along it."""

    steps: Array  # A column for each independent part of the problem.

    def __call__(self, products: Array, Y: Array) -> tuple[Array, Array]:
        F, V = (np.asfortranarray(half) for half in np.hsplit(self.values(products), 2))
        Y = np.asfortranarray(Y)
        slopes = [row_sums(self.loss.slope(F + step * V, Y) * V, len(step)) for step in self.steps]
        return np.zeros_like(F), np.hstack(slopes)


def plain_curvature(loss: Loss, F: Array, Y: Array) -> Array:
    """The curvature for a step, with nothing kept from the last one."""
    return loss.step_curvature(F, Y, KEPT_SLOPE * loss.slope(F, Y))


def row_sums(terms: Array, n_parts: int) -> Array:
    """Terms with a column for each output, added up if the outputs form a single part."""
    return terms if terms.shape[1] == n_parts else np.einsum("ij->i", terms)[:, None]
