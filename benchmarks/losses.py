"""Huber, Poisson and quantile fits beside `Nystroem` and a linear model: `python -m benchmarks.losses`.

Errors are root mean squares from the true function, on the scale of the link.
"""

from functools import partial

import numpy as np
from scipy.optimize import minimize
from scipy.stats import norm
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import HuberRegressor, PoissonRegressor, SGDRegressor

from benchmarks.contenders import Task, describe, fit_on_nystroem
from benchmarks.datasets import Split
from benchmarks.harness import compare, main
from wellposed import KernelRegressor
from wellposed.kernels import Gaussian
from wellposed.losses import Quantile

ROWS, FEATURES, CENTERS, TEST_ROWS = 100_000, 8, 2000, 5000
PENALTY, NOISE = 1e-6, 0.3


class SmoothQuantileRegressor(RegressorMixin, BaseEstimator):
    """Our smoothed loss by L-BFGS. `QuantileRegressor`'s linear program would have 2 · 10⁸ nonzeros."""

    def __init__(self, quantile):
        self.quantile = quantile

    def fit(self, X, y):
        loss = Quantile(self.quantile, Quantile.auto_width * NOISE)

        def objective(x):
            w, f = x[:-1], X @ x[:-1] + x[-1]
            slopes = loss.slope(f, y) / len(y)
            gradient = np.append(slopes @ X + 2 * PENALTY * w, slopes.sum())
            return loss.value(f, y).mean() + PENALTY * w @ w, gradient

        start = np.zeros(X.shape[1] + 1)
        self.x_ = minimize(objective, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-6}).x
        return self

    def predict(self, X):
        return X @ self.x_[:-1] + self.x_[-1]


def make_task(observe, shift=0.0):
    """`observe(f, rng)` draws the training targets. The test targets are f + shift, with no noise."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((ROWS + TEST_ROWS, FEATURES))
    f = np.sin(1.5 * X[:, 0]) + X[:, 1] * np.cos(X[:, 2]) / 2
    data = Split(X[:ROWS], observe(f[:ROWS], rng), X[ROWS:], f[ROWS:] + shift)
    return Task(data, Gaussian(2.0), PENALTY, CENTERS)


def race(name, task, peers, link=np.asarray, **options):
    def job(fit):
        return lambda: task.job(fit, lambda model, X: link(model.predict(X)))

    ours = KernelRegressor(
        task.kernel, penalty=PENALTY, centers=task.center_points, random_state=0, **options
    )
    sides = {f"Nystroem + {name}": job(partial(fit_on_nystroem, task, peer)) for name, peer in peers.items()}
    return compare(
        describe(name, task), {"wellposed": job(lambda: ours.fit(*task.data[:2]))} | sides, slack=0.05
    )


def huber():
    task = make_task(lambda f, rng: f + NOISE * rng.standard_t(2, len(f)))
    # HuberRegressor divides its loss by the scale of the noise.
    return race("huber", task, {"HuberRegressor": HuberRegressor(alpha=task.alpha / NOISE)}, loss="huber")


def poisson():
    task = make_task(lambda f, rng: rng.poisson(np.exp(f)).astype(float))
    peers = {
        solver: PoissonRegressor(alpha=2 * PENALTY, solver=solver) for solver in ("lbfgs", "newton-cholesky")
    }
    return race("poisson", task, peers, np.log, loss="poisson")


def quantile(level):
    task = make_task(lambda f, rng: rng.normal(f, NOISE), NOISE * norm.ppf(level))
    peers = {"L-BFGS": SmoothQuantileRegressor(level)}
    if level == 0.5:  # SGD has only the absolute error, which is twice the median's pinball loss.
        peers["SGD"] = SGDRegressor("epsilon_insensitive", epsilon=0, alpha=4 * PENALTY, random_state=0)
    return race(f"quantile {level}", task, peers, loss="quantile", quantile=level)


CASES = {
    "huber": huber,
    "poisson": poisson,
    "quantile": partial(quantile, 0.9),
    "median": partial(quantile, 0.5),
}

if __name__ == "__main__":
    main(CASES)
