"""Fits that are cut short say so, and leave what came before."""

import warnings

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from tests.hard_cases.answers import by_differences
from tests.hard_cases.routes import STOCHASTIC, only
from tests.reference import smooth_problem, tikhonov
from wellposed import KernelClassifier
from wellposed.kernels import Gaussian


def limited_fits(site, fit):
    """The models for each `max_iter`, once it is checked that just the unconverged ones warn."""
    for max_iter in range(1, 13) if site.name in ("numpy", "compiled") else (1, 7):
        with warnings.catch_warnings(record=True, action="always") as caught:
            model = fit(max_iter)
        warned = [warning.category for warning in caught].count(ConvergenceWarning)
        assert model.n_iter_ <= max_iter
        assert warned == (model.result_.status == "max_iter") == (not model.result_.converged)
        yield model


@only("falkon", "landweber", "chebyshev", "nesterov", "cg")
def test_the_status_agrees_with_the_true_error(site, route):
    X, y = smooth_problem(site.n_rows)
    options = {"penalty": 0.1, "early_stopping": "auto", "tol": None}
    models = list(limited_fits(site, lambda max_iter: route.fit(X, y, max_iter=max_iter, **options)))
    exact = tikhonov(by_differences(Gaussian()), X, y, 0.1, models[0].centers_)(X)
    for model in models:
        error = np.linalg.norm(model.predict(X) - exact) / np.linalg.norm(y - exact)
        assert error < max(2 * model.result_.error, 1e-6)
        assert model.result_.converged == (model.result_.error <= 1e-3)


@only(*STOCHASTIC, "iterated_tikhonov")
def test_early_stopping_that_is_cut_short_warns(site, route):
    X, y = smooth_problem(site.n_rows)
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        model = route.fit(X, y, max_iter=2, early_stopping="auto")
    assert (model.result_.status, len(model.result_.path.values)) == ("max_iter", 2)


def test_newtons_status_agrees_with_the_true_error(site):
    X, y = smooth_problem(site.n_rows)
    options = {"kind": KernelClassifier, "loss": "logistic", "kernel": Gaussian(), "penalty": 1e-3}
    models = list(limited_fits(site, lambda t: site.fit(X, y > 0, centers=X[:8], max_iter=t, **options)))
    exact = KernelClassifier(Gaussian(), loss="logistic", penalty=1e-3, centers=X[:8], tol=1e-7)
    expected = exact.set_params(precision="float64").fit(X, y > 0).predict_proba(X)
    assert [models[0].result_.converged, models[-1].result_.converged] == [False, True]
    for model in models:
        assert abs(model.predict_proba(X) - expected).max() < 1e-3 or not model.result_.converged


def test_an_interrupted_fit_leaves_the_earlier_model(site, route, monkeypatch):
    X, y = smooth_problem(site.n_rows)
    model = route.fit(X, y)
    before = model.dual_coef_.copy()

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("wellposed.solvers.driver.Result", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(site.rows(X[:20, :2]), -y[:20])
    assert model.n_features_in_ == 3
    np.testing.assert_array_equal(model.dual_coef_, before)
