import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import wellposed
from benchmarks.datasets import synthetic
from tests.engines.conftest import gpu, open_gpu  # noqa: F401
from tests.reference import smooth_problem
from wellposed import KernelClassifier, KernelRegressor
from wellposed.kernels import Gaussian
from wellposed.problems.summary import Summary

X, Y, X_TEST, Y_TEST = (part.astype(float) for part in synthetic(1500, 3, n_outputs=2, n_test=500))
WEIGHTS = np.random.default_rng(0).uniform(0.1, 2, len(X))
GIVEN = {"kernel": Gaussian(1.5), "penalty": 1e-4, "centers": X[-60:], "random_state": 0}


@pytest.fixture(autouse=True)
def few_first_rows(monkeypatch):
    monkeypatch.setattr("wellposed.estimators.online._FIRST_ROWS", 150)


def stream(model, *arrays, edges=range(100, 1500, 100), **options):
    for rows in np.split(np.arange(arrays[0].shape[0]), edges):
        model.partial_fit(*(array[rows] for array in arrays), **options)
    return model


def error(model):
    return np.mean((model.predict(X_TEST) - Y_TEST) ** 2)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("edges", [[1, 2, 90, 200, 201, 900], [1000]])
def test_any_batches_give_the_model_of_one_fit(edges, fit_intercept, form):
    model, targets = KernelRegressor(fit_intercept=fit_intercept, **GIVEN), Y + np.array([0, 1000])
    streamed = stream(model, form(X), targets, WEIGHTS, edges=edges).predict(X_TEST)
    assert_allclose(streamed, model.fit(X, targets, WEIGHTS).predict(X_TEST), atol=1e-6)


def test_a_tiny_first_batch_decides_nothing_for_good():
    model = stream(KernelRegressor(random_state=0), X, Y, edges=[1, 3, 40, 60, 160, 700])
    assert error(model) < 1.25 * error(KernelRegressor(centers=150, random_state=0).fit(X, Y))
    assert model.stream_.rows is None
    assert model.predict(X_TEST, return_std=True)[1].shape == Y_TEST.shape


@pytest.mark.parametrize("solver", ["sgd", "eigenpro", "landweber", "cg"])
def test_an_iterative_solver_gains_from_each_batch(solver):
    model = KernelRegressor(Gaussian(1.0), solver=solver, centers=100, random_state=0)
    early = error(model.partial_fit(X[:160], Y[:160]))
    assert error(stream(model, X[160:], Y[160:], edges=range(50, 1300, 50))) < 0.95 * early


def test_a_fitted_model_goes_on_learning():
    model = KernelRegressor(**GIVEN).fit(X[:100], Y[:100]).partial_fit(X[100:], Y[100:])
    assert error(model) < 1.1 * error(KernelRegressor(**GIVEN).fit(X, Y))
    before = model.fit(X, Y).predict(X_TEST)
    assert_allclose(model.partial_fit(X[:1], Y[:1], [1e-9]).predict(X_TEST), before, atol=1e-7)


@pytest.mark.parametrize("seen", [100, 400])
def test_a_saved_stream_goes_on_unchanged(seen, tmp_path):
    model = KernelRegressor(**GIVEN).partial_fit(X[:seen], Y[:seen])
    model.save(tmp_path / "model.wp")
    first, second = (
        m.partial_fit(X[seen:], Y[seen:]) for m in (model, wellposed.load(tmp_path / "model.wp"))
    )
    assert_array_equal(first.dual_coef_, second.dual_coef_)


def test_batches_wait_until_the_model_is_used(monkeypatch):
    model, solves = KernelRegressor(**GIVEN).partial_fit(X[:200], Y[:200]), []
    solve = Summary.solve
    monkeypatch.setattr(Summary, "solve", lambda *arguments: solves.append(1) or solve(*arguments))
    stream(model, X[200:], Y[200:], edges=range(10, 1300, 10))
    assert not solves
    expected = KernelRegressor(**GIVEN).fit(X, Y)
    assert_allclose(pickle.loads(pickle.dumps(model)).intercept_, expected.intercept_, atol=1e-7)
    assert_allclose(model.predict(X_TEST), expected.predict(X_TEST), atol=1e-6)
    assert len(solves) == 1


def test_waiting_batches_keep_their_parameters_and_yield_to_a_new_fit():
    model = stream(KernelRegressor(**GIVEN), X, Y).set_params(penalty=1.0)
    assert model.penalty_ == 1e-4
    assert model.partial_fit(X[:5], Y[:5]).penalty_ == 1.0
    model.partial_fit(X[:5], Y[:5]).fit(X[:50], Y[:50, 0])
    assert model.predict(X_TEST).shape == (500,)
    assert model.stream_.weight == 50


def test_the_rows_that_wait_are_bounded(monkeypatch):
    monkeypatch.setattr("wellposed.estimators.backlog._MOST_ROWS", 300)
    model = stream(KernelRegressor(**GIVEN), X, Y)
    assert model._settled.stream_.weight >= 1200


def test_a_reused_buffer_does_not_change_the_rows_that_were_kept():
    model, inputs, targets = KernelRegressor(**GIVEN), np.empty((50, 3)), np.empty((50, 2))
    for first in (0, 50):
        inputs[:], targets[:] = X[first : first + 50], Y[first : first + 50]
        model.partial_fit(inputs, targets)
    assert_allclose(error(model), error(KernelRegressor(**GIVEN).fit(X[:100], Y[:100])))


def test_classes_may_arrive_one_after_another():
    order = np.argsort(Y[:, 0])
    labels = np.array(["low", "mid", "top"]).repeat(500)
    model = stream(KernelClassifier(**GIVEN), X[order], labels, classes=["top", "low", "mid"])
    expected = KernelClassifier(**GIVEN).fit(X[order], labels).decision_function(X_TEST)
    assert_allclose(model.decision_function(X_TEST), expected, atol=1e-3)


def test_a_bad_batch_is_named_and_changes_nothing():
    model = KernelClassifier(**GIVEN).partial_fit(X[:200], Y[:200, 0] > 0)
    before = model.decision_function(X_TEST)
    with pytest.raises(ValueError, match="label 7"):
        model.partial_fit(X[:2], [7, 7])
    with pytest.raises(ValueError, match="1 outputs, but earlier rows had 2"):
        KernelRegressor(**GIVEN).partial_fit(X[:9], Y[:9]).partial_fit(X[:9], Y[:9, 0])
    assert_array_equal(model.decision_function(X_TEST), before)
    assert not hasattr(KernelClassifier(loss="logistic"), "partial_fit")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_stream_keeps_its_summary_where_rounding_drops_other_centres(device, request, monkeypatch):
    X, y = smooth_problem(2400, 2)
    X[2100:] += 1.5
    model = KernelRegressor(Gaussian(2.0), penalty=1e-6, centers=X[:120]).partial_fit(X[:2100], y[:2100])
    kept = model.stream_.summary.kept
    if device == "cuda":
        request.getfixturevalue("gpu")
    monkeypatch.setattr("wellposed.engines.cpu.engine.COMPILE_ENTRIES", 0)
    model.set_params(device=device).partial_fit(X[2100:], y[2100:])
    assert len(kept) < 120
    assert np.array_equal(model.stream_.summary.kept, kept)
    whole = KernelRegressor(Gaussian(2.0), penalty=1e-6, centers=X[:120], solver="direct").fit(X, y)
    assert np.std(model.predict(X) - whole.predict(X)) < 5e-3
