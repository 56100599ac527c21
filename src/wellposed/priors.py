"""What `solve` may assume about f: the R in ‖A f − g‖² + λ R(f).

Any matrix or LinearOperator L is a prior too, and stands for R(f) = ‖L f‖².
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wellposed.parameters import Parameters, check_choice, check_count, is_count
from wellposed.problems.grids import Differences
from wellposed.problems.linear import Operator
from wellposed.problems.penalized import Magnitudes, Norm, Squares

__all__ = ["Smoothness", "Sparsity", "TotalVariation"]


@dataclass(eq=False, repr=False)
class Prior(Parameters, ABC):
    """R(f) = φ(L f), for a linear map L and a convex function φ."""

    @abstractmethod
    def operator(self, n: int, is_complex: bool) -> Any:
        """L for n unknowns: a matrix, an operator, or None for the identity."""

    @abstractmethod
    def norm(self, is_complex: bool) -> Norm:
        """φ, for real or complex values of L f."""


@dataclass(eq=False, repr=False)
class _OnGrid(Prior):
    shape: int | Sequence[int] | None = None
    order: int = 1

    def check(self) -> None:
        check_count("order", self.order)
        if self.shape is not None and not (self._sides and all(map(is_count, self._sides))):
            raise ValueError(f"shape must be whole numbers of at least 1, as in (64, 64), not {self.shape}.")

    @property
    def _sides(self) -> list[int]:
        return np.ravel(np.array(self.shape, dtype=object)).tolist()

    def operator(self, n: int, is_complex: bool) -> Operator:
        sides = [n] if self.shape is None else self._sides
        if math.prod(sides) != n:
            raise ValueError(f"{self} has {math.prod(sides):,} cells, but A has {n:,} columns.")
        if max(sides) <= self.order:
            raise ValueError(f"{self} needs more than {self.order} cells along an axis.")
        return Differences(sides, self.order, is_complex)


@dataclass(eq=False, repr=False)
class Smoothness(_OnGrid):
    """R(f) = Σᵢ ‖(∇f)ᵢ‖², for an f that changes gradually. ∇ is `np.diff(f, order)` along each axis.

    Parameters
    ----------
    shape : the grid, such that `f.reshape(shape)` is the image or volume. By default f is a signal on a line.
    order : of the differences. 1 leaves constants unpenalized, and 2 also slopes.
    """

    def norm(self, is_complex: bool) -> Norm:
        return Squares()


@dataclass(eq=False, repr=False)
class TotalVariation(_OnGrid):
    """R(f) = Σᵢ ‖(∇f)ᵢ‖, for flat regions with sharp edges. ∇ is `np.diff(f, order)` along each axis.

    Parameters
    ----------
    shape : the grid, such that `f.reshape(shape)` is the image or volume. By default f is a signal on a line.
    order : of the differences. 1 favours an f that is piecewise constant, and 2 one that is piecewise linear.
    isotropic : whether ‖·‖ is the Euclidean norm over the axes. Otherwise it is the sum of absolute values,
        which favours edges that run along an axis.
    """

    isotropic: bool = True

    def check(self) -> None:
        super().check()
        check_choice("isotropic", self.isotropic, (True, False))

    def norm(self, is_complex: bool) -> Norm:
        return Magnitudes(len(self._sides) if self.isotropic else 1, is_complex)


@dataclass(eq=False, repr=False)
class Sparsity(Prior):
    """R(f) = Σᵢ |fᵢ|, for an f that is mostly zero. With a transform L it is Σᵢ |(L f)ᵢ|.

    Parameters
    ----------
    transform : matrix or LinearOperator of shape (p, n), such as a wavelet transform
    """

    transform: Any = None

    def operator(self, n: int, is_complex: bool) -> Any:
        return self.transform

    def norm(self, is_complex: bool) -> Norm:
        return Magnitudes(1, is_complex)
