"""Galerkin's method for the Laplacian of the rows' distribution (Cabannes and Bach, 2024).

Over the span of some features φ, its eigenfunctions φ · v solve E[∇φ ∇φᵀ] v = μ Cov[φ] v.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Mapped, Points, Rows, densify
from wellposed.engines.base import Engine
from wellposed.engines.cpu.symmetric import largest
from wellposed.kernels import Constant, FormulaKernel, Gaussian, Kernel
from wellposed.problems.features import FeatureMap
from wellposed.problems.gradients import Slope, has_gradients
from wellposed.problems.summary import Summary

# Sums over the rows are whitened afterwards, which magnifies their rounding by the inverse of this share.
_LEAST_PIVOT = 1e-9
_NO_VARIANCE = 1e-12


@dataclass(eq=False, repr=False)
class Galerkin:
    """Two quadratic forms in the coordinates of a function: its roughness, and its variance."""

    energy: Array
    covariance: Array
    mean: Array  # Of the features.
    n_rows: int

    @classmethod
    def of_gradients(cls, features: FeatureMap, X: Rows, units: Array | float) -> "Galerkin":
        """The roughness is the mean of ‖∇f‖² over the rows, with each column measured in its `units`."""
        summary, whiten = Summary.of(Dataset.unlabeled(X), features.basis, True), features.basis.whiten
        energy = whiten(whiten(_gradient_products(features, X, units)).T) / X.shape[0]
        return cls(energy, summary.covariance, summary.feature_mean, X.shape[0])

    def smoothest(self, count: int, ridge: float) -> Array:
        """At most `count` functions, as columns, with the least roughness for their variance.

        A function's squared norm adds `ridge` times the roughness of one row's features. Without that,
        a bump at a single row would have no roughness at all.
        """
        values, vectors = self._spectrum
        scaled = vectors / np.sqrt(values + (ridge * values.sum() / self.n_rows or 1.0))
        return scaled @ largest(scaled.T @ self.covariance @ scaled, count)[1]

    def eigenpairs(self, span: Array) -> tuple[Array, Array]:
        """Within the span of some functions: ascending μ, and uncorrelated functions of variance 1."""
        sizes, span = np.linalg.norm(span, axis=0), span.copy()
        span /= np.where(sizes > 0, sizes, 1.0)
        variances, axes = linalg.eigh(span.T @ self.covariance @ span)
        real = variances > _NO_VARIANCE * (np.trace(self.covariance) + self.mean @ self.mean)
        span = span @ axes[:, real] / np.sqrt(variances[real])
        values, rotation = linalg.eigh(span.T @ self.energy @ span)
        return values.clip(0), span @ rotation

    @cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        values, vectors = linalg.eigh(self.energy, driver="evd")
        return values.clip(max(0.0, -values[0])), vectors  # A negative value shows the size of the rounding.


def distinct_features(kernel: Kernel, centers: Points, engine: Engine) -> FeatureMap:
    """The features of those centres that differ well enough. Few do, for a smooth kernel in few columns."""
    K = engine.matrix(kernel, centers, centers).dense()
    sizes = np.sqrt(np.where(K.diagonal() > 0, K.diagonal(), 1.0))
    _, order, rank, _ = lapack.dpstrf(K / sizes / sizes[:, None], tol=_LEAST_PIVOT)
    return FeatureMap(kernel, centers[np.sort(order[: max(rank, 1)] - 1)], engine)


def single_term(kernel: Kernel) -> FormulaKernel:
    """The kernel's one term, which must be a function of a distance or of a dot product."""
    terms: list[Any] = [leaf for leaf in kernel.leaves if not isinstance(leaf, Constant)]
    if not (
        has_gradients(kernel)
        and len(terms) == 1
        and terms[0].statistic in ("sqeuclidean", "dot")
        and terms[0].scaling is not None
    ):
        raise ValueError(
            "A spectral embedding needs one Gaussian, Matern, Laplacian (p=2), Linear or Polynomial kernel, "
            f"not {kernel!r}."
        )
    return terms[0]


def _gradient_products(features: FeatureMap, X: Rows, units: Array | float) -> Array:
    """Σₓ ∇k(x, zᵢ) · ∇k(x, zⱼ), in time that does not grow with the columns beyond that of K itself.

    With Q the slopes of the kernel's formula and a linear map a, the gradient is Qₓᵢ a(zᵢ) for a dot product.
    For a distance it is 2 Qₓᵢ a(x − zᵢ). With the squared distances S after that map,
    2 a(x − zᵢ) · a(x − zⱼ) = Sₓᵢ + Sₓⱼ − Sᵢⱼ.
    """
    term, slope, Z = single_term(features.kernel), Slope(features.kernel, 0), features.basis.centers
    scaling = np.asarray(term.scaling)
    units = units[term.column_index] if isinstance(units, np.ndarray) else units
    if scaling.ndim == 2:
        metric = Gaussian(linear_map=scaling @ scaling.T * units, columns=term.columns)
    else:
        metric = Gaussian(1 / (scaling * (scaling * units)), columns=term.columns)
    slopes = features.engine.matrix(slope, X, Z)
    if term.statistic == "dot":
        a = metric.embed(metric.select_columns(Z))
        return slopes.adjoint(Mapped(lambda rows: slope(rows, Z), X)) * densify(a @ a.T)
    anchors = metric.anchor(Z)

    def both(rows: Points) -> Array:
        Q = slope(rows, Z)
        return np.hstack([Q, Q * anchors.measure(anchors.embed(rows))])

    plain, weighted = np.hsplit(slopes.adjoint(Mapped(both, X)), 2)
    return 2 * (weighted + weighted.T - plain * anchors.measure_own())
