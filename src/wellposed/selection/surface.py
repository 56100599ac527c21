"""A criterion of fit as a smooth function of a kernel's lengths, its linear map and the ridge."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.spatial.distance import pdist, squareform

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, slices

# What is learned: one factor on all the lengths, a length for each feature, or a linear map as well.
Freedom = Literal["common", "each", "map"]

# Farther apart than this, kernel values are nil, and would slow the arithmetic as subnormal numbers.
_FARTHEST = {"sqeuclidean": 150.0, "cityblock": 30.0}
_STRIP_ENTRIES = 2**13


class Candidate(NamedTuple):
    kernel: Any
    ridge: float  # The penalty times the number of rows, which changes little as rows are added.
    freedom: Freedom = "common"

    def __str__(self) -> str:
        shape = "".join(
            f"({name}={getattr(self.kernel, name)})" for name in ("nu", "p") if hasattr(self.kernel, name)
        )
        learned = {"common": "", "each": " with a length per feature", "map": " with a linear map"}
        return type(self.kernel).__name__ + shape + learned[self.freedom]

    def stretched(self, factor: float | Array) -> "Candidate":
        lengths = self.kernel.length_scale * factor
        return self._replace(kernel=dataclasses.replace(self.kernel, length_scale=lengths))


class Surface:
    """A criterion as a function of θ, which is zero at the start.

    θ holds the logarithms of factors on 1/length and on the ridge, then those for each feature, and then
    what is added to the linear map.
    """

    def __init__(self, start: Candidate, sample: Dataset, ridges: tuple[float, float]) -> None:
        self.start, self.kernel, self.X = start, start.kernel, sample.X
        self.noise, d = 1 / sample.row_weights().clip(1e-6), sample.n_features
        self._counts = [1, 1, d * (start.freedom != "common"), d * d * (start.freedom == "map")]
        self.size, self.ridge = sum(self._counts), float(np.clip(start.ridge, *ridges))
        lowest, highest = np.log(np.array(ridges) / self.ridge)
        self.bounds = self.by_kind(-5, lowest, -7, -9), self.by_kind(5, highest, 7, 9)
        self._measured: tuple[Array | None, Array] = None, np.empty(0)

    def by_kind(self, common: float, ridge: float, each: float, mixing: float) -> Array:
        """A vector like θ, with one value for each kind of entry."""
        return np.repeat(np.array([common, ridge, each, mixing], dtype=float), self._counts)

    def candidate(self, theta: Array) -> Candidate:
        _, _, each, added = np.split(theta, np.cumsum(self._counts[:-1]))
        lengths = self.kernel.length_scale / np.exp(theta[0] + each if len(each) else theta[0])
        mixing = self.kernel.linear_map
        if len(added):
            mixing = (np.eye(len(each)) if mixing is None else mixing) + added.reshape(len(each), -1)
        lengths = lengths if np.ndim(lengths) else float(lengths)
        kernel = dataclasses.replace(self.kernel, length_scale=lengths, linear_map=mixing)
        return self.start._replace(kernel=kernel, ridge=float(self.ridge * np.exp(theta[1])))

    def points(self, theta: Array, rows: Array | slice, dtype: Any = float) -> tuple[Array, Array, Any]:
        """Some rows before and after the linear map, and the map."""
        kernel = self.candidate(theta).kernel
        scaled = np.divide(self.X[rows], np.asarray(kernel.length_scale))
        scaled = scaled.clip(-1e4, 1e4).astype(dtype, copy=False)
        mixing = kernel.linear_map
        return scaled, scaled if mixing is None else scaled @ mixing.astype(dtype), mixing

    def at(
        self, theta: Array, rows: Array, criterion: Callable[[Array], tuple[float, Array]]
    ) -> tuple[float, Array]:
        """The criterion on some rows, and its gradient in θ."""
        cityblock, ridge = self.kernel.statistic == "cityblock", self.ridge * np.exp(theta[1])
        power = 1 if cityblock else 2
        if self.start.freedom == "common":
            statistic = self._measure(rows) * np.exp(power * theta[0])
        else:
            scaled, points, mixing = self.points(theta, rows)
            points = points - np.median(points, axis=0)
            statistic = squareform(pdist(points, "cityblock")) if cityblock else _squared_distances(points)
        np.minimum(statistic, _FARTHEST[self.kernel.statistic], out=statistic)
        covariance, formula = np.empty_like(statistic), self.kernel.formula
        # In strips, the formula's temporaries stay in the cache.
        strips = slices(len(rows), 1 + _STRIP_ENTRIES // len(rows))
        for strip in strips:
            covariance[strip] = formula(statistic[strip], np) + 1.0  # The 1 is a prior on the intercept.
        covariance.flat[:: len(rows) + 1] += ridge * self.noise[rows]
        value, derivative = criterion(covariance)
        by_ridge = ridge * derivative.diagonal() @ self.noise[rows]
        for strip in strips:
            derivative[strip] *= formula.slope(statistic[strip], np)
        gradient = [[power * np.vdot(derivative, statistic), by_ridge]]
        if self.start.freedom != "common" and cityblock:
            pairs = 2 * squareform(derivative, checks=False)
            gradient.append([pairs @ pdist(column[:, None], "cityblock") for column in points.T])
        elif self.start.freedom != "common":
            derivative[(statistic == 0) | (statistic == _FARTHEST["sqeuclidean"])] = 0
            by_point = 4 * (derivative.sum(axis=1)[:, None] * points - derivative @ points)
            gradient.append(np.sum(scaled * (by_point if mixing is None else by_point @ mixing.T), axis=0))
            if self.start.freedom == "map":
                gradient.append((scaled.T @ by_point).ravel())
        return value, np.concatenate(gradient)

    def _measure(self, rows: Array) -> Array:
        if self._measured[0] is not rows:
            anchors = self.kernel.anchor(self.X[rows])
            self._measured = rows, anchors.measure(anchors.points)
        return self._measured[1]


def _squared_distances(points: Array) -> Array:
    norms, ones = np.einsum("ij,ij->i", points, points), np.ones(len(points))
    # Taking off the rounding error makes the distance between copies exactly zero.
    norms *= 1 - 1e-14
    squares = np.column_stack([-2 * points, norms, ones]) @ np.column_stack([points, ones, norms]).T
    return np.maximum(squares, 0, out=squares)
