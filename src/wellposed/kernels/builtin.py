"""The built-in kernels. Their parameters follow `sklearn.gaussian_process.kernels`."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from wellposed.data.rows import Array, Points, densify
from wellposed.kernels.base import Constant
from wellposed.kernels.expressions import Expression, exp, sqrt
from wellposed.kernels.forms import Form
from wellposed.kernels.pairwise import Statistic
from wellposed.kernels.terms import FormulaKernel
from wellposed.parameters import check_choice, check_count, check_positive


@dataclass(eq=False, repr=False)
class Gaussian(FormulaKernel):
    """exp(−‖x − z‖² / 2ℓ²).

    Parameters
    ----------
    length_scale : float, "auto", or one of those for each column
        ℓ. An estimator learns what is "auto".
    linear_map : array of shape (n_columns, width), optional
        A matrix A. The scaled point x / ℓ is replaced by (x / ℓ) A.
    columns : list of int, optional
        The columns of X that the kernel reads. By default, all.
    warp : array of shape (n_columns, 2, n_knots), optional
        For each column, ascending knots and the values at them. The column is first replaced by the broken
        line through these points, which is level beyond its ends.
    """

    def formula(self, s: Expression) -> Expression:
        return exp(-s / 2)


@dataclass(eq=False, repr=False)
class Matern(FormulaKernel):
    """With r = √(2ν) ‖x − z‖ / ℓ: e⁻ʳ, (1 + r) e⁻ʳ and (1 + r + r²/3) e⁻ʳ for ν = `nu` = 0.5, 1.5 and 2.5.

    The other parameters are as for `Gaussian`.
    """

    nu: float = 1.5

    def formula(self, s: Expression) -> Expression:
        r = sqrt(2 * self.nu * s)
        return (1 if self.nu == 0.5 else 1 + r if self.nu == 1.5 else 1 + r + r * r / 3) * exp(-r)

    def check(self) -> None:
        super().check()
        check_choice("nu", self.nu, (0.5, 1.5, 2.5))


@dataclass(eq=False, repr=False)
class Laplacian(FormulaKernel):
    """exp(−‖x − z‖ₚ / ℓ), for p = 1 or 2. The other parameters are as for `Gaussian`."""

    p: int = 2

    @property
    def statistic(self) -> Statistic:
        return "sqeuclidean" if self.p == 2 else "cityblock"

    def formula(self, s: Expression) -> Expression:
        return exp(-(sqrt(s) if self.p == 2 else s))

    def check(self) -> None:
        super().check()
        check_choice("p", self.p, (1, 2))


@dataclass(eq=False, repr=False)
class Periodic(FormulaKernel):
    """exp(−2 Σⱼ sin²(π (xⱼ − zⱼ) / pⱼ) / ℓⱼ²): scikit-learn's `ExpSineSquared` in each column.

    `period` is p, in the columns' own units: a number, or one for each column. `length_scale` has no
    units. It and `columns` are otherwise as for `Gaussian`.
    """

    period: ArrayLike = 1.0
    by_column = ("length_scale", "period")
    linear_map: ClassVar[None] = None  # type: ignore[misc]
    warp: ClassVar[None] = None  # type: ignore[misc]

    def formula(self, s: Expression) -> Expression:
        return exp(-s / 2)

    def warp_columns(self, X: Points) -> Array:
        """Each column goes round a circle, where the chord between two points is 2 sin(π (x − z) / p)."""
        period = np.asarray(self.period, dtype=float)
        angles = 2 * np.pi / period * np.fmod(densify(X), period, dtype=float)  # fmod is exact.
        return np.hstack([np.cos(angles), np.sin(angles)])

    def warp_slopes(self, X: Array) -> Array:
        cos, sin = np.hsplit(self.warp_columns(X), 2)
        return np.hstack([2 * np.pi * part / self.period for part in (-sin, cos)])

    def warp_curvatures(self, X: Array) -> Array:
        circles = np.hsplit(self.warp_columns(X), 2)
        return np.hstack([-((2 * np.pi / np.asarray(self.period)) ** 2) * part for part in circles])

    def check(self) -> None:
        super().check()
        for period in np.asarray(self.period).tolist() if np.ndim(self.period) else [self.period]:
            check_positive("period", period)


@dataclass(eq=False, repr=False)
class Categorical(FormulaKernel):
    """exp(−Σⱼ [xⱼ ≠ zⱼ] / ℓⱼ), for columns whose numbers stand for levels, in no order.

    `length_scale` and `columns` are as for `Gaussian`.
    """

    linear_map: ClassVar[None] = None  # type: ignore[misc]
    warp: ClassVar[None] = None  # type: ignore[misc]

    @property
    def statistic(self) -> Statistic:
        return "mismatch"

    def formula(self, s: Expression) -> Expression:
        return exp(-s)

    def embed(self, X: Points) -> Array:
        return np.hstack([densify(X), np.ones(X.shape) / np.asarray(self.length_scale, dtype=float)])

    @property
    def is_differentiable(self) -> bool:
        return type(self).embed is Categorical.embed


@dataclass(eq=False, repr=False)
class Linear(FormulaKernel):
    """x · z / ℓ². The other parameters are as for `Gaussian`."""

    @property
    def statistic(self) -> Statistic:
        return "dot"

    def formula(self, s: Expression) -> Expression:
        return s

    @property
    def is_linear(self) -> bool:
        return (
            self.has_formula
            and self.is_differentiable
            and type(self).warp_columns is FormulaKernel.warp_columns
            and self.warp is None
        )


@dataclass(eq=False, repr=False)
class Polynomial(FormulaKernel):
    """(x · z / ℓ² + coef0)^degree. The other parameters are as for `Gaussian`."""

    degree: int = 3
    coef0: float = 1.0
    length_scale: ArrayLike = field(default=1.0, kw_only=True)

    @property
    def statistic(self) -> Statistic:
        return "dot"

    def formula(self, s: Expression) -> Expression:
        return s ** int(self.degree)

    def trace(self, form: Form) -> Expression:
        self._require_values()
        dot = form.variable("statistic", self)
        return self.formula(dot + Constant(self.coef0).trace(form) if self.coef0 else dot)

    def check(self) -> None:
        super().check()
        check_count("degree", self.degree)
        check_positive("coef0", self.coef0, or_zero=True)


BY_NAME: dict[str, type[FormulaKernel]] = {
    "gaussian": Gaussian,
    "rbf": Gaussian,
    "laplacian": Laplacian,
    "matern": Matern,
    "linear": Linear,
    "polynomial": Polynomial,
}
