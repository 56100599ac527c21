"""One cell such as −9999 must not decide a scale, a search or a rank."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import Ridge

from wellposed import KernelClassifier, KernelRegressor
from wellposed.kernels import Linear, Polynomial

CELLS = [-9999.0, 1e9, 1e20]
pytestmark = pytest.mark.filterwarnings("ignore:Left out of the fit")


def problem(n, curved=False):
    rng = np.random.default_rng(5)
    Z = rng.standard_normal((n + 500, 4))
    y = Z @ [2, -1, 1, 0.5] + curved * Z[:, 0] * Z[:, 1] + 0.3 * rng.standard_normal(n + 500)
    X = Z * [1, 20, 0.05, 3] + [0, 100, 1, -7]
    return X[:n], y[:n], X[n:], y[n:]


def spoiled(X, value, column=1):
    X = X.copy()
    X[7, column] = value
    return X


def error(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@pytest.mark.parametrize("family", ["auto", "gaussian", "laplacian", "matern", "polynomial", "linear"])
def test_a_default_fit_is_as_good_as_without_the_row(family):
    X, y, X_test, y_test = problem(200, curved=family != "linear")
    clean = KernelRegressor(family, random_state=0).fit(np.delete(X, 7, 0), np.delete(y, 7))
    for column, value in enumerate(CELLS):
        model = KernelRegressor(family, random_state=0).fit(spoiled(X, value, column), y)
        assert error(model, X_test, y_test) < 1.03 * error(clean, X_test, y_test)


@pytest.mark.parametrize("options", [{}, {"solver": "cg"}, {"loss": "huber"}, {"centers": 60}])
@pytest.mark.parametrize("value", CELLS)
def test_a_polynomial_fit_to_many_rows_names_the_row_that_it_leaves_out(options, value):
    X, y, X_test, y_test = problem(1500, curved=True)
    with pytest.warns(UserWarning, match="row 7 of X"):
        model = KernelRegressor("polynomial", random_state=0, **options).fit(spoiled(X, value), y)
    clean = KernelRegressor("polynomial", random_state=0, **options).fit(X, y)
    assert error(model, X_test, y_test) < 1.1 * error(clean, X_test, y_test)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_linear_classifier_keeps_the_column(loss):
    X, y, X_test, y_test = problem(300)
    model = KernelClassifier("linear", loss=loss, random_state=0).fit(spoiled(X, 1e9, 0), y > 0)
    assert model.score(X_test, y_test > 0) > 0.92


@pytest.mark.parametrize("centers", ["auto", "all", 30])
@pytest.mark.parametrize("solver", ["auto", "direct", "falkon"])
@pytest.mark.parametrize("value", CELLS)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_a_stated_linear_problem_is_still_ridge(centers, solver, value, convert):
    X, y, X_test, _ = problem(200)
    X, X_test = (X - X.mean(0)) / X.std(0), (X_test - X.mean(0)) / X.std(0)
    # In the limit the row pins its column's coefficient at zero, and says nothing of the others.
    others = [0, 2, 3]
    limit = Ridge(0.2).fit(np.delete(X, 7, 0)[:, others], np.delete(y, 7)).predict(X_test[:, others])
    expected = limit if value > 0 else Ridge(0.2, solver="svd").fit(spoiled(X, value), y).predict(X_test)
    model = KernelRegressor(Linear(), penalty=1e-3, centers=centers, solver=solver, random_state=0)
    assert_allclose(model.fit(convert(spoiled(X, value)), y).predict(X_test), expected, atol=5e-3)
    assert model.penalty_ == 1e-3


@pytest.mark.parametrize("centers", ["auto", 80])
@pytest.mark.parametrize("value", CELLS)
def test_a_stated_polynomial_loses_one_direction_only(centers, value):
    X, y, X_test, y_test = problem(300, curved=True)
    X, X_test = (X - X.mean(0)) / X.std(0), (X_test - X.mean(0)) / X.std(0)
    model = KernelRegressor(Polynomial(), penalty=1e-4, centers=centers, random_state=0)
    assert error(model.fit(spoiled(X, value), y), X_test, y_test) < 0.35


def test_a_true_extreme_is_kept(recwarn):
    X, y, *_ = problem(200)
    X[7, 0], y[7] = X[7, 0] + 1e4, y[7] + 2e4
    model = KernelRegressor("linear", random_state=0).fit(X, y)
    assert abs(model.predict(X[7:8])[0] - y[7]) < 1
    assert not recwarn.list
