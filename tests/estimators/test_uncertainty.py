import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as gp

import wellposed
from wellposed import KernelRegressor
from wellposed.kernels import Gaussian, Linear, Matern


def wave(n, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (n, 2))
    return X, 5 * (np.sin(2 * X[:, 0]) + X[:, 1] ** 2 + noise * rng.standard_normal(n))


@pytest.mark.parametrize(
    ("ours", "theirs"), [(Gaussian(0.8), gp.RBF(0.8)), (Matern([1, 2]), gp.Matern([1, 2]))]
)
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_std_is_that_of_a_gaussian_process(ours, theirs, fit_intercept):
    (X, y), new = wave(120), 2 * wave(50, seed=1)[0]
    model = KernelRegressor(ours, penalty=1e-4, centers="all", fit_intercept=fit_intercept).fit(X, y)
    reference = GaussianProcessRegressor(
        theirs, alpha=1e-4 * len(y), optimizer=None, normalize_y=fit_intercept
    )
    expected = reference.fit(X, y).predict(new, return_std=True)[1]
    np.testing.assert_allclose(model.predict(new, return_std=True)[1], expected, rtol=1e-7)


def test_weights_and_penalties_set_each_rows_and_outputs_noise():
    (X, y), new, weights = wave(80), wave(20, seed=1)[0], np.arange(80) % 4
    model = KernelRegressor(Gaussian(), penalty=[1e-4, 1e-2], centers="all", fit_intercept=False)
    std = model.fit(X, np.column_stack([y, -y]), weights).predict(new, return_std=True)[1]
    for column, penalty in zip(std.T, model.penalty, strict=True):
        noise = penalty * weights.sum() / weights[weights > 0]
        reference = GaussianProcessRegressor(gp.RBF(), alpha=noise, optimizer=None).fit(
            X[weights > 0], y[weights > 0]
        )
        np.testing.assert_allclose(column, reference.predict(new, return_std=True)[1], rtol=1e-7)


@pytest.mark.parametrize(
    ("kernel", "theirs", "centers", "rtol"),
    [
        (Linear(), gp.DotProduct(0), "auto", 1e-6),
        (Gaussian(), gp.RBF(), 200, 1e-3),
        (Gaussian(), gp.RBF(), 400, 0.3),
    ],
)
def test_std_with_fewer_centres_is_near_the_exact_one(kernel, theirs, centers, rtol):
    (X, y), new = wave(900), 0.9 * wave(50, seed=1)[0]
    model = KernelRegressor(kernel, penalty=1e-3, centers=centers, fit_intercept=False, random_state=0).fit(
        X, y
    )
    expected = (
        GaussianProcessRegressor(theirs, alpha=0.9, optimizer=None).fit(X, y).predict(new, return_std=True)[1]
    )
    np.testing.assert_allclose(model.predict(new, return_std=True)[1], expected, rtol=rtol)


@pytest.mark.parametrize(
    "parameters", [{}, {"centers": 100}, {"kernel": Gaussian(), "penalty": 1e-5, "calibrate_std": True}]
)
def test_intervals_cover_new_targets_and_widen_away_from_the_data(parameters):
    (X, y), (new, targets) = wave(400), wave(2000, seed=1)
    model = KernelRegressor(random_state=0, **parameters).fit(X, y)
    mean, std = model.predict(new, return_std=True)
    assert 0.92 < np.mean(abs(mean - targets) < 1.96 * std) < 0.98
    assert np.all(np.diff(model.predict([[0, 0], [2.5, 2.5], [4, 4], [1e3, 1e3]], return_std=True)[1]) > 0)


@pytest.mark.parametrize("penalty", [0, 1e-14])
@pytest.mark.parametrize("centers", ["all", 50])
def test_a_tiny_penalty_leaves_no_negative_variance(penalty, centers):
    X, y = wave(100, noise=0)
    model = KernelRegressor(Gaussian(2.0), penalty=penalty, centers=centers).fit(
        np.tile(X, (2, 1)), np.tile(y, 2)
    )
    std = model.predict(X, return_std=True)[1]
    assert np.all((std >= 0) & (std < 0.01 * y.std()))


def test_a_loaded_or_refitted_model_gives_its_own_std(tmp_path):
    X, y = wave(300)
    model = KernelRegressor(random_state=0).fit(X, y)
    std = model.predict(X, return_std=True)[1]
    model.save(tmp_path / "model.wp")
    np.testing.assert_allclose(wellposed.load(tmp_path / "model.wp").predict(X, return_std=True)[1], std)
    assert (tmp_path / "model.wp").stat().st_size < 8 * 300**2 / 10
    np.testing.assert_allclose(model.fit(X, 1e9 * y).predict(X, return_std=True)[1], 1e9 * std, rtol=1e-5)


@pytest.mark.parametrize("steps", [(5, 50), (3, 10, 4), (5, 260)])
def test_intervals_hold_between_the_settings_of_a_noise_free_sweep(steps):
    def response(X):
        return np.cos(4 * X[:, 1] - X[:, 0]) * np.exp(X[:, 0])

    X = np.stack(np.meshgrid(*(np.linspace(0, 1, count) for count in steps)), -1).reshape(-1, len(steps))
    between = np.random.default_rng(1).random((500, len(steps)))
    mean, std = KernelRegressor(random_state=0).fit(X, response(X)).predict(between, return_std=True)
    errors = mean - response(between)
    assert np.mean(abs(errors) < 1.96 * std) > 0.85
    assert np.mean(std**2) < 30**2 * np.mean(errors**2)
