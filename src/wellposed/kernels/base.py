"""What every kernel is, and what the built-in ones add."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from wellposed.data.rows import Array, Points, as_points
from wellposed.kernels.formulas import Formula
from wellposed.kernels.pairwise import Anchors, Statistic, self_statistic
from wellposed.parameters import Parameters


@dataclass(eq=False, repr=False)
class Kernel(Parameters, ABC):
    """A positive semi-definite function of two points."""

    @abstractmethod
    def __call__(self, A: Any, B: Any = None) -> Array:
        """The float64 matrix of k(a, b) for the rows of A and B, or of A and A."""

    def diagonal(self, X: Points) -> Array:
        """k(x, x) for each row."""
        blocks = (X[start : start + 64] for start in range(0, X.shape[0], 64))
        return np.concatenate([np.diag(self(block, block)) for block in blocks])

    def check_features(self, n_features: int) -> None:
        """Raise a ValueError if the kernel cannot take points with this many features."""

    def suits_float32(self, Z: Points) -> bool:
        """Whether float32 can place points near these centres well within a length scale."""
        return False


@dataclass(eq=False, repr=False)
class FormulaKernel(Kernel):
    """k(x, z) = formula(statistic(embed(x), embed(z))), a form that the engines compile.

    `length_scale` is a number or one per feature. `linear_map`, with a row for each feature, then
    multiplies the scaled points from the right.
    """

    length_scale: ArrayLike = 1.0
    linear_map: ArrayLike | None = field(default=None, kw_only=True)

    @property
    def statistic(self) -> Statistic:
        return "sqeuclidean"

    @property
    @abstractmethod
    def formula(self) -> Formula: ...

    @property
    def has_cusp(self) -> bool:
        """Whether the slope in the statistic is infinite at zero, so that small values must be exact."""
        return False

    def embed(self, X: Points) -> Points:
        """New float64 points, in the coordinates where the statistic is taken."""
        scale = 1 / np.asarray(self.length_scale, dtype=float)
        if self.linear_map is not None:
            return X @ (scale.reshape(-1, 1) * np.asarray(self.linear_map, dtype=float))
        if sparse.issparse(X):
            values = X.data * (scale[X.indices] if scale.ndim else scale)
            return sparse.csr_array((values.astype(float, copy=False), X.indices, X.indptr), shape=X.shape)
        return np.multiply(X, scale, dtype=float)

    def anchor(self, Z: Points) -> Anchors:
        return Anchors(Z, self.embed, self.statistic, type(self).embed.__module__.startswith("wellposed."))

    def __call__(self, A: Any, B: Any = None) -> Array:
        A = as_points(A)
        B = A if B is None else as_points(B)
        if A.shape[1] != B.shape[1]:
            raise ValueError(f"The points have {A.shape[1]} and {B.shape[1]} features; they must agree.")
        self.check_features(A.shape[1])
        return self.anchor(B).evaluate(self.formula, A)

    def diagonal(self, X: Points) -> Array:
        if not has_formula(self):
            return super().diagonal(X)
        if self.statistic == "dot":
            return self.formula(self_statistic(self.embed(X), "dot"), np)
        return self.formula(np.zeros(X.shape[0]), np)

    def suits_float32(self, Z: Points) -> bool:
        return has_formula(self) and self.anchor(Z).suit_float32

    def check(self) -> None:
        scale = np.asarray(self.length_scale)
        numeric = scale.dtype.kind in "iuf" and scale.ndim <= 1 and scale.size > 0
        if not (numeric and np.all(scale > 0) and np.isfinite(scale).all()):
            raise ValueError(
                "length_scale must be a finite number above zero, or one for each feature, "
                f"not {self.length_scale!r}."
            )
        if self.linear_map is not None:
            matrix = np.asarray(self.linear_map)
            if not (matrix.dtype.kind in "iuf" and matrix.ndim == 2 and np.isfinite(matrix).all()):
                raise ValueError("linear_map must be a finite matrix with one row for each feature.")

    def check_features(self, n_features: int) -> None:
        for name, unit in (("length_scale", "entries"), ("linear_map", "rows")):
            shape = np.shape(getattr(self, name))
            if shape and shape[0] != n_features:
                raise ValueError(f"{name} has {shape[0]} {unit}, but X has {n_features} features.")


def has_formula(kernel: Kernel) -> TypeGuard[FormulaKernel]:
    """Whether the formula gives the kernel's values. It does not if a subclass computes its own."""
    methods = (getattr(type(kernel), name) for name in ("__call__", "embed"))
    return isinstance(kernel, FormulaKernel) and all(m.__module__.startswith("wellposed.") for m in methods)
