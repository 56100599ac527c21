"""What the exact and the Nyström problem share: scaled data, and the choice of arithmetic."""

import copy
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.linalg import LinAlgWarning

from wellposed.alerts import warn
from wellposed.data.columns import squares
from wellposed.data.dataset import Dataset, Moments
from wellposed.data.rows import Array, Mapped, Points
from wellposed.engines.base import Engine, KernelMatrix, Precision, Symmetric
from wellposed.engines.cpu.engine import COMPILE_ENTRIES
from wellposed.kernels import Kernel
from wellposed.problems.base import Problem, Resolvent
from wellposed.problems.model import Model, multiply
from wellposed.problems.precision import CHECKED, PrecisionPolicy

_LEAST_PENALTY = 1e-13  # As a share of k(x, x).


def direct_allowance(tol: float | None) -> float:
    """The rounding error that a solve may leave in G, as a share of the penalty.

    It bounds the solution's error in the units of `tol`. None asks for all the digits.
    """
    return 1e-9 if tol is None else min(tol / 10, 1e-4)


def least_penalty(kernel: Kernel, centers: Points) -> float:
    """Below this, Tikhonov's method would fit rounding error."""
    diagonal = np.sort(kernel.diagonal(centers[:: 1 + centers.shape[0] // 32]))
    return _LEAST_PENALTY * float(diagonal[len(diagonal) // 2])


@dataclass(frozen=True, eq=False, repr=False)
class LearningProblem(Problem):
    """Minimise Σ wᵢ (f(xᵢ) − yᵢ)² / Σ wᵢ + λ‖f‖² over the span of some centres, plus any intercept.

    The solver sees targets that are shifted by `offset` and divided by `scale`, so that their size
    affects neither its arithmetic nor its stopping.
    """

    data: Dataset
    kernel: Kernel
    centers: Points
    penalty: Array
    engine: Engine
    fit_intercept: bool = True
    policy: PrecisionPolicy = CHECKED
    seed: int = 0
    precision: Precision = np.float64  # Of the kernel values in `apply`.
    allowance: float = direct_allowance(None)
    reserved_bytes: int = 0  # What the solver will hold, which K's cache must leave free.

    def __post_init__(self) -> None:
        self.engine.expect(self.data.n_rows * self.centers.shape[0])

    def replace(self, **changes: Any) -> Self:
        """A copy with other values for some attributes, which shares all that has been computed so far."""
        other = copy.copy(self)
        if "precision" in changes:
            vars(other).pop("matrix", None)
        vars(other).update(changes)
        return other

    @cached_property
    def offset(self) -> Array:
        return self.data.moments.mean * self.fit_intercept

    @cached_property
    def _target_size(self) -> Array:
        _, mean, variance = self.data.moments
        return np.hypot(np.sqrt(variance), mean - self.offset)

    @cached_property
    def scale(self) -> Array:
        return np.where(self._target_size > 0, self._target_size, 1.0)

    @cached_property
    def energy(self) -> Array:
        return (self._target_size > 0).astype(float)

    @cached_property
    def scaled(self) -> Dataset:
        """The data as the solver sees it. Its weights have a mean of 1."""
        # No closure holds `self`, so that the factors are freed as soon as the problem is.
        data, offset, scale = self.data, self.offset, self.scale
        mean_weight = data.moments.total_weight / data.n_rows
        weights = (
            None if data.weights is None else Mapped(lambda w: w.astype(float) / mean_weight, data.weights)
        )
        scaled = Dataset(data.X, Mapped(lambda Y: (Y - offset) / scale, data.Y), weights)
        # They are known without another pass over the targets.
        _, mean, variance = data.moments
        vars(scaled)["moments"] = Moments(float(data.n_rows), (mean - offset) / scale, variance / scale**2)
        return scaled

    @property
    def typical_penalty(self) -> float:
        """One penalty for a preconditioner that serves all outputs."""
        return float(np.sqrt(self.penalty.min() * self.penalty.max()))

    def in_fastest_precision(self, ignored: float = 0.0) -> Self:
        """The problem in float32, if the policy allows it and a probe shows that it resolves the penalty.

        `ignored` is the size of the eigenvalues that the solver will not reach, whatever the penalty.
        """
        insists, large = (
            self.policy.insists_on_float32,
            self.data.n_rows * self.centers.shape[0] > COMPILE_ENTRIES,
        )
        gains = (
            large and self.policy.allows_float32 and self.engine.gains_from_float32(self.kernel, self.centers)
        )
        if not (insists or gains):
            return self
        if self.kernel.suits_float32(self.centers) and self.float32_resolves(self.penalty.min() + ignored):
            return self.replace(precision=np.float32)
        if insists and self.kernel.has_formula:
            warn(
                "float32 cannot resolve this kernel at this penalty, so the fit runs in float64.",
                LinAlgWarning,
            )
        return self

    def in_float64(self) -> Self:
        return self.replace(precision=np.float64) if self.refines else self

    @property
    def refines(self) -> bool:
        return self.precision is np.float32 and not self.policy.insists_on_float32

    @property
    def cache_bytes(self) -> int:
        return max(0, self.engine.memory - self.reserved_bytes) // 2

    @cached_property
    def matrix(self) -> KernelMatrix:
        return self._new_matrix(self.precision, self.cache_bytes)

    @property
    def best_matrix(self) -> KernelMatrix:
        """K in float64, unless the user has asked for float32."""
        return self._new_matrix(np.float64, 0) if self.refines else self.matrix

    @cached_property
    def mean_diagonal(self) -> float:
        """The mean k(x, x), which is the sum of G's eigenvalues before centring."""
        sample = self.data.sample(256, self.rng("diagonal")).in_memory()
        return float(np.average(self.kernel.diagonal(sample.X), weights=sample.row_weights()))

    def with_resolvable_penalty(self) -> Self:
        """The problem with at least the penalty that keeps Tikhonov's method from fitting rounding error."""
        if self.penalty.min() >= (least := least_penalty(self.kernel, self.centers)):
            return self
        if np.any((self.penalty > 1e-12) & (self.penalty < least)):
            warn(
                f"Beside kernel values of {least / _LEAST_PENALTY:.0e} the penalty is lost in rounding, "
                f"and is raised to {least:.0e}. Centre and scale the features.",
                LinAlgWarning,
            )
        return self.replace(penalty=np.maximum(self.penalty, least))

    def resolvent(self) -> Resolvent:
        """By Cholesky's method, if one penalty stands well above rounding."""
        if np.ptp(self.penalty) > 0 or self.penalty[0] < 1e-8 * self.mean_diagonal:
            return super().resolvent()
        G, rhs = self._system()
        return Resolvent(G.inverse(self.penalty[0]), rhs)

    def solve_directly(self) -> Array:
        G, rhs = self._system()
        return G.solve(self.penalty, rhs)

    def solve_by_refinement(self, steps: int) -> Array:
        """Add a Cholesky solve on each residual, for as long as that shrinks it."""
        G, rhs = self._system()
        matrix, inverse = G.dense(), G.inverse(self.penalty.max())
        x, residual = np.zeros_like(rhs), rhs
        for _ in range(steps):
            trial = x + inverse(residual)
            left = rhs - matrix @ trial - self.penalty * trial
            if not (gains := squares(left) < squares(residual)).any():
                break
            x, residual = np.where(gains, trial, x), np.where(gains, left, residual)
        return x

    @property
    def noise(self) -> float:
        """The dual form centres kernel values. The primal centres features, whose errors are then squared."""
        return (1e-14 if self.dual else 1e-24) * self.mean_diagonal

    def rounding(self, largest: Array) -> Array:
        """Centring cancels most of a wide kernel's values, which magnifies their relative error."""
        lost = np.divide(self.mean_diagonal, largest, out=np.ones_like(largest), where=largest > 0)
        return (1e-7 if self.precision is np.float32 else 1e-14) * np.maximum(1.0, lost)

    def can_start_from(self, model: Model) -> bool:
        """Whether a model has this kernel, and as many features and outputs."""
        shapes = (model.centers.shape[1], len(model.intercept))
        return model.kernel == self.kernel and shapes == (self.data.n_features, self.data.n_outputs)

    @abstractmethod
    def model(self, x: Array) -> Model:
        """The function that the solver's x stands for."""

    @abstractmethod
    def coordinates(self, model: Model) -> Array | None:
        """The x that stands for a model with this kernel, or None if there is none."""

    @abstractmethod
    def float32_resolves(self, eigenvalue: float) -> bool:
        """Whether float32's error in G is small beside this eigenvalue, as measured on a few rows."""

    @abstractmethod
    def _system(self) -> tuple[Symmetric, Array]:
        """G in float64, to be factorized with the penalty, and rhs."""

    @abstractmethod
    def _new_matrix(self, precision: Precision, cache_bytes: int) -> KernelMatrix: ...

    def _both_products(self, X: Points, Z: Points, V: Array) -> tuple[Array, Array]:
        """K V for some rows in float32, and in float64."""
        with np.errstate(over="ignore", invalid="ignore"):
            rough = multiply(self.engine, self.kernel, X, Z, V, np.float32)
        return rough, multiply(self.engine, self.kernel, X, Z, V, np.float64)
