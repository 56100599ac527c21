"""Every regularizer against its formula, on the exact and the Nyström problem."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.solvers import dense
from wellposed import KernelRegressor
from wellposed.kernels import Linear
from wellposed.solvers import (
    SGD,
    Chebyshev,
    ConjugateGradient,
    Direct,
    Diverged,
    IteratedTikhonov,
    Landweber,
    Nesterov,
    SpectralCutoff,
    Status,
)


@pytest.fixture(
    params=["exact", "exact weighted", "exact uncentred", "nystrom weighted", "nystrom uncentred"]
)
def case(request):
    return dense.make_case(
        "nystrom" in request.param, "weighted" in request.param, "uncen" not in request.param
    )


@pytest.mark.parametrize("t", [1, 2, 3, 200])
@pytest.mark.parametrize(
    ("solver", "formula"),
    [
        (Landweber(1.5), dense.landweber),
        (Chebyshev(1.5), dense.chebyshev),
        (Chebyshev(1.5, nu=0.5), partial(dense.chebyshev, nu=0.5)),
        (Nesterov(1.5), dense.nesterov),
        (Nesterov(1.5, beta=4.5), partial(dense.nesterov, beta=4.5)),
        (SGD(1.5, batch_size=10**6), dense.landweber),
    ],
    ids=lambda value: repr(value) if not callable(value) else "",
)
def test_gradient_methods(case, solver, formula, t):
    assert_allclose(
        case.residual(solver, t), case.filtered(lambda s: formula(1.5 * s, t)), atol=1e-11, rtol=0
    )


@pytest.mark.parametrize("solver", [Landweber(), Chebyshev(), Nesterov(), SGD(batch_size=90)], ids=repr)
def test_the_automatic_step_is_just_below_the_limit(case, solver):
    step_size = case.fit(solver, max_iter=1, early_stopping=False).result_.solver.step_size
    most = 0.95 if isinstance(solver, Chebyshev) else 1  # Only it diverges just above 1.
    assert 0.97 * most < step_size * np.linalg.eigvalsh(case.system()[0])[-1] <= most


@pytest.mark.parametrize("penalty", [1e-2, 1e-6])
def test_spectral_cutoff(case, penalty):
    expected = case.filtered(lambda s: s < penalty)
    assert_allclose(case.residual(SpectralCutoff(), None, penalty=penalty), expected, atol=1e-9, rtol=0)


@pytest.mark.parametrize("t", [1, 4])
@pytest.mark.parametrize("penalty", [1e-2, 1e-6])
def test_iterated_tikhonov(case, penalty, t):
    expected = case.filtered(lambda s: (penalty / (s + penalty)) ** t)
    assert_allclose(case.residual(IteratedTikhonov(), t, penalty=penalty), expected, atol=1e-9, rtol=0)


@pytest.mark.parametrize("t", [1, 2, 7])
@pytest.mark.parametrize("norm", ["euclidean", "kernel"])
def test_conjugate_gradients_are_optimal_in_their_krylov_space(case, norm, t):
    G, Y = case.system()
    values, vectors = np.linalg.eigh(G)
    metric = np.eye(len(G)) if norm == "euclidean" else (vectors * np.sqrt(values.clip(0))).T
    for y, residual in zip(Y.T, case.residual(ConjugateGradient(norm), t).T, strict=True):
        reach = G @ dense.krylov_basis(G, y, t)
        assert_allclose(
            residual, y - reach @ np.linalg.lstsq(metric @ reach, metric @ y)[0], atol=1e-9, rtol=0
        )


@pytest.mark.parametrize(
    "solver",
    [Landweber(), Chebyshev(), Nesterov(), ConjugateGradient(), ConjugateGradient("kernel")],
    ids=repr,
)
def test_with_a_penalty_they_reach_the_tikhonov_solution(case, solver):
    model = case.fit(solver, penalty=[0.02, 0.05], tol=1e-6)
    assert model.result_.status == Status.CONVERGED
    assert_allclose(
        model.predict(case.X), case.fit(Direct(), penalty=[0.02, 0.05]).predict(case.X), atol=1e-4
    )


@pytest.mark.parametrize("solver", ["landweber", "chebyshev", "nesterov", "cg", "iterated_tikhonov"])
def test_the_path_holds_each_iterates_training_error(case, solver):
    path = case.fit(solver, penalty=1e-3, max_iter=6, early_stopping=False).result_.path
    errors = [np.sum(case.residual(solver, t, penalty=1e-3) ** 2) / 2 for t in (1, 6)]
    assert (path.parameter, list(path.values)) == ("iteration", [1, 2, 3, 4, 5, 6])
    assert_allclose(path.training_error[[0, 5]], errors, rtol=1e-8)


@pytest.mark.parametrize("centers", ["all", 20])
@pytest.mark.parametrize("norm", ["euclidean", "kernel"])
@pytest.mark.parametrize("seed", range(4))
def test_conjugate_gradients_stay_at_the_solution_of_a_singular_problem(norm, centers, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.standard_normal((60, 4)) * [1, 3, 0.1, 1] + seed, rng.standard_normal(60)
    solver, design = ConjugateGradient(norm), np.column_stack([X, np.ones(60)])
    model = KernelRegressor(
        Linear(),
        penalty=0,
        centers=centers,
        solver=solver,
        max_iter=300,
        early_stopping=False,
        random_state=0,
    )
    assert_allclose(model.fit(X, y).predict(X), design @ np.linalg.lstsq(design, y)[0], atol=1e-6)


@pytest.mark.parametrize(("kind", "limit"), [(Landweber, 2), (Chebyshev, 1), (Nesterov, 4 / 3), (SGD, 2)])
def test_a_step_that_diverges_is_named(case, kind, limit):
    step_size = 1.2 * limit / np.linalg.eigvalsh(case.system()[0])[-1]
    with pytest.raises(Diverged, match="step_size"):
        case.fit(kind(step_size), max_iter=40, early_stopping=False)


def test_an_automatic_step_recovers_from_a_low_estimate(monkeypatch):
    monkeypatch.setattr("wellposed.solvers.gradient.eigenvalue_bound", lambda *_: 0.03)
    case = dense.make_case()
    assert np.sum(case.residual(Chebyshev(), 100) ** 2) < 0.03


@pytest.mark.parametrize("solver", ["landweber", "nesterov", "sgd", "cutoff"])
def test_an_indefinite_kernel_is_named(solver):
    case = dense.make_case()
    model = KernelRegressor(
        lambda A, B: np.outer(A[:, 0], B[:, 0]) - np.outer(A[:, 1], B[:, 1]),
        penalty=0,
        centers="all",
        solver=solver,
        max_iter=200,
        early_stopping=False,
    )
    with pytest.raises(ValueError, match="positive semi-definite"):
        model.fit(case.X, case.Y)
