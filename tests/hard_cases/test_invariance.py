"""Changes to the data that must not change the model."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.hard_cases.answers import tolerance
from tests.hard_cases.routes import STOCHASTIC, only
from tests.reference import smooth_problem
from wellposed.kernels import Gaussian
from wellposed.solvers import BY_NAME

# Batches are made of whichever rows there are, in their order.
in_full_batches = only(*(name for name in BY_NAME if name not in STOCHASTIC))


@pytest.mark.parametrize(("offset", "spread", "dtype"), [(500, 1, np.float32), (1.7e9, 3600, np.float64)])
def test_offsets(site, route, offset, spread, dtype):
    n = 513 if site.name != "gpu" and (route.centers, dtype) != ("exact", np.float64) else site.n_rows
    X = (offset + spread * np.random.default_rng(0).random((n, 1))).astype(dtype)
    centered, kernel = X.astype(float) - offset, Gaussian(0.02 * spread)
    y = np.sin(9 * centered[:, 0] / spread)
    far, near = (route.fit(rows, y, kernel=kernel) for rows in (X, centered))
    assert_allclose(far.predict(X), near.predict(centered), atol=tolerance(near) * y.std())


def test_each_output_shifts_and_scales_alone(site, route):
    X, y = smooth_problem(site.n_rows)
    scales, shifts = np.array([1e-9, 1e9, 1]), np.array([0, 0, 1e4])
    together = route.fit(X, np.c_[y[:, None] * scales + shifts, X[:, 0] ** 2, 0 * y]).predict(X)
    alone = route.fit(X, y).predict(X)
    assert_allclose((together[:, :3] - shifts) / scales, np.tile(alone[:, None], 3), atol=1e-5)
    assert_array_equal(together[:, -1], 0)


@in_full_batches
def test_whole_weights_are_repeated_rows_in_any_order(site, route):
    rng = np.random.default_rng(list(route.solver.encode()))
    X, y = smooth_problem(rng.integers(site.n_rows // 2, site.n_rows), rng.integers(2, 6))
    weights, centers = rng.integers(0, 4, len(X)), "all" if route.centers == "exact" else X[: len(X) // 3]
    weighted = route.fit(X, y, weights, centers=centers, n_jobs=1)
    rows = rng.permutation(np.arange(len(X)).repeat(weights))
    repeated = route.fit(X[rows], y[rows], centers=centers, solver=weighted.result_.solver, n_jobs=3)
    assert_allclose(repeated.predict(X), weighted.predict(X), atol=tolerance(weighted))


@pytest.mark.parametrize("site", ["numpy", "compiled", "gpu"], indirect=True)
def test_any_kind_of_array(site):
    X, y = smooth_problem(site.n_rows, 9)
    X = (X > 0).astype(float)
    model = site.estimator(kernel=Gaussian(2.0), penalty=1e-4, centers=8)
    expected = model.fit(X, y).predict(X)
    for given in (X.astype(">f4"), X.astype(np.float16), X.tolist(), pd.DataFrame(X), pl.DataFrame(X)):
        assert_allclose(model.fit(given, y).predict(given), expected, atol=1e-10)
        assert_array_equal(np.asarray(given), X)


def test_the_model_keeps_no_view_of_the_input(site):
    X, y = smooth_problem(site.n_rows)
    assert not np.shares_memory(site.fit(X, y, kernel=Gaussian(), penalty=1e-3, centers="all").centers_, X)
