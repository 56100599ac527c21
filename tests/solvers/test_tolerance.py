"""A fit that says "converged" is within `tol` of the exact solution."""

import numpy as np
import pytest

from wellposed import KernelRegressor
from wellposed.kernels import Gaussian, Laplacian, Matern


def distance_over_tol(seed):
    rng = np.random.default_rng(seed)
    n, d = rng.integers(1500, 4000), rng.choice([1, 2, 4, 8, 20])
    X = rng.standard_normal((n, d)) * rng.lognormal(0, rng.choice([0, 0.5]), (n, 1))
    y = np.sin(2 * X[:, 0]) + X[:, -1] ** 2 / 3 + rng.choice([0.01, 0.1, 1]) * rng.standard_normal(n)
    kernel = [Gaussian, Laplacian, Matern][seed % 3](np.sqrt(d) * 10 ** rng.uniform(-0.5, 0.5))
    penalty, tol, weights = (
        10 ** rng.uniform(-8, -2),
        rng.choice([1e-2, 1e-3, 1e-4]),
        rng.lognormal(0, seed % 2, n),
    )
    centers = X[: rng.integers(40, 200)]
    fast, exact = (
        KernelRegressor(
            kernel, penalty=penalty, centers=centers, solver=solver, tol=tol, random_state=seed
        ).fit(X, y, weights)
        for solver in ("falkon", "direct")
    )

    def objective(errors, coefficients):
        return (
            np.average(errors**2, weights=weights) + penalty * coefficients @ kernel(centers) @ coefficients
        )

    values = exact.predict(X)
    excess = objective(fast.predict(X) - values, fast.dual_coef_ - exact.dual_coef_)
    return np.sqrt(max(excess, 0) / objective(y - values, exact.dual_coef_)) / tol


@pytest.mark.parametrize("large", [False, True])
def test_99_of_100_fits_end_within_tol(large, monkeypatch):
    if large:
        monkeypatch.setattr("wellposed.engines.cpu.engine.COMPILE_ENTRIES", 0)
        monkeypatch.setattr("wellposed.problems.learning.COMPILE_ENTRIES", 0)
    *_, second, worst = sorted(map(distance_over_tol, range(100)))
    assert second <= 1
    assert worst < 1.5
