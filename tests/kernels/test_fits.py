"""Estimators with composite kernels, given or learned."""

import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sklearn.gaussian_process import kernels as gp

import wellposed
from wellposed import KernelClassifier, KernelRegressor
from wellposed.kernels import Categorical, Gaussian, Linear, Matern, Periodic, as_kernel

rng = np.random.default_rng(0)
X = np.column_stack([rng.normal(size=(300, 2)), rng.uniform(0, 30, 300), rng.integers(4, size=300)])
y = np.sin(X[:, 0]) + np.sin(2 * np.pi * X[:, 2] / 7) + (X[:, 3] == 2) + 0.05 * rng.normal(size=300)
KERNEL = 2.0 * Matern(3.0, columns=[0, 1]) + Periodic(period=7.0, columns=[2]) * Categorical(2.0, columns=[3])


def gram(A, B):
    levels = np.where(A[:, 3:] == B[:, 3], 1, np.exp(-0.5))
    return 2 * gp.Matern(3.0)(A[:, :2], B[:, :2]) + gp.ExpSineSquared(1, 7)(A[:, 2:3], B[:, 2:3]) * levels


def rmse(predicted, actual):
    return np.sqrt(np.mean((predicted - actual) ** 2))


@pytest.mark.parametrize(
    ("solver", "kind"),
    [("direct", np.asarray), ("cg", sparse.csr_array), ("falkon", lambda X: da.from_array(X, (100, -1)))],
)
def test_a_compiled_fit_matches_a_dense_solve(solver, kind, monkeypatch):
    monkeypatch.setattr("wellposed.engines.cpu.engine.COMPILE_ENTRIES", 0)
    Z = X[:60]
    K = gram(X, Z)
    expected = K @ np.linalg.solve(K.T @ K + 0.3 * gram(Z, Z), K.T @ y)
    model = KernelRegressor(KERNEL, penalty=1e-3, centers=Z, solver=solver, fit_intercept=False, tol=1e-9)
    np.testing.assert_allclose(model.fit(kind(X), y).predict(X), expected, atol=1e-6)


def test_importances_count_levels():
    shares = KernelRegressor(KERNEL, penalty=1e-5).fit(X, y).feature_importances_
    assert shares[1] < 0.03 < min(shares[0], shares[2], shares[3])


@pytest.mark.parametrize(
    "kernel", [KERNEL, 2.0 * gp.RBF(3.0) + gp.DotProduct(), "auto" * Matern("auto")], ids=str
)
def test_saving(kernel, tmp_path):
    model = KernelRegressor(kernel, penalty=1e-4, random_state=0).fit(X, y)
    model.save(tmp_path / "model.wp")
    loaded = wellposed.load(tmp_path / "model.wp")
    assert (loaded.kernel, loaded.kernel_) == (as_kernel(kernel), model.kernel_)
    np.testing.assert_array_equal(loaded.predict(X, return_std=True), model.predict(X, return_std=True))


@pytest.mark.parametrize(("n", "trend"), [(200, Gaussian("auto")), (1200, Linear("auto"))])
def test_a_learned_trend_and_season_are_forecast(n, trend):
    days = 19_000 + np.linspace(0, 200, n)[:, None]
    truth = 0.05 * days[:, 0] + np.exp(np.sin(2 * np.pi * days[:, 0] / 7))
    past, noisy = slice(n * 9 // 10), truth + 0.1 * np.random.default_rng(1).normal(size=n)
    kernel = trend + Gaussian("auto") * Periodic("auto", period=7.0)
    model = KernelRegressor(kernel, random_state=0).fit(days[past], noisy[past])
    assert rmse(model.predict(days[past.stop :]), truth[past.stop :]) < 0.1
    assert kernel.has_auto


def test_given_values_are_kept():
    kernel = 3.0 * Matern(["auto", 40.0], columns=[0, 1]) + Periodic(1.5, period=7.0, columns=[2])
    kernel += Categorical("auto", columns=[3])
    model = KernelRegressor(kernel, random_state=0).fit(X[:200], y[:200])
    given = {"k1__k1__amplitude": 3.0, "k2__k2__length_scale": 1.5, "k2__k2__period": 7.0}
    learned = model.kernel_.get_params()
    assert {name: learned[name] for name in given} == given
    assert learned["k1__k2__length_scale"][1] == 40.0
    assert rmse(model.predict(X[200:]), y[200:]) < 0.07


def test_one_term_learns_which_columns_matter_whatever_their_units():
    model = KernelClassifier(Gaussian("auto"), random_state=0).fit(X * [1e-3, 1e3, 1, 1], abs(X[:, 0]) > 0.7)
    lengths = model.kernel_.length_scale / [1e-3, 1e3, 1, 1]
    assert lengths[1] > 3 * lengths[0]
    assert model.kernel_.linear_map is None


@pytest.mark.filterwarnings("error")
def test_amplitudes_stay_within_float64_without_noise():
    kernel, exact = (
        Gaussian("auto") + Periodic("auto", period=7.0),
        X[:, 2] / 9 + np.cos(2 * np.pi * X[:, 2] / 7),
    )
    model = KernelRegressor(kernel, random_state=0).fit(X[:200, 2:3], exact[:200])
    assert rmse(model.predict(X[200:, 2:3]), exact[200:]) < 1e-3


def test_a_function_cannot_be_learned_with():
    with pytest.raises(ValueError, match="built-in"):
        KernelRegressor(Gaussian("auto") + as_kernel(lambda A, B: A @ B.T)).fit(X, y)
