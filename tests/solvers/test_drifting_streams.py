"""Streams whose first rows are unlike the rest."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse

import wellposed
from wellposed import KernelClassifier, KernelRegressor
from wellposed.centers import KMeans
from wellposed.data.dataset import Dataset
from wellposed.data.reservoir import Reservoir
from wellposed.kernels import Gaussian
from wellposed.selection.drift import differ

RNG = np.random.default_rng(5)
X, X_TEST = RNG.uniform(0, [12, 3], (9000, 2)), RNG.uniform(0, [12, 3], (1000, 2))
NOISE = 0.1 * RNG.normal(size=len(X))
ALONG = np.argsort(X[:, 0])
GIVEN = {"kernel": Gaussian(1.2), "penalty": 1e-6, "centers": 90, "random_state": 0}


def truth(X):
    return np.cos(1.5 * X[:, 0]) * np.sin(X[:, 1]) + 0.2 * X[:, 1]


Y = truth(X) + NOISE


@pytest.fixture(autouse=True)
def few_first_rows(monkeypatch):
    monkeypatch.setattr("wellposed.estimators.online._FIRST_ROWS", 300)
    monkeypatch.setattr(
        "wellposed.estimators.backlog._MOST_ROWS", 0
    )  # As if each batch were followed by a use.


def stream(model, order, *arrays, size=450, **options):
    for first in range(0, len(order), size):
        model.partial_fit(*(array[order[first : first + size]] for array in arrays), **options)
    return model


def error(model, function=truth):
    return np.sqrt(np.mean((model.predict(X_TEST) - function(X_TEST)) ** 2))


def assert_near_shuffled(options, order, *arrays, function=truth, size=450):
    shuffled, ordered = (
        stream(KernelRegressor(**options), rows, *arrays, size=size) for rows in (np.sort(order), order)
    )
    assert error(ordered, function) < 2 * error(shuffled, function)
    return ordered


@pytest.mark.parametrize("size", [45, 450, 3000])
@pytest.mark.parametrize("key", [X[:, 0], Y, X[:, 0] + 20 * NOISE], ids=["feature", "target", "drift"])
def test_the_order_of_the_rows_matters_little(key, size):
    model = assert_near_shuffled(GIVEN, np.argsort(key), X, Y, size=size)
    history = model.stream_.history
    assert len(model.centers_) == 90
    assert len(history.older) <= 600
    assert len(history.recent) <= 300


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": 1e-10},
        {"fit_intercept": False},
        {"centers": KMeans(90)},
        {"solver": "cg", "penalty": "auto"},
    ],
    ids=str,
)
def test_other_settings_follow_a_sorted_stream(options):
    assert_near_shuffled(GIVEN | options, ALONG[::2], X, Y)


def test_sparse_weighted_rows_follow_a_sorted_stream():
    weights = np.random.default_rng(0).choice([0, 0.1, 5], len(X))
    assert_near_shuffled(
        GIVEN, ALONG, sparse.csr_array(X), truth(X) + NOISE / np.sqrt(weights + 0.01), weights
    )


def test_a_feature_that_starts_constant_is_learnt_later():
    inputs = np.where(np.arange(len(X))[:, None] % 3 > 0, X * [1, 0], X)[:1800]
    order = np.argsort(inputs[:, 1] > 0, kind="stable")
    options = {"kernel": "gaussian", "centers": 90, "random_state": 0}
    assert_near_shuffled(options, order, inputs, truth(inputs) + NOISE[:1800], size=600)


def test_a_target_that_starts_constant_is_learnt_later():
    def ramp(X):
        return np.maximum(X[:, 0] - 6, 0) * np.sin(X[:, 1])

    options = {"kernel": "matern", "centers": 90, "random_state": 0}
    assert_near_shuffled(options, ALONG[::6], X, ramp(X) + NOISE * (X[:, 0] > 6), function=ramp, size=500)


def test_intervals_cover_the_whole_of_a_sorted_stream():
    model = stream(KernelRegressor(Gaussian(1.2), centers=90, random_state=0), ALONG[::3], X, Y)
    _, std = model.predict(X_TEST, return_std=True)
    assert_allclose(np.quantile(std, [0.05, 0.95]), 0.1, rtol=0.3)


def test_classes_in_order_get_centres_and_probabilities():
    labels, expected = (X[:, 0] // 3).astype(int), (X_TEST[:, 0] // 3).astype(int)
    order = np.argsort(labels, kind="stable")[::3]
    model = stream(KernelClassifier(**GIVEN), order, X, labels, classes=range(4))
    assert model.score(X_TEST, expected) > 0.97
    assert model.predict_proba(X_TEST)[np.arange(len(expected)), expected].mean() > 0.9


def test_a_fitted_model_follows_later_rows():
    model = KernelRegressor(**GIVEN).fit(X[ALONG[:2000]], Y[ALONG[:2000]])
    assert error(stream(model, ALONG[2000:], X, Y)) < 2 * error(KernelRegressor(**GIVEN).fit(X, Y))


@pytest.mark.parametrize(("centers", "order"), [(90, np.arange(len(X))), (X[:90], ALONG)])
def test_centres_that_need_not_move_give_the_model_of_one_fit(centers, order):
    model = stream(KernelRegressor(**GIVEN | {"centers": centers}), order[:450], X, Y)
    first = model.centers_
    assert_array_equal(stream(model, order[450:], X, Y).centers_, first)
    whole = KernelRegressor(**GIVEN | {"centers": first, "solver": "direct"}).fit(X, Y)
    assert_allclose(model.predict(X_TEST), whole.predict(X_TEST), atol=1e-4)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_saved_stream_moves_as_the_original_does(form, tmp_path):
    model = stream(KernelRegressor(**GIVEN | {"random_state": None}), ALONG[:1300], form(X), Y, size=100)
    model.save(tmp_path / "model.wp")
    first, second = (
        stream(m, ALONG[1300:3000], form(X), Y, size=100)
        for m in (model, wellposed.load(tmp_path / "model.wp"))
    )
    assert_array_equal(first.dual_coef_, second.dual_coef_)


def test_a_summary_from_a_machine_that_rounds_otherwise_is_carried():
    model = KernelRegressor(**GIVEN).partial_fit(X[ALONG[:2000]], Y[ALONG[:2000]])
    summary = model.stream_.summary
    angles = 1e-4 * np.random.default_rng(0).normal(size=summary.covariance.shape)
    turn = linalg.expm(angles - angles.T)
    summary.feature_mean, summary.cross = turn @ summary.feature_mean, turn @ summary.cross
    summary.covariance = turn @ summary.covariance @ turn.T
    assert error(stream(model, ALONG[2000:], X, Y)) < 2 * error(KernelRegressor(**GIVEN).fit(X, Y))


def test_a_reservoir_estimates_weighted_sums():
    rng, weights = np.random.default_rng(0), np.linspace(0.01, 3, len(X)) ** 2
    parts = [
        Reservoir.of(Dataset(X, Y[:, None], weights).take(np.sort(rows)), 1000, rng)
        for rows in np.split(ALONG, 9)
    ]
    held = parts[0]
    for part in parts[1:]:
        held = (held + part).thinned(1000)
    assert len(held) == 1000
    assert_allclose(held.dataset().row_weights() @ held.X, weights @ X, rtol=0.1)


def test_samples_differ_only_if_their_distributions_do():
    rng = np.random.default_rng(0)

    def rows(n, mixing=0.0, shift=0.0):
        values = rng.normal(size=(n, 2)) @ [[1, mixing], [0, np.sqrt(1 - mixing**2)]]
        return Dataset(values + shift, rng.standard_cauchy((n, 1)).round())

    assert not any(differ(rows(1000), rows(n), targets=True) for n in [1, 10, 100, 1000] * 20)
    assert differ(rows(1000), rows(8, shift=9), targets=True)
    assert differ(rows(1000), rows(1000, mixing=0.9), targets=True)
