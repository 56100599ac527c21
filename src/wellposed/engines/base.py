"""What the layers above ask of the hardware. Arguments and results are float64 NumPy arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from wellposed.data.columns import dots
from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Points, Rows, row_width, slices
from wellposed.engines.neighborhoods import Neighborhoods
from wellposed.kernels import Kernel

Precision: TypeAlias = type[np.float32] | type[np.float64]
LinearMap: TypeAlias = Callable[[Array], Array]
# From predictions and targets to the rows to pull back, and each row's losses.
Link: TypeAlias = Callable[[Array, Array], tuple[Array, Array]]

# What moving an entry of K into a covariance costs, beside the products.
ENTRY_FLOPS = 300


class Pullback(NamedTuple):
    """Sums over the rows of some U, with W the diagonal matrix of weights."""

    adjoint: Array  # Kᵀ W U
    total: Array  # 1ᵀ W U
    loss: Array  # Σ wᵢ lossᵢ, for each column of losses


class Allowance(NamedTuple):
    """An error in K V that does no harm: `share` of the size of `ridge` V.

    A solve of K + ridge I can bear that, if it seeks a relative error some way above `share`.
    """

    share: float = 0.0
    ridge: float = 0.0


NO_ALLOWANCE = Allowance()


class KernelMatrix(ABC):
    """The n × M matrix K of k(x, z) for rows x and centres z, applied to blocks of columns.

    Callers keep the columns' sizes within a few powers of ten of 1, for the sake of float32.
    """

    shape: tuple[int, int]

    @abstractmethod
    def dense(self) -> Array:
        """K itself, in the matrix's own precision."""

    @abstractmethod
    def product(self, V: Array) -> Array:
        """K V."""

    @abstractmethod
    def adjoint(self, U: Rows) -> Array:
        """Kᵀ U."""

    @abstractmethod
    def normal(
        self, V: Array, shift: Array, weights: Rows | None = None, targets: Rows | None = None
    ) -> Pullback:
        """The pullback of U = K V + shift − targets, with losses U². `shift` has one entry a column."""

    def pullback(self, V: Array, link: Link, targets: Rows, weights: Rows | None = None) -> Pullback:
        """The pullback of U, where `U, losses = link(K V, targets)` works row by row."""
        U, losses = link(self.product(V), np.asarray(targets[:], dtype=float))
        w = 1.0 if weights is None else np.asarray(weights[:], dtype=float)[:, None]
        return Pullback(self.adjoint(w * U), (w * U).sum(axis=0), (w * losses).sum(axis=0))

    def relaxed(self, allowance: Allowance) -> "KernelMatrix":
        """The same K. Its products may use the allowance, if that saves time."""
        return self


class Symmetric(ABC):
    """A positive semi-definite matrix C, held by an engine. It can be factorized once, in place."""

    @abstractmethod
    def diagonal(self) -> Array: ...

    @abstractmethod
    def dense(self) -> Array: ...

    @abstractmethod
    def solve(self, penalty: Array, B: Array) -> Array:
        """(C + λ I)⁻¹ B with one λ a column, in float64. Directions lost to rounding are left out."""

    @abstractmethod
    def inverse(self, penalty: float) -> LinearMap:
        """Multiplication by (C + λ I)⁻¹, with λ raised if rounding demands it: a preconditioner."""

    def inverse_form(self, penalty: float) -> LinearMap:
        """From the columns b of a matrix to each bᵀ (C + λ I)⁻¹ b, with λ as in `inverse`."""
        inverse = self.inverse(penalty)
        return lambda B: dots(B, inverse(B))


class Covariance(NamedTuple):
    """Weighted means over some rows, of their features φ and targets y."""

    matrix: Symmetric  # of (φ − mean)(φ − mean)ᵀ
    mean: Array  # of φ, or zeros if not centred
    cross: Array  # of (φ − mean) yᵀ


class Basis(ABC):
    """An orthonormal basis of the span of some centres: φ(x) = T⁻ᵀ k(Z, x), where Tᵀ T = K_MM."""

    kept: Array  # The centres that others do not make redundant, by ascending number.
    centers: Points  # Those centres.
    pivots: Array  # The squares of T's diagonal.

    @abstractmethod
    def coefficients(self, B: Array) -> Array:
        """T⁻¹ B: from coordinates in the basis to coefficients of the centres."""

    @abstractmethod
    def whiten(self, R: Array) -> Array:
        """T⁻ᵀ R: from kernel values at the centres to features."""

    @abstractmethod
    def covariance(
        self,
        data: Dataset,
        precision: Precision,
        *,
        centered: bool,
        center_share: float = 0.0,
        allowance: float = 0.0,
    ) -> Covariance:
        """The features' moments over `data`. The centres stand in for `center_share` of the matrix.

        An engine may save time by leaving an error of norm `allowance` in it.
        """

    def covariance_flops(self, n_rows: int, precision: Precision, allowance: float) -> float:
        """The time of `covariance` with few outputs, in operations of a matrix product."""
        return n_rows * len(self.kept) * (2.2 * len(self.kept) + ENTRY_FLOPS)

    def metric(self, B: Array) -> Array:
        """T⁻ᵀ K_MM T⁻¹ B, which is B unless the engine had to settle for an approximate T."""
        return B


class Engine(ABC):
    """One device, with the threads and memory that a fit may use on it."""

    memory: int  # Bytes for what the engine holds: factors, and cached parts of K.
    memory_name: str  # How an error refers to that memory.

    @property
    def host(self) -> "Engine":
        """The engine whose `memory` bounds NumPy arrays: this one, unless its own memory is a card's."""
        return self

    @abstractmethod
    def matrix(
        self, kernel: Kernel, X: Rows, Z: Points, precision: Precision = np.float64, *, cache_bytes: int = 0
    ) -> KernelMatrix:
        """K for rows X and centres Z, which must not be changed in place while the engine lives.

        It may hold up to `cache_bytes` to make repeated products faster.
        """

    @abstractmethod
    def basis(self, kernel: Kernel, Z: Points, *, exact: bool = False, kept: Array | None = None) -> Basis:
        """`exact` forbids an approximate T, for callers that take the basis's `metric` to be the identity.

        `kept` repeats an exact basis's choice of centres, which rounding may make otherwise elsewhere.
        """

    @abstractmethod
    def symmetric(self, matrix: Array) -> Symmetric:
        """Take over a float64 matrix, which may be overwritten."""

    def gram(
        self, kernel: Kernel, Z: Points, weights: Array, *, centered: bool = False
    ) -> tuple[Symmetric, Array]:
        """The matrix that `weigh_gram` makes of k(Z, Z), built where the engine holds it, and its mean."""
        K = self.matrix(kernel, Z, Z).dense()
        mean = weigh_gram(K, weights, centered=centered)
        return self.symmetric(K), mean

    def neighborhoods(self, kernel: Kernel, Z: Array) -> Neighborhoods:
        """For a kernel and points that pass `has_neighborhoods`. Its compiled work runs on the host."""
        return self.host.neighborhoods(kernel, Z)

    @abstractmethod
    def basis_bytes(self, n_centers: int, precision: Precision) -> int:
        """The peak memory of a basis with one covariance taken in this precision."""

    @abstractmethod
    def flop_seconds(self, precision: Precision) -> float:
        """The time of one operation in a matrix product. Cost models need only its ratio to the next."""

    @abstractmethod
    def entry_seconds(self, n_features: int, n_outputs: int, precision: Precision) -> float:
        """The time that a normal product takes for each entry of K. Zero features: K is cached."""

    def product_seconds(
        self,
        kernel: Kernel,
        X: Rows,
        Z: Points,
        n_outputs: int,
        precision: Precision,
        allowance: Allowance = NO_ALLOWANCE,
    ) -> float:
        """The time of one of many products K V. It may grow more slowly than K's entries do."""
        return X.shape[0] * Z.shape[0] * self.entry_seconds(row_width(Z), n_outputs, precision)

    def gains_from_float32(self, kernel: Kernel, Z: Points) -> bool:
        return True

    def holds(self, size: float) -> bool:
        return size <= self.memory

    def expect(self, entries: int) -> None:  # noqa: B027
        """A size hint: the whole job has this many entries of K. The CPU compiles for large jobs only."""

    def limits(self) -> AbstractContextManager[Any]:
        """A context in which libraries keep to this engine's share of the machine."""
        return nullcontext()


def centering(mean: Array, weights: Array, keep_constant: bool = True) -> Array:
    """The h for which Kᵢⱼ − hᵢ − hⱼ is centred, given the weighted mean of K's rows.

    Centring gives the constant function the eigenvalue 0. `keep_constant` gives it wᵀ K w instead.
    """
    return mean - mean @ weights * (1.0 if keep_constant else 0.5)


def weigh_gram(K: Array, weights: Array, *, centered: bool, keep_constant: bool = True) -> Array:
    """Overwrite K with √wᵢ (Kᵢⱼ − hᵢ − hⱼ) √wⱼ, for the h of `centering`, and return the mean K w.

    If `centered`, the weights must sum to 1. If not, h and the mean are zero.
    """
    mean = np.einsum("i,ij->j", weights, K) if centered else np.zeros(len(K))
    shift, roots, equal = centering(mean, weights, keep_constant), np.sqrt(weights), np.ptp(weights) == 0
    for rows in slices(len(K), 1 + 2**15 // len(K)):
        if centered:
            K[rows] -= shift[rows, None] + shift
        K[rows] *= weights[0] if equal else roots[rows, None] * roots
    return mean
