"""Neighbours, their regressions, and exact fits that a sparse inverse factor preconditions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist

from tests.engines.conftest import gpu, open_gpu  # noqa: F401
from wellposed import KernelRegressor
from wellposed.data.dataset import Dataset
from wellposed.engines import select_engine
from wellposed.fitting import Plan
from wellposed.fitting.least_squares import pose
from wellposed.kernels import Categorical, Gaussian, Laplacian, Linear, Matern
from wellposed.solvers import Falkon
from wellposed.solvers.falkon import Fastest

ENGINE = select_engine("cpu")
MIXED = 2 * Laplacian(1.0, p=1, columns=[0, 1]) * Categorical(2.0, columns=[2]) + Linear(3.0)


def rows(n, d, seed=0):
    return np.random.default_rng(seed).random((n, d))


@pytest.mark.parametrize("d", [1, 3, 12])
def test_neighbours_are_the_nearest_earlier_rows(d):
    X = rows(300, d)
    found = ENGINE.neighborhoods(Matern(1.0), X).nearest(X, 7, before=np.arange(300))
    distances = np.where(np.tri(300, k=-1), cdist(X, X), np.inf)
    expected = np.sort(distances)[:, :7]
    assert_array_equal(found < 0, np.isinf(expected))
    assert_allclose(np.take_along_axis(distances, found, 1)[found >= 0], expected[found >= 0], rtol=1e-4)


def test_the_order_spreads_the_first_rows_out_and_ends_with_copies():
    X = np.vstack([rows(400, 2), rows(50, 2)])
    order = ENGINE.neighborhoods(Matern(1.0), X).farthest_first(np.random.default_rng(0))
    assert_array_equal(np.sort(order), np.arange(450))
    for count in (5, 40, 200, 400):
        first = X[order[:count]]
        assert pdist(first).min() > cdist(X, first).min(axis=1).max() / 1.5


def test_regressions_match_dense_solves():
    X, noise = rows(90, 3) * [1, 1, 3] // [1e-3, 1e-3, 1] * [1e-3, 1e-3, 1], rows(70, 9, seed=1)
    near = np.argsort(rows(70, 20, seed=2))[:, :9] + 70
    weights, variances, gains = ENGINE.neighborhoods(MIXED, X).regress(X[:70], near, noise)
    K = MIXED(X)
    for i, own in enumerate(near):
        expected = np.linalg.solve(K[np.ix_(own, own)] + np.diag(noise[i]), K[own, i])
        assert_allclose(weights[i], expected, atol=1e-9)
        assert_allclose(variances[i], K[i, i] - expected @ K[own, i])
        assert_allclose(gains[i].sum(), expected @ K[own, i])


def test_a_factor_with_every_earlier_row_is_exact():
    X, noise, kernel = rows(30, 2), 0.1 + rows(30, 1)[:, 0], Matern(0.3)
    around = ENGINE.neighborhoods(kernel, X)
    near = around.nearest(X, 29, before=np.arange(30))
    factor, K, identity = around.factor(near, *around.regress(X, near, 0.0 * near)[:2]), kernel(X), np.eye(30)
    assert_allclose(factor.covariance(identity), K, atol=1e-9)
    assert_allclose(factor.precision(K), identity, atol=1e-7)
    posterior = K - K @ np.linalg.solve(K + np.diag(noise), K)
    assert_allclose(factor.conditioned(noise).covariance(identity), posterior, atol=1e-9)


@pytest.mark.parametrize(
    ("kernel", "d", "ridge", "rank", "most_iterations"),
    [
        (Matern(0.1), 2, 1e-6, 0, 10),
        (Matern(1.0), 2, 0.1, 0, 10),
        (Matern(0.5), 1, 0.01, 0, 6),
        (Matern(1.0), 9, 0.01, 50, 25),
        (MIXED, 3, 0.01, 10, 25),
    ],
    ids=["clean", "noisy", "line", "wide", "mixed"],
)
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_fits_match_direct_solves_in_few_iterations(kernel, d, ridge, rank, most_iterations, fit_intercept):
    X = np.vstack([rows(700, d), rows(100, d)])  # The last rows repeat the first.
    X[:, 2:3] = (4 * X[:, 2:3]).round() / 4
    Y = (np.sin(5 * X[:, :1]) + np.sqrt(ridge) * rows(800, 3, seed=1) + 3) * [1, 1e-4, 1e3]
    weights = np.random.default_rng(0).integers(0, 5, 800)
    options = {"penalty": ridge / 800, "centers": "all", "fit_intercept": fit_intercept}
    exact = KernelRegressor(kernel, solver="direct", **options).fit(X, Y, weights)
    model = KernelRegressor(kernel, solver=Falkon(rank, neighbors=30), tol=1e-4, **options).fit(X, Y, weights)
    assert model.result_.converged
    assert model.n_iter_ <= most_iterations
    assert_allclose(model.predict(X) / Y.std(axis=0), exact.predict(X) / Y.std(axis=0), atol=1e-3)


@pytest.mark.usefixtures("gpu")
def test_a_gpu_fit_uses_the_factor():
    X, options = rows(100, 2), {"penalty": 1e-4, "centers": "all"}
    y = np.sin(5 * X[:, 0])
    model = KernelRegressor(Matern(0.3), solver=Falkon(0, 24), device="cuda", **options).fit(X, y)
    assert model.n_iter_ <= 5
    assert_allclose(model.predict(X), KernelRegressor(Matern(0.3), **options).fit(X, y).predict(X), atol=1e-4)


@pytest.mark.parametrize(("kernel", "takes_neighbors"), [(Matern(0.05), True), (Gaussian(1.0), False)])
def test_the_probe_tells_rough_kernels_from_smooth_ones(kernel, takes_neighbors):
    X = rows(20_000, 2)
    solver, _ = Fastest().prepare(pose(Plan(kernel, 1e-7, None), Dataset(X, X[:, :1]), ENGINE), 1e-3)
    assert bool(solver.neighbors) == takes_neighbors
