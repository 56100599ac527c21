import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator, lsmr, lsqr
from sklearn.exceptions import ConvergenceWarning

from examples.integral_equations import add_noise, phillips, shaw
from tests.solvers import dense
from wellposed import solve
from wellposed.solvers import SGD, Chebyshev, ConjugateGradient, Landweber, Nesterov, Status

FORMS = [np.asarray, sparse.coo_matrix, aslinearoperator]
TO_THE_END = {"atol": 0, "btol": 0, "conlim": 0}


def graded(m, n, condition, seed=0, rank=None):
    """A matrix with singular values from 1 down to 1/condition, and some data."""
    rng, rank = np.random.default_rng(seed), rank or min(m, n)
    U, V = (np.linalg.qr(rng.standard_normal((size, rank)))[0] for size in (m, n))
    return U * np.geomspace(1, 1 / condition, rank) @ V.T, rng.standard_normal(m)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(120, 70), (70, 120)])
@pytest.mark.parametrize("penalty", [0.0, 1e-2])
@pytest.mark.parametrize("t", [1, 3, 10])
def test_conjugate_gradients_are_lsqr_and_lsmr(form, shape, penalty, t):
    A, g = graded(*shape, 1e4)
    expected = lsqr(A, g, penalty**0.5, iter_lim=t, **TO_THE_END)[0]
    assert_allclose(solve(form(A), g, penalty=penalty, max_iter=t).solution, expected, atol=1e-9)
    expected = lsmr(A, g, penalty**0.5, maxiter=t, **TO_THE_END)[0]
    found = solve(form(A), g, ConjugateGradient("kernel"), penalty=penalty, max_iter=t)
    assert_allclose(found.solution, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("solver", "formula"),
    [
        (Landweber(0.1), dense.landweber),
        (Chebyshev(0.1), dense.chebyshev),
        (Nesterov(0.1), dense.nesterov),
        (SGD(0.1, batch_size=64), dense.landweber),
    ],
)
def test_closed_forms_on_a_severely_ill_posed_problem(solver, formula):
    _, A, f = shaw(64)
    g, _ = add_noise(A @ f, 0.01)
    U, s, _ = np.linalg.svd(A)
    result = solve(A, g, solver, max_iter=150)
    assert_allclose(g - A @ result.solution, U @ (formula(0.1 * s**2, 150) * (U.T @ g)), atol=1e-10, rtol=0)
    assert_allclose(result.path.training_error[-1], np.mean((g - A @ result.solution) ** 2), rtol=1e-8)
    assert_allclose(result.path.solution_norm[-1], np.linalg.norm(result.solution))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("shape", [(60, 30), (30, 60), (40, 40)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_iter": 500},
        {"solver": ConjugateGradient("kernel"), "max_iter": 500},
        {"solver": "direct", "penalty": 0},
    ],
)
def test_unregularized_it_gives_the_minimum_norm_solution(options, shape, seed):
    A, g = graded(*shape, 100, seed, rank=20)
    assert_allclose(solve(A, g, **options).solution, np.linalg.pinv(A, 1e-10) @ g, atol=1e-7)


def test_conjugate_gradients_keep_the_digits_that_normal_equations_lose():
    A, _ = graded(12, 8, 1e7)
    assert_allclose(solve(A, A @ np.ones(8), max_iter=300).solution, 1, atol=1e-6)


@pytest.mark.parametrize("solver", ["direct", "cg", "landweber", "nesterov"])
def test_a_penalty_pulls_towards_the_start(solver):
    (A, g), start = graded(30, 20, 1e3), np.linspace(0, 1, 20)
    expected = start + np.linalg.solve(A.T @ A + 0.05 * np.eye(20), A.T @ (g - A @ start))
    assert_allclose(solve(A, g, solver, penalty=0.05, start=start).solution, expected, atol=1e-6)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("imaginary", [0, 1j])
def test_complex_problems(form, imaginary):
    (A, g), (B, h) = graded(30, 20, 10), graded(30, 20, 10, seed=1)
    A, g = A + imaginary * B, g + 1j * h
    assert_allclose(solve(form(A), g).solution, np.linalg.lstsq(A, g)[0], atol=1e-8)


def test_threads_share_a_large_sparse_matrix():
    rng = np.random.default_rng(0)
    A, g = sparse.random_array((3000, 1000), density=0.3, rng=rng), rng.standard_normal(3000)
    assert_allclose(
        solve(A, g, max_iter=3, n_jobs=3).solution, lsqr(A, g, iter_lim=3, **TO_THE_END)[0], atol=1e-9
    )


@pytest.mark.parametrize("solver", ["cg", "chebyshev", "nesterov", "landweber", "sgd"])
def test_the_discrepancy_principle_stops_at_the_first_iterate_within_the_noise(solver):
    _, A, f = phillips(64)
    g, level = add_noise(A @ f, 0.03)
    result = solve(A, g, solver, noise_level=level, tau=1.1)
    before = solve(A, g, solver, max_iter=result.n_iter - 1)
    assert result.status == Status.DISCREPANCY
    assert np.linalg.norm(A @ result.solution - g) <= 1.1 * level < np.linalg.norm(A @ before.solution - g)


@pytest.mark.parametrize("problem", [shaw, phillips])
@pytest.mark.parametrize("share", [1e-2, 1e-3, 1e-4])
def test_the_discrepancy_principle_is_typically_within_twice_the_best_error(problem, share):
    _, A, f = problem(128)
    ratios = []
    for g, level in (add_noise(A @ f, share, seed) for seed in range(5)):
        best = min(np.linalg.norm(solve(A, g, max_iter=t).solution - f) for t in range(1, 30))
        ratios.append(np.linalg.norm(solve(A, g, noise_level=level).solution - f) / best)
    assert np.median(ratios) < 2


@pytest.mark.parametrize("solver", ["direct", "iterated_tikhonov", "cutoff"])
def test_the_discrepancy_principle_takes_the_largest_penalty_within_the_noise(solver):
    _, A, f = shaw(64)
    g, level = add_noise(A @ f, 1e-3)
    result = solve(A, g, solver, noise_level=level, tau=1.1)
    larger = solve(A, g, solver, penalty=1.01 * result.penalty, max_iter=2)
    assert np.linalg.norm(A @ result.solution - g) <= 1.1 * level < np.linalg.norm(A @ larger.solution - g)


def test_gcv_minimises_its_formula_unless_it_is_overruled():
    _, A, f = phillips(64)

    def score(g, penalty):
        leftover = np.eye(64) - A @ np.linalg.solve(A.T @ A + penalty * np.eye(64), A.T)
        return 64 * np.sum((leftover @ g) ** 2) / np.trace(leftover) ** 2

    kept = 0
    for g, _ in (add_noise(A @ f, 0.1, seed) for seed in range(8)):
        result = solve(A, g, "direct")
        least = result.path.validation_error.argmin()
        assert_allclose(result.path.validation_error[least], score(g, result.path.values[least]))
        kept += result.penalty == result.path.values[least]
    assert 0 < kept < 8


@pytest.mark.parametrize("rule", ["gcv", "lcurve"])
@pytest.mark.parametrize("solver", ["cg", "nesterov", "direct", "cutoff"])
def test_rules_that_know_no_noise_level_recover_the_solution(solver, rule):
    _, A, f = shaw(200)
    results = [solve(A, add_noise(A @ f, 0.01, seed)[0], solver, rule=rule) for seed in range(5)]
    assert np.median([np.linalg.norm(result.solution - f) for result in results]) < 0.17 * np.linalg.norm(f)


@pytest.mark.parametrize("rule", ["discrepancy", "gcv", "lcurve"])
@pytest.mark.parametrize("solver", ["cg", "direct"])
def test_each_column_is_its_own_problem(solver, rule):
    _, A, f = phillips(64)
    columns, levels = zip(
        add_noise(A @ f, 0.1), add_noise(1e6 * A @ f, 0.03, 1), (np.zeros(64), 1.0), strict=True
    )
    G, known = np.column_stack(columns), rule == "discrepancy"
    together = solve(A, G, solver, rule=rule, noise_level=levels if known else None).solution
    for j, g in enumerate(columns):
        alone = solve(A, g, solver, rule=rule, noise_level=levels[j] if known else None).solution
        assert_allclose(together[:, j], alone, atol=1e-4 * abs(alone).max())


def test_data_that_is_all_noise_gives_zero():
    A, g = graded(30, 20, 100)
    assert_array_equal(solve(A, g, noise_level=2 * np.linalg.norm(g)).solution, 0)


@pytest.mark.parametrize("solver", ["cg", "direct"])
def test_a_noise_level_out_of_reach_warns(solver):
    with pytest.warns(ConvergenceWarning, match="noise_level"):
        assert not solve(*graded(60, 10, 10), solver, noise_level=1e-3).converged


def test_the_inputs_are_left_alone_even_by_an_operator_that_works_in_place():
    def double(v):
        v *= 2
        return v

    g = np.arange(5.0)
    assert_allclose(solve(LinearOperator((5, 5), double, double, dtype=float), g).solution, np.arange(5) / 2)
    assert_array_equal(g, np.arange(5))


SQUARE, DATA = graded(20, 20, 10)


@pytest.mark.parametrize(
    ("A", "options", "message"),
    [
        (LinearOperator((20, 20), SQUARE.dot, SQUARE.dot), {}, "not the adjoint"),
        (LinearOperator((20, 20), SQUARE.dot, (1.01 * SQUARE.T).dot), {}, "not the adjoint"),
        (LinearOperator((20, 20), SQUARE.dot), {}, "no adjoint"),
        (aslinearoperator(SQUARE), {"solver": "sgd", "max_iter": 1}, "rows of A"),
        (SQUARE[1:], {}, "g has shape"),
        (SQUARE[0], {}, "A has shape"),
        (np.where(np.eye(20), np.nan, SQUARE), {}, "A contains NaN"),
        (SQUARE, {"g": np.append(DATA[1:], np.inf)}, "row 19"),
        (SQUARE, {"solver": Landweber(2.5), "max_iter": 30}, "step_size must be below"),
        (SQUARE, {"solver": "sgd"}, "Nothing would stop"),
        (SQUARE, {"solver": "falkon"}, "built for kernels"),
        (SQUARE, {"rule": "discrepancy"}, "needs noise_level"),
        (SQUARE, {"rule": "gcv", "noise_level": 1.0}, "no other rule"),
        (SQUARE, {"solver": "direct", "penalty": 1.0, "noise_level": 1.0}, "nothing for rule"),
        (SQUARE, {"noise_level": -1.0}, "noise_level must be"),
        (SQUARE, {"start": np.ones(3)}, "start has shape"),
        (sparse.eye_array(10**6), {"g": np.ones(10**6), "solver": "direct"}, "The SVD of"),
    ],
)
def test_errors_name_their_cause(A, options, message):
    with pytest.raises(ValueError, match=message):
        solve(A, **{"g": DATA} | options)
