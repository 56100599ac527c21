"""All that least squares over fixed centres needs to know of its rows, so that they can be forgotten."""

from dataclasses import dataclass

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array
from wellposed.engines.base import Basis, Engine
from wellposed.problems.model import Model


@dataclass(eq=False, repr=False)
class Summary:
    """Weighted moments of the features in a basis, and of the targets. Means are zero with no intercept."""

    weight: float
    kept: Array  # The basis's centres.
    feature_mean: Array
    target_mean: Array
    covariance: Array
    cross: Array

    @classmethod
    def of(cls, data: Dataset, basis: Basis, centered: bool, allowance: float = 0.0) -> "Summary":
        matrix, mean, cross = basis.covariance(data, np.float64, centered=centered, allowance=allowance)
        weight, target_mean, _ = data.moments
        return cls(float(weight), basis.kept, mean, target_mean * centered, matrix.dense(), cross)

    @classmethod
    def imitating(
        cls, model: Model, weight: float, penalty: Array, basis: Basis, engine: Engine, centered: bool
    ) -> "Summary":
        """A summary whose solution is this model, with the centres standing in for rows that are lost."""
        values = engine.matrix(model.kernel, basis.centers, model.centers).product(model.coefficients)
        x, summary = basis.whiten(values), cls.of(Dataset(basis.centers, values), basis, centered)
        summary.weight, summary.cross = weight, summary.covariance @ x + penalty * x
        summary.target_mean = (model.intercept + summary.feature_mean @ x) * centered
        return summary

    def __add__(self, other: "Summary") -> "Summary":
        weight = self.weight + other.weight
        share = other.weight / weight
        features, targets = other.feature_mean - self.feature_mean, other.target_mean - self.target_mean
        apart = share * (1 - share) * features
        return Summary(
            weight,
            self.kept,
            self.feature_mean + share * features,
            self.target_mean + share * targets,
            (1 - share) * self.covariance + share * other.covariance + np.outer(apart, features),
            (1 - share) * self.cross + share * other.cross + np.outer(apart, targets),
        )

    def solve(self, like: Model, penalty: Array, basis: Basis, engine: Engine) -> Model:
        """The Tikhonov solution, with the kernel and centres of `like`."""
        floor = 1e-15 * basis.pivots[0]
        x = engine.symmetric(self.covariance.copy()).solve(np.maximum(penalty, floor), self.cross)
        coefficients = np.zeros_like(like.coefficients)
        coefficients[basis.kept] = basis.coefficients(x)
        return Model(like.kernel, like.centers, coefficients, self.target_mean - self.feature_mean @ x)
