"""The marginal likelihood of some functionals, as a surface for the common descent."""

import bisect
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize

from wellposed.data.rows import Array
from wellposed.engines.base import Engine
from wellposed.fitting.functionals import intercept_shares
from wellposed.kernels.free import Freedom
from wellposed.kernels.free_observed import ObservedParameters
from wellposed.selection.criteria import marginal_likelihood
from wellposed.selection.descent import Descent
from wellposed.selection.functionals.blocks import block_means
from wellposed.selection.surface import Surface

# No block's noise is less than this share of its mean diagonal, which keeps the factorization sound.
LEAST_RIDGE = 1e-10


class Guess(NamedTuple):
    kernel: Any
    ridge: float  # The noise's variance, as a share of a block's mean diagonal.
    freedom: Freedom | None = "common"  # None leaves the kernel as it is.
    factors: Array | None = None  # If the blocks differ in noise: each one's factor on the ridge.
    cost: float = np.inf  # Minus the log likelihood.


class FunctionalSurface(Surface):
    """θ holds the logs of factors on the ridge and on any blocks' noise, then the kernel's parameters."""

    def __init__(self, start: Guess, owner: "Likelihood") -> None:
        self.guess, self.owner, self.sample, X = start, owner, owner.sample, owner.sample.X[:]
        self._n_factors, self._blocks = 0 if start.factors is None else len(start.factors), X.blocks
        self._points, self._shares = X.points[X.sites[:: 1 + len(X) // 32]], intercept_shares(X)
        self._fixed = None if start.freedom else owner.engine.matrix(start.kernel, X, X).dense()
        if start.freedom:
            self.parameters = ObservedParameters(start.kernel, owner.request, start.freedom, X.shape[1])
        kinds = self.parameters.kinds if start.freedom else []
        self.kinds = np.array(["ridge", *["amplitude"] * self._n_factors, *kinds])
        self.size, self.ridge = len(self.kinds), float(np.clip(start.ridge, *owner.ridges))
        widths = self.by_kind(amplitude=14, common=5, each=7)
        self.bounds = np.array([-widths, widths])
        self.bounds[:, 0] = np.log(np.array(owner.ridges) / self.ridge)

    def guess_at(self, theta: Array) -> Guess:
        start, (ridge, factors, own) = self.guess, np.split(theta, [1, 1 + self._n_factors])
        return start._replace(
            kernel=self.parameters.kernel(own) if len(own) else start.kernel,
            ridge=float(self.ridge * np.exp(ridge[0])),
            factors=None if start.factors is None else start.factors * np.exp(factors),
        )

    def covariance(self, theta: Array) -> tuple[Array, Array, Array, Callable[[Array], Array] | None]:
        """K with its noise, each row's ridge and mean diagonal, and the function for K's gradient."""
        guess, own, gradient = self.guess_at(theta), theta[1 + self._n_factors :], None
        if self._fixed is None:
            K, gradient = self.parameters.gram(own, self.sample.X)
        else:
            K = self._fixed.copy()
        typical, sizes = self._typical(own), block_means(K.diagonal(), self._blocks)
        sizes[sizes <= 0] = typical
        ridges = guess.ridge / self.sample.row_weights() / (typical if self.owner.is_absolute else 1.0)
        if guess.factors is not None:
            ridges *= guess.factors[self._blocks]
        K.flat[:: len(K) + 1] += (ridges + LEAST_RIDGE) * sizes
        if self.owner.fit_intercept:
            rows = np.flatnonzero(self._shares)
            K[np.ix_(rows, rows)] += typical * self._shares[rows] * self._shares[rows, 0]
        return K, ridges, sizes, gradient if len(own) else None

    def at(
        self, theta: Array, rows: Any, criterion: Callable[[Array], tuple[float, Array]]
    ) -> tuple[float, Array]:
        K, ridges, sizes, gradient = self.covariance(theta)
        value, G = criterion(K)
        by_row = G.diagonal() * ridges * sizes
        parts = [
            [by_row.sum()],
            np.bincount(self._blocks, by_row, self._n_factors) if self._n_factors else [],
        ]
        if gradient:  # The noise follows the mean diagonal, and so the kernel's parameters.
            by_typical = self._typical(own := theta[1 + self._n_factors :]) * self.owner.fit_intercept
            by_typical *= self._shares[:, 0] @ G @ self._shares[:, 0]
            by_typical -= by_row.sum() * self.owner.is_absolute
            G.flat[:: len(G) + 1] += block_means(G.diagonal() * (ridges + LEAST_RIDGE), self._blocks)
            parts.append(gradient(G) + by_typical * self._typical_slopes(own))
        return value, np.concatenate(parts)

    def _typical(self, own: Array) -> float:
        """The mean k(x, x), which is the intercept's prior variance."""
        return float(
            (self.parameters.kernel(own) if len(own) else self.guess.kernel).diagonal(self._points).mean()
        )

    def _typical_slopes(self, own: Array) -> Array:
        """Those of its logarithm, which only amplitudes and dot products can change."""
        if all(getattr(leaf, "statistic", "dot") != "dot" for leaf in self.guess.kernel.leaves):
            return np.zeros(len(own))
        return optimize.approx_fprime(own, lambda moved: np.log(self._typical(moved)), 1e-7)

    def signal(self, theta: Array) -> Array:
        """Each output's variance in units of the kernel, after MacKay: ‖f‖² over f's degrees of freedom."""
        K, ridges, sizes, _ = self.covariance(theta)
        noise, Y = (ridges + LEAST_RIDGE) * sizes, self.sample.targets()
        half = linalg.lapack.dtrtri(linalg.cholesky(K.T, lower=True, overwrite_a=True), lower=True)[0]
        alpha = half.T @ (half @ Y)
        # One more degree of freedom, at the likeliest variance, serves where the noise explains everything.
        squares = np.sum(alpha * (Y - noise[:, None] * alpha + Y / len(Y)), axis=0)
        return squares / (1 + len(Y) - noise @ np.einsum("ij,ij->j", half, half))


@dataclasses.dataclass
class Likelihood(Descent):
    """Its rows are functionals. Its ridges are shares of the mean diagonal, unless `is_absolute`."""

    engine: Engine = dataclasses.field(kw_only=True)
    fit_intercept: bool = True
    is_absolute: bool = False

    def improve(self, start: Guess, evaluations: int) -> Guess:
        surface = FunctionalSurface(start, self)
        cost, theta = self._on_all_rows(surface, evaluations)
        return surface.guess_at(theta)._replace(cost=cost)

    def with_most_noise(self, guess: Guess) -> Guess:
        """Raise the ridge by as many decades as cost less than 1 in log likelihood.

        A sample can be interpolated where far more rows cannot, and then bounds their noise only from above.
        """
        surface = FunctionalSurface(guess._replace(freedom=None), self)

        def cost(decades: int) -> float:
            covariance = surface.covariance(surface.by_kind(ridge=decades * np.log(10)))[0]
            return marginal_likelihood(covariance, self.sample.targets())[0]

        most = int(np.log10(self.ridges[1] / surface.ridge))
        decades = bisect.bisect_right(range(1, most), cost(0) + 1, key=cost)
        return guess._replace(ridge=surface.ridge * 10.0**decades)

    def signal(self, guess: Guess) -> Array:
        surface = FunctionalSurface(guess._replace(freedom=None), self)
        return surface.signal(np.zeros(surface.size))
