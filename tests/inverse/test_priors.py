"""Priors, bounds, weights and the callback, against independent answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import Bounds, lsq_linear, minimize, nnls
from scipy.sparse.linalg import LinearOperator, aslinearoperator, spsolve
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso

from benchmarks.ill_posed import FORMS, blur, midpoints
from examples.integral_equations import add_noise
from wellposed import solve
from wellposed.priors import Smoothness, Sparsity, TotalVariation
from wellposed.solvers import Status

rng = np.random.default_rng(0)
A, G = rng.standard_normal((40, 24)), rng.standard_normal((40, 3))
g, WEIGHTS = G[:, 0], rng.uniform(0.1, 5, (40, 3)) * (rng.random((40, 3)) > 0.1)


def differences(shape, order=1):
    cells = np.eye(np.prod(shape)).reshape(*shape, -1)
    return np.vstack([np.diff(cells, order, axis).reshape(-1, cells.shape[-1]) for axis in range(len(shape))])


def tikhonov(A, g, L, penalty):
    return np.linalg.solve(A.conj().T @ A + penalty * L.conj().T @ L, A.conj().T @ g)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("solver", ["auto", "direct", "nesterov"])
def test_any_operator_is_a_prior(form, solver):
    L, penalties = np.random.default_rng(1).standard_normal((10, 24)), [0.1, 3.0, 0.0]
    result = solve(form(A), G, solver, prior=form(L), penalty=penalties)
    expected = np.transpose([tikhonov(A, g, L, penalty) for g, penalty in zip(G.T, penalties, strict=True)])
    assert_allclose(result.solution, expected, atol=1e-6)
    assert_array_equal(result.penalty, penalties)


@pytest.mark.parametrize("shape", [(24,), (4, 6), (2, 4, 3), (24, 1)])
@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("imaginary", [0, 1j])
def test_smoothness_penalizes_differences_from_the_start(shape, order, imaginary):
    B, start = A + imaginary * A[::-1], G[:24, 1]
    found = solve(B, g, prior=Smoothness(shape, order), penalty=7.0, start=start).solution
    assert_allclose(found, start + tikhonov(B, g - B @ start, differences(shape, order), 7.0), atol=1e-6)


def test_a_long_signal_can_be_smoothed_heavily():
    n, penalty = 20_000, 1e9
    L = sparse.diags_array([1.0, -2.0, 1.0], offsets=[0, 1, 2], shape=(n - 2, n))
    data = np.sin(9 * midpoints(n)) + np.random.default_rng(0).standard_normal(n)
    found = solve(sparse.eye_array(n), data, prior=Smoothness(order=2), penalty=penalty).solution
    assert_allclose(found, spsolve((sparse.eye_array(n) + penalty * L.T @ L).tocsr(), data), atol=1e-4)


@pytest.mark.parametrize("form", FORMS)
def test_bounds_alone_give_bounded_least_squares(form):
    assert_allclose(solve(form(A), g, bounds=(0, None)).solution, nnls(A, g)[0], atol=1e-7)
    lower, upper = np.where(np.arange(24) % 3, -0.1, -np.inf), np.linspace(0, 0.2, 24)
    expected = np.transpose([lsq_linear(A, g, (lower, upper), "bvls").x for g in G.T])
    assert_allclose(solve(form(A), G, bounds=(lower, upper), penalty=0).solution, expected, atol=1e-7)
    assert_allclose(solve(form(A), G, bounds=Bounds(lower, upper)).solution, expected, atol=1e-7)


@pytest.mark.parametrize(("prior", "L"), [(None, np.eye(24)), (Smoothness((4, 6)), differences((4, 6)))])
def test_bounds_weights_and_a_start_go_with_a_quadratic_prior(prior, L):
    start, upper = 0.1 * G[:24], np.full((24, 3), 0.1) * [1, 2, 3]
    found = solve(A, G, prior=prior, bounds=(0.01, upper), weights=WEIGHTS, start=start, penalty=4.0).solution
    assert np.all((found >= 0.01) & (found <= upper))
    for j, roots in enumerate(np.sqrt(WEIGHTS.T)):
        B, data = np.vstack([roots[:, None] * A, 2 * L]), np.append(roots * G[:, j], 2 * L @ start[:, j])
        assert_allclose(found[:, j], lsq_linear(B, data, (0.01, upper[:, j]), "bvls").x, atol=1e-7)


@pytest.mark.parametrize("rows", [15, 40])
@pytest.mark.parametrize("positive", [False, True])
def test_sparsity_is_the_lasso(rows, positive):
    penalties, bounds = np.array([0.5, 3.0, 1e3]), (0, None) if positive else None
    found = solve(A[:rows], G[:rows], prior=Sparsity(), bounds=bounds, penalty=penalties).solution
    for x, data, penalty in zip(found.T, G[:rows].T, penalties, strict=True):
        lasso = Lasso(penalty / (2 * rows), fit_intercept=False, positive=positive, tol=1e-13, max_iter=10**5)
        assert_allclose(x, lasso.fit(A[:rows], data).coef_, atol=1e-6)
        assert_array_equal(x == 0, lasso.coef_ == 0)


@pytest.mark.parametrize("data", [G[:16, 0], G[:16, 0] + 1j * G[:16, 1]])
def test_sparsity_in_a_unitary_basis_is_soft_thresholding(data):
    F = np.fft.fft(np.eye(16), norm="ortho")
    expected = F.conj().T @ (F @ data * np.maximum(1 - 0.6 / abs(F @ data), 0))
    found = solve(np.eye(16), data, prior=Sparsity(F), penalty=1.2).solution
    assert found.dtype == data.dtype
    assert_allclose(found, expected, atol=1e-6)


def test_total_variation_brings_the_levels_of_a_step_together():
    step = np.repeat([0.0, 1.0], [10, 30])
    found = solve(np.eye(40), step, prior=TotalVariation(), penalty=4.0).solution
    assert_allclose(found, np.repeat([2 / 10, 1 - 2 / 30], [10, 30]), atol=1e-6)


@pytest.mark.parametrize(("shape", "order"), [((40,), 1), ((40,), 2), ((5, 8), 1), ((2, 4, 5), 1)])
def test_denoising_by_total_variation_matches_its_dual(shape, order):
    L = differences(shape, order)
    expected = g - L.T @ lsq_linear(L.T, g, (-0.3, 0.3), tol=1e-14).x
    found = solve(np.eye(40), g, prior=TotalVariation(shape, order, isotropic=False), penalty=0.6).solution
    assert_allclose(found, expected, atol=1e-5)


def test_isotropic_total_variation_with_bounds_matches_a_general_minimiser():
    def objective(f, softening=0.0):
        image = f.reshape(4, 6)
        down, across = np.diff(image, axis=0, append=image[-1:]), np.diff(image, axis=1, append=image[:, -1:])
        return np.sum((A @ f - g) ** 2) + np.sqrt(down**2 + across**2 + softening).sum()

    expected = minimize(objective, np.zeros(24), (1e-10,), "SLSQP", bounds=24 * [(-0.1, 0.2)], tol=1e-11).x
    found = solve(A, g, prior=TotalVariation((4, 6)), bounds=(-0.1, 0.2), penalty=1.0).solution
    assert objective(found) <= objective(expected) + 1e-8
    assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("options", [{}, {"solver": "direct", "penalty": 2.0}, {"rule": "gcv"}])
def test_whole_weights_equal_repeated_rows(form, options):
    counts = np.arange(40) % 4
    found = solve(form(A), (1 + 1j) * g, weights=counts, **options).solution
    if "rule" in options:  # Repeats would count as further measurements.
        B, data = (np.sqrt(counts) * A.T).T[counts > 0], (np.sqrt(counts) * g)[counts > 0]
    else:
        B, data = A.repeat(counts, axis=0), g.repeat(counts)
    assert_allclose(found, solve(B, (1 + 1j) * data, **options).solution, atol=1e-8)


BLUR, STEPS = blur(80, 0.02), np.repeat([0.0, 1.0, 0.3, 0.0, 0.7], 16)
BLURRED, LEVEL = add_noise(BLUR @ STEPS, 0.02)


@pytest.mark.parametrize("noise_level", [LEVEL, None])
@pytest.mark.parametrize(
    "options", [{"prior": TotalVariation()}, {"prior": Smoothness()}, {"bounds": (0, 1)}], ids=str
)
def test_the_chosen_penalty_is_near_the_best(options, noise_level):
    result = solve(BLUR, BLURRED, noise_level=noise_level, **options)
    penalties = result.penalty * 2.0 ** np.arange(-6, 7)
    path = solve(BLUR, np.tile(BLURRED, (13, 1)).T, penalty=penalties, tol=1e-3, **options).solution
    assert_allclose(result.solution, path[:, 6], atol=0.01)
    assert np.linalg.norm(result.solution - STEPS) < 1.5 * np.linalg.norm(path.T - STEPS, axis=1).min()
    assert result.path.values.min() < result.penalty < result.path.values.max()


def test_sparsity_does_not_break_a_smooth_bump_into_spikes():
    B, f = blur(300, 0.015), np.exp(-(((midpoints(300) - 0.5) / 0.05) ** 2))
    data, level = add_noise(B @ f, 0.01)
    found = solve(B, data, prior=Sparsity(), bounds=(0, None), noise_level=level).solution
    assert np.linalg.norm(found - f) < 0.2 * np.linalg.norm(f)


def test_the_choice_follows_the_units_of_each_column():
    plain = solve(BLUR, BLURRED, prior=Smoothness(), noise_level=LEVEL)
    scales = np.array([1e-9, 1e9, 0.0])
    scaled = solve(1e5 * BLUR, np.outer(BLURRED, scales), prior=Smoothness(), noise_level=LEVEL * scales)
    assert_allclose(1e5 * scaled.solution[:, :2] / scales[:2], np.tile(plain.solution, (2, 1)).T, atol=0.01)
    assert not scaled.solution[:, 2].any()


@pytest.mark.parametrize("prior", [Smoothness(order=2), TotalVariation()])
def test_the_discrepancy_principle_meets_the_noise_level(prior):
    result = solve(BLUR, BLURRED, prior=prior, noise_level=LEVEL, rule="discrepancy", tau=1.1)
    assert result.status == Status.DISCREPANCY
    assert np.linalg.norm(BLUR @ result.solution - BLURRED) == pytest.approx(1.1 * LEVEL, rel=0.005)


@pytest.mark.parametrize("noise_level", [0.0, None])
def test_exact_data_gives_a_sparse_vector_back_from_few_rows(noise_level):
    B, f = np.random.default_rng(2).standard_normal((40, 100)), np.zeros(100)
    f[[3, 17, 50, 88]] = 1, -2, 0.5, 3
    assert_allclose(solve(B, B @ f, prior=Sparsity(), noise_level=noise_level).solution, f, atol=1e-3)


def test_limits_that_cannot_be_met_warn(monkeypatch):
    with pytest.warns(ConvergenceWarning, match="noise_level"):
        assert not solve(A, g, prior=Smoothness(), noise_level=0.01, rule="discrepancy").converged
    monkeypatch.setattr("wellposed.solvers.primal_dual.PrimalDual.default_max_iter", 20)
    with pytest.warns(ConvergenceWarning, match="short of the solution"):
        assert solve(BLUR, BLURRED, prior=TotalVariation(), penalty=1e-6).status == Status.MAX_ITER


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_iter": 7, "start": G[:24]},
        {"solver": "direct"},
        {"prior": Smoothness()},
        {"prior": Sparsity(), "penalty": 1.0, "weights": WEIGHTS},
    ],
)
def test_the_callback_sees_each_iterate_and_may_stop_the_run(options):
    seen = []
    result = solve(A, G, callback=seen.append, **options)
    assert_allclose(seen[-1], result.solution, atol=1e-10)
    assert_allclose(result.solution, solve(A, G, **options).solution, atol=1e-10)
    count, calls = min(3, len(seen)), []
    stopped = solve(A, G, callback=lambda f: calls.append(f) or len(calls) == count, **options)
    assert (stopped.status, stopped.n_iter) == (Status.EARLY_STOPPED, count)
    assert_array_equal(stopped.solution, seen[count - 1])


def test_max_iter_counts_the_iterates():
    seen = []
    result = solve(A, g, prior=TotalVariation(), penalty=1.0, max_iter=30, callback=seen.append)
    assert len(seen) == result.n_iter == 30


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": TotalVariation((5, 5))}, "25 cells, but A has 24"),
        ({"prior": TotalVariation}, "an object such as"),
        ({"prior": "tv"}, "an object such as"),
        ({"prior": np.eye(5)}, "prior has shape"),
        ({"prior": np.full((2, 24), np.nan)}, "prior contains NaN"),
        ({"prior": LinearOperator(A.shape, A.dot)}, "prior has no adjoint"),
        ({"prior": Sparsity(aslinearoperator(A.T))}, "prior has shape"),
        ({"prior": Smoothness(), "solver": "cutoff"}, "cannot take a prior"),
        ({"prior": Smoothness(), "rule": "lcurve"}, "rule must be"),
        ({"prior": Smoothness(), "penalty": 1.0, "noise_level": 1.0}, "nothing for rule"),
        ({"bounds": (0, 1), "solver": "direct"}, "cannot take bounds"),
        ({"bounds": (1, 0)}, "lower bound is above"),
        ({"bounds": (np.nan, 0)}, "real numbers"),
        ({"bounds": (np.zeros(3), None)}, "bound has shape"),
        ({"bounds": 0}, "a pair"),
        ({"bounds": (0, 1), "g": 1j * g}, "real unknowns"),
        ({"weights": -np.ones(40)}, "zero or more"),
        ({"weights": np.zeros(40)}, "nothing to solve"),
        ({"weights": np.ones(24)}, "weights has shape"),
        ({"callback": 3}, "callback must be"),
    ],
)
def test_errors_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        solve(A, **{"g": g} | options)
