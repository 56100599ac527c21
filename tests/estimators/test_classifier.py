import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.datasets import load_iris, make_classification, make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import wellposed
from wellposed import KernelClassifier
from wellposed.kernels import Gaussian, Linear


def blobs(n_classes, n=300):
    return make_classification(n, 6, n_informative=4, n_classes=n_classes, flip_y=0.1, random_state=0)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("centers", ["auto", "all"])
def test_logistic_loss_with_a_linear_kernel_is_logistic_regression(n_classes, fit_intercept, centers):
    X, y = blobs(n_classes)
    weights, penalty = np.random.default_rng(0).uniform(0.2, 3, len(y)), 1e-3
    model = KernelClassifier(
        Linear(), loss="logistic", penalty=penalty, centers=centers, fit_intercept=fit_intercept
    )
    reference = LogisticRegression(
        C=1 / (2 * penalty * weights.sum()), fit_intercept=fit_intercept, solver="newton-cg", tol=1e-12
    )
    model.fit(X, y, weights), reference.fit(X, y, weights)
    np.testing.assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-5)
    np.testing.assert_allclose(model.decision_function(X), reference.decision_function(X), atol=1e-4)


def test_logistic_loss_on_centres_is_logistic_regression_on_their_features():
    X, y = blobs(3, 4000)
    kernel, Z = Gaussian(3.0), X[:60]
    features = np.linalg.solve(np.linalg.cholesky(kernel(Z)), kernel(Z, X)).T
    reference = LogisticRegression(C=1 / (2e-5 * len(y)), solver="newton-cholesky", tol=1e-12).fit(
        features, y
    )
    model = KernelClassifier(kernel, loss="logistic", penalty=1e-5, centers=Z).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), reference.predict_proba(features), atol=2e-4)


def test_an_unfinished_logistic_fit_warns_and_a_warm_start_goes_on():
    X, y = blobs(2)
    model = KernelClassifier(Gaussian(2.0), loss="logistic", penalty=1e-6, warm_start=True, max_iter=1)
    with pytest.warns(ConvergenceWarning):
        model.fit(X, y)
    assert model.set_params(max_iter=None).fit(X, y).n_iter_ > 1
    assert model.fit(X, y).n_iter_ == 1


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 5.0}])
def test_squared_loss_with_a_linear_kernel_is_the_ridge_classifier(n_classes, class_weight):
    X, y = blobs(n_classes)
    total = len(y) + 4 * np.sum(y == 0) * isinstance(class_weight, dict)
    model = KernelClassifier("linear", penalty=2 / total, class_weight=class_weight).fit(X, y)
    reference = RidgeClassifier(alpha=2, class_weight=class_weight).fit(X, y)
    np.testing.assert_allclose(model.decision_function(X), reference.decision_function(X), atol=1e-9)


@pytest.mark.parametrize(
    "parameters", [{}, {"loss": "logistic"}, {"kernel": Gaussian(1.5), "penalty": 1e-3, "centers": 100}]
)
def test_probabilities_are_near_the_true_ones(parameters):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2600, 2))
    truth = expit(3 * X[:, 0] * X[:, 1] - 1)
    y = rng.random(len(X)) < truth
    model = KernelClassifier(random_state=0, **parameters).fit(X[:600], y[:600])
    probabilities = model.predict_proba(X[600:])
    assert log_loss(y[600:], probabilities) < log_loss(y[600:], truth[600:]) + 0.04
    np.testing.assert_array_equal(model.predict(X[600:]), probabilities.argmax(axis=1))


@pytest.mark.parametrize(
    "names", [["b", "a"], [True, False], [-1.0, 7.0], np.array(["2020", "1999"], "datetime64[Y]"), ["é", ""]]
)
def test_labels_come_back_as_they_were_given(names):
    X, y = make_moons(60, noise=0.05, random_state=0)
    labels = np.asarray(names)[y]
    np.testing.assert_array_equal(KernelClassifier().fit(X, pd.Series(labels)).predict(X), labels)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a"] * 6, "two classes"),
        (np.linspace(0, 1, 6), "continuous"),
        (np.array(["a", "b", None, "a", "b", "a"], object), "row 2"),
        (np.array(["a", "b", 1, "a", "b", "a"], object), "mixes"),
    ],
)
def test_unusable_labels_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        KernelClassifier().fit(np.arange(6.0)[:, None], y)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_two_rows_and_a_class_of_two_in_sorted_data(loss):
    assert list(KernelClassifier(loss=loss).fit([[0], [1]], ["a", "b"]).predict([[0.1], [0.9]])) == ["a", "b"]
    y = np.repeat([0, 1, 2], [80, 80, 2])
    X = np.random.default_rng(0).standard_normal((len(y), 2)) + 8 * np.eye(3, 2)[y]
    assert KernelClassifier(loss=loss, random_state=0).fit(X, y).score(X[-2:], y[-2:]) == 1


@pytest.mark.parametrize("noise", [0, 0.2])
def test_features_with_few_values_repeat_by_chance(noise):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(400, 3))
    parity = X.sum(axis=1) % 2
    model = KernelClassifier(random_state=0).fit(X, parity ^ (rng.random(len(X)) < noise))
    assert model.score(X, parity) == 1
    assert model.predict_proba(X).max(axis=1).mean() == pytest.approx(1 - noise, abs=0.06)


def test_very_wide_sparse_rows_stay_sparse():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=200)
    words = (y[:, None] * 20 + rng.integers(30, size=(200, 8))) * 100_000
    X = sparse.csr_array((np.ones(words.size), (np.arange(200).repeat(8), words.ravel())), (200, 10**7))
    model = KernelClassifier(random_state=0).fit(X[:150], y[:150])
    assert model.score(X[150:], y[150:]) > 0.9
    assert np.ndim(model.kernel_.length_scale) == 0
    assert not hasattr(model, "feature_importances_")


def test_inside_scikit_learns_searches():
    X, y = load_iris(return_X_y=True)
    assert (
        cross_val_score(make_pipeline(StandardScaler(), KernelClassifier(random_state=0)), X, y).mean() > 0.93
    )
    search = GridSearchCV(KernelClassifier(Gaussian()), {"kernel__length_scale": [1e-3, 2.0]}, cv=3).fit(X, y)
    assert search.best_params_ == {"kernel__length_scale": 2.0}


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_loaded_model_gives_the_same_probabilities(loss, tmp_path):
    X, y = blobs(3, 100)
    model = KernelClassifier(loss=loss, random_state=0).fit(X, y)
    model.save(tmp_path / "model.wp")
    np.testing.assert_array_equal(
        wellposed.load(tmp_path / "model.wp").predict_proba(X), model.predict_proba(X)
    )
