"""What the exact and the Nyström problem share: scaled data, and the choice of arithmetic."""

from abc import abstractmethod
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import LinAlgWarning

from wellposed.alerts import warn
from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Points
from wellposed.engines.base import Engine, KernelMatrix, Precision, Symmetric
from wellposed.engines.cpu.engine import COMPILE_ENTRIES
from wellposed.kernels import Kernel
from wellposed.kernels.terms import FormulaKernel
from wellposed.problems.base import Problem, Resolvent
from wellposed.problems.model import Model, multiply


def direct_allowance(tol: float | None) -> float:
    """It bounds the solution's error, in the units of `tol`. None asks for all the digits."""
    return 1e-9 if tol is None else min(tol / 10, 1e-4)


class LearningProblem(Problem):
    """Minimise Σ wᵢ (f(xᵢ) − yᵢ)² / Σ wᵢ + λ‖f‖² over the span of some centres, plus any intercept.

    The solver sees targets that are shifted by `offset` and divided by `scale`, so that their size
    affects neither its arithmetic nor its stopping.
    """

    def __init__(
        self,
        data: Dataset,
        kernel: Kernel,
        centers: Points,
        penalty: ArrayLike,
        engine: Engine,
        *,
        fit_intercept: bool = True,
        precision: str = "auto",
        seed: int = 0,
    ) -> None:
        self.data, self.kernel, self.centers, self.engine = data, kernel, centers, engine
        self.penalty = np.broadcast_to(np.asarray(penalty, dtype=float), data.n_outputs)
        self.fit_intercept, self.allowed_precision, self.seed = fit_intercept, precision, seed
        _, mean, variance = data.moments
        self.offset = mean if fit_intercept else np.zeros_like(mean)
        size = np.hypot(np.sqrt(variance), mean - self.offset)
        self.scale = np.where(size > 0, size, 1.0)
        self._energy = (size > 0).astype(float)
        # The least eigenvalue of G that shapes the answer. An early-stopped solver may set its own.
        self.resolution = float(self.penalty.min())
        # The rounding error that a direct solve may leave in G, as a share of the penalty.
        self.direct_allowance = direct_allowance(None)
        # Memory that the solver will hold, which K's cache must leave free.
        self.reserved_bytes = 0
        engine.expect(data.n_rows * centers.shape[0])

    @property
    def energy(self) -> Array:
        return self._energy

    @property
    def typical_penalty(self) -> float:
        """One penalty for a preconditioner that serves all outputs."""
        return float(np.sqrt(self.penalty.min() * self.penalty.max()))

    @cached_property
    def precision(self) -> Precision:
        """The arithmetic of products with K."""
        asked = self.allowed_precision == "float32"
        large = self.data.n_rows * self.centers.shape[0] > COMPILE_ENTRIES
        gains = large and self.engine.gains_from_float32(self.kernel, self.centers)
        if self.allowed_precision == "float64" or not (asked or gains):
            return np.float64
        if self.kernel.suits_float32(self.centers) and self._float32_resolves():
            return np.float32
        if asked and isinstance(self.kernel, FormulaKernel):
            warn(
                "float32 cannot resolve this kernel at this penalty, so the fit runs in float64.",
                LinAlgWarning,
            )
        return np.float64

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

    @property
    def refines(self) -> bool:
        return self.precision is np.float32 and self.allowed_precision == "auto"

    def raise_precision(self) -> bool:
        if not self.refines:
            return False
        self.precision = np.float64
        vars(self).pop("matrix", None)
        return True

    @cached_property
    def mean_diagonal(self) -> float:
        """The typical k(x, x), which is the sum of G's eigenvalues before centring."""
        return float(self.kernel.diagonal(self.data.sample(256, self.rng(9)).in_memory().X).mean())

    def raise_negligible_penalty(self) -> None:
        """Give Tikhonov's method the least penalty that keeps it from fitting rounding error."""
        diagonal = np.sort(self.kernel.diagonal(self.centers[:: 1 + self.centers.shape[0] // 32]))
        size = float(diagonal[len(diagonal) // 2])
        if self.penalty.min() >= (least := 1e-13 * size):
            return
        if np.any((self.penalty > 1e-12) & (self.penalty < least)):
            warn(
                f"Beside kernel values of {size:.0e} the penalty is lost in rounding, and is raised to "
                f"{least:.0e}. Centre and scale the features.",
                LinAlgWarning,
            )
        self.penalty = np.maximum(self.penalty, least)
        self.resolution = float(self.penalty.min())

    def resolvent(self) -> Resolvent:
        """By Cholesky's method, if one penalty stands well above rounding."""
        if np.ptp(self.penalty) > 0 or self.penalty[0] < 1e-8 * self.mean_diagonal:
            return super().resolvent()
        G, rhs = self._system()
        return Resolvent(G.inverse(self.penalty[0]), rhs)

    def solve_directly(self) -> Array:
        G, rhs = self._system()
        return G.solve(self.penalty, rhs)

    @property
    def noise(self) -> float:
        """The dual form centres kernel values. The primal centres features, whose errors are then squared."""
        return (1e-14 if self.dual else 1e-24) * self.mean_diagonal

    def rounding(self, largest: Array) -> Array:
        """Centring takes away most of a wide kernel, and none of its error."""
        lost = np.divide(self.mean_diagonal, largest, out=np.ones_like(largest), where=largest > 0)
        return (1e-7 if self.precision is np.float32 else 1e-14) * np.maximum(1.0, lost)

    @abstractmethod
    def model(self, x: Array) -> Model:
        """The function that the solver's x stands for."""

    @abstractmethod
    def coordinates(self, model: Model) -> Array | None:
        """The x that stands for a model with this kernel, or None if there is none."""

    @abstractmethod
    def _system(self) -> tuple[Symmetric, Array]:
        """G in float64, to be factorized with the penalty, and rhs."""

    @abstractmethod
    def _new_matrix(self, precision: Precision, cache_bytes: int) -> KernelMatrix: ...

    @abstractmethod
    def _float32_resolves(self) -> bool:
        """Whether float32's error in G is small beside `resolution`, as measured on a few rows."""

    def _both_products(self, X: Points, Z: Points, V: Array) -> tuple[Array, Array]:
        """K V for some rows in float32, and in float64."""
        with np.errstate(over="ignore", invalid="ignore"):
            rough = multiply(self.engine, self.kernel, X, Z, V, np.float32)
        return rough, multiply(self.engine, self.kernel, X, Z, V, np.float64)
