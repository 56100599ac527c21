"""What every kernel is, and the sums, products and constants that combine kernels."""

import copy
import dataclasses
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from wellposed.data.functionals import are_functionals
from wellposed.data.rows import Array, Points, as_points
from wellposed.kernels.expressions import Expression
from wellposed.kernels.forms import AnchoredForm, Form
from wellposed.kernels.observations import gram, gram_diagonal
from wellposed.parameters import Parameters, check_positive, is_auto


@dataclass(eq=False, repr=False)
class Kernel(Parameters, ABC):
    """A positive semi-definite function of two points.

    Kernels combine with `+` and `*`, with each other and with positive numbers.
    """

    __array_ufunc__ = None  # So that a NumPy number times a kernel is left to `__rmul__`.

    @abstractmethod
    def __call__(self, A: Any, B: Any = None) -> Array:
        """The float64 matrix of k(a, b) for the rows of A and B, or of A and A.

        The built-in kernels also take functionals for either, and then give Lᵢ Lⱼ′ k.
        """

    def diagonal(self, X: Points) -> Array:
        """k(x, x) for each row."""
        if are_functionals(X):
            return gram_diagonal(self, X)
        blocks = (X[start : start + 64] for start in range(0, X.shape[0], 64))
        return np.concatenate([np.diag(self(block, block)) for block in blocks])

    def check_features(self, n_features: int) -> None:
        """Raise a ValueError if the kernel cannot take points with this many features."""

    @property
    def has_formula(self) -> bool:
        """Whether `trace` gives the kernel's values, so that it can be compiled and differentiated."""
        return False

    def trace(self, form: Form) -> Expression:
        """The kernel's formula, in variables that it adds to `form`."""
        raise NotImplementedError

    @property
    def is_linear(self) -> bool:
        """Whether k(x, z) is the dot product of a linear function of x with the same of z."""
        return False

    @property
    def has_auto(self) -> bool:
        """Whether some length or amplitude is still "auto"."""
        return False

    @property
    def leaves(self) -> list["Kernel"]:
        """The kernels that are combined in this one, from left to right."""
        return [self]

    def map_leaves(self, function: Callable[[Any], "Kernel"]) -> "Kernel":
        """The same combination of `function(leaf)`, which is called from left to right."""
        return function(self)

    def suits_float32(self, Z: Points) -> bool:
        """Whether float32 can place points near these centres well within a length scale."""
        return self.has_formula and AnchoredForm(Form(self.trace), Z).suits_float32

    def _require_values(self) -> None:
        if self.has_auto:
            raise ValueError(
                f"{self!r} has no values until its 'auto' is learned. "
                "Fit an estimator with this kernel, and use the estimator's kernel_."
            )

    def replace(self, **values: Any) -> Self:
        """A copy with other values. Unlike `dataclasses.replace`, it suits any subclass's constructor."""
        other = copy.copy(self)
        vars(other).update(values)
        return other

    def __add__(self, other: Any) -> "Kernel":
        return Sum.of(self, other)

    def __radd__(self, other: Any) -> "Kernel":
        return self if other == 0 else Sum.of(other, self)  # Python's `sum` starts from zero.

    def __mul__(self, other: Any) -> "Kernel":
        return Product.of(self, other)

    def __rmul__(self, other: Any) -> "Kernel":
        return Product.of(other, self)


@dataclass(eq=False, repr=False)
class Constant(Kernel):
    """k(x, z) = amplitude, a number above zero or "auto". `2.0 * kernel` is `Constant(2.0) * kernel`."""

    amplitude: Any = 1.0

    def __call__(self, A: Any, B: Any = None) -> Array:
        self._require_values()
        return np.full(
            (as_points(A).shape[0], as_points(A if B is None else B).shape[0]), self.amplitude, float
        )

    def trace(self, form: Form) -> Expression:
        self._require_values()
        return form.variable("constant", self)

    @property
    def has_auto(self) -> bool:
        return is_auto(self.amplitude)

    def check(self) -> None:
        if not self.has_auto:
            check_positive("A kernel's amplitude", self.amplitude)


@dataclass(eq=False, repr=False)
class Composite(Kernel):
    """Some kernels, combined entry by entry. As parameters they are called `k1`, `k2` and so on."""

    kernels: Sequence[Kernel]
    combine: ClassVar[Callable[[Any, Any], Any]]

    @classmethod
    def of(cls, *operands: Any) -> Kernel:
        """Numbers become constants, and (a + b) + c becomes a + b + c."""
        parts = [Constant(part) if isinstance(part, Real | str) else part for part in operands]
        return cls(tuple(k for part in parts for k in (part.kernels if type(part) is cls else [part])))

    def __call__(self, A: Any, B: Any = None) -> Array:
        if are_functionals(A, B):
            return gram(self, A, B)
        return reduce(type(self).combine, (kernel(A, A if B is None else B) for kernel in self.kernels))

    def diagonal(self, X: Points) -> Array:
        if are_functionals(X) or type(self).__call__ is not Composite.__call__:
            return super().diagonal(X)
        return reduce(type(self).combine, (kernel.diagonal(X) for kernel in self.kernels))

    def trace(self, form: Form) -> Expression:
        return reduce(type(self).combine, (kernel.trace(form) for kernel in self.kernels))

    @property
    def has_formula(self) -> bool:
        varying = [kernel.has_formula for kernel in self.kernels if type(kernel) is not Constant]
        return type(self).__call__ is Composite.__call__ and bool(varying) and all(varying)

    @property
    def has_auto(self) -> bool:
        return any(kernel.has_auto for kernel in self.kernels)

    @property
    def leaves(self) -> list[Kernel]:
        return [leaf for kernel in self.kernels for leaf in kernel.leaves]

    def map_leaves(self, function: Callable[[Any], Kernel]) -> Kernel:
        return self.replace(kernels=tuple(kernel.map_leaves(function) for kernel in self.kernels))

    def check(self) -> None:
        parts = self.kernels if isinstance(self.kernels, list | tuple) else []
        if not (parts and all(isinstance(part, Kernel) for part in parts)):
            raise ValueError(
                f"A {type(self).__name__} combines kernels from wellposed.kernels, not {self.kernels!r}. "
                "as_kernel converts a function or a scikit-learn kernel."
            )
        for kernel in parts:
            kernel.check()

    def check_features(self, n_features: int) -> None:
        for kernel in self.kernels:
            kernel.check_features(n_features)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params()
        for number, kernel in enumerate(self.kernels if deep else [], 1):
            params[f"k{number}"] = kernel
            params |= {f"k{number}__{name}": value for name, value in kernel.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Changed parts are copied first, since one object may serve in several places."""
        kernels = list(dataclasses.replace(self, kernels=params.pop("kernels", self.kernels)).kernels)
        for index, kernel in enumerate(kernels):
            kernel, prefix = params.pop(f"k{index + 1}", kernel), f"k{index + 1}__"
            own = {
                key.removeprefix(prefix): params.pop(key) for key in list(params) if key.startswith(prefix)
            }
            kernels[index] = copy.copy(kernel).set_params(**own) if own else kernel
        return super().set_params(kernels=tuple(kernels), **params)

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and list(self.kernels) == list(other.kernels)


class Sum(Composite):
    """k(x, z) = Σᵢ kᵢ(x, z), as made by `+`."""

    combine = operator.add

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.kernels))


class Product(Composite):
    """k(x, z) = Πᵢ kᵢ(x, z), as made by `*`."""

    combine = operator.mul

    def __repr__(self) -> str:
        return " * ".join(f"({k!r})" if isinstance(k, Sum) else repr(k) for k in self.kernels)
