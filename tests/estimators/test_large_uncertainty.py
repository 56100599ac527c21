"""Covariances and samples, and uncertainty from each point's surroundings."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import wellposed
from wellposed import KernelRegressor
from wellposed.data.dataset import Dataset
from wellposed.engines import select_engine
from wellposed.kernels import Gaussian, Matern
from wellposed.uncertainty import joint, posterior
from wellposed.uncertainty.leave_one_out import leave_one_out

rng = np.random.default_rng(0)
X = rng.random((1600, 2))
X = X[np.linalg.norm(X - 0.5, axis=1) > 0.15]
NEW = np.vstack([[0.5, 0.5], rng.random((80, 2))])


def surface(X):
    return np.sin(8 * X[:, 0]) * np.cos(5 * X[:, 1])


y = surface(X) + 0.1 * rng.standard_normal(len(X))


@pytest.fixture
def local(monkeypatch):
    monkeypatch.setattr(posterior, "MOST_DENSE_ROWS", 100)


def fit_both(length, ridge, y=y, weights=None):
    """Our model, and scikit-learn's process."""
    weights = np.ones(len(X)) if weights is None else weights
    ours = KernelRegressor(Matern(length), penalty=ridge / weights.sum(), fit_intercept=False)
    theirs = GaussianProcessRegressor(kernels.Matern(length), alpha=ridge / weights, optimizer=None)
    return ours.fit(X, y, weights), theirs.fit(X, y)


def correlation(C):
    return C / np.sqrt(np.outer(C.diagonal(), C.diagonal()))


def test_the_dense_covariance_and_the_shapes_are_scikit_learns():
    ours, theirs = fit_both(0.2, 0.01, np.column_stack([y, -y]), rng.uniform(0.5, 2, len(X)))
    assert_allclose(ours.predict(NEW, return_cov=True)[1], theirs.predict(NEW, return_cov=True)[1], atol=1e-9)
    assert ours.sample_y(NEW, 3).shape == theirs.sample_y(NEW, 3).shape


@pytest.mark.usefixtures("local")
@pytest.mark.parametrize(("length", "ridge"), [(0.1, 1e-6), (0.2, 0.01), (0.5, 0.1)])
def test_local_deviations_and_correlations_are_near_the_dense_ones(length, ridge):
    ours, theirs = fit_both(length, ridge, weights=np.random.default_rng(1).uniform(0.5, 2, len(X)))
    std, found = ours.predict(NEW, return_std=True)[1], ours.predict(NEW, return_cov=True)[1]
    expected = theirs.predict(NEW, return_cov=True)[1]
    assert ours.posterior_.is_local
    assert_allclose(std, np.sqrt(expected.diagonal()), rtol=0.05)
    assert_allclose(found.diagonal(), std**2)
    assert_allclose(correlation(found), correlation(expected), atol=0.1)
    assert np.linalg.eigvalsh(found)[0] > 0
    assert_allclose(ours.predict(NEW[:5], return_std=True)[1], std[:5])


@pytest.mark.parametrize("route", ["dense", "local", "many rows", "few centres"])
def test_samples_have_the_covariance(route, request, monkeypatch):
    if route == "local":
        request.getfixturevalue("local")
    if route == "many rows":
        monkeypatch.setattr(joint, "_MOST_DENSE_ROWS", 10)
    centers = 100 if route == "few centres" else "all"
    model = KernelRegressor(Matern(0.3), penalty=1e-5, centers=centers, calibrate_std=route == "local")
    new = np.vstack([NEW, NEW[:3]])  # Rows that repeat make the covariance singular.
    mean, C = model.fit(X, y).predict(new, return_cov=True)
    draws, std = model.sample_y(new, 8000), np.sqrt(C.diagonal())
    assert_allclose((draws.mean(axis=1) - mean) / std, 0, atol=0.05)
    assert_allclose(np.cov(draws) / np.outer(std, std), correlation(C), atol=0.12)
    assert_array_equal(model.sample_y(new, 2, random_state=1), model.sample_y(new, 2, random_state=1))


@pytest.mark.usefixtures("local")
def test_noise_free_data_is_interpolated():
    model = KernelRegressor(Matern(0.3), penalty=0, solver="falkon").fit(X, surface(X))
    mean, std = model.predict(np.vstack([NEW[:1], X]), return_std=True)
    assert_allclose(mean[1:], surface(X), atol=1e-5)
    assert std[1:].max() < 1e-3 * std[0]


@pytest.mark.usefixtures("local")
def test_errors_left_out_match_the_closed_form_even_if_every_row_has_a_copy():
    model = KernelRegressor(Matern(0.2), penalty=1e-5, fit_intercept=False)
    data = Dataset(np.vstack([X, X]), np.tile(y, 2)[:, None])
    model.fit(data.X, data.Y)
    _, values, _ = leave_one_out(model._model(), data, model.posterior_, select_engine("cpu"))
    inverse = np.linalg.inv(Matern(0.2)(X) + 1e-5 * len(X) * np.eye(len(X)))
    assert_allclose(y - values[: len(X), 0], inverse @ y / inverse.diagonal(), rtol=0.1, atol=1e-3)


@pytest.mark.usefixtures("local")
def test_intervals_are_calibrated_on_the_final_model_and_survive_saving(tmp_path):
    KernelRegressor(Matern(0.1), penalty=1e-6, calibrate_std=True).fit(X, y).save(tmp_path / "map.npz")
    model, new = wellposed.load(tmp_path / "map.npz"), rng.random((3000, 2))
    low, high = model.predict_interval(new)
    truth = surface(new) + 0.1 * rng.standard_normal(len(new))
    assert model.posterior_.is_local
    assert 0.93 < np.mean((low < truth) & (truth < high)) < 0.97
    assert model.predict([[9.0, 9.0]], return_std=True)[1] > 0.999 * y.std()


def test_upper_bounds_are_called_so():
    wide = rng.random((1500, 8))
    model = KernelRegressor(Gaussian(1.0), penalty=1e-8).fit(wide, wide[:, 0])
    exact = model.predict(wide[:50] + 0.05, return_std=True)[1]
    model = model.fit(wide, wide[:, 0]).set_params(max_memory="10MB")
    with pytest.warns(UserWarning, match="upper bounds"):
        assert np.all(model.predict(wide[:50] + 0.05, return_std=True)[1] > exact)


def test_refusals():
    model = KernelRegressor(Matern(0.3), penalty=1e-5).fit(X[:50], y[:50])
    with pytest.raises(MemoryError, match="covariance of 1,000,000 rows"):
        model.predict(np.zeros((10**6, 2)), return_cov=True)
    with pytest.raises(MemoryError, match="samples of 81 rows"):
        model.sample_y(NEW, 10**12)
    with pytest.raises(ValueError, match="not both"):
        model.predict(NEW, return_std=True, return_cov=True)
    with pytest.raises(ValueError, match="n_samples"):
        model.sample_y(NEW, 0)
