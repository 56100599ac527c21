import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from benchmarks.datasets import synthetic
from tests.solvers import dense
from wellposed import KernelRegressor
from wellposed.kernels import Gaussian, Laplacian
from wellposed.solvers import SGD, Direct, EigenPro


def error(model, data):
    return np.mean((model.fit(data.X_train, data.y_train).predict(data.X_test) - data.y_test) ** 2)


@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("nystrom", [False, True])
def test_the_incremental_gradient_is_the_textbook_loop(nystrom, average):
    case = dense.make_case(nystrom, intercept=False, n=40)
    K, C = 40 * case.system()[0], np.zeros((40, 2))
    for _ in range(3):
        iterates = []
        for i in range(40):
            C[i] += 0.3 * (case.Y[i] - K[i] @ C)
            iterates.append(C.copy())
    model = case.fit(SGD(0.3, batch_size=1, shuffle=False, average=average), max_iter=3, early_stopping=False)
    assert_allclose(model.predict(case.X), K @ (np.mean(iterates, axis=0) if average else C), atol=1e-10)


@pytest.mark.parametrize("solver", [SGD(), SGD(shuffle=False), EigenPro()], ids=repr)
def test_with_a_penalty_the_exact_problem_reaches_the_tikhonov_solution(solver):
    case = dense.make_case(weighted=True)
    assert_allclose(
        case.residual(solver, 300, penalty=0.01), case.residual(Direct(), 1, penalty=0.01), atol=1e-6
    )


def test_with_a_penalty_the_nystrom_problem_nears_the_tikhonov_solution():
    case = dense.make_case(nystrom=True, weighted=True)
    found, expected = (
        case.residual(solver, 120, penalty=0.05) for solver in (SGD(0.1, average=True), Direct())
    )
    assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)


@pytest.mark.parametrize("centers", ["all", 150])
@pytest.mark.parametrize(
    "solver", [SGD(), SGD(shuffle=False), SGD(average=True), EigenPro(), EigenPro(shuffle=False)], ids=repr
)
def test_sorted_rows_are_learnt_nearly_as_well_as_by_tikhonov(solver, centers):
    data = synthetic(700, 3)
    order = np.argsort(data.y_train)
    data = data._replace(X_train=data.X_train[order], y_train=data.y_train[order])
    model = KernelRegressor(Gaussian(1.5), centers=centers, penalty=1e-4, solver="direct", random_state=0)
    best = error(model, data)
    assert (
        error(model.set_params(penalty=0, solver=solver, max_iter=30, early_stopping=False), data)
        < 1.6 * best
    )


@pytest.mark.parametrize("centers", ["all", 30])
@pytest.mark.parametrize("solver", ["sgd", "eigenpro"])
@pytest.mark.parametrize("seed", range(3))
def test_the_automatic_step_survives_one_heavy_row(solver, centers, seed):
    case = dense.make_case(weighted=True, n=300, seed=seed)
    case.weights[17] = 1000
    start = np.sum(case.system()[1] ** 2)
    assert np.sum(case.residual(solver, 5, centers=centers) ** 2) < start


def test_preconditioning_saves_passes():
    data = synthetic(1500, 8)
    models = [
        KernelRegressor(
            Laplacian(10.0), penalty=0, centers="all", solver=solver, max_iter=5, early_stopping=False
        )
        for solver in (SGD(batch_size=100), EigenPro(batch_size=100))
    ]
    plain, preconditioned = (error(model.set_params(random_state=0), data) for model in models)
    assert preconditioned < 0.7 * plain


@pytest.mark.parametrize("centers", ["all", 6000])
def test_eigenpro_holds_no_square_matrix(centers):
    data = synthetic(7000, 3, n_test=200)
    model = KernelRegressor(
        Gaussian(1.5), penalty=0, centers=centers, solver="eigenpro", max_iter=2, early_stopping=False
    )
    model.set_params(max_memory="100MB", n_jobs=1, random_state=0)
    error(model, data)  # The compiler's memory is not the solver's.
    tracemalloc.start()
    found = error(model, data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found < 0.02
    assert peak < 8 * 6000**2 / 5


@pytest.mark.parametrize("centers", ["all", 30])
@pytest.mark.parametrize("solver", ["sgd", "eigenpro", "nesterov", "cg"])
def test_sparse_and_stored_rows_give_the_same_model(solver, centers, tmp_path):
    h5py = pytest.importorskip("h5py")
    case = dense.make_case(weighted=True)
    model = case.model(solver, centers=centers, max_iter=4, early_stopping=False)
    expected = model.fit(case.X, case.Y, case.weights).predict(case.X)
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        for X in (sparse.csr_array(case.X), file.create_dataset("X", data=case.X)):
            assert_allclose(model.fit(X, case.Y, case.weights).predict(case.X), expected, atol=1e-7)
