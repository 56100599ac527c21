"""The losses through the estimator: tuned, saved, and with predictions in the units of y."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm
from sklearn.linear_model import PoissonRegressor, QuantileRegressor

from wellposed import KernelClassifier, KernelRegressor, load
from wellposed.kernels import Gaussian, Linear
from wellposed.losses import Huber

rng = np.random.default_rng(3)
X, X_TEST = rng.uniform(-2, 2, (2, 500, 2))
NOISE, TEST_NOISE = rng.standard_normal((2, 500))


def signal(X):
    return np.sin(2 * X[:, 0]) + 0.5 * X[:, 1]


def test_poisson_with_a_linear_kernel_is_scikit_learns():
    counts = np.random.default_rng(0).poisson(np.exp(1 + X @ [0.5, -0.3]))
    model = KernelRegressor(Linear(), loss="poisson", penalty=0.05, tol=1e-6).fit(X, counts)
    peer = PoissonRegressor(alpha=0.1, tol=1e-10).fit(X, counts)
    assert_allclose(model.predict(X_TEST), peer.predict(X_TEST), rtol=1e-5)
    assert_allclose(model.predict_gradient(X_TEST), np.outer(peer.predict(X_TEST), peer.coef_), rtol=1e-4)


def test_a_quantile_with_a_linear_kernel_is_scikit_learns():
    y = X @ [1, 2] + NOISE
    model = KernelRegressor(Linear(), loss="quantile", quantile=0.9, penalty=0, random_state=0).fit(X, y)
    assert_allclose(
        model.predict(X_TEST), QuantileRegressor(quantile=0.9, alpha=0).fit(X, y).predict(X_TEST), atol=0.06
    )


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_a_tuned_huber_fit_ignores_wild_targets(unit):
    y = signal(X) + 0.1 * NOISE + 1e4 * (np.arange(500) % 12 == 0)
    model = KernelRegressor(loss="huber", random_state=0).fit(X, unit * y)
    mean, std = model.predict(X_TEST, return_std=True)
    assert np.sqrt(np.mean((mean / unit - signal(X_TEST)) ** 2)) < 0.07
    assert 0.08 < model.loss_.threshold / unit < 0.3
    assert 0.08 < np.median(std) / unit < 0.4


@pytest.mark.parametrize("level", [0.1, 0.9])
def test_a_tuned_quantile_follows_the_noise(level):
    spread = 0.1 + 0.2 * (X[:, 1] + 2), 0.1 + 0.2 * (X_TEST[:, 1] + 2)
    model = KernelRegressor(loss="quantile", quantile=level, random_state=0).fit(
        X, signal(X) + spread[0] * NOISE
    )
    below = norm.cdf(model.predict(X_TEST), signal(X_TEST), spread[1])  # Each row's exact chance.
    for half in (X_TEST[:, 1] < 0, X_TEST[:, 1] > 0):
        assert abs(below[half].mean() - level) < 0.05


def test_a_tuned_poisson_fit_predicts_counts_and_their_spread(tmp_path):
    rates = np.exp(1 + signal(X)), np.exp(1 + signal(X_TEST))
    counts, test_counts = np.random.default_rng(1).poisson(rates)
    model = KernelRegressor(loss="poisson", random_state=0).fit(X, counts)
    model.save(tmp_path / "model.wp")
    mean, std = load(tmp_path / "model.wp").predict(X_TEST, return_std=True)
    assert_allclose(mean, model.predict(X_TEST))
    assert np.sqrt(np.mean(np.log(mean / rates[1]) ** 2)) < 0.25
    for half in (mean < 3, mean > 3):
        assert 0.9 < np.mean(abs(mean - test_counts)[half] < 1.96 * std[half]) < 0.995


@pytest.mark.parametrize("loss", ["huber", "poisson", "quantile"])
def test_the_choices_refit_without_a_search(loss):
    Y = np.exp(np.column_stack([signal(X), X[:, 0]]) + 0.2 * NOISE[:, None])[:150]
    model = KernelRegressor("gaussian", loss=loss, random_state=0).fit(X[:150], Y)
    again = KernelRegressor(model.kernel_, loss=model.loss_, penalty=model.penalty_, centers=model.centers_)
    assert_allclose(again.fit(X[:150], Y).predict(X_TEST), model.predict(X_TEST), rtol=1e-2, atol=1e-2)
    assert not hasattr(model, "partial_fit")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KernelRegressor(loss="poisson"), "negative"),
        (KernelRegressor(loss="logistic"), "not for KernelRegressor"),
        (KernelClassifier(loss=Huber()), "not for KernelClassifier"),
        (KernelRegressor(loss="quantile", quantile=90), "between 0 and 1"),
        (KernelRegressor(Gaussian(), loss="huber", solver="cg"), "Newton"),
    ],
)
def test_a_mismatch_is_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, np.sign(NOISE))
