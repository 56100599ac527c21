"""From whatever a user gives as a kernel to a `Kernel`."""

import math
from typing import Any

import numpy as np

from wellposed.kernels.base import Constant, Kernel, Product, Sum
from wellposed.kernels.builtin import Gaussian, Linear, Matern, Periodic, Polynomial
from wellposed.kernels.custom import Custom


def as_kernel(kernel: Any, n_features: int | None = None) -> Kernel:
    """A `Kernel` for a kernel, a scikit-learn kernel, or a function `(A, B) -> block`.

    A scikit-learn kernel becomes the built-in one that equals it, and stays a function if none does.
    `ExpSineSquared` equals `Periodic` only if `n_features` is 1.
    """
    if isinstance(kernel, Kernel):
        return kernel
    if isinstance(kernel, type):
        raise ValueError(f"kernel must be an object such as {kernel.__name__}(), not the class itself.")
    if not callable(kernel):
        raise ValueError(f"kernel must be an object such as Gaussian(), or a function, not {kernel!r}.")
    return _from_scikit_learn(kernel, n_features) or Custom(kernel)


def _from_scikit_learn(k: Any, n_features: int | None) -> Kernel | None:
    match _class_name(k):
        case "RBF":
            return Gaussian(_lengths(k))
        case "Matern" if k.nu in (0.5, 1.5, 2.5, math.inf):
            return Gaussian(_lengths(k)) if k.nu == math.inf else Matern(_lengths(k), nu=k.nu)
        case "DotProduct":
            return Polynomial(1, k.sigma_0**2) if k.sigma_0 else Linear()
        case "ExpSineSquared" if n_features == 1:
            return Periodic(k.length_scale, period=k.periodicity)
        case "ConstantKernel" if k.constant_value > 0:
            return Constant(k.constant_value)
        case "Sum" | "Product" as name:
            # Between two sets of points, which is how estimators call a kernel, white noise is zero.
            given = [part for part in (k.k1, k.k2) if name != "Sum" or _class_name(part) != "WhiteKernel"]
            parts = [_from_scikit_learn(part, n_features) for part in given]
            if parts and all(parts):
                return parts[0] if len(parts) == 1 else (Sum if name == "Sum" else Product).of(*parts)
        case "Exponentiation" if k.exponent in range(1, 9):
            if _class_name(k.kernel) == "DotProduct":
                return Polynomial(int(k.exponent), k.kernel.sigma_0**2)
            base = _from_scikit_learn(k.kernel, n_features)
            return base and Product.of(*[base] * int(k.exponent))
    return None


def _class_name(kernel: Any) -> str | None:
    """If the class is scikit-learn's own. A subclass may compute anything."""
    return type(kernel).__name__ if type(kernel).__module__ == "sklearn.gaussian_process.kernels" else None


def _lengths(kernel: Any) -> Any:
    lengths = np.array(kernel.length_scale, dtype=float).squeeze()
    return lengths if lengths.ndim else float(lengths)
