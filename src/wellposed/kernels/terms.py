"""A kernel of one term: some columns, their embedding, a statistic of two points, and a formula."""

from abc import abstractmethod
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from wellposed.data.functionals import are_functionals
from wellposed.data.rows import Array, Points, as_points, densify
from wellposed.kernels import warps
from wellposed.kernels.base import Kernel
from wellposed.kernels.expressions import Atom, Expression
from wellposed.kernels.forms import AnchoredForm, Form
from wellposed.kernels.observations import gram
from wellposed.kernels.pairwise import Anchors, Statistic, self_statistic
from wellposed.parameters import is_auto


@dataclass(eq=False, repr=False)
class FormulaKernel(Kernel):
    """k(x, z) = formula(statistic(embed(x[columns]), embed(z[columns]))), which the engines compile.

    A subclass gives its `formula`, and may change the `statistic` or transform the columns.
    """

    length_scale: ArrayLike = 1.0
    linear_map: ArrayLike | None = field(default=None, kw_only=True)
    columns: ArrayLike | None = field(default=None, kw_only=True)
    warp: ArrayLike | None = field(default=None, kw_only=True)
    # The parameters that have an axis of columns.
    by_column: ClassVar[tuple[str, ...]] = ("length_scale", "linear_map", "warp")

    @property
    def statistic(self) -> Statistic:
        return "sqeuclidean"

    @abstractmethod
    def formula(self, s: Expression) -> Expression:
        """The kernel's value at the statistic s."""

    def warp_columns(self, X: Points) -> Points:
        """Functions of one column each, before the lengths apply: rows × (functions · columns)."""
        return X if self.warp is None else warps.apply(self.warp, densify(X))

    def warp_slopes(self, X: Array) -> Array:
        """The derivative of each entry of `warp_columns(X)` with respect to its column."""
        return np.ones(X.shape) if self.warp is None else warps.slopes(self.warp, X)

    def warp_curvatures(self, X: Array) -> Array | None:
        """The second derivatives of a `warp_columns` that bends smoothly, and None for any other."""
        return None

    @property
    def column_index(self) -> Array | slice:
        return slice(None) if self.columns is None else np.asarray(self.columns)

    def select_columns(self, X: Points) -> Points:
        return X if self.columns is None else as_points(X[:, self.column_index])

    def embed(self, X: Points) -> Points:
        """The selected columns as new float64 points, in the coordinates where the statistic is taken."""
        X = self.warp_columns(X)
        scaling = self._scaling(X.shape[1])
        if scaling.ndim == 2:
            return X @ scaling
        if sparse.issparse(X):
            values = X.data * (scaling[X.indices] if scaling.ndim else scaling)
            return sparse.csr_array((values.astype(float, copy=False), X.indices, X.indptr), shape=X.shape)
        return np.multiply(X, scaling, dtype=float)

    def pull_back(self, X: Array, by_point: Array) -> Array:
        """From gradients in the embedded points, rows × outputs × width, to those in the selected columns."""
        slopes = self.warp_slopes(X)
        scaling = self._scaling(slopes.shape[1])
        by_warp = (by_point @ scaling.T if scaling.ndim == 2 else by_point * scaling) * slopes[:, None]
        return by_warp.reshape(*by_warp.shape[:2], -1, X.shape[1]).sum(axis=2)

    def push_forward(self, X: Array, *directions: Array) -> Array:
        """The derivative of `embed` along one direction or two, each of them rows × count × columns."""
        along = np.prod(np.broadcast_arrays(*directions), axis=0)
        if self.scaling is None:
            slopes: Any = self.warp_slopes(X) if len(directions) == 1 else self.warp_curvatures(X)
            along = np.tile(along, slopes.shape[1] // X.shape[1]) * slopes[:, None]
        scaling = self._scaling(along.shape[2])
        return along @ scaling if scaling.ndim == 2 else along * scaling

    def check_smoothness(self, order: int, X: Array) -> None:
        """Raise a ValueError unless the kernel's functions have derivatives of this order at such points."""
        s = Atom("statistic", 0)
        slope = reduce(Expression.derivative, [s] * order, self.formula(s.raised()))
        is_smooth = self.statistic == "dot" or (self.statistic == "sqeuclidean" and not slope.is_singular)
        bends = order == 1 or self.scaling is not None or self.warp_curvatures(X[:1]) is not None
        if not (is_smooth and bends and self.is_differentiable):
            name = type(self).__name__ + (f"(nu={self.nu})" if hasattr(self, "nu") else "")
            raise ValueError(
                f"{name}{' with a warp' * is_smooth} is too rough for a derivative of order {order} "
                "along its columns. Fit with kernel=Gaussian('auto') or kernel=Matern('auto', nu=2.5)."
            )

    @property
    def scaling(self) -> Array | None:
        """If `embed` only multiplies: by which number, number for each column, or matrix."""
        linear = (
            type(self).embed is FormulaKernel.embed and type(self).warp_columns is FormulaKernel.warp_columns
        )
        return self._scaling(np.size(self.length_scale)) if linear and self.warp is None else None

    def _scaling(self, width: int) -> Array:
        scale = 1 / np.asarray(self.length_scale, dtype=float)
        if scale.ndim and width > len(scale):
            scale = np.tile(scale, width // len(scale))
        return scale if self.linear_map is None else scale.reshape(-1, 1) * np.asarray(self.linear_map, float)

    @property
    def is_differentiable(self) -> bool:
        """Whether the derivatives of `embed` are known. They are not if a subclass replaces it."""
        return type(self).embed is FormulaKernel.embed

    @property
    def has_cusp(self) -> bool:
        """Whether the slope in the statistic is infinite at zero, so that small values must be exact."""
        s = Atom("statistic", 0)
        return self.formula(s.raised()).derivative(s).is_singular

    @property
    def has_formula(self) -> bool:
        return type(self).__call__ is FormulaKernel.__call__

    def trace(self, form: Form) -> Expression:
        self._require_values()
        return self.formula(form.variable("statistic", self))

    def anchor(self, Z: Points) -> Anchors:
        return Anchors(self, Z)

    def __call__(self, A: Any, B: Any = None) -> Array:
        if are_functionals(A, B):
            return gram(self, A, B)
        A = as_points(A)
        B = A if B is None else as_points(B)
        if A.shape[1] != B.shape[1]:
            raise ValueError(f"The points have {A.shape[1]} and {B.shape[1]} features; they must agree.")
        self.check_features(A.shape[1])
        return AnchoredForm(Form(self.trace), B).evaluate(A)

    def diagonal(self, X: Points) -> Array:
        if are_functionals(X) or not self.has_formula:
            return super().diagonal(X)
        form, dot = Form(self.trace), self.statistic == "dot"
        return form.value(
            [self_statistic(self.embed(self.select_columns(X)), "dot") if dot else np.zeros(X.shape[0])]
        )

    @property
    def auto_lengths(self) -> Array:
        """Whether `length_scale`, or each of its entries, is "auto"."""
        if isinstance(self.length_scale, list | tuple):
            return np.array([is_auto(length) for length in self.length_scale], bool)
        return np.array(is_auto(self.length_scale))

    @property
    def has_auto(self) -> bool:
        return isinstance(self.length_scale, str | list | tuple) and bool(self.auto_lengths.any())

    def with_auto_as(self, lengths: ArrayLike) -> Self:
        """A copy with these lengths in place of those that are "auto"."""
        filled = np.where(self.auto_lengths, lengths, np.array(self.length_scale, object)).astype(float)
        return self.replace(length_scale=filled if filled.ndim else float(filled))

    def check(self) -> None:
        scale = np.asarray((self.with_auto_as(1.0) if self.has_auto else self).length_scale)
        numeric = scale.dtype.kind in "iuf" and scale.ndim <= 1 and scale.size > 0
        if not (numeric and np.all(scale > 0) and np.isfinite(scale).all()):
            raise ValueError(
                "length_scale must be a finite number above zero or 'auto', or one for each feature, "
                f"not {self.length_scale!r}."
            )
        if self.linear_map is not None:
            matrix = np.asarray(self.linear_map)
            if not (matrix.dtype.kind in "iuf" and matrix.ndim == 2 and np.isfinite(matrix).all()):
                raise ValueError("linear_map must be a finite matrix with one row for each feature.")
        if self.warp is not None:
            warps.check(self.warp)
        if self.columns is not None:
            numbers = np.asarray(self.columns)
            if not (numbers.dtype.kind in "iu" and numbers.ndim == 1 and numbers.size):
                raise ValueError(f"columns must be a list of column numbers, not {self.columns!r}.")

    def check_features(self, n_features: int) -> None:
        owner = "X"
        if self.columns is not None:
            numbers = np.asarray(self.columns)
            if numbers.max() >= n_features or numbers.min() < -n_features:
                raise ValueError(f"columns is {self.columns!r}, but X has {n_features} features.")
            if len(np.unique(numbers % n_features)) < len(numbers):
                raise ValueError(f"columns names a column twice: {self.columns!r}.")
            owner, n_features = "columns", len(numbers)
        for name, value in self.get_params().items():
            if name in self.by_column and (shape := np.shape(value)) and shape[0] != n_features:
                unit = "entries" if len(shape) == 1 else "rows"
                raise ValueError(f"{name} has {shape[0]} {unit}, but {owner} has {n_features} features.")
