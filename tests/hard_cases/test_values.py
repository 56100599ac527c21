"""Hard inputs give each solver's own answer, on every engine."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import PolynomialFeatures

from tests.hard_cases.answers import assert_right, by_differences
from tests.hard_cases.cases import NAMES, cases
from tests.hard_cases.routes import Site, only
from tests.reference import smooth_problem, tikhonov
from wellposed.kernels import Gaussian, Laplacian, Linear
from wellposed.solvers import Falkon

penalized = only("direct", "falkon", "cutoff", "iterated_tikhonov")


@pytest.mark.parametrize("name", NAMES)
def test_case(site, route, name):
    X, y, kernel, weights = cases(site.n_rows)[name]
    assert_right(site, route.fit(X, y, weights, kernel=kernel), X, y, weights)


@pytest.mark.parametrize("name", ["seven distinct rows", "offset linear", "junk with no weight"])
def test_workers_estimate_the_preconditioner(client, name):
    site = Site("cluster")
    X, y, kernel, weights = cases(site.n_rows)[name]
    model = site.fit(X, y, weights, kernel=kernel, penalty=1e-4, centers=10, solver=Falkon(45), tol=1e-5)
    assert_right(site, model, X, y, weights)


def test_repeated_centres(site, route):
    X, y = smooth_problem(site.n_rows)
    X, centers = (
        (X[np.arange(len(X)) // 2], "all") if route.centers == "exact" else (X, X[np.arange(20) // 2])
    )
    assert_right(site, route.fit(X, y, centers=centers), X, y, new=X + 0.3)


def test_nothing_to_learn(site, route):
    X, y = smooth_problem(site.n_rows)
    assert_array_equal(route.fit(X, np.full(len(X), 0.3)).predict(X), 0.3)
    assert_allclose(route.fit(X[:1], y[:1]).predict(X), y[0])


def test_far_rows_are_predicted_as_the_intercept(site, route):
    X, y = smooth_problem(site.n_rows)
    model = route.fit(X, y)
    far = np.outer([1e4, -1e5, 1e30, -1e300], np.ones(3))
    assert_array_equal(site.predict(model, np.r_[X, far])[len(X) :], model.intercept_)


def test_a_gaussian_a_million_times_too_wide_is_a_linear_kernel(site, route):
    """Only four digits of its variation are left. Every filter moves from the mean towards that fit."""
    X, y = smooth_problem(site.n_rows)
    predictions, linear = route.fit(X, y, kernel=Gaussian(1e6)).predict(X), LinearRegression().fit(X, y)
    assert np.linalg.norm(predictions - linear.predict(X)) < 1.001 * np.linalg.norm(
        linear.predict(X) - y.mean()
    )
    assert_allclose(predictions, LinearRegression().fit(X, predictions).predict(X), atol=2e-3)


@penalized
@pytest.mark.parametrize("penalty", [0, 1e-14])
def test_no_penalty(site, route, penalty):
    X, y = smooth_problem(site.n_rows)
    model = route.fit(X, y, kernel=Laplacian(), penalty=penalty, tol=1e-4)
    expected = tikhonov(by_differences(Laplacian()), X, y, penalty, model.centers_)
    assert_allclose(model.predict(X), expected(X), atol=1e-4)


@penalized
@pytest.mark.parametrize("name", ["rank-deficient linear", "constant features"])
@pytest.mark.filterwarnings("ignore:.*Rounding error stopped it")
def test_no_penalty_gives_the_minimum_norm(site, route, name):
    X, y, kernel, _ = cases(site.n_rows)[name]
    new = smooth_problem(20, X.shape[1], seed=1)[0] if isinstance(kernel, Linear) else X
    model = route.fit(X, y, kernel=kernel, penalty=0, tol=None)
    accuracy = 1e-3 if route.solver == "falkon" else 2e-5  # FALKON stops at its default tolerance.
    assert_allclose(model.predict(new), LinearRegression().fit(X, y).predict(new), atol=accuracy)


@only("direct", "cutoff", "iterated_tikhonov")
def test_no_penalty_fits_no_rounding_error_of_a_wide_kernel(site, route):
    X, y = smooth_problem(site.n_rows)
    model = route.fit(X, y, kernel=Gaussian(1e3), penalty=0)
    quadratic = PolynomialFeatures(2).fit_transform(X)
    assert model.score(X, y) == pytest.approx(
        LinearRegression().fit(quadratic, y).score(quadratic, y), abs=0.02
    )


@pytest.mark.parametrize(("d", "t"), [(1, 41), (3000, 2), (2, 1000)])
def test_odd_sizes(site, route, d, t):
    if site.name == "gpu":  # The interpreter takes a step for each. The tiles' own tests go further.
        d, t = min(d, 11), min(t, 41)
    X, y = smooth_problem(site.n_rows, d)
    Y = np.cos(np.outer(y, np.linspace(1, 3, t)))
    model = route.fit(X, Y, kernel=Gaussian(np.sqrt(d) / 2))
    assert_right(site, model, X, Y)
