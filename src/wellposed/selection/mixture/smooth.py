"""The smooth term of the default kernel, which is the whole of a kernel that is asked for by name."""

import math
from typing import Any

import numpy as np

from wellposed import kernels
from wellposed.data.rows import Array
from wellposed.kernels import FormulaKernel, Kernel
from wellposed.kernels.expressions import Atom
from wellposed.kernels.programs import QUICK_NUMPY, program_for
from wellposed.selection.adam import Gradients, Variable
from wellposed.selection.mixture.columns import Batch, Columns
from wellposed.selection.mixture.distances import Cityblock, pull_squares, squared_distances
from wellposed.selection.mixture.parameters import Scales, Warp
from wellposed.selection.mixture.summands import Gram, Summand, decay, product

# The warp carries on for this many widths of a column, so that a far point stays far.
_REACH = 1e3
# Closer rows are taken to coincide, where a cusp has no slope.
_COINCIDENT = 1e-10


class Smooth(Summand):
    """A `family` of the distance between warped and mapped numbers, times factors for cycles and levels."""

    def __init__(self, columns: Columns, share: float, family: FormulaKernel) -> None:
        super().__init__(share)
        self.family, self.warp = family, Warp.of_values(columns)
        counts = [len(columns.numbers), len(columns.cycles), len(columns.levels)]
        self.scales = Scales(np.full(sum(counts), (2 * sum(counts)) ** -0.5), 0.12, 0.5)
        self._edges = np.cumsum(counts[:2])
        self.mixing: Variable | None = None  # Added to the identity, it is the linear map.

    def straighten(self, columns: Columns, lengths: Any = None) -> None:
        """Give up the warp. `lengths` are new ones to start from, in the numbers' own units."""
        self.warp.straighten(columns)
        if lengths is not None:
            self.scales.start[: self._edges[0]] = self._units(columns) / lengths

    def allow_map(self) -> None:
        d = self._edges[0]
        self.mixing = Variable((d, d), 0.1 * min(d**-0.5, 5 / d), 5.0 * max(d, 4))

    def coordinates(self, batch: Batch, levels: Array) -> Array:
        by_level = self.scales.value[self._edges[1] :, None]
        return np.vstack([self._points(batch)[1], self._circles(batch), levels * by_level])

    def gram(self, batch: Batch, precision: Any) -> Gram:
        numbers, cycles, levels = np.split(self.scales.value, self._edges)
        (scaled, points), circles = self._points(batch), self._circles(batch)
        points = points - points.mean(axis=1, keepdims=True)
        squares = squared_distances(points, precision)
        K, slope = self._formula_and_slope(squares)
        mismatches = Cityblock(batch, points[:0], levels**2)
        if len(levels):
            factor = decay(mismatches.values().astype(precision, copy=False))
            K, slope = K * factor, slope * factor
        if len(cycles):
            factor = decay(squared_distances(circles / math.sqrt(2), precision))
            K, slope = K * factor, slope * factor

        def pull(G: Array) -> Gradients:
            W = G * slope
            np.fill_diagonal(W, 0)
            if self.family.has_cusp:
                W[squares < _COINCIDENT] = 0
            by_point, gradients = pull_squares(points, W), {}
            if self.mixing is not None:
                gradients[self.mixing] = scaled @ by_point.T
                by_point = by_point + self.mixing.value @ by_point
            by_log = [np.sum(by_point * scaled, axis=1)]
            G *= K
            if len(cycles):
                by_log.append(
                    -np.sum((circles * pull_squares(circles, G)).reshape(2, -1, len(G)), (0, 2)) / 2
                )
            if len(levels):
                by_log.append(-2 * levels**2 * mismatches.gradients(G)[1])
            gradients |= self.warp.pull(batch, by_point * numbers[:, None])
            return gradients | self.scales.pull(np.concatenate(by_log))

        return K, pull

    def kernel(self, columns: Columns, amplitude: float) -> Kernel:
        numbers, cycles, levels = np.split(1 / self.scales.value, self._edges)
        parts: list[Kernel] = []
        if len(numbers):
            straight = self.warp.is_straight
            term = self.family.replace(
                length_scale=numbers * self._units(columns) if straight else numbers,
                linear_map=None if self.mixing is None else np.eye(len(numbers)) + self.mixing.value,
                columns=None if len(numbers) == columns.n_features else columns.numbers,
                warp=None if straight else self.warp.lines(columns, _REACH),
            )
            parts.append(term)
        if len(cycles):
            parts.append(kernels.Periodic(cycles, columns.periods, columns=columns.cycles))
        if len(levels):
            parts.append(kernels.Categorical(levels**2, columns=columns.levels))
        return product(amplitude, parts)

    def __str__(self) -> str:
        name = type(self.family).__name__ + (f" {self.family.nu}" if hasattr(self.family, "nu") else "")
        return "warped " * (not self.warp.is_straight) + name

    def _units(self, columns: Columns) -> Array:
        """The change in each number that moves a straight warp by 1."""
        return np.ptp(columns.knots, axis=1) / self.warp.rises.sum(axis=1)

    def _points(self, batch: Batch) -> tuple[Array, Array]:
        """The warped and scaled numbers, before and after the map."""
        scaled = self.warp(batch) * self.scales.value[: self._edges[0], None]
        return scaled, scaled if self.mixing is None else scaled + self.mixing.value.T @ scaled

    def _circles(self, batch: Batch) -> Array:
        radii = self.scales.value[slice(*self._edges), None]
        return np.vstack([radii * np.cos(batch.angles), radii * np.sin(batch.angles)])

    def _formula_and_slope(self, squares: Array) -> list[Array]:
        s = Atom("statistic", 0)
        formula = self.family.formula(s.raised())
        return program_for(formula, formula.derivative(s)).run([squares], [], QUICK_NUMPY)
