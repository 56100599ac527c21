"""The regressor with its kernel, penalty and centres given, against independent answers."""

import warnings

import numpy as np
import pytest
from scipy.linalg import LinAlgWarning
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import kernels as gp
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import laplacian_kernel, linear_kernel, polynomial_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score

from tests.reference import gaussian, smooth_problem, tikhonov
from wellposed import KernelRegressor
from wellposed.kernels import Gaussian, Laplacian, Linear, Matern, Polynomial
from wellposed.solvers import Falkon

LENGTHS, MAP = np.array([0.7, 1.5, 3.0]), np.array([[1.0, 0.2], [-0.3, 0.5], [0.1, 0.4]])
KERNELS = [
    (Gaussian(1.3), gp.RBF(1.3)),
    (Gaussian(LENGTHS), gp.RBF(LENGTHS)),
    (Matern(linear_map=MAP), lambda A, B: gp.Matern()(A @ MAP, B @ MAP)),
    (Matern(2.0, nu=0.5), gp.Matern(2.0, nu=0.5)),
    (Matern(LENGTHS, nu=2.5), gp.Matern(LENGTHS, nu=2.5)),
    (Laplacian(2.0), gp.Matern(2.0, nu=0.5)),
    (Laplacian(2.0, p=1), lambda A, B: laplacian_kernel(A, B, gamma=0.5)),
    (Linear(), linear_kernel),
    (Polynomial(3, 0.5, length_scale=2.0), lambda A, B: polynomial_kernel(A, B, 3, 0.25, 0.5)),
    (gp.RationalQuadratic(), gp.RationalQuadratic()),
]


@pytest.mark.parametrize(("kernel", "reference"), KERNELS)
@pytest.mark.parametrize("solver", ["direct", "falkon"])
@pytest.mark.parametrize("centers", ["all", 40])
def test_reaches_the_stated_solution(kernel, reference, solver, centers):
    X, y = smooth_problem(250)
    Y, weights = np.c_[y + 5, X[:, 0] ** 2], np.random.default_rng(1).random(len(X))
    model = KernelRegressor(kernel, penalty=1e-4, centers=centers, solver=solver, tol=1e-6, random_state=0)
    new = smooth_problem(50, seed=2)[0]
    predictions = model.fit(X, Y, weights).predict(new)
    np.testing.assert_allclose(
        predictions, tikhonov(reference, X, Y, 1e-4, model.centers_, weights)(new), atol=1e-5
    )
    np.testing.assert_allclose(
        predictions, model.kernel_(new, model.centers_) @ model.dual_coef_ + model.intercept_, atol=1e-7
    )


@pytest.mark.parametrize(("length", "penalty", "precision"), [(0.7, 1e-5, "float32"), (1.6, 1e-9, "float64")])
@pytest.mark.parametrize("intercept", [True, False])
def test_default_tolerance_and_precision_reach_it_too(length, penalty, precision, intercept):
    X, y = smooth_problem(30_000, 4)
    model = KernelRegressor(
        Gaussian(length),
        penalty=penalty,
        centers=400,
        solver=Falkon(2000),
        fit_intercept=intercept,
        random_state=0,
    )
    error = model.fit(X, y).predict(X) - tikhonov(
        gaussian(length), X, y, penalty, model.centers_, None, intercept
    )(X)
    assert model.result_.precision == precision
    assert np.sqrt(np.mean(error**2)) < 3e-3 * np.std(y - model.predict(X))


def test_float32_is_refined_to_a_tight_tolerance():
    X, y = smooth_problem(30_000, 4)
    model = KernelRegressor(
        Gaussian(0.7), penalty=1e-5, centers=400, solver=Falkon(2000), tol=1e-9, random_state=0
    )
    expected = tikhonov(gaussian(0.7), X, y, 1e-5, model.fit(X, y).centers_)(X[:500])
    np.testing.assert_allclose(model.predict(X[:500]), expected, atol=1e-8)


def test_forced_float32_says_when_it_stalls():
    X, y = smooth_problem(30_000, 4)
    model = KernelRegressor(
        Gaussian(0.7), penalty=1e-5, centers=400, solver="falkon", tol=1e-12, precision="float32"
    )
    with pytest.warns(ConvergenceWarning, match="Rounding"):
        assert model.fit(X, y).result_.status == "stalled"
    assert model.score(X, y) > 0.9


def test_forced_float32_never_returns_noise():
    X, y = smooth_problem(5000)
    model = KernelRegressor(Gaussian(3.0), penalty=1e-8, centers=200, solver="falkon", precision="float32")
    with pytest.warns(LinAlgWarning, match="float32 cannot resolve"):
        assert model.fit(X, y).score(X, y) > 0.97


def test_a_penalty_lost_beside_huge_kernel_values_is_reported():
    X, y = smooth_problem(500)
    with pytest.warns(LinAlgWarning, match="scale the features"):
        KernelRegressor(Polynomial(2), penalty=1e-6, centers=50).fit(X + 1000, y)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_targets_beyond_the_range_of_squares_are_refused(scale):
    X, y = smooth_problem(20)
    with pytest.raises(ValueError, match="Change its unit"):
        KernelRegressor().fit(X, scale * y)


@pytest.mark.parametrize(("n", "solver", "atol"), [(200, "auto", 1e-9), (3100, "falkon", 1e-3)])
def test_all_centers_is_kernel_ridge(n, solver, atol):
    X, y = smooth_problem(n, 5)
    ours = KernelRegressor(
        Gaussian(2.0), penalty=1e-5, centers="all", solver=solver, fit_intercept=False
    ).fit(X, y)
    theirs = KernelRidge(alpha=1e-5 * n, kernel="rbf", gamma=1 / 8).fit(X, y)
    np.testing.assert_allclose(ours.predict(X[:200] + 0.1), theirs.predict(X[:200] + 0.1), atol=atol)


@pytest.mark.parametrize("centers", ["all", "auto", 20])
def test_linear_kernel_is_ridge(centers):
    X, y = smooth_problem(300, 6)
    ours = KernelRegressor(Linear(), penalty=0.01, centers=centers).fit(X + 3, y)
    np.testing.assert_allclose(ours.predict(X), Ridge(alpha=3.0).fit(X + 3, y).predict(X), atol=1e-8)


@pytest.mark.parametrize("centers", ["all", 60])
def test_precomputed(centers):
    X, y = smooth_problem(200)
    settings = {"penalty": 1e-4, "centers": centers, "random_state": 0}
    ours, gram = KernelRegressor("precomputed", **settings), gaussian(1.0)(X, X)
    expected = KernelRegressor(Gaussian(1.0), **settings).fit(X, y).predict(X[:9] + 1)
    np.testing.assert_allclose(ours.fit(gram, y).predict(gaussian(1.0)(X[:9] + 1, X)), expected, atol=1e-8)
    assert cross_val_score(ours, gram, y).min() > 0.7


def test_grid_search_over_a_kernel_parameter_in_two_processes():
    model = KernelRegressor(Gaussian(), penalty=1e-4, centers="all")
    search = GridSearchCV(model, {"kernel__length_scale": [0.01, 1.5, 500]}, n_jobs=2).fit(
        *smooth_problem(200)
    )
    assert search.best_estimator_.kernel_ == Gaussian(1.5)


@pytest.mark.parametrize(("centers", "rows"), [("all", 60), (60, 300)])
def test_status_agrees_with_the_true_error(centers, rows):
    X, y = smooth_problem(500)
    statuses = set()
    for max_iter in range(1, 13):
        model = KernelRegressor(
            Gaussian(2.0),
            penalty=1e-4,
            centers=centers,
            solver=Falkon(rows),
            max_iter=max_iter,
            random_state=0,
        )
        with warnings.catch_warnings(record=True, action="always") as caught:
            model.fit(X, y)
        exact = tikhonov(gaussian(2.0), X, y, 1e-4, model.centers_)(X)
        error = np.linalg.norm(model.predict(X) - exact) / np.linalg.norm(y - exact)
        assert model.n_iter_ <= max_iter
        assert [warning.category for warning in caught] == [ConvergenceWarning] * (
            not model.result_.converged
        )
        assert error < 2e-3 or not model.result_.converged
        statuses.add(model.result_.status)
    assert statuses == {"converged", "max_iter"}


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"penalty": -1}, "penalty must be"),
        ({"penalty": np.nan}, "penalty must be"),
        ({"penalty": [1, 2]}, "y has 1 outputs"),
        ({"centers": 0}, "centers must be"),
        ({"centers": 2.5}, "centers must be"),
        ({"centers": np.ones((4, 2))}, "centers has 2 features"),
        ({"kernel": "gausian"}, "kernel must be one of"),
        ({"kernel": Gaussian([1, 2])}, "length_scale has 2 entries"),
        ({"kernel": lambda A, B: A}, "returned shape"),
        ({"kernel": lambda A, B: -A @ B.T, "penalty": 1e-3}, "not positive semi-definite"),
        ({"kernel": "precomputed"}, "square"),
        ({"solver": "qr"}, "solver must be one of"),
        ({"max_iter": 0}, "max_iter must be"),
        ({"device": "tpu"}, "device must be"),
        ({"precision": "half"}, "precision must be"),
        ({"max_memory": "lots"}, "max_memory must be"),
        ({"n_jobs": 0}, "n_jobs must be"),
    ],
)
def test_impossible_parameters_are_named(parameters, cause):
    model = KernelRegressor(**parameters)
    with pytest.raises(ValueError, match=cause):
        model.fit(*smooth_problem(30))
    assert not hasattr(model, "n_features_in_")


def test_a_failed_fit_leaves_the_earlier_model():
    X, y = smooth_problem(50)
    model = KernelRegressor(Gaussian(), penalty=1e-3).fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match="y contains NaN at row 0"):
        model.fit(X[:, :2], y * np.nan)
    np.testing.assert_array_equal(model.predict(X), before)
