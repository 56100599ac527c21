"""Learning a kernel's lengths, its linear map and the ridge by gradient descent on small exact fits."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.spatial.distance import pdist, squareform

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array
from wellposed.selection.criteria import leave_one_out, marginal_likelihood

# What is learned: one factor on all the lengths, a length for each feature, or a linear map as well.
Freedom = Literal["common", "each", "map"]

# Up to here, every step sees all the rows.
FEW_ROWS = 1000
_PATCH_ROWS = 400
_PATCHES_AT_ONCE = 10
_STEPS = {"common": 60, "each": 300, "map": 500}
_EVALUATIONS = {"common": 8, "each": 20, "map": 20}
# Farther apart than this, kernel values are nil, and would slow the arithmetic as subnormal numbers.
_FARTHEST = {"sqeuclidean": 150.0, "cityblock": 30.0}


class Candidate(NamedTuple):
    kernel: Any
    ridge: float  # The penalty times the number of rows, which changes little as rows are added.
    freedom: Freedom = "common"

    def stretched(self, factor: float | Array) -> "Candidate":
        lengths = self.kernel.length_scale * factor
        return self._replace(kernel=dataclasses.replace(self.kernel, length_scale=lengths))


@dataclasses.dataclass
class Descent:
    sample: Dataset  # In memory, with standardised targets, and centred if dense.
    ridges: tuple[float, float]  # The least and the most.
    density: float  # The share of the rows that is about as dense as the final fit can resolve.
    rng: np.random.Generator
    deadline: float

    def refine(self, start: Candidate, effort: float = 1.0) -> Candidate:
        """A better candidate of the same family and freedom."""
        surface = _Surface(start, self.sample, self.ridges)
        if self.sample.n_rows <= FEW_ROWS:
            theta = self._on_all_rows(surface, max(6, round(effort * _EVALUATIONS[start.freedom])))
        else:
            steps = effort * _STEPS[start.freedom] * np.clip(self.sample.n_rows / 10_000, 0.25, 1)
            theta = self._on_patches(surface, max(30, round(steps)))
        # Rounding keeps the last digits of the data from showing in the choice.
        return surface.candidate(theta.round(3))

    def _on_all_rows(self, surface: "_Surface", evaluations: int) -> Array:
        """Maximise the marginal likelihood, with a prior that holds the features' lengths together."""
        precision, rows = surface.by_kind(0.1, 0.02, 0.5, 20.0), np.arange(self.sample.n_rows)
        # The first step of L-BFGS has length 1 in these units.
        unit = surface.by_kind(0.7, 2.0, 1.0, 0.3)
        seen = [(np.inf, np.zeros(surface.size))]

        def objective(scaled: Array) -> tuple[float, Array]:
            if len(seen) > evaluations or time.monotonic() > self.deadline:
                raise TimeoutError
            theta = scaled * unit
            value, gradient = surface.at(theta, rows, partial(marginal_likelihood, Y=self.sample.Y))
            seen.append((value + precision @ theta**2 / 2, theta))
            return seen[-1][0], (gradient + precision * theta) * unit

        bounds = np.column_stack(surface.bounds) / unit[:, None]
        with suppress(TimeoutError, np.linalg.LinAlgError):
            first = abs(objective(np.zeros(surface.size))[1]).max() + 1e-9
            minimize(
                lambda scaled: tuple(part / first for part in objective(scaled)),
                np.zeros(surface.size),
                jac=True,
                method="L-BFGS-B",
                bounds=bounds,
                options={"gtol": 0.3 / first, "ftol": 1e-4 / first},
            )
        return min(seen, key=lambda pair: pair[0])[1]

    def _on_patches(self, surface: "_Surface", steps: int) -> Array:
        """Minimise the leave-one-out error by Adam, on a new patch of neighbouring rows at each step."""
        theta, mean, square = np.zeros((3, surface.size))
        d, weights = self.sample.n_features, self.sample.row_weights()
        # Noise adds up over many parameters, so each takes smaller steps.
        rate = 0.1 * surface.by_kind(1, 1, min(1, (32 / d) ** 0.5), min(d**-0.5, 5 / d))
        usual, patches = 0.0, self._patches(lambda: surface.points(theta, slice(None), np.float32)[1])
        for step, rows in zip(range(1, steps + 1), patches, strict=False):
            if time.monotonic() > self.deadline:
                break
            criterion = partial(leave_one_out, Y=self.sample.Y[rows], weights=weights[rows])
            try:
                value, gradient = surface.at(theta, rows, criterion)
            except np.linalg.LinAlgError:
                break
            usual += (value - usual) / min(step, 10)
            gradient /= usual + 1e-12
            mean += 0.1 * (gradient - mean)
            square += 0.02 * (gradient**2 - square)
            direction = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.98**step)) + 1e-7)
            theta[:] = np.clip(theta - rate * min(1, 2.02 - 2 * step / steps) * direction, *surface.bounds)
        return theta

    def _patches(self, embedded: Callable[[], Array]) -> Iterator[Array]:
        """Neighbours show how the fit behaves at its real density, which rows drawn at random do not."""
        n = self.sample.n_rows
        reach = min(n, round(_PATCH_ROWS / self.density))
        while sparse.issparse(self.sample.X):
            yield np.sort(self.rng.choice(n, _PATCH_ROWS, replace=False))
        while True:
            points = embedded()
            count = _PATCHES_AT_ONCE * (1 + points.shape[1] // 128)
            distances = (
                np.einsum("ij,ij->i", points, points)
                - 2 * points[self.rng.integers(n, size=count)] @ points.T
            )
            for row in distances:
                near = np.sort(np.argpartition(row, reach - 1)[:reach])
                yield self.rng.choice(near, _PATCH_ROWS, replace=False)


class _Surface:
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

    def by_kind(self, *values: float) -> Array:
        return np.repeat(np.array(values, dtype=float), self._counts)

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
        scaled = (
            np.divide(self.X[rows], np.asarray(kernel.length_scale)).clip(-1e4, 1e4).astype(dtype, copy=False)
        )
        mixing = kernel.linear_map
        return scaled, scaled if mixing is None else scaled @ mixing.astype(dtype), mixing

    def at(
        self, theta: Array, rows: Array, criterion: Callable[[Array], tuple[float, Array]]
    ) -> tuple[float, Array]:
        cityblock, ridge = self.kernel.statistic == "cityblock", self.ridge * np.exp(theta[1])
        power = 1 if cityblock else 2
        if self.start.freedom == "common":
            statistic = self._measure(rows) * np.exp(power * theta[0])
        else:
            scaled, points, mixing = self.points(theta, rows)
            points = points - np.median(points, axis=0)
            statistic = squareform(pdist(points, "cityblock")) if cityblock else _squared_distances(points)
        np.minimum(statistic, _FARTHEST[self.kernel.statistic], out=statistic)
        covariance = self.kernel.formula(statistic, np)
        covariance += 1.0  # A prior on the intercept.
        covariance.flat[:: len(rows) + 1] += ridge * self.noise[rows]
        value, derivative = criterion(covariance)
        by_ridge = ridge * derivative.diagonal() @ self.noise[rows]
        derivative *= self.kernel.formula.slope(statistic, np)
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
