"""Kernels: a statistic of two points, and a formula of a line or two."""

from wellposed.kernels.base import Kernel
from wellposed.kernels.builtin import Gaussian, Laplacian, Linear, Matern, Polynomial
from wellposed.kernels.custom import Custom, Precomputed

__all__ = ["Custom", "Gaussian", "Kernel", "Laplacian", "Linear", "Matern", "Polynomial", "Precomputed"]
