"""Early stopping, warm starts, and going on after an interruption."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import wellposed
from tests.solvers import dense
from wellposed import KernelRegressor, solve
from wellposed.kernels import Gaussian
from wellposed.solvers import SGD, ConjugateGradient, Status
from wellposed.solvers.stopping import Watch

ITERATIVE = ["landweber", "chebyshev", "nesterov", "cg", "sgd", "eigenpro"]


def noisy(n, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-3, 3, (n, 1))
    return X, np.sin(2 * X[:, 0]) + 0.5 * rng.standard_normal(n)


def model(solver, **options):
    return KernelRegressor(Gaussian(0.2), solver=solver, **{"penalty": 0, "random_state": 0} | options)


@pytest.mark.parametrize("centers", ["all", 40])
@pytest.mark.parametrize("solver", ITERATIVE)
def test_the_iterate_with_the_least_held_out_error_is_kept(solver, centers):
    (X, y), (X_held, y_held) = noisy(80, 0), noisy(200, 1)
    stopped = model(solver, centers=centers, validation=(X_held, y_held)).fit(X, y)
    errors = stopped.result_.path.validation_error
    assert stopped.result_.status == Status.EARLY_STOPPED
    assert stopped.n_iter_ == 1 + errors.argmin() < len(errors)
    assert_allclose(np.mean((stopped.predict(X_held) - y_held) ** 2), errors.min())
    counted = model(solver, centers=centers, max_iter=stopped.n_iter_, early_stopping=False).fit(X, y)
    assert_allclose(counted.predict(X_held), stopped.predict(X_held), atol=1e-10)


@pytest.mark.parametrize("solver", ITERATIVE)
def test_by_default_an_iteration_regularizes_as_well_as_a_penalty(solver):
    (X, y), grid = noisy(400, 0), np.linspace(-3, 3, 300)[:, None]

    def risk(estimator):
        return np.mean((estimator.fit(X, y).predict(grid) - np.sin(2 * grid[:, 0])) ** 2)

    best = min(risk(model("direct", centers="all", penalty=penalty)) for penalty in np.logspace(-5, -1, 9))
    # EigenPro's large steps keep some of each batch's noise.
    assert risk(model(solver, centers="all")) < (3 if solver == "eigenpro" else 2) * best


@pytest.mark.parametrize("solver", ["landweber", "cg"])
def test_each_output_stops_as_it_would_alone(solver):
    (X, y), (X_held, y_held) = noisy(80, 0), noisy(100, 1)

    def both(X, y):
        return np.column_stack([1e9 * y, 1e-9 * np.cos(X[:, 0]) + 1e-10 * y, np.full(len(y), 7.0)])

    Y, Y_held = both(X, y), both(X_held, y_held)
    together = model(solver, centers="all", validation=(X_held, Y_held)).fit(X, Y).predict(X_held)
    for j in range(3):
        alone = model(solver, centers="all", validation=(X_held, Y_held[:, j])).fit(X, Y[:, j])
        assert_allclose(together[:, j], alone.predict(X_held), atol=1e-6 * abs(Y[:, j]).max())


def test_a_run_cut_short_warns():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        assert model("landweber", max_iter=2).fit(*noisy(80, 0)).result_.status == Status.MAX_ITER


def test_falkon_can_stop_early():
    fitted = model("auto", penalty=1e-9, centers="all", early_stopping=True).fit(*noisy(80, 0))
    assert fitted.n_iter_ == 1 + fitted.result_.path.validation_error.argmin()


@pytest.mark.parametrize("centers", ["all", np.zeros((1, 1))])
@pytest.mark.parametrize("solver", [*ITERATIVE, "cutoff", "iterated_tikhonov"])
@pytest.mark.parametrize("X", [np.ones((1, 1)), np.ones((9, 1)), np.arange(9.0)[:, None]])
def test_nothing_to_learn(solver, centers, X):
    assert_allclose(model(solver, centers=centers).fit(X, np.full(len(X), 5.0)).predict(X), 5.0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "direct", "early_stopping": True}, "needs an iterative solver"),
        ({"solver": "sgd", "early_stopping": False}, "Set max_iter"),
        ({"solver": "eigenpro", "centers": 10, "penalty": 0.1}, "only with centers='all'"),
        ({"solver": "cutoff", "centers": "all", "max_memory": "2MB"}, "centres need"),
    ],
)
def test_senseless_combinations_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        model(**options).fit(*noisy(400, 0))


@pytest.mark.parametrize("nystrom", [False, True])
def test_a_warm_start_goes_on_where_landweber_stopped(nystrom):
    case = dense.make_case(nystrom, weighted=True)
    warm = case.fit("landweber", max_iter=10, early_stopping=False, warm_start=True)
    order = np.random.default_rng(0).permutation(len(case.X))
    warm.set_params(solver=warm.result_.solver).fit(case.X[order], case.Y[order], case.weights[order])
    cold = case.fit("landweber", max_iter=20, early_stopping=False)
    assert_allclose(warm.predict(case.X), cold.predict(case.X), atol=1e-9)


@pytest.mark.parametrize("nystrom", [False, True])
@pytest.mark.parametrize("solver", ["cg", "falkon"])
def test_a_warm_start_changes_the_cost_and_not_the_answer(solver, nystrom):
    case = dense.make_case(nystrom, n=200)
    cold = case.fit(solver, penalty=1e-3, tol=1e-6)
    warm = case.model(solver, penalty=1e-3, tol=1e-6, warm_start=True)
    for X, Y in [(case.X, -100 * case.Y), (case.X[:150], case.Y[:150, 0]), (case.X[:150], case.Y[:150])]:
        warm.fit(X, Y).fit(case.X, case.Y)
        assert_allclose(warm.predict(case.X), cold.predict(case.X), atol=1e-4)
    assert warm.fit(case.X, case.Y).n_iter_ == 1


@pytest.mark.parametrize("centers", ["all", 40])
@pytest.mark.parametrize(
    "solver", [*ITERATIVE, ConjugateGradient("kernel"), SGD(average=True), "iterated_tikhonov"], ids=str
)
def test_an_interrupted_fit_resumes_to_the_same_answer(solver, centers, tmp_path, monkeypatch):
    X, y = noisy(80, 0)
    options = {"centers": centers, "penalty": 0.1 if solver == "iterated_tikhonov" else 0}
    whole, observe, seen = model(solver, **options).fit(X, y), Watch.observe, []

    def interrupt_once(watch, n_iter, step):
        seen.append(n_iter)
        if seen == [1, 2, 3, 4]:
            raise KeyboardInterrupt
        observe(watch, n_iter, step)

    monkeypatch.setattr(Watch, "observe", interrupt_once)
    monkeypatch.setattr("wellposed.estimators.checkpoint._WRITING_SHARE", np.inf)
    resumed = model(solver, checkpoint=tmp_path / "state", **options)
    with pytest.raises(KeyboardInterrupt):
        resumed.fit(X, y)
    resumed.fit(X, y)
    assert seen[4] == 4
    assert_array_equal(resumed.dual_coef_, whole.dual_coef_)
    assert_array_equal(resumed.result_.path.validation_error, whole.result_.path.validation_error)


@pytest.mark.parametrize("solver", [*ITERATIVE, "cutoff", "iterated_tikhonov"])
def test_a_saved_model_keeps_its_solver_and_path(solver, tmp_path):
    fitted = model(solver, centers="all", penalty=0.1).fit(*noisy(40, 0))
    fitted.save(tmp_path / "model.wp")
    before, after = fitted.result_, wellposed.load(tmp_path / "model.wp").result_
    assert (after.solver, after.status) == (before.solver, before.status)
    if before.path is not None:
        assert_array_equal(after.path.training_error, before.path.training_error)


def test_chebyshev_survives_an_estimate_just_below_the_largest_eigenvalue(monkeypatch):
    monkeypatch.setattr("wellposed.solvers.gradient.eigenvalue_bound", lambda *_: 0.994)
    A = np.diag(np.linspace(0.1, 1, 50))
    found = solve(A, np.ones(50), "chebyshev", max_iter=300).solution
    assert np.linalg.norm(A @ found - 1) < 0.02
