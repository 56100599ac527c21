"""A learning problem whose answer is known, with the parameters that theory gives each method.

x is uniform on [0, 1]. The kernel has eigenfunctions √2 cos(πjx) and eigenvalues σⱼ = 3/(π²j²), and the
target has coefficients σⱼʳ/√j. The sums stop at `N_TERMS`, far beyond what any penalty here resolves.
"""

import math

import numpy as np

from wellposed import KernelRegressor
from wellposed.kernels import Linear
from wellposed.solvers import SGD, Chebyshev, Landweber

R, NOISE, N_TERMS = 0.6, 0.05, 256
ORDERS = np.arange(1, N_TERMS + 1)
EIGENVALUES = 3 / (np.pi * ORDERS) ** 2
TARGET = EIGENVALUES**R / np.sqrt(ORDERS)
METHODS = ["Tikhonov", "Landweber", "Chebyshev", "SGD", "FALKON"]
# The kernel is the linear one on these features, so that functions are given by their values on the axes.
AXES = np.eye(N_TERMS)


def draw(n, rng):
    """Features and noisy targets for n points."""
    waves = np.sqrt(2) * np.cos(np.pi * np.outer(rng.random(n), ORDERS))
    return waves * np.sqrt(EIGENVALUES), waves @ TARGET + NOISE * rng.standard_normal(n)


def estimator(method, n, centers=AXES):
    """The axes span the whole space, so as centres they give the answer of "all" in far less time."""
    t = n ** (1 / (2 * R + 1))
    counted = {"penalty": 0, "early_stopping": False}
    options = {
        "Tikhonov": {"solver": "direct", "penalty": 1 / t},
        "Landweber": {"solver": Landweber(1.0), "max_iter": round(t), **counted},
        "Chebyshev": {"solver": Chebyshev(1.0), "max_iter": round(2 * math.sqrt(t)), **counted},
        # One averaged pass in t batches with a step of 1 has the bias of Landweber's t iterations.
        "SGD": {"solver": SGD(1.0, round(n / t), average=True), "max_iter": 1, **counted},
        "FALKON": {"solver": "falkon", "penalty": 1 / t, "centers": round(t)},
    }
    shared = {"centers": centers, "fit_intercept": False, "random_state": 0}
    return KernelRegressor(Linear(), **shared | options[method])


def excess_risk(model):
    """The mean squared distance from the target, exactly."""
    return np.sum((model.predict(AXES) * np.sqrt(EIGENVALUES) - TARGET) ** 2)


def slope(sizes, values):
    return np.polyfit(np.log(sizes), np.log(values), 1)[0]
