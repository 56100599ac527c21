"""Derivatives of a fitted function with respect to its inputs."""

from dataclasses import dataclass, field

import numpy as np

from wellposed.data.rows import Array, Points, Rows, densify, slices
from wellposed.engines.base import Engine
from wellposed.kernels.base import FormulaKernel, has_formula
from wellposed.kernels.formulas import Formula
from wellposed.kernels.pairwise import Statistic
from wellposed.memory import NotEnoughMemory, format_size
from wellposed.problems.model import Model

# The columns of one product with the matrix of slopes.
_COLUMNS = 1024
_BLOCK_ENTRIES = 2**22


@dataclass(eq=False, repr=False)
class _Slope(FormulaKernel):
    """A kernel's derivative with respect to its statistic, in the form that the engines compile."""

    kernel: FormulaKernel = field(kw_only=True)

    @property
    def statistic(self) -> Statistic:
        return self.kernel.statistic

    @property
    def formula(self) -> Formula:
        return self.kernel.formula.slope

    @property
    def has_cusp(self) -> bool:
        return self.kernel.has_cusp

    def embed(self, X: Points) -> Points:
        return self.kernel.embed(X)


def input_gradients(model: Model, X: Rows, engine: Engine) -> Array:
    """∂f/∂x, with axes for the rows, the outputs and the features."""
    kernel, (n, d), t = model.kernel, X.shape, len(model.intercept)
    if not has_formula(kernel):
        raise ValueError(f"Gradients need a built-in kernel, not {type(kernel).__name__}.")
    if (needed := 8 * d * (n * t + 3 * len(model.coefficients))) > max(2**20, engine.memory):
        raise NotEnoughMemory(
            f"Gradients are dense: for {n:,} rows of {d:,} features they need {format_size(needed)}."
        )
    slope = _Slope(kernel.length_scale, linear_map=kernel.linear_map, kernel=kernel)
    centers = densify(model.centers).astype(float)
    scale = np.broadcast_to(1 / np.asarray(kernel.length_scale, dtype=float), d)
    mixing = None if kernel.linear_map is None else np.asarray(kernel.linear_map, dtype=float)
    gradients = np.empty((n, t, d))
    engine.expect(n * len(centers))
    entries = (
        _BLOCK_ENTRIES
        if engine.holds(64 * min(_BLOCK_ENTRIES, n * (t * d + len(centers))))
        else engine.memory // 64
    )
    for rows in slices(n, 1 + entries // (t * d + len(centers) * (kernel.statistic == "cityblock"))):
        sums = _sum_over_signs if kernel.statistic == "cityblock" else _sum_over_centers
        embedded = sums(slope, X[rows], model, centers, engine)
        gradients[rows] = (embedded if mixing is None else embedded @ mixing.T) * scale
    return gradients


def _sum_over_centers(slope: _Slope, X: Points, model: Model, centers: Array, engine: Engine) -> Array:
    """Σ cⱼ k′ⱼ zⱼ for a dot product, and 2 Σ cⱼ k′ⱼ (x − zⱼ) for a distance, in embedded coordinates."""
    origin = 0.0 if slope.statistic == "dot" else np.median(centers, axis=0)
    # The plain embedding lacks a polynomial's constant feature.
    x, z = (FormulaKernel.embed(slope, points - origin) for points in (densify(X), centers))
    z = np.column_stack([z, np.ones(len(z))])
    matrix, C = engine.matrix(slope, X, model.centers), model.coefficients
    sums = np.empty((len(x), C.shape[1], z.shape[1]))
    for outputs in slices(C.shape[1], max(1, _COLUMNS // z.shape[1])):
        product = matrix.product((C[:, outputs, None] * z[:, None]).reshape(len(z), -1))
        sums[:, outputs] = product.reshape(len(x), -1, z.shape[1])
    return sums[..., :-1] if slope.statistic == "dot" else 2 * (sums[..., -1:] * x[:, None] - sums[..., :-1])


def _sum_over_signs(slope: _Slope, X: Points, model: Model, centers: Array, engine: Engine) -> Array:
    """Σ cⱼ k′ⱼ sign(x − zⱼ), which is no product with a kernel matrix."""
    slopes = engine.matrix(slope, X, model.centers).dense()
    anchors = slope.anchor(centers)
    x, z = anchors.embed(X), anchors.points
    by_feature = [(slopes * np.sign(x[:, k, None] - z[:, k])) @ model.coefficients for k in range(z.shape[1])]
    return np.stack(by_feature, axis=2)


def importances(model: Model, points: Points, engine: Engine) -> Array:
    """Each feature's share of the root mean square gradient at some points, per standard deviation."""
    dense = densify(points).astype(float)
    step = 1 + dense.size * len(model.intercept) // 2**23
    squares = np.mean(input_gradients(model, points[:: max(step, len(dense) // 1000)], engine) ** 2, axis=0)
    effects = np.sqrt(squares) * (dense - dense[0]).std(axis=0)
    # Every output counts the same, whatever its size.
    totals = effects.sum(axis=1, keepdims=True)
    shares = np.sum(effects / np.where(totals > 0, totals, 1.0), axis=0)
    return shares / (shares.sum() or 1.0)
