"""Standard deviations follow the noise, and intervals its quantiles."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

from wellposed import KernelRegressor, load
from wellposed.kernels import Categorical, Gaussian

GIVEN = {"kernel": Gaussian([1.0, 30.0]), "penalty": 1e-4, "calibrate_std": True, "random_state": 0}


def inputs(n, seed=0):
    return np.random.default_rng(seed).uniform(-2, 2, (n, 2))


def noise(distribution, n, seed=0):
    return distribution.rvs(size=n, random_state=seed)


def test_std_follows_a_feature_that_the_mean_ignores(tmp_path):
    X, new = inputs(900), 0.9 * inputs(200, 1)
    model = KernelRegressor(**GIVEN).fit(X, np.sin(X[:, 0]) + 0.1 * np.exp(X[:, 1]) * noise(stats.norm, 900))
    std = model.predict(new, return_std=True)[1]
    np.testing.assert_allclose(std, 0.1 * np.exp(new[:, 1]), rtol=0.3, atol=0.005)
    model.save(tmp_path / "m.wp")
    np.testing.assert_array_equal(load(tmp_path / "m.wp").predict_interval(new), model.predict_interval(new))
    # Far from the data, little noise is no reason for confidence.
    quiet, loud = model.predict([[9, -2], [9, 0.5]], return_std=True)[1]
    assert quiet > 0.8 * loud > 5 * std.min()


def test_std_follows_a_level():
    codes = np.arange(600) % 6
    frame, scales = pd.DataFrame({"sensor": list("abcdef") * 100}), np.array([1, 1, 5, 1, 0.2, 1])
    model = KernelRegressor(Categorical(), random_state=0).fit(frame, scales[codes] * noise(stats.norm, 600))
    np.testing.assert_allclose(model.predict(frame[:6], return_std=True)[1], scales, rtol=0.3)


def test_even_normal_noise_gets_the_plain_interval():
    X = inputs(500)
    model = KernelRegressor(**GIVEN).fit(X, np.sin(X[:, 0]) + noise(stats.norm(0, 0.3), 500))
    mean, std = model.predict(X, return_std=True)
    assert np.ptp(std) < 0.02
    np.testing.assert_allclose(model.predict_interval(X, 0.8), stats.norm(mean, std).interval(0.8))


@pytest.mark.parametrize("options", [{}, {"loss": "quantile", "quantile": 0.9}, {"loss": "huber"}])
def test_skewed_noise_gets_lopsided_bounds(options):
    X, new = inputs(900), inputs(500, 1)
    model = KernelRegressor(**GIVEN | options).fit(X, np.sin(X[:, 0]) + noise(stats.expon, 900))
    for coverage in 0.5, 0.95:
        low, high = (stats.expon.cdf(b - np.sin(new[:, 0])) for b in model.predict_interval(new, coverage))
        assert (low.mean(), 1 - high.mean()) == pytest.approx([(1 - coverage) / 2] * 2, abs=0.035)


def test_a_noisy_table_is_not_taken_for_a_sweep():
    rng = np.random.default_rng(0)
    size, grade = rng.uniform(1, 3, 600), rng.integers(5, size=600)
    frame = pd.DataFrame({"size": size, "volume": size**3, "grade": grade.astype(str)})
    y = size**3 * (2 + grade % 3) * (1 + 0.1 * rng.normal(size=600))
    low, high = KernelRegressor(random_state=0).fit(frame, y).predict_interval(frame)
    assert np.mean((high - low)[size > 2.5]) > 4 * np.mean((high - low)[size < 1.5])


def test_bounds_on_counts_are_not_negative():
    X = inputs(300)
    y = np.random.default_rng(0).poisson(np.exp(X[:, 0]))
    low, high = KernelRegressor(**GIVEN, loss="poisson").fit(X, y).predict_interval(X)
    assert low.min() == 0
    assert np.mean((low <= y) & (y <= high)) > 0.92


def test_each_output_has_its_own_noise():
    X = inputs(600)
    Y = np.column_stack([np.exp(X[:, 1]), np.ones(600), np.zeros(600)]) * noise(stats.norm, (600, 3))
    low, high = KernelRegressor(**GIVEN).fit(X, Y).predict_interval([[0, -1], [0, 1]])
    np.testing.assert_allclose((high - low) / 3.92, [[1 / np.e, 1, 0], [np.e, 1, 0]], rtol=0.4, atol=1e-9)


def test_a_stated_model_gives_its_own_processs_bounds_and_says_so():
    X, y = inputs(50), noise(stats.norm, 50)
    model = KernelRegressor(Gaussian(), penalty=0.01, fit_intercept=False).fit(X, y)
    process = GaussianProcessRegressor(RBF() + WhiteKernel(0.5), optimizer=None).fit(X, y)
    with pytest.warns(UserWarning, match="calibrate_std=True"):
        bounds = model.predict_interval(X)
    np.testing.assert_allclose(bounds, stats.norm(*process.predict(X, return_std=True)).interval(0.95))
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.predict_interval(X, 95)


def test_intervals_hold_for_known_groups_when_new_ones_were_held_out():
    rng = np.random.default_rng(0)
    shop, x = rng.integers(4, size=400), rng.normal(size=(400, 2))
    X = pd.DataFrame(x, columns=["a", "b"]).assign(shop=pd.Categorical(shop))
    y, new_y = np.array([0, 3, -2, 5])[shop] + np.sin(x[:, 0]) + 0.3 * rng.normal(size=(2, 400))
    low, high = KernelRegressor(random_state=0).fit(X, y, groups=shop).predict_interval(X)
    assert np.mean((low < new_y) & (new_y < high)) > 0.9
