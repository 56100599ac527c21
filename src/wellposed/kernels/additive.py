"""Kernels whose functions are sums of a function of each column."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from wellposed.data.rows import Array
from wellposed.kernels.builtin import Categorical
from wellposed.kernels.expressions import Expression
from wellposed.kernels.pairwise import Statistic
from wellposed.kernels.terms import FormulaKernel


@dataclass(eq=False, repr=False)
class Additive(FormulaKernel):
    """1 − Σⱼ |wⱼ(xⱼ) − wⱼ(zⱼ)| / ℓⱼ, where wⱼ is the column's `warp`: a sum of Brownian motions.

    It needs a warp, and lengths under which the sum cannot exceed 1. The parameters are as for `Gaussian`.
    """

    linear_map: ClassVar[None] = None  # type: ignore[misc]

    @property
    def statistic(self) -> Statistic:
        return "cityblock"

    def formula(self, s: Expression) -> Expression:
        return 1 - s

    def check(self) -> None:
        super().check()
        if self.warp is None:
            raise ValueError("Additive needs a warp, which bounds its distances.")
        _check_bounded(self, np.ptp(np.asarray(self.warp)[:, 1], axis=1))


@dataclass(eq=False, repr=False)
class AdditiveCategorical(Categorical):
    """1 − Σⱼ [xⱼ ≠ zⱼ] / ℓⱼ: an independent effect for each level of each column.

    It needs a length for each column, with Σⱼ 1 / ℓⱼ ≤ 1. `columns` is as for `Gaussian`.
    """

    def formula(self, s: Expression) -> Expression:
        return 1 - s

    def check(self) -> None:
        super().check()
        if np.ndim(self.length_scale) == 0:
            raise ValueError("AdditiveCategorical needs a length_scale for each column.")
        _check_bounded(self, np.ones(np.shape(self.length_scale)))


def _check_bounded(kernel: FormulaKernel, ranges: Array) -> None:
    """Beyond this bound the kernel need not be positive semi-definite."""
    if kernel.has_auto or np.sum(ranges / np.asarray(kernel.length_scale)) > 1 + 1e-9:
        raise ValueError(
            f"{type(kernel).__name__} needs numbers for length_scale under which no distance exceeds 1, "
            f"not {kernel.length_scale!r}."
        )
