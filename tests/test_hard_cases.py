"""Inputs that break other kernel libraries, on each path that a fit can take."""

import re
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.spatial.distance import cdist
from sklearn.linear_model import LinearRegression

from tests.reference import gaussian, smooth_problem, tikhonov
from wellposed import KernelRegressor
from wellposed.engines.cpu import engine
from wellposed.kernels import Gaussian, Laplacian, Linear
from wellposed.problems import learning


@pytest.fixture(params=["numpy", "compiled"])
def arithmetic(request, monkeypatch):
    """ "compiled" sends small problems where large ones go: through Numba, and in float32 if that will do."""
    if request.param == "compiled":
        monkeypatch.setattr(engine, "COMPILE_ENTRIES", 0)
        monkeypatch.setattr(learning, "COMPILE_ENTRIES", 0)


@pytest.fixture(params=[(s, c) for s in ("direct", "falkon") for c in ("all", 50)], ids=str)
def regressor(request, arithmetic):
    solver, centers = request.param
    return partial(
        KernelRegressor,
        kernel=Gaussian(1.0),
        penalty=1e-4,
        centers=centers,
        solver=solver,
        tol=1e-6,
        random_state=0,
    )


def assert_solves(model, kernel, X, y, weights=None, atol=1e-4):
    model.fit(X, y, weights)
    np.testing.assert_allclose(
        model.predict(X), tikhonov(kernel, X, y, model.penalty, model.centers_, weights)(X), atol=atol
    )


@pytest.mark.parametrize(
    ("offset", "spread", "dtype"), [(500, 1, np.float32), (1.7e9, 3600, np.float64), (1.7e9, 86400, np.int64)]
)
def test_offsets_change_nothing(regressor, offset, spread, dtype):
    X = (offset + spread * np.random.default_rng(0).random((513, 1))).astype(dtype)
    centered = X.astype(float) - offset
    y, model = np.sin(9 * centered[:, 0] / spread), regressor(kernel=Gaussian(0.02 * spread))
    np.testing.assert_allclose(
        model.fit(X, y).predict(X), model.fit(centered, y).predict(centered), atol=1e-5
    )


def test_close_points_with_large_norms(regressor):
    X, y = smooth_problem(300)
    X[::2] += 1e5
    assert_solves(regressor(kernel=Laplacian(2.0)), lambda A, B: np.exp(-cdist(A, B) / 2), X, y)
    np.testing.assert_array_equal(np.diag(Laplacian(2.0)(X)), 1)


@pytest.mark.parametrize("distinct", [150, 20])
def test_repeated_rows(regressor, distinct):
    X, y = smooth_problem(300)
    assert_solves(regressor(), gaussian(1.0), X[np.arange(300) % distinct], y)


@pytest.mark.parametrize("penalty", [0, 1e-14])
@pytest.mark.parametrize("centers", ["all", 30])
def test_rank_deficient_linear_kernel_gives_the_minimum_norm(arithmetic, penalty, centers):
    X, y = smooth_problem(200)
    X, new = np.c_[X, X[:, 0] + X[:, 1]], smooth_problem(20, 4, seed=1)[0]
    model = KernelRegressor(Linear(), penalty=penalty, centers=centers, random_state=0).fit(X, y)
    np.testing.assert_allclose(model.predict(new), LinearRegression().fit(X, y).predict(new), atol=1e-4)


@pytest.mark.parametrize("penalty", [0, 1e-14])
def test_no_penalty(regressor, penalty):
    X, y = smooth_problem(120)
    model = regressor(kernel=Laplacian(1.0), penalty=penalty, tol=1e-4)
    assert_solves(model, lambda A, B: np.exp(-cdist(A, B)), X, y, atol=1e-3)


def test_degenerate_data(regressor):
    X, y = smooth_problem(100)
    assert_solves(regressor(), gaussian(1.0), np.c_[X, np.full(100, 7.0)], y)
    assert_solves(regressor(kernel=Laplacian()), lambda A, B: np.exp(-cdist(A, B)), X[:, :1], y)
    np.testing.assert_array_equal(regressor().fit(X, np.full(100, 0.3)).predict(X), 0.3)
    np.testing.assert_allclose(regressor().fit(X[:1], y[:1]).predict(X), y[0])
    np.testing.assert_allclose(regressor().fit(0 * X, y).predict(X), y.mean(), atol=1e-4)


def test_each_output_shifts_and_scales_alone(regressor):
    X, y = smooth_problem(200)
    scales, shifts = np.array([1, 1e-9, 1e9, 1]), np.array([0, 0, 0, 1e4])
    together = regressor().fit(X, y[:, None] * scales + shifts).predict(X)
    alone = regressor().fit(X, y).predict(X)
    np.testing.assert_allclose((together - shifts) / scales, np.tile(alone[:, None], 4), atol=1e-5)


@pytest.mark.parametrize("length", [1e-6, 1e6])
def test_extreme_length_scales(regressor, length):
    assert_solves(regressor(kernel=Gaussian(length)), gaussian(length), *smooth_problem(200))


@pytest.mark.parametrize("far", [1e4, 1e30, 1e300])
def test_one_far_outlier(regressor, far):
    X, y = smooth_problem(200)
    X[0] = far
    model = regressor()
    assert_solves(model, gaussian(1.0), X, y)
    np.testing.assert_allclose(model.predict(np.full((3000, 3), -far)), model.intercept_)


def test_whole_weights_are_repeated_rows(regressor):
    X, y = smooth_problem(200)
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    model = regressor()
    model.set_params(centers="all" if model.centers == "all" else X[:50])
    repeated = model.fit(X.repeat(weights, axis=0), y.repeat(weights)).predict(X)
    np.testing.assert_allclose(model.fit(X, y, weights).predict(X), repeated, atol=1e-5)


@pytest.mark.parametrize(
    ("weight", "cause"), [(0, "zero for every row"), (-1, "negative at row 0"), (np.nan, "NaN")]
)
def test_impossible_weights(weight, cause):
    with pytest.raises(ValueError, match=cause):
        KernelRegressor().fit(*smooth_problem(10), np.full(10, weight))


def test_centers_cover_sorted_rows():
    X = np.linspace(0, 1, 5000)[:, None]
    model = KernelRegressor(Gaussian(0.1), penalty=1e-6, centers=50, random_state=0).fit(X, X[:, 0])
    assert np.histogram(model.centers_, 5, (0, 1))[0].min() >= 5


@pytest.mark.parametrize(("n", "d", "t"), [(67, 1, 1), (131, 3000, 2), (101, 5, 41), (97, 2, 1000)])
def test_odd_sizes(regressor, n, d, t):
    X, y = smooth_problem(n, d)
    length = np.sqrt(d) / 2
    assert_solves(
        regressor(kernel=Gaussian(length)), gaussian(length), X, np.cos(np.outer(y, np.linspace(1, 3, t)))
    )


def test_more_entries_than_a_32_bit_index_holds():
    X, y = smooth_problem(1100, 2)
    model = KernelRegressor(Gaussian(0.3), penalty=1e-3, centers="all", precision="float32").fit(X, y)
    many = np.tile(X, (1800, 1))
    assert len(many) * len(X) > 2**31
    np.testing.assert_allclose(model.predict(many)[-len(X) :], model.predict(X), atol=1e-4)


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        lambda X: X.astype(np.uint8),
        lambda X: X.astype(bool),
        lambda X: X.astype(">f4"),
        lambda X: X.astype(np.float16),
        lambda X: X.tolist(),
        pd.DataFrame,
        pl.DataFrame,
    ],
)
def test_any_kind_of_array(arithmetic, convert):
    X, y = smooth_problem(150, 9)
    X = (X > 0).astype(float)
    X.flags.writeable = y.flags.writeable = False
    model = KernelRegressor(Gaussian(2.0), penalty=1e-4, centers=40, random_state=0)
    expected = model.fit(X, y).predict(X)
    given = convert(X)
    np.testing.assert_allclose(model.fit(given, y).predict(given), expected, atol=1e-10)
    np.testing.assert_array_equal(np.asarray(given), X)


def test_the_model_keeps_no_view_of_the_input():
    X, y = smooth_problem(50)
    model = KernelRegressor(Gaussian(), penalty=1e-3, centers="all").fit(X, y)
    assert not np.shares_memory(model.centers_, X)


def test_errors_name_the_place():
    X, y = smooth_problem(20)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model = KernelRegressor(Gaussian(), penalty=1e-3).fit(frame, y)
    with pytest.raises(ValueError, match="X contains infinity at row 7, column 'b'"):
        model.predict(frame.assign(b=np.where(np.arange(20) == 7, np.inf, 0)))
    with pytest.raises(ValueError, match="unseen at fit time:\n- d"):
        model.predict(frame.rename(columns={"c": "d"}))
    with pytest.raises(ValueError, match=r"y has shape \(19,\), but X has 20 rows"):
        model.fit(X, y[1:])


def test_too_many_centers_are_refused_with_a_count_that_fits():
    X, y = smooth_problem(6000)
    model = KernelRegressor(Gaussian(), penalty=1e-3, centers=5000, max_memory="30MB")
    with pytest.raises(MemoryError, match=r"5,000 centres need [\d.]+ MB of host memory") as refusal:
        model.fit(X, y)
    count = int(re.search(r"centers=(\d+)", str(refusal.value))[1])
    assert model.set_params(centers=count).fit(X, y).score(X, y) > 0.9


@pytest.mark.parametrize("seed", range(4))
def test_row_order_and_threads_change_nothing(arithmetic, seed):
    rng = np.random.default_rng(seed)
    X, y = smooth_problem(int(rng.integers(2000, 6000)), int(rng.integers(2, 9)), seed=seed)
    order = rng.permutation(len(X))
    model = KernelRegressor(Gaussian(1.0), penalty=1e-4, centers=X[:77], solver="falkon", tol=1e-7, n_jobs=1)
    expected = model.fit(X, y).predict(X)
    np.testing.assert_allclose(
        model.set_params(n_jobs=3).fit(X[order], y[order]).predict(X), expected, atol=1e-6
    )
