"""All that least squares over some centres needs to know of its rows, so that they can be forgotten."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Mapped
from wellposed.engines.base import Basis, Engine
from wellposed.kernels import Kernel
from wellposed.problems.model import Model
from wellposed.problems.precision import FLOAT64

_SIGN_FLIPS = 4  # Copies of the residuals with random signs, which measure their noise.
# Where the rows vary this many times more or less than their sample, a regression on it is not trusted.
_MOST_VARIANCE_RATIO = 4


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

    def mapped(self, A: Array, kept: Array) -> "Summary":
        """The summary of the features A φ, which are those of a basis with the centres `kept`."""
        covariance = A @ self.covariance @ A.T
        return Summary(self.weight, kept, A @ self.feature_mean, self.target_mean, covariance, A @ self.cross)

    def projection_error(self, mean_diagonal: float) -> float:
        """The mean of k(x, x) − ‖φ(x)‖² over the rows, from their mean of k(x, x)."""
        return max(0.0, mean_diagonal - np.trace(self.covariance) - self.feature_mean @ self.feature_mean)

    def solve(self, like: Model, penalty: Array, basis: Basis, engine: Engine) -> Model:
        """The Tikhonov solution, with the kernel and centres of `like`."""
        x = engine.symmetric(self.covariance.copy()).solve(np.maximum(penalty, _floor(basis)), self.cross)
        coefficients = np.zeros((like.centers.shape[0], len(penalty)))
        coefficients[basis.kept] = basis.coefficients(x)
        return Model(like.kernel, like.centers, coefficients, self.target_mean - self.feature_mean @ x)


@dataclass(eq=False, repr=False)
class Carrier:
    """Carries a summary from its `basis` to another, with the help of a sample of its rows.

    A regression on the sample splits the new features into A φ + r, where φ are the old ones. The moments
    of A φ follow from the summary, and only those of the remainder r are taken from the sample.
    """

    summary: Summary
    like: Model  # With the summary's kernel and centres.
    basis: Basis
    penalty: float
    centered: bool
    sample: Dataset
    share: float  # The sample's share of the summary's rows.

    def to(self, kernel: Kernel, basis: Basis, engine: Engine) -> Summary:
        X, weights, summary = self.sample.X, self.sample.weights, self.summary
        targets, size, n_outputs = self._split_targets(engine), len(basis.kept), self.sample.n_outputs
        new = Summary.of(Dataset(X, targets, weights), basis, self.centered)
        columns = Mapped(lambda rows, Y: np.hstack([kernel(rows, basis.centers), Y]), X, targets)
        old = Summary.of(Dataset(X, columns, weights), self.basis, self.centered)
        with_kernel, with_targets = np.split(old.cross, [size], axis=1)

        # The ridge is small beside the penalty, and large beside the summary's rounding error.
        ridge = max(0.1 * self.penalty, 1e-8 * self.basis.pivots.max()) * np.eye(len(old.kept))
        # In these directions, the sample has a variance of 1 and all the rows have `ratios`.
        ratios, directions = linalg.eigh(summary.covariance + ridge, old.covariance + ridge)
        slopes = basis.whiten(with_kernel.T) @ directions  # A = slopes · directionsᵀ
        remainder = (new.cross - slopes @ (directions.T @ with_targets))[:, n_outputs:]

        # The summary corrects the sample's moments, as far as the regression can be trusted.
        ratios = ratios.clip(1e-12)
        doubt = 1 - np.minimum(1, _MOST_VARIANCE_RATIO * np.minimum(ratios, 1 / ratios)) ** 2
        trusted, with_fit = slopes * (1 - doubt), with_targets[:, :n_outputs]
        shift = directions.T @ (summary.feature_mean - old.feature_mean)
        mean = new.feature_mean + trusted @ shift
        target_mean = summary.target_mean - (doubt * shift) @ directions.T @ with_fit
        change = (trusted * (ratios - 1)) @ slopes.T
        covariance = new.covariance + (change + change.T) / 2
        cross = new.cross[:, :n_outputs] + trusted @ (directions.T @ (summary.cross - with_fit))
        form = engine.symmetric(new.covariance).inverse_form(max(self.penalty, _floor(basis)))
        cross += self._trust(form(remainder)) * remainder[:, :n_outputs]
        return Summary(summary.weight, basis.kept, mean, target_mean, covariance, cross)

    def _trust(self, variances: Array) -> Array:
        """The James–Stein factor on the residuals, from the variance that r explains of them and of noise."""
        explained, *noises = np.split(variances + np.finfo(float).tiny, 1 + _SIGN_FLIPS)
        return 1 - (1 - self.share) * np.minimum(np.mean(noises, axis=0), explained) / explained

    def _split_targets(self, engine: Engine) -> Array:
        """Side by side: the summary's fit to the sample, its residuals, and those with random signs."""
        penalties = np.full(self.sample.n_outputs, self.penalty)
        model = self.summary.solve(self.like, penalties, self.basis, engine)
        fitted = model.predict(self.sample.X, engine, FLOAT64)
        residuals = self.sample.targets() - fitted
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (_SIGN_FLIPS, self.sample.n_rows, 1))
        return np.hstack([fitted, residuals, *(signs * residuals)])


def _floor(basis: Basis) -> float:
    """The least penalty that rounding does not swamp."""
    return float(1e-15 * basis.pivots[0])
