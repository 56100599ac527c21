"""The built-in kernels. Their parameters follow `sklearn.gaussian_process.kernels`."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from wellposed.data.rows import Points
from wellposed.kernels import formulas
from wellposed.kernels.base import FormulaKernel
from wellposed.kernels.formulas import Formula
from wellposed.kernels.pairwise import Statistic
from wellposed.parameters import check_choice, check_count, check_positive

_MATERN = {0.5: formulas.matern12, 1.5: formulas.matern32, 2.5: formulas.matern52}


@dataclass(eq=False, repr=False)
class Gaussian(FormulaKernel):
    """exp(−‖x − z‖² / 2ℓ²)."""

    @property
    def formula(self) -> Formula:
        return Formula(formulas.gaussian)


@dataclass(eq=False, repr=False)
class Matern(FormulaKernel):
    """With r = √(2ν) ‖x − z‖ / ℓ: e⁻ʳ, (1 + r) e⁻ʳ and (1 + r + r²/3) e⁻ʳ for ν = 0.5, 1.5 and 2.5."""

    nu: float = 1.5

    @property
    def formula(self) -> Formula:
        return Formula(_MATERN[self.nu])

    @property
    def has_cusp(self) -> bool:
        return self.nu == 0.5

    def check(self) -> None:
        super().check()
        check_choice("nu", self.nu, _MATERN)


@dataclass(eq=False, repr=False)
class Laplacian(FormulaKernel):
    """exp(−‖x − z‖ₚ / ℓ), for p = 1 or 2."""

    p: int = 2

    @property
    def statistic(self) -> Statistic:
        return "sqeuclidean" if self.p == 2 else "cityblock"

    @property
    def formula(self) -> Formula:
        return Formula(formulas.matern12 if self.p == 2 else formulas.exponential)

    @property
    def has_cusp(self) -> bool:
        return self.p == 2

    def check(self) -> None:
        super().check()
        check_choice("p", self.p, (1, 2))


@dataclass(eq=False, repr=False)
class Linear(FormulaKernel):
    """x · z / ℓ²."""

    @property
    def statistic(self) -> Statistic:
        return "dot"

    @property
    def formula(self) -> Formula:
        return Formula(formulas.power, (1,))


@dataclass(eq=False, repr=False)
class Polynomial(FormulaKernel):
    """(x · z / ℓ² + coef0)^degree."""

    degree: int = 3
    coef0: float = 1.0
    length_scale: ArrayLike = field(default=1.0, kw_only=True)

    @property
    def statistic(self) -> Statistic:
        return "dot"

    @property
    def formula(self) -> Formula:
        return Formula(formulas.power, (int(self.degree),))

    def embed(self, X: Points) -> Points:
        # As one more feature, coef0 can change without compiling anything.
        points = super().embed(X)
        constant = np.full((X.shape[0], 1), math.sqrt(self.coef0))
        if sparse.issparse(points):
            return sparse.hstack([points, sparse.csr_array(constant)], format="csr")
        return np.hstack([points, constant])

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
