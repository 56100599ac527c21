"""Predicting rows that a fit has not seen, for several ridges from shared work."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Mapped, Points
from wellposed.engines.base import Engine
from wellposed.fitting import Stopping, fit
from wellposed.fitting.smooth import pose_smooth
from wellposed.kernels import Kernel
from wellposed.losses import Loss
from wellposed.problems.model import Model
from wellposed.selection.request import Request
from wellposed.solvers import Direct, Falkon
from wellposed.solvers.base import Step
from wellposed.solvers.driver import iterate
from wellposed.solvers.falkon import Fastest
from wellposed.uncertainty.posterior import Posterior, Variance

# Up to this order, an eigendecomposition is the cheapest way to many ridges.
SPECTRAL_SIZE = 2048
# A candidate that converges slowly is judged by where it has got to, without a warning.
_ROUGH = Stopping(tol=0.055, max_iter=40, counted=True)
_ROUGH_NEWTON_TOL = 0.12
_PROBE_ROWS = 2000


class Outcome(NamedTuple):
    predictions: Array  # With axes for the ridges, the held-out rows and the outputs.
    training_error: Array  # The mean squared error for each ridge.
    # From a ridge for each output to the posterior variance at some held-out rows, and their numbers.
    variances: Callable[[Array], tuple[Array, Array]]
    models: list[Model]  # For each ridge, the last fold's, if there is one.


class Trials(ABC):
    held_out: Dataset
    rows: Array | None = None  # The numbers of the held-out rows in the sample, if there is no split.
    spectral: bool  # Whether many ridges cost little more than one.

    @abstractmethod
    def run(self, kernel: Kernel, ridges: Array) -> Outcome: ...


class LeaveOneOut(Trials):
    """Every row predicted by the exact fit to the others, from one eigendecomposition."""

    spectral = True

    def __init__(self, sample: Dataset, fit_intercept: bool) -> None:
        self.held_out, self.fit_intercept, self.rows = sample, fit_intercept, np.arange(sample.n_rows)

    def run(self, kernel: Kernel, ridges: Array) -> Outcome:
        X, Y, weights = self.held_out.X, self.held_out.targets(), self.held_out.row_weights()
        roots = np.sqrt(weights)[:, None]
        gram = centered_gram(kernel, X, weights) if self.fit_intercept else kernel(X, X)
        gram *= roots * roots.T
        if self.fit_intercept:
            # The constant function is moved to the top of the spectrum, and left out.
            gram += roots * (roots.T * (2 * gram.trace() or 1.0) / weights.sum())
        values, vectors = linalg.eigh(gram.T, overwrite_a=True, driver="evd")
        kept = slice(len(values) - self.fit_intercept)
        values, vectors = values[kept].clip(0)[:, None], vectors[:, kept]
        coordinates = vectors.T @ (roots * (Y - self.held_out.moments.mean * self.fit_intercept))
        squares, left = vectors**2, ridges / (values + ridges)
        residuals = np.tensordot(vectors / roots, left[:, :, None] * coordinates[:, None], 1).swapaxes(0, 1)

        def variances(chosen: Array) -> tuple[Array, Array]:
            unexplained = squares @ (chosen / (values + chosen))
            return (chosen / roots**2 * (1 / unexplained - 1)).clip(0), np.arange(len(Y))

        training_error = np.average(np.mean(residuals**2, axis=2), axis=1, weights=weights)
        return Outcome(Y - residuals / (squares @ left).T[:, :, None], training_error, variances, [])


def centered_gram(kernel: Kernel, X: Any, weights: Array) -> Array:
    shares = weights / weights.sum()
    if kernel.is_linear and not sparse.issparse(X):
        X = X - shares @ X  # A large offset would take all the digits of the products.
    gram = kernel(X, X)
    means = gram @ shares
    means -= means @ shares / 2
    gram -= means
    gram -= means[:, None]
    return gram


class Fold(NamedTuple):
    training: Dataset
    held_out: Dataset
    centers: Points | None  # None is every training row.


class HoldOut(Trials):
    """Rough least-squares fits to some rows, which predict others."""

    def __init__(self, folds: list[Fold], request: Request, engine: Engine, deadline: float) -> None:
        self.folds, self.request, self.engine = folds, request, engine
        self.stopping = dataclasses.replace(_ROUGH, deadline=deadline)
        parts = [fold.held_out for fold in folds]
        stack = sparse.vstack if sparse.issparse(parts[0].X) else np.vstack
        weights = np.concatenate([part.row_weights() for part in parts])
        X, Y = stack([part.X[:] for part in parts]), np.vstack([part.targets() for part in parts])
        self.held_out = Dataset(X, Y, weights)
        training, _, centers = folds[-1]
        self.size = training.n_rows if centers is None else centers.shape[0]
        self.spectral = training.n_rows * self.size**2 <= SPECTRAL_SIZE**3

    def run(self, kernel: Kernel, ridges: Array) -> Outcome:
        predictions = []
        for fold in self.folds:
            joint = self._fit(fold, kernel, ridges / fold.training.moments.total_weight)
            predictions.append(self._predict(joint, fold.held_out, len(ridges)))
        probe = fold.training.sample(_PROBE_ROWS, np.random.default_rng(0)).in_memory()
        squares = np.mean((self._predict(joint, probe, len(ridges)) - probe.Y) ** 2, axis=2)
        coefficients = np.hsplit(joint.coefficients, len(ridges))
        parts = zip(coefficients, np.split(joint.intercept, len(ridges)), strict=True)
        return Outcome(
            np.concatenate(predictions, axis=1),
            np.average(squares, axis=1, weights=probe.row_weights()),
            partial(self._variances, kernel),
            [Model(kernel, joint.centers, *part) for part in parts],
        )

    def _fit(self, fold: Fold, kernel: Kernel, penalties: Array) -> Model:
        """One model with a copy of the outputs for each penalty, so that they share every product."""
        data, count = fold.training, len(penalties)
        tiled = Dataset(data.X, Mapped(partial(np.tile, reps=count), data.Y), data.weights)
        solver = Fastest() if count == 1 else Direct() if self.spectral else Falkon()
        plan = self.request.plan(kernel, penalties.repeat(data.n_outputs), fold.centers)
        return fit(dataclasses.replace(plan, solver=solver, stopping=self.stopping), tiled, self.engine)[0]

    def _predict(self, joint: Model, rows: Dataset, count: int) -> Array:
        return joint.predict(rows.X, self.engine).reshape(rows.n_rows, count, -1).swapaxes(0, 1)

    def _variances(self, kernel: Kernel, ridges: Array) -> tuple[Array, Array]:
        values, numbers, first = [], [], 0
        for training, held_out, centers in self.folds:
            penalties = ridges / training.moments.total_weight
            posterior = Posterior.of(kernel, centers, penalties, training, self.engine)
            points = training.X if centers is None else centers
            variance = Variance(posterior, kernel, points)
            rows = np.arange(0, held_out.n_rows, 1 + held_out.n_rows // _PROBE_ROWS)
            values.append(variance(held_out.X[rows], self.engine))
            numbers.append(first + rows)
            first += held_out.n_rows
        return np.vstack(values), np.concatenate(numbers)


class NewtonHoldOut(HoldOut):
    """The same under another loss, whose penalty is that of least squares times `units`.

    Each ridge's fit starts from that of the one before, in the same basis.
    """

    def __init__(self, loss: Loss, units: Array, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.loss, self.units, self.spectral = loss, units, False

    def _fit(self, fold: Fold, kernel: Kernel, penalties: Array) -> Model:
        plan = self.request.plan(kernel, penalties.min() * self.units, fold.centers, loss=self.loss)
        solver, problem = pose_smooth(plan, fold.training, self.engine)
        limits: dict[str, Any] = self.stopping.limits | {"tol": _ROUGH_NEWTON_TOL, "verbose": False}
        models: list[Model] = []
        start = None
        for penalty in penalties[::-1]:
            problem, result = iterate(
                solver, problem.with_penalty(penalty * self.units), start=start, **limits
            )
            start = Step(result.solution)
            models.insert(0, problem.model(result.solution))
        coefficients = np.hstack([model.coefficients for model in models])
        intercepts = np.hstack([model.intercept for model in models])
        return Model(kernel, models[0].centers, coefficients, intercepts)
