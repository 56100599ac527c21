"""Fits to functionals and gradients, against dense float64 algebra and known functions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime
from sklearn.model_selection import cross_val_score

import wellposed
from examples import force_field, nonlinear_pde, surrogate
from wellposed import KernelClassifier, KernelRegressor
from wellposed.data.dataset import Dataset
from wellposed.engines.cpu import CpuEngine
from wellposed.functionals import derivative, integral, laplacian, stack, value
from wellposed.kernels import Categorical, Custom, Gaussian, Laplacian, Linear, Matern, Periodic
from wellposed.selection.criteria import marginal_likelihood
from wellposed.selection.functionals.likelihood import FunctionalSurface, Guess, Likelihood

KERNEL = Matern([0.8, 1.3], nu=2.5)


def wave(X):
    return np.sin(3 * X[:, 0]) * np.cos(2 * X[:, 1]) + 5


def wave_gradient(X):
    (s, t), (c, d) = np.sin(X * [3, 2]).T, np.cos(X * [3, 2]).T
    return np.column_stack([3 * c * d, -2 * s * t])


def square(n, seed=0):
    return np.random.default_rng(seed).random((n, 2))


def rms(errors):
    return np.sqrt(np.mean(errors**2))


def mixed_blocks(n=15):
    X, rng = square(n), np.random.default_rng(1)
    cells = integral(X[:, None] + 0.1 * square(3, 2), [0.2, 0.3, 0.1])
    return [value(X), derivative(X, 0), rng.random(n) * value(X) - laplacian(X), cells]


def dense_solution(blocks, Y, weights, penalty, intercept, Z=None):
    """The documented objective's minimum, as a function of functionals, and its posterior variance."""
    L = stack(*blocks)
    sizes = np.concatenate([np.full(len(block), KERNEL(block).diagonal().mean()) for block in blocks])
    Z, roots = L if Z is None else Z, np.sqrt(weights / sizes / weights.sum())[:, None]
    values, vectors = np.linalg.eigh(KERNEL(Z))
    half = np.column_stack([np.sqrt(penalty * values.clip(0))[:, None] * vectors.T, np.zeros(len(values))])

    def design(rows):
        return np.column_stack([KERNEL(rows, Z), intercept * rows.of_one])

    solution = np.linalg.lstsq(
        np.vstack([roots * design(L), half]), np.pad(roots * Y, ((0, len(half)), (0, 0)))
    )[0]
    inverse = np.linalg.inv(KERNEL(L) + np.diag(penalty / roots[:, 0] ** 2))
    return lambda rows: design(rows) @ solution, lambda rows: np.diag(
        KERNEL(rows) - KERNEL(rows, L) @ inverse @ KERNEL(L, rows)
    )


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("solver", ["auto", "falkon", "cg"])
@pytest.mark.parametrize("centers", ["auto", square(12, 3)], ids=["exact", "points"])
def test_a_fit_matches_the_dense_solution(centers, solver, intercept):
    blocks, rng = mixed_blocks(), np.random.default_rng(0)
    Y, weights = rng.normal(size=(60, 2)) + 3, rng.uniform(0.5, 2, 60)
    model = KernelRegressor(
        KERNEL, penalty=1e-3, centers=centers, solver=solver, tol=1e-8, fit_intercept=intercept
    )
    model.fit(stack(*blocks), Y, weights)
    mean, _ = dense_solution(
        blocks, Y, weights, 1e-3, intercept, None if isinstance(centers, str) else centers
    )
    X = square(9, 4)
    for rows in (value(X), derivative(X, 0, 1), stack(*blocks)):
        np.testing.assert_allclose(model.predict(rows), mean(rows), rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(
        model.predict(X), KERNEL(X, model.centers_) @ model.dual_coef_ + model.intercept_
    )
    np.testing.assert_allclose(
        model.predict_gradient(X)[..., 1], mean(derivative(X, 1)), rtol=1e-5, atol=1e-5
    )


def test_standard_deviations_match_the_dense_posterior():
    blocks, y, weights = mixed_blocks(), np.arange(60.0), np.linspace(1, 2, 60)
    model = KernelRegressor(KERNEL, penalty=1e-3, fit_intercept=False).fit(stack(*blocks), y, weights)
    _, variance = dense_solution(blocks, y[:, None], weights, 1e-3, False)
    for rows in (value(square(5, 4)), stack(*mixed_blocks(4))):
        assert model.sample_y(rows, 4000).var(axis=1) == pytest.approx(variance(rows), rel=0.1)
        np.testing.assert_allclose(
            model.predict(rows, return_cov=True)[1].diagonal(), variance(rows), rtol=1e-6
        )
        np.testing.assert_allclose(model.predict(rows, return_std=True)[1] ** 2, variance(rows), rtol=1e-6)
    model.set_params(centers=square(300, 5)).fit(stack(*blocks), y, weights)
    X = square(20, 6)
    np.testing.assert_allclose(model.predict(X, return_std=True)[1] ** 2, variance(value(X)), rtol=0.1)


def test_gradients_with_gaps_are_the_stack_of_those_observed():
    X, T = square(20), square(7, 1)
    y, G, seen = wave(X), wave_gradient(X), square(20, 2) < 0.6
    model = KernelRegressor(KERNEL, penalty=1e-5)
    rows = stack(X, *(derivative(X[seen[:, j]], j) for j in (0, 1)))
    expected = model.fit(rows, np.r_[y, G[seen[:, 0], 0], G[seen[:, 1], 1]]).predict(T)
    np.testing.assert_allclose(model.fit(X, y, gradients=np.where(seen, G, np.nan)).predict(T), expected)
    np.testing.assert_allclose(model.fit(X, y, gradients=np.nan * G).predict(T), model.fit(X, y).predict(T))


def test_a_default_fit_gains_from_gradients_in_any_units():
    X, T, units = square(25), square(200, 1), np.array([1e-4, 1e5])
    model = KernelRegressor(random_state=0).fit(X, wave(X), gradients=wave_gradient(X))
    mean, std = model.predict(T, return_std=True)
    assert rms(mean - wave(T)) < 1e-3
    assert 0.2 < rms((mean - wave(T)) / std) < 3
    model.fit(units * (X + 100), 1e6 * (wave(X) + 1e3), gradients=1e6 * wave_gradient(X) / units)
    assert rms(model.predict(units * (T + 100)) / 1e6 - 1e3 - wave(T)) < 1e-3


def test_noisy_gradients_do_not_spoil_exact_values():
    X, T, rng = square(50), square(200, 1), np.random.default_rng(0)
    model = KernelRegressor(random_state=0).fit(
        X, wave(X), gradients=wave_gradient(X) + rng.normal(size=(50, 2))
    )
    assert rms(model.predict(T) - wave(T)) < 5e-3
    low, high = model.predict_interval(derivative(T, 0))
    assert np.mean((low < wave_gradient(T)[:, 0]) & (wave_gradient(T)[:, 0] < high)) > 0.8


def test_a_function_is_recovered_from_noisy_integrals_along_lines():
    rng, (nodes, weights) = np.random.default_rng(0), np.polynomial.legendre.leggauss(8)
    starts, ends = rng.random((2, 120, 1, 2))
    nodes = starts + (ends - starts) * (nodes[:, None] + 1) / 2
    y = wave(nodes.reshape(-1, 2)).reshape(120, 8) @ weights / 2 + 0.01 * rng.normal(size=120)
    model, T = (
        KernelRegressor(random_state=0).fit(integral(nodes, weights / 2), y),
        0.1 + 0.8 * square(100, 1),
    )
    assert rms(model.predict(T) - wave(T)) < 0.02
    custom = KernelRegressor(Custom(model.kernel_), penalty=model.penalty_).fit(
        integral(nodes, weights / 2), y
    )
    np.testing.assert_allclose(custom.predict(T), model.predict(T), rtol=1e-6)


@pytest.mark.parametrize("is_absolute", [False, True])
def test_the_likelihood_has_the_right_gradient(is_absolute):
    rng = np.random.default_rng(0)
    X = np.column_stack([square(8), rng.integers(2, size=(8, 2))])
    rows = stack(X[:6], derivative(X[:4], 0), derivative(X, 0, 1), laplacian(X, [0, 1])).merged()

    def composite(a, length):
        smooth = Matern(length, nu=2.5, columns=[0, 1]) * Periodic(length, 3.0, columns=[0, 1])
        rough = Categorical(length, columns=[2, 3]) * Laplacian(length, p=1, columns=[2, 3])
        return a * smooth * rough + a * Linear(length)

    sample = Dataset(rows, rng.normal(size=(len(rows), 2)), rng.uniform(0.5, 2, len(rows)))
    owner = Likelihood(
        sample,
        (1e-9, 9),
        1,
        rng,
        np.inf,
        composite("auto", "auto"),
        engine=CpuEngine(),
        is_absolute=is_absolute,
    )
    surface = FunctionalSurface(Guess(composite(0.7, 1.5), 0.1, "each", np.ones(4)), owner)

    def cost(theta):
        return surface.at(theta, None, lambda K: marginal_likelihood(K, sample.Y))

    theta = 0.2 * rng.normal(size=surface.size)
    np.testing.assert_allclose(cost(theta)[1], approx_fprime(theta, lambda t: cost(t)[0], 1e-6), atol=2e-4)


def test_a_plain_fit_predicts_functionals():
    X, T = square(150), 0.1 + 0.8 * square(20, 1)
    model = KernelRegressor(Gaussian("auto")).fit(X, wave(X))
    np.testing.assert_allclose(model.predict(derivative(T, 1)), model.predict_gradient(T)[:, 1], atol=1e-6)
    mean, std = model.predict(laplacian(T), return_std=True)
    assert rms(mean + 13 * (wave(T) - 5)) < 0.05
    assert np.all(std < 0.5)
    np.testing.assert_array_equal(model.predict(value(T), return_std=True), model.predict(T, return_std=True))
    with pytest.raises(ValueError, match="Laplacian is too rough"):
        KernelRegressor(Laplacian(), penalty=1e-3).fit(X, wave(X)).predict(derivative(T, 0))


def test_a_rough_default_fit_has_first_derivatives_only():
    X, T = square(300), square(20, 1)
    model = KernelRegressor(random_state=0).fit(X, np.sign(X[:, 0] - 0.5) + abs(X[:, 1] - 0.3))
    expected = model.predict_gradient(T) @ [1, 2] - 3 * model.predict(T) + model.predict(X[:20])
    rows = derivative(T, direction=[1, 2]) - 3 * value(T) + value(X[:20])
    np.testing.assert_allclose(model.predict(rows), expected, atol=1e-8)
    with pytest.raises(ValueError, match=r"too rough.*kernel=Gaussian"):
        model.predict(laplacian(T))


def test_forces_that_sum_to_zero_do_not_pass_for_noise_free():
    data = force_field.simulated(n_train=30, n_test=50)
    noise = 0.02 * np.random.default_rng(0).normal(size=(30, 10))
    y = data["F_train"].ravel() + (force_field.describe(data["R_train"])[1] @ noise[..., None]).ravel()
    model = KernelRegressor(random_state=0).fit(force_field.forces(data["R_train"]), y)
    assert model.penalty_ > 1e-10
    assert rms(force_field.errors(model, data)[1]) < 0.1 * data["F_test"].std()


def test_many_equations_are_fitted_on_points_that_span_the_kernel():
    inside, edge = nonlinear_pde.square(15_000, 50, np.random.default_rng(0))
    y = np.r_[13 * (wave(inside) - 5), wave(edge)]
    model = KernelRegressor(Gaussian(0.6), penalty=0).fit(stack(-laplacian(inside), edge), y)
    assert len(model.centers_) < 500
    assert rms(model.predict(square(99)) - wave(square(99))) < 1e-6


def test_the_surrogate_of_the_example_finds_a_minimum():
    X, _ = surrogate.minimize(seed=0, n_runs=15, use_gradients=True)
    assert surrogate.branin(X)[0].min() < surrogate.LEAST + 0.01


def test_saving_pickling_and_cross_validation(tmp_path):
    X = square(20)
    model = KernelRegressor(KERNEL, checkpoint=tmp_path / "state").fit(X, wave(X), gradients=wave_gradient(X))
    model.save(tmp_path / "model")
    for other in (wellposed.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(*(m.predict(laplacian(X), return_std=True) for m in (model, other)))
    assert model.feature_importances_.sum() == pytest.approx(1)
    rows, y = value(X) + derivative(X, 0), wave(X) + wave_gradient(X)[:, 0]
    assert cross_val_score(KernelRegressor(Gaussian(0.7), penalty=1e-9), rows, y, cv=4).min() > 0.9
    model.centers_.terms[0, 0] = 99
    with pytest.raises(ValueError, match="do not agree"):
        model.save(tmp_path / "damaged")


@pytest.mark.parametrize("solver", ["cg", "nesterov", "cutoff", "sgd"])
def test_other_solvers_learn_from_gradients(solver):
    X, T = square(60), square(50, 1)
    model = KernelRegressor(
        Gaussian(0.4), solver=solver, random_state=0, max_iter=500, early_stopping=solver == "cg"
    )
    G = wave_gradient(X) + 0.05 * np.random.default_rng(0).normal(size=X.shape)
    assert rms(model.fit(X, wave(X), gradients=G).predict(T) - wave(T)) < 0.05


@pytest.mark.parametrize("n", [1, 2, 10])
def test_constant_targets_and_few_or_repeated_rows(n):
    X = np.tile(square(n), (2, 1))
    model = KernelRegressor().fit(X, np.full(2 * n, 7.0), gradients=np.zeros(X.shape))
    np.testing.assert_allclose(model.predict(square(3, 1)), 7)
    model.fit(X, wave(X), gradients=wave_gradient(X))
    np.testing.assert_allclose(model.predict_gradient(X), wave_gradient(X), atol=0.05)


X, y = square(6), np.arange(6.0)


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (lambda m: m.fit(X, y, gradients=X.T), r"shape \(2, 6\), but must have \(6, 2\)"),
        (lambda m: m.fit(X, y, gradients=np.inf * X), "infinity at row 0"),
        (lambda m: m.fit(X, X, gradients=np.stack([X, np.nan * X], 1)), "some outputs but not for all"),
        (lambda m: m.fit(laplacian(X), y, gradients=X), "plain points"),
        (lambda m: m.fit(laplacian(X), y[:5]), "has 6 rows"),
        (lambda m: m.fit(pd.DataFrame({"a": y, "b": list("xyxyxy")}), y, gradients=X), "categories"),
        (lambda m: m.set_params(kernel="laplacian").fit(X, y, gradients=X), "Laplacian is too rough"),
        (lambda m: m.set_params(loss="huber").fit(X, y, gradients=X), "squared loss"),
        (lambda m: m.set_params(validation=3).fit(X, y, gradients=X), "marginal likelihood"),
        (lambda m: m.partial_fit(laplacian(X), y), "only points"),
        (lambda m: m.fit(X, y).predict(laplacian(np.eye(3))), "3 features, but the model has 2"),
        (lambda m: m.set_params(loss="poisson").fit(X, y).predict(derivative(X, 0)), "not linear"),
        (lambda _: KernelClassifier().fit(laplacian(X), y > 2), "KernelClassifier does not"),
    ],
)
def test_what_cannot_be_fitted_is_refused(job, words):
    with pytest.raises((ValueError, TypeError), match=words):
        job(KernelRegressor(Gaussian()))
