"""With no options, `solve` regularizes just where noise swamps least squares, and no rule is ruinous."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.signal import lfilter
from scipy.sparse.linalg import aslinearoperator, spsolve
from sklearn.exceptions import ConvergenceWarning

from benchmarks import ill_posed
from benchmarks.ill_posed import FORMS, blur, error_ratio, midpoints, sweep
from examples.integral_equations import add_noise, phillips, shaw
from tests.inverse.test_solve import graded
from wellposed import solve
from wellposed.solvers import Status


def distance(x, expected):
    return np.linalg.norm(x - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("name", ill_posed.PROBLEMS)
def test_the_default_is_near_the_best_iterate(name):
    assert max(sweep({name: ill_posed.PROBLEMS[name]}, [100], (0.0, 1e-3, 1e-1))[name]) < 5


def test_faint_noise_is_found_along_the_last_few_singular_vectors():
    A, (_, sine, blocks, _) = ill_posed.tomography(196), ill_posed.solutions(196, 2, np.random.default_rng(4))
    assert max(error_ratio(A, f, 1e-6, seed) for f in (sine, blocks) for seed in range(2)) < 5


@pytest.mark.parametrize("name", ["blur", "2-D blur", "first derivative"])
def test_an_operator_too_large_for_an_svd_is_regularized(name):
    assert max(sweep({name: ill_posed.LARGE[name]}, [6400], [0.03])[name]) < 2


@pytest.mark.parametrize("solver", ["cg", "direct", "cutoff", "iterated_tikhonov", "nesterov", "chebyshev"])
@pytest.mark.parametrize("rule", ["auto", "gcv", "lcurve"])
def test_no_rule_is_ruinous(solver, rule):
    _, A, f = phillips(80)
    assert max(error_ratio(A, f, noise, 2, solver, rule) for noise in (1e-3, 1e-2, 1e-1)) < 3


@pytest.mark.parametrize("solver", ["landweber", "sgd"])
def test_slow_solvers_are_guarded_too(solver):
    assert error_ratio(blur(50), np.sin(np.pi * midpoints(50)) ** 2, 0.05, 0, solver, "lcurve") < 3


def test_gcv_is_safe_for_every_draw_of_the_noise():
    _, A, f = shaw(60)
    G = np.transpose([add_noise(A @ f, 0.01, seed)[0] for seed in range(150)])
    assert max(distance(x, f) for x in solve(A, G, "direct").solution.T) < 0.35


@pytest.mark.parametrize("solver", ["cg", "direct"])
def test_an_understated_noise_level_is_not_fitted(solver):
    _, A, f = phillips(80)
    g, level = add_noise(A @ f, 0.01)
    assert distance(solve(A, g, solver, noise_level=0.85 * level).solution, f) < 0.1


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(4, 4), (90, 90), (200, 6), (130, 100), (40, 90)])
def test_well_posed_systems_equal_lstsq(form, shape):
    rng = np.random.default_rng(1)
    for A in (rng.standard_normal(shape), rng.random(shape)):
        exact = A @ rng.standard_normal(shape[1])
        noisy = add_noise(exact, 0.01 * (shape[0] != shape[1]))[0]
        G = np.column_stack([exact, noisy, rng.random(shape[0])])
        result = solve(form(A), G)
        assert result.status == Status.CONVERGED
        assert_allclose(result.solution, np.linalg.lstsq(A, G)[0], atol=1e-8)


@pytest.mark.parametrize("side", [12, 40])
def test_poissons_equation_is_solved_for_any_source(side):
    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    A, rng = sparse.kronsum(line, line, format="csr"), np.random.default_rng(0)
    G = np.column_stack([np.ones(side**2), rng.standard_normal(side**2), A @ rng.random(side**2)])
    assert_allclose(solve(A, G).solution, spsolve(A, G), atol=1e-7)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("options", [{}, {"penalty": 0}])
@pytest.mark.parametrize("shape", [(80, 80), (120, 60), (60, 120)])
def test_an_exact_ill_conditioned_system_has_the_accuracy_of_lstsq(form, options, shape):
    A, _ = graded(*shape, 1e6)
    g = A @ np.random.default_rng(3).standard_normal(shape[1])
    assert distance(solve(form(A), g, **options).solution, np.linalg.lstsq(A, g)[0]) < 1e-9


@pytest.mark.parametrize("n", [100, 660])
def test_exact_data_is_not_taken_for_noise(n):
    rng = np.random.default_rng(1)
    F = np.column_stack([rng.standard_normal(n), rng.random(n), np.ones(n)])
    for A in (np.tri(n), n * blur(n, 0.1) + 0.1 * np.eye(n)):
        assert_allclose(solve(aslinearoperator(A), A @ F).solution, F, atol=1e-7)


def test_one_small_singular_value_is_not_missed():
    f = np.linspace(1, 2, 50)
    A = np.diag(np.append(f[1:], 1e-7))
    assert_allclose(solve(A, A @ f).solution, f, rtol=1e-8)


def test_a_penalty_of_zero_fits_the_noise():
    A = np.tri(70) @ np.tri(70)
    g, _ = add_noise(A @ np.sin(np.pi * midpoints(70)), 0.01)
    assert distance(solve(A, g, penalty=0).solution, np.linalg.solve(A, g)) < 1e-9


@pytest.mark.parametrize("n", [150, 900])
def test_only_the_noisy_columns_are_regularized(n):
    A, f = np.tri(n), np.sin(np.pi * midpoints(n)) ** 2
    G = np.column_stack([A @ f, 1e9 * add_noise(A @ f, 0.01)[0], np.zeros(n)])
    exact, noisy, zero = solve(A, G).solution.T
    assert distance(exact, f) < 1e-7
    assert distance(noisy, 1e9 * f) < 0.06
    assert not zero.any()


def test_the_result_names_what_was_chosen():
    A, f = blur(100), np.sin(np.pi * midpoints(100))
    g, _ = add_noise(A @ f, 0.01)
    stopped = solve(A, g)
    assert stopped.status == Status.EARLY_STOPPED
    assert_allclose(stopped.solution, solve(A, g, max_iter=stopped.n_iter).solution)
    precise = solve(A, A @ f)
    assert_allclose(precise.solution, solve(A, A @ f, precise.solver, penalty=precise.penalty).solution)


def test_a_start_that_leaves_only_noise_is_kept():
    A, f = np.tri(100) @ np.tri(100), np.sin(np.pi * midpoints(100))
    assert distance(solve(A, add_noise(A @ f, 0.01)[0], start=f).solution, f) < 0.02


def test_correlated_noise_is_not_fitted():
    _, A, f = phillips(150)
    noise = lfilter([1], [1, -0.9], np.random.default_rng(0).standard_normal(150))
    assert distance(solve(A, A @ f + 0.01 * noise).solution, f) < 0.05


def test_rows_of_zeros_do_not_hide_the_noise():
    seen, f = np.arange(120) % 3 > 0, np.sin(np.pi * midpoints(120)) ** 2
    A = seen[:, None] * blur(120, 0.02)
    assert distance(solve(A, seen * add_noise(A @ f, 0.01)[0]).solution, f) < 0.05


def test_a_large_system_that_cannot_be_finished_warns():
    A = aslinearoperator(sparse.diags_array(np.geomspace(1, 1e-5, 6000)))
    with pytest.warns(ConvergenceWarning, match="short of the least-squares solution"):
        assert not solve(A, np.ones(6000), penalty=0).converged
