"""The terms of the default kernel while they are learned. Each has k(x, x) of about 1."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import reduce
from operator import add, mul
from typing import Any

import numpy as np

from wellposed import kernels
from wellposed.data.rows import Array
from wellposed.kernels import Kernel
from wellposed.selection.adam import Gradients, Variable
from wellposed.selection.mixture.columns import Batch, Columns
from wellposed.selection.mixture.distances import Cityblock
from wellposed.selection.mixture.parameters import Scales, Warp

# A batch's kernel matrix K, and the function from G, which it overwrites, to the gradients of Σ Gᵢₖ Kᵢₖ.
Gram = tuple[Array, Callable[[Array], Gradients]]
# Exponents are cut here, since underflow makes arithmetic slow.
_FAR = 25.0
# How far beyond the data the trend carries on, in widths of a column.
_TREND_REACH = 3.0
# The same for the swings of a time. Where a warp is level, a forecast is as sure as at the last row.
_SWING_REACH = 1.0


class Summand(ABC):
    scales: Scales
    warp: Warp

    def __init__(self, share: float) -> None:
        self.share, self.amplitude = share, Variable((), 0.25, 0.02)

    @abstractmethod
    def gram(self, batch: Batch, precision: Any) -> Gram: ...

    @abstractmethod
    def kernel(self, columns: Columns, amplitude: float) -> Kernel:
        """The term as it is now, as an ordinary kernel."""

    def coordinates(self, batch: Batch, levels: Array) -> Array:
        """Columns × rows, in which the term varies over distances of about 1. `levels` are random numbers."""
        return levels[:0]

    def __str__(self) -> str:
        return type(self).__name__.lower()


class _OnRanks(Summand):
    """A function of the weighted sum of the distances in warped rank, and of the levels that differ."""

    def __init__(self, columns: Columns, share: float) -> None:
        super().__init__(share)
        self.scales = Scales(np.full(columns.width, 2 / columns.width), 0.25, 0.15)
        self.warp = Warp.of_ranks(columns)

    @property
    def weights(self) -> Array:
        return self.scales.value

    def coordinates(self, batch: Batch, levels: Array) -> Array:
        return np.vstack([self.warp(batch), levels / 2]) * np.sqrt(self.weights)[:, None]

    def _lines(self, columns: Columns) -> Array:
        """As a kernel's `warp`. A time's line carries on beyond both ends at its mean slope."""
        lines = self.warp.lines(columns)
        if not columns.is_time.any():
            return lines
        steps = np.ptp(lines, axis=2) * _SWING_REACH * columns.is_time[:, None]
        return np.dstack([lines[..., 0] - steps, lines, lines[..., -1] + steps])

    def _distances(self, batch: Batch) -> tuple[Array, Callable[[Array], tuple[Array, Gradients]]]:
        """With the function from G to the gradients in the weights' logarithms and in the warp."""
        by_number, by_level = np.split(self.weights, [len(batch.places)])
        points = self.warp(batch) * by_number[:, None]
        distances = Cityblock(batch, points, by_level)

        def pull(G: Array) -> tuple[Array, Gradients]:
            by_point, by_weight = distances.gradients(G)
            by_log = np.append(np.sum(by_point * points, axis=1), by_weight * by_level)
            return by_log, self.warp.pull(batch, by_point * by_number[:, None])

        return distances.values(), pull


class Effects(_OnRanks):
    """Each column's effect alone."""

    @property
    def weights(self) -> Array:
        return self.scales.value / self.scales.value.sum()

    def gram(self, batch: Batch, precision: Any) -> Gram:
        distances, pull_distances = self._distances(batch)

        def pull(G: Array) -> Gradients:
            by_log, gradients = pull_distances(np.negative(G, out=G))
            return gradients | {self.scales.each: by_log - self.weights * by_log.sum()}

        return np.subtract(1, distances, out=distances), pull

    def kernel(self, columns: Columns, amplitude: float) -> Kernel:
        numbers, levels = np.split(self.weights, [len(columns.numbers)])
        parts = []
        if len(numbers):
            # The farthest distance must be 1. Longer lines thus add a constant, which the intercept absorbs.
            farthest = np.sum(numbers * (1 + 2 * _SWING_REACH * columns.is_time))
            part = kernels.Additive(farthest / numbers, columns=columns.numbers, warp=self._lines(columns))
            parts.append(float(amplitude * farthest) * part)
        if len(levels):
            effects = kernels.AdditiveCategorical(levels.sum() / levels, columns=columns.levels)
            parts.append(float(amplitude * levels.sum()) * effects)
        return reduce(add, parts)


class Interactions(_OnRanks):
    """Rough along each axis but not across them, like a forest of trees."""

    @classmethod
    def around(cls, effects: Effects, columns: Columns, decay: float) -> "Interactions":
        """exp(−decay · s) / decay in place of the effects' 1 − s. The two agree between near rows."""
        term = cls(columns, effects.share / decay)
        term.amplitude, term.warp, term.scales.start = (
            effects.amplitude,
            effects.warp,
            decay * effects.weights,
        )
        return term

    def gram(self, batch: Batch, precision: Any) -> Gram:
        K, pull_distances = self._distances(batch)
        decay(K)

        def pull(G: Array) -> Gradients:
            by_log, gradients = pull_distances(np.negative(np.multiply(G, K, out=G), out=G))
            return gradients | self.scales.pull(by_log)

        return K, pull

    def kernel(self, columns: Columns, amplitude: float) -> Kernel:
        numbers, levels = np.split(1 / self.weights, [len(columns.numbers)])
        parts: list[Kernel] = []
        if len(numbers):
            parts.append(kernels.Laplacian(numbers, 1, columns=columns.numbers, warp=self._lines(columns)))
        if len(levels):
            parts.append(kernels.Categorical(levels, columns=columns.levels))
        return product(amplitude, parts)


class Trend(Summand):
    """Linear in the warped numbers."""

    def __init__(self, columns: Columns, share: float) -> None:
        super().__init__(share)
        self.scales, self.warp = Scales(np.ones(len(columns.numbers)), 0.15, 0.5), Warp.of_values(columns)

    def gram(self, batch: Batch, precision: Any) -> Gram:
        scales = self.scales.value / math.hypot(*self.scales.value)
        points = (self.warp(batch) * scales[:, None]).astype(precision)

        def pull(G: Array) -> Gradients:
            by_point = 2 * points @ G
            by_log = np.sum(by_point * points, axis=1)
            gradients = self.warp.pull(batch, by_point * scales[:, None])
            return gradients | {self.scales.each: by_log - scales**2 * by_log.sum()}

        # NumPy would mirror one triangle of a matrix times its own transpose, which is slower.
        return np.dot(points.T, points.copy()), pull

    def kernel(self, columns: Columns, amplitude: float) -> Kernel:
        lengths = math.hypot(*self.scales.value) / self.scales.value
        lines = self.warp.lines(columns, _TREND_REACH)
        return product(amplitude, [kernels.Linear(lengths, columns=columns.numbers, warp=lines)])


def decay(exponent: Array) -> Array:
    """exp(−exponent), in place."""
    np.negative(np.minimum(exponent, _FAR, out=exponent), out=exponent)
    return np.exp(exponent, out=exponent)


def product(amplitude: float, factors: list[Kernel]) -> Kernel:
    return reduce(mul, factors if amplitude == 1 else [kernels.Constant(amplitude), *factors])
