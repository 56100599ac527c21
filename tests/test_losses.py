"""The losses, and their fits by Newton's method, against scikit-learn and dense minimisers."""

import dataclasses
import pickle
from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from sklearn import metrics
from sklearn.linear_model import PoissonRegressor, QuantileRegressor
from sklearn.metrics.pairwise import rbf_kernel

from wellposed import fitting
from wellposed.data.dataset import Dataset
from wellposed.engines import select_engine
from wellposed.estimators.scoring import as_error
from wellposed.fitting import Plan, Stopping
from wellposed.fitting.smooth import pose_smooth
from wellposed.kernels import Gaussian, Linear
from wellposed.losses import Huber, Logistic, Poisson, Quantile, Squared, as_loss
from wellposed.problems import precision
from wellposed.selection.widths import choose_widths

pytestmark = pytest.mark.filterwarnings("error")
ENGINE = select_engine("cpu")
# Each loss, with the same loss written independently, up to a constant.
FORMULAS = [
    (Squared(), lambda f, y: (f - y) ** 2),
    (Huber(0.3), lambda f, y: 2 * special.huber(0.3, f - y)),
    (Poisson(), lambda f, y: np.exp(f) - y * f),
    (Quantile(0.8, 0.05), lambda f, y: 0.3 * (y - f) + np.sqrt((y - f) ** 2 + 0.05**2) / 2),
]
ROBUST = [Huber(), Quantile(0.8)]


def wavy(n=400, noise=0.3, outputs=1):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (n, 2))
    truth = 2 + np.sin(X[:, :1] + np.arange(outputs)) * np.cos(X[:, 1:])
    return X, truth + noise * rng.standard_normal(truth.shape), truth


def fit(loss, X, Y, weights=None, previous=None, **options):
    """The values at X, the model and the result."""
    data = Dataset(X, Y.reshape(len(X), -1), weights)
    stopping = Stopping(**{name: options.pop(name) for name in ("tol", "max_iter") if name in options})
    options["precision"] = precision.BY_NAME[options.get("precision", "auto")]
    if isinstance(options.get("centers"), str):
        options["centers"] = None
    defaults = {"kernel": Gaussian(1.0), "penalty": 1e-4, "centers": X[:30], "loss": loss}
    plan = Plan(**defaults | options, stopping=stopping)
    plan = dataclasses.replace(plan, loss=choose_widths(plan, data, ENGINE) if loss.needs_pilot else loss)
    model, result = fitting.fit(plan, data, ENGINE, previous)
    return model.predict(X, ENGINE).reshape(Y.shape), model, result


def dense_fit(formula, features, y, weights, penalty, intercept):
    A = np.column_stack([features, np.full(len(y), float(intercept))])

    def objective(x):
        f, share = A @ x, weights / weights.sum()
        slopes = (formula(f + 1e-6, y) - formula(f - 1e-6, y)) / 2e-6
        gradient = A.T @ (share * slopes) + 2 * penalty * np.append(x[:-1], 0)
        return share @ formula(f, y) + penalty * x[:-1] @ x[:-1], gradient

    return A @ optimize.minimize(objective, np.zeros(A.shape[1]), jac=True, tol=1e-9).x


@pytest.mark.parametrize("loss", [*(loss for loss, _ in FORMULAS), Logistic()], ids=repr)
@pytest.mark.parametrize("outputs", [1, 3])
def test_derivatives(loss, outputs):
    rng, loss = np.random.default_rng(0), pickle.loads(pickle.dumps(loss))
    F, V, Y = rng.standard_normal((3, 50, outputs))
    Y = np.where(Y.max(axis=1, keepdims=True) * (outputs > 1) <= Y, 1.0, -1.0) if loss.classifies else abs(Y)

    def along(function):
        return (function(F + 1e-6 * V, Y) - function(F - 1e-6 * V, Y)) / 2e-6

    assert_allclose(along(loss.value).sum(axis=1), (loss.slope(F, Y) * V).sum(axis=1), atol=1e-6)
    assert_allclose(
        along(loss.slope), loss.hessians_times(loss.hessians(F, loss.curvature(F, Y)), V), atol=1e-6
    )


def test_validation_errors_are_the_usual_ones():
    F, Y = np.random.default_rng(0).poisson(1.0, (2, 50, 1)).astype(float)
    assert_allclose(Poisson().errors(F, Y).mean(), metrics.mean_poisson_deviance(Y, np.exp(F)))
    assert_allclose(Quantile(0.9).errors(F, Y).mean(), metrics.mean_pinball_loss(Y, F, alpha=0.9))


@pytest.mark.parametrize(("loss", "formula"), FORMULAS, ids=lambda item: type(item).__name__)
@pytest.mark.parametrize(("intercept", "roomy"), [(True, True), (False, True), (True, False)])
def test_gaussian_fits_match_a_dense_minimiser(monkeypatch, loss, formula, intercept, roomy):
    if not roomy:
        monkeypatch.setattr("wellposed.fitting.smooth.nystrom_bytes", lambda *_: 2**60)
    X, Y, _ = wavy(outputs=2)
    weights, penalties = np.random.default_rng(1).integers(0, 4, len(X)).astype(float), np.array([1e-4, 1e-2])
    K = rbf_kernel(X, X[:30], gamma=0.5)
    features = np.linalg.solve(np.linalg.cholesky(K[:30]), K.T).T
    expected = [
        dense_fit(formula, features, y, weights, p, intercept) for y, p in zip(Y.T, penalties, strict=True)
    ]
    both = fit(loss, X, Y, weights, penalty=penalties, fit_intercept=intercept, tol=1e-6)[0]
    assert_allclose(both.T, expected, atol=2e-5)
    assert_allclose(fit(loss, X, Y[:, 0], weights, fit_intercept=intercept)[0], expected[0], atol=2e-3)


def test_linear_fits_match_their_peers():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1500, 4))
    f, linear = X @ [0.5, -0.3, 0.2, 0] + 1, {"kernel": Linear()}
    counts, y = rng.poisson(np.exp(f)).astype(float), f + rng.standard_t(3, len(X))
    expected = PoissonRegressor(alpha=0.2, tol=1e-10).fit(X, counts).predict(X)
    assert_allclose(np.exp(fit(Poisson(), X, counts, penalty=0.1, **linear)[0]), expected, rtol=1e-4)
    expected = dense_fit(FORMULAS[1][1], X, y, np.ones(len(X)), 0.1, True)
    assert_allclose(fit(Huber(0.3), X, y, penalty=0.1, **linear)[0], expected, atol=1e-3)
    for level in (0.1, 0.5, 0.9):
        expected = QuantileRegressor(quantile=level, alpha=0).fit(X, y).predict(X)
        assert np.std(fit(Quantile(level), X, y, penalty=0, **linear)[0] - expected) < 0.03
        sharp = fit(Quantile(level, 1e-5), X, y, penalty=0, **linear)[0]
        assert_allclose(sharp, expected, atol=2e-3)


@pytest.mark.parametrize("loss", ROBUST, ids=repr)
@pytest.mark.parametrize(("shift", "scale"), [(1e4, 1), (0, 1e-9), (0, 1e9), (0, 1e-40)])
def test_robust_fits_shift_and_scale(loss, shift, scale):
    X, Y, _ = wavy()
    penalty = 1e-4 / scale if isinstance(loss, Quantile) else 1e-4
    moved = fit(loss, X, Y * scale + shift, penalty=penalty)[0]
    assert_allclose((moved - shift) / scale, fit(loss, X, Y)[0], atol=1e-5)


@pytest.mark.parametrize("loss", [Huber(), Quantile()], ids=repr)
@pytest.mark.parametrize("wild", [1e9, 1e30])
def test_wild_targets_count_as_no_more_than_large_ones(loss, wild):
    X, Y, truth = wavy(1000, noise=0.1)
    signs = np.random.default_rng(1).choice([-1, 0, 1], Y.shape, p=[0.04, 0.9, 0.06])
    F = fit(loss, X, Y + wild * signs)[0]
    assert_allclose(F, fit(loss, X, Y + 100 * signs)[0], atol=2e-3)
    assert np.std(F - truth) < 0.04
    assert abs(loss.pseudo_targets(Dataset(X, Y + wild * signs)) - truth).max() < 5
    assert abs(loss.pseudo_targets(Dataset(X, Y + wild * signs), F) - truth).max() < 0.6


@pytest.mark.parametrize("noise", [0.02, 1.0])
def test_automatic_widths_follow_the_noise_and_not_the_signal(noise):
    X, Y, _ = wavy(3000, noise)
    plan = Plan(Gaussian(1.0), 1e-6, X[:60], loss=Huber())
    assert_allclose(choose_widths(plan, Dataset(X, Y), ENGINE).threshold, 1.345 * noise, rtol=0.2)


def test_a_quantile_follows_noise_that_varies():
    X, Y, truth = wavy(6000, noise=1.0)
    noise = 0.3 + 0.1 * X[:, :1]
    F = fit(Quantile(0.9), X, Y := truth + noise * (Y - truth), penalty=1e-5)[0]
    assert abs(np.mean(Y < F) - 0.9) < 0.003
    assert np.std(F - truth - stats.norm.ppf(0.9) * noise) < 0.05


@pytest.mark.parametrize("loss", [*ROBUST, Poisson()], ids=repr)
@pytest.mark.parametrize("n", [1, 3, 200])
def test_constant_targets(loss, n):
    F = fit(loss, wavy(n)[0], np.full(n, 7.0))[0]
    assert_allclose(loss.predictions(F), 7.0, rtol=1e-6)


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_targets_that_are_mostly_zero(level):
    X, Y, _ = wavy(1500)
    F = fit(Quantile(level), X, Y := Y * (np.arange(len(Y)) % 4 == 0)[:, None], penalty=1e-3)[0]
    assert abs(F).max() < 0.02 if level == 0.5 else abs(np.mean(Y < F) - level) < 0.01


@pytest.mark.parametrize("intercept", [True, False])
def test_poisson_means_over_ten_powers_of_ten(intercept):
    X = np.linspace(-3, 3, 3000)[:, None]
    means = 10 ** (2 + 5 * np.sin(X[:, 0]))
    F = fit(Poisson(), X, means, centers=X[::150], penalty=1e-9, fit_intercept=intercept)[0]
    assert_allclose(np.exp(F), means, rtol=0.05)


@pytest.mark.parametrize("scale", [1e-3, 1e7])
def test_poisson_fits_scale(scale):
    X, Y, _ = wavy()
    assert_allclose(
        fit(Poisson(), X, Y * scale, penalty=1e-4 * scale)[0], fit(Poisson(), X, Y)[0] + np.log(scale)
    )


@pytest.mark.parametrize("loss", [Huber(0.01), Quantile(0.95, 0.003), Poisson()], ids=repr)
def test_every_step_lowers_the_objective_and_a_warm_start_saves_steps(loss):
    X, Y, _ = wavy(2500, noise=0.05)
    solver, problem = pose_smooth(Plan(Gaussian(1.0), 1e-7, X[:30], loss=loss), Dataset(X, Y), ENGINE)
    values = [problem.slope(step.solution).value[0] for step in islice(solver.iterates(problem, None, 0), 8)]
    assert np.all(np.diff(values) < 1e-12)
    F, model, cold = fit(loss, X, Y)
    again, _, warm = fit(loss, X, Y, previous=model)
    assert warm.n_iter == 1 < cold.n_iter
    assert_allclose(again, F, atol=1e-3)
    assert problem.with_penalty(1.0).penalty == 1
    assert_allclose(problem.penalty, 1e-7)


def test_impossible_targets_and_parameters():
    X = np.zeros((3, 1))
    with pytest.raises(ValueError, match="negative value: -2"):
        Poisson().check_targets(Dataset(X, np.array([[1.0], [-2], [5]])))
    with pytest.raises(ValueError, match="all zero in output 1"):
        Poisson().check_targets(Dataset(X, np.array([[1.0, 0], [1, 0], [1, 4]]), np.array([1.0, 1, 0])))
    with pytest.raises(ValueError, match="y has 1 outputs"):
        Huber(np.ones(2)).check_targets(Dataset(X, X))
    for name, options in [("quantile", {"quantile": 1}), ("huber", {"threshold": 0}), ("hinge", {})]:
        with pytest.raises(ValueError, match="must be"):
            as_loss(name, **options)
    assert as_loss("huber", quantile=0.9) == Huber()


def test_a_scorer_sees_the_inverse_link():
    X, Y, _ = wavy()
    error = as_error("neg_mean_absolute_error", True, None, Poisson())
    assert_allclose(error(np.log(Y + 0.5), Dataset(X, Y)), 0.5)
