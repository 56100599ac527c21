"""Kernels. Each is a formula of a statistic of two points, and they combine with `+` and `*`."""

from wellposed.kernels.additive import Additive, AdditiveCategorical
from wellposed.kernels.base import Constant, Kernel, Product, Sum
from wellposed.kernels.builtin import Categorical, Gaussian, Laplacian, Linear, Matern, Periodic, Polynomial
from wellposed.kernels.conversion import as_kernel
from wellposed.kernels.custom import Custom, Precomputed
from wellposed.kernels.terms import FormulaKernel

__all__ = [
    "Additive",
    "AdditiveCategorical",
    "Categorical",
    "Constant",
    "Custom",
    "FormulaKernel",
    "Gaussian",
    "Kernel",
    "Laplacian",
    "Linear",
    "Matern",
    "Periodic",
    "Polynomial",
    "Precomputed",
    "Product",
    "Sum",
    "as_kernel",
]
