"""A few weighted points whose mean in a kernel's space is close to that of many."""

import numpy as np
from scipy import linalg, optimize

from wellposed.data.rows import Array, Points
from wellposed.kernels import Kernel

_ROUNDING = 1e-10
# The weight of the equation Σ w = 1, beside those of size √k(x, x).
_CONSTRAINT = 1e3


def herd(kernel: Kernel, X: Points, mean: Array, count: int) -> tuple[Array, Array]:
    """The numbers of at most `count` rows, and their weights, which are positive and sum to 1.

    `mean` holds μ(x) = E k(x, ·) at each row. They aim at the least ‖Σ wᵢ k(xᵢ, ·) − μ‖. Each step takes
    the row that most reduces it, as a pivot of Cholesky's method (Huszár and Duvenaud, 2012).
    """
    left, residual = kernel.diagonal(X), mean.copy()
    floor, size = _ROUNDING * left, np.sqrt(np.median(left)) or 1.0
    factor, chosen = np.zeros((min(count, len(mean)), len(mean))), list[int]()
    for step in range(len(factor)):
        if not (open_rows := left > floor).any():
            break
        # A negative residual would call for a negative weight.
        gains = np.where(open_rows, residual / np.sqrt(np.where(open_rows, left, 1.0)), -np.inf)
        chosen.append(best := int(gains.argmax()))
        factor[step] = (kernel(X, X[[best]])[:, 0] - factor[:step, best] @ factor[:step]) / np.sqrt(
            left[best]
        )
        residual -= gains[best] * factor[step]
        left -= factor[step] ** 2
    if not chosen:
        return np.zeros(1, int), np.ones(1)
    root = factor[: len(chosen), chosen]  # Upper triangular, with rootᵀ root = k(chosen, chosen).
    target = linalg.solve_triangular(root, mean[chosen], trans="T")
    system = np.vstack([root, np.full(len(chosen), _CONSTRAINT * size)])
    weights = optimize.nnls(system, np.append(target, _CONSTRAINT * size), maxiter=30 * len(chosen))[0]
    return np.array(chosen)[weights > 0], weights[weights > 0] / weights.sum()
