"""The largest eigenvalue of an operator, which bounds the step of a gradient method."""

import numpy as np
from scipy.linalg import eigh_tridiagonal

from wellposed.engines.base import LinearMap
from wellposed.problems.base import Problem

# Fewer steps could miss a lone large eigenvalue whose vector the start hardly touches.
_FEWEST_STEPS, _MOST_STEPS = 8, 50


def eigenvalue_bound(apply: LinearMap, size: int, rng: np.random.Generator, accuracy: float = 0.01) -> float:
    """A little more than the largest eigenvalue of a symmetric operator, by Lanczos's method."""
    vector = rng.standard_normal((size, 1))
    vector, previous, beta = vector / np.linalg.norm(vector), np.zeros_like(vector), 0.0
    diagonal: list[float] = []
    beside: list[float] = []
    for count in range(1, _MOST_STEPS + 1):
        image = apply(vector) - beta * previous
        diagonal.append(float(np.sum(image * vector)))
        image -= diagonal[-1] * vector
        beta = float(np.sqrt(np.sum(image**2)))
        if not np.isfinite(beta):
            raise FloatingPointError("The operator's values overflow. Scale the features down.")
        values, vectors = eigh_tridiagonal(diagonal, beside)
        value, doubt = values[-1], beta * abs(vectors[-1, -1])
        if beta <= 1e-10 * abs(value) or (count >= _FEWEST_STEPS and doubt <= accuracy * value):
            break
        vector, previous = image / beta, vector
        beside.append(beta)
    return max(0.0, float(value + doubt)) * (1 + accuracy)


def least_curvature(problem: Problem) -> float:
    """A step longer than the inverse of this would fit rounding error."""
    return 1e4 * problem.noise
