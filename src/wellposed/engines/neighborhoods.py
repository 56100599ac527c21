"""What the layers above ask of an engine about each point's nearest neighbours."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy import sparse

from wellposed.data.functionals import are_functionals
from wellposed.data.rows import Array, Rows
from wellposed.kernels import Kernel
from wellposed.kernels.forms import Form
from wellposed.kernels.pairwise import DISTANCES, Term

# With more coordinates than this, a tree is slower than blocks of K.
_TREE_WIDTH = 6
_FORMULA_FEATURES = 10


class Regressions(NamedTuple):
    weights: Array  # Rows × neighbours.
    variances: Array  # What is left of each row's.
    gains: Array  # Rows × neighbours: the variance that each removes, after those before it.


class SparseFactor(ABC):
    """Values that each follow from a few earlier ones: f = B f + e, with independent e of variances D.

    Row i of B has its `weights` at its `neighbors`. The covariance of f is C = (I − B)⁻¹ D (I − B)⁻ᵀ.
    """

    neighbors: Array
    weights: Array
    variances: Array

    @abstractmethod
    def precision(self, V: Array) -> Array:
        """C⁻¹ V."""

    @abstractmethod
    def covariance(self, V: Array) -> Array:
        """C V."""

    @abstractmethod
    def propagate(self, E: Array) -> Array:
        """(I − B)⁻¹ E."""

    @abstractmethod
    def conditioned(self, noise: Array) -> "SparseFactor":
        """An approximate factor of (C⁻¹ + diag(noise)⁻¹)⁻¹, with the same neighbours."""


class Neighborhoods(ABC):
    """Some fixed points Z, among which other points find their neighbours. All results are float64."""

    @abstractmethod
    def farthest_first(self, rng: np.random.Generator) -> Array:
        """An order of the points in which each is about as far as any from those before it.

        With too many coordinates for a tree, the order is random.
        """

    @abstractmethod
    def near_together(self, rng: np.random.Generator) -> Array:
        """An order in which each run of points lies close together. Without a tree it is random too."""

    @abstractmethod
    def nearest(self, X: Array, count: int, before: Array | int | None = None) -> Array:
        """For each row, the numbers of its `count` nearest points, nearest first, and −1 for any it lacks.

        Only points whose numbers are below `before` count. That is one limit, or one for each row.
        """

    @abstractmethod
    def regress(
        self, X: Array, neighbors: Array, noise: Array, features: tuple[Array, Array] | None = None
    ) -> Regressions:
        """Regress each f(x) on noisy values at its neighbours N: the weights, and the variance that is left.

        They are b = (K_NN + diag(noise))⁻¹ K_Nx and k(x, x) − bᵀ K_Nx. `noise` and b have the shape of
        `neighbors`. Given `features` φ(X) and φ(Z), the kernel is k(x, z) − φ(x) · φ(z).
        """

    @abstractmethod
    def factor(self, neighbors: Array, weights: Array, variances: Array) -> SparseFactor:
        """From each point's regression on its nearest earlier ones."""


def has_neighborhoods(kernel: Kernel, X: Rows) -> bool:
    """Whether the kernel has a formula in which rows can be near or far, and the rows are dense."""
    return (
        kernel.has_formula
        and any(term.statistic != "dot" for term in Form(kernel.trace).terms)
        and not (are_functionals(X) or sparse.issparse(X[:1]))
    )


def formula_width(kernel: Kernel, X: Rows) -> int:
    """The number of features of a single term that costs as much as this kernel's terms together."""
    terms = Form(kernel.trace).terms
    return sum(_width(term, X) for term in terms) + _FORMULA_FEATURES * (len(terms) - 1)


def _width(term: Term, X: Rows) -> int:
    return term.embed(term.select_columns(X[:1])).shape[1]


def tree_width(kernel: Kernel, X: Rows) -> int | None:
    """The number of coordinates in which a tree finds neighbours, or None if blocks of K must."""
    terms = [term for term in Form(kernel.trace).terms if term.statistic != "dot"]
    width = sum(_width(term, X) for term in terms)
    return width if width <= _TREE_WIDTH and all(term.statistic in DISTANCES for term in terms) else None
