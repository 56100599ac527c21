"""Each faster route that only large or special problems take, against an independent answer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, lsqr
from sklearn.linear_model import Ridge

from tests.reference import gaussian, smooth_problem, tikhonov
from wellposed import KernelClassifier, KernelRegressor, solve
from wellposed.data.dataset import Dataset
from wellposed.engines.cpu import CpuEngine, covariance
from wellposed.engines.cpu.symmetric import eigenpairs
from wellposed.engines.cpu.threads import Threads
from wellposed.kernels import Gaussian, Laplacian, Linear, Polynomial
from wellposed.problems.nystrom import NystromProblem
from wellposed.solvers import Falkon


@pytest.fixture
def compiled(monkeypatch):
    monkeypatch.setattr("wellposed.engines.cpu.engine.COMPILE_ENTRIES", 0)
    monkeypatch.setattr("wellposed.problems.learning.COMPILE_ENTRIES", 0)


@pytest.mark.parametrize("few_sums", [0, 2**19])
@pytest.mark.parametrize("centered", [False, True])
@pytest.mark.parametrize("outlier", [1, 1e3])
def test_a_covariance_keeps_within_its_allowance(monkeypatch, few_sums, centered, outlier):
    """The centres give no warning of the outlier, whose rounding would swamp the sum of unwhitened rows."""
    monkeypatch.setattr(covariance, "_FEW_SUMS", few_sums)
    late, whiten = [], covariance.whiten_both_sides
    monkeypatch.setattr(covariance, "whiten_both_sides", lambda *given: late.append(whiten(*given)))
    (X, y), weights, kernel = smooth_problem(2000, 6), np.arange(2000) % 3, Polynomial(2)
    X[-1] *= outlier
    features = linalg.solve_triangular(linalg.cholesky(kernel(X[:20])), kernel(X[:20], X), trans="T").T
    shares = weights / weights.sum()
    features -= centered * shares @ features
    basis, data = CpuEngine(2).basis(kernel, X[:20]), Dataset(X, y[:, None], weights)
    found = basis.covariance(data, np.float64, centered=centered, allowance=1e-9)
    assert len(late) == (outlier == 1)
    assert_allclose(found.matrix.dense(), features.T * shares @ features, rtol=1e-9, atol=1e-9)
    assert_allclose(found.cross[:, 0], features.T * shares @ y, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("intercept", [False, True])
def test_a_head_start_knows_its_residual_and_objective(intercept):
    X, y = smooth_problem(3000)
    data = Dataset(X, np.column_stack([y + 5, X[:, 0]]), 1 + np.arange(3000) % 3)
    plain = NystromProblem(data, Gaussian(1.0), X[:60], np.array([1e-4, 1e-3]), CpuEngine(), intercept)
    ahead, _ = plain.preconditioned(600, head_start=True)
    assert not plain.origin.x.any()
    x, residual, objective = ahead.origin
    errors = (plain.model(x).predict(X, plain.engine) - data.Y) / plain.scale
    assert_allclose(residual, plain.residual(x), atol=1e-10)
    assert_allclose(objective, np.average(errors**2, 0, data.weights) + plain.penalty * np.sum(x**2, 0))
    assert np.all(objective < 0.2 * plain.energy)


@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize("seed", range(6))
def test_falkon_ends_near_the_solution_from_any_number_of_rows(seed):
    rng = np.random.default_rng(seed)
    X, y = smooth_problem(4000, 5, seed=seed)
    X, penalty, rows = X * rng.lognormal(0, 0.4, (4000, 1)), 10 ** rng.uniform(-7, -4), rng.integers(4000)
    model = KernelRegressor(Gaussian(1.5), penalty=penalty, centers=X[:200], solver=Falkon(int(rows)))
    expected = tikhonov(gaussian(1.5), X, y, penalty, X[:200])(X)
    assert np.std(model.fit(X, y).predict(X) - expected) < 2e-3 * np.std(y - expected)


@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize("centers", ["auto", 150])
@pytest.mark.parametrize("offset", [0, 300])
def test_a_linear_kernel_needs_none_of_its_entries(centers, offset):
    (X, y), lengths = smooth_problem(5000, 8), np.arange(1.0, 9)
    model = KernelRegressor(Linear(lengths), penalty=1e-4, centers=centers, solver="falkon", random_state=0)
    expected = Ridge(0.5).fit(X / lengths, y).predict(X / lengths)
    assert np.std(model.fit(X + offset, y).predict(X + offset) - expected) < 2e-3 * np.std(y - expected)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_logistic_loss_without_room_for_the_probabilities(monkeypatch, n_classes):
    X, y = smooth_problem(600)
    labels = np.digitize(y, [-0.3, 0.3][: n_classes - 1])
    model = KernelClassifier(Gaussian(1.0), loss="logistic", penalty=1e-4, centers=X[:40], tol=1e-6)
    expected, steps = model.fit(X, labels).predict_proba(X), model.n_iter_
    monkeypatch.setattr("wellposed.fitting.smooth.nystrom_bytes", lambda *_: 2**60)
    assert_allclose(model.fit(X, labels).predict_proba(X), expected, atol=1e-6)
    assert model.n_iter_ <= steps + 1


@pytest.mark.parametrize("shape", [(1, 5), (42, 17), (43, 90), (129, 33)])
@pytest.mark.parametrize("penalty", [0, 2])
def test_a_large_dense_matrix_is_read_once_a_step(monkeypatch, shape, penalty):
    monkeypatch.setattr("wellposed.inverse.matrices._CACHED_ENTRIES", 0)
    rng = np.random.default_rng(0)
    A, g = rng.standard_normal(shape), rng.standard_normal((shape[0], 2))
    expected = np.transpose([lsqr(A, column, penalty**0.5, 0, 0, 0, 6)[0] for column in g.T])
    assert_allclose(solve(A, g[:, 0], penalty=penalty, max_iter=6).solution, expected[:, 0], atol=1e-10)
    assert_allclose(solve(A, g, penalty=penalty, max_iter=6).solution, expected, atol=1e-10)


def test_an_operator_may_work_in_place_and_return_its_argument():
    gains, g = np.linspace(1, 3, 30), np.random.default_rng(0).standard_normal(30)

    def scale(v):
        return np.multiply(v, gains, out=v)

    assert_allclose(solve(LinearOperator((30, 30), scale, scale, dtype=float), g).solution, g / gains)


def test_a_task_may_use_the_threads_itself():
    threads = Threads(3)
    sums = threads.map(lambda i: sum(threads.map(lambda j: i * j, range(10))), range(20))
    assert list(sums) == [45 * i for i in range(20)]


@pytest.mark.parametrize("size", [1, 2, 3, 200])
@pytest.mark.parametrize("least", [0, 0.7, 1e9])
def test_only_the_wanted_eigenvectors_are_found(size, least):
    factor = np.random.default_rng(size).standard_normal((size, 2 * size))
    matrix = factor @ factor.T / size
    (values, vectors), expected = eigenpairs(matrix.copy(), 1e-16, least), linalg.eigvalsh(matrix)
    assert_allclose(values, expected[expected >= least])
    assert_allclose(matrix @ vectors, vectors * values, atol=1e-12)
    assert_allclose(vectors.T @ vectors, np.eye(len(values)), atol=1e-12)


@pytest.mark.parametrize("length", [30.0, 300.0])
def test_centring_a_wide_kernel_leaves_a_float32_covariance_definite(length):
    Z = smooth_problem(600, 8)[0]
    basis, data = CpuEngine(2).basis(Laplacian(length), Z), Dataset(Z, Z[:, :1])
    rough, exact = (
        basis.covariance(data, precision, centered=True, center_share=1.0).matrix.dense()
        for precision in (np.float32, np.float64)
    )
    scales = np.sqrt(exact.diagonal())
    assert abs((rough - exact) / np.outer(scales, scales)).max() < 2e-6


def test_rounding_averages_out_over_few_rows_if_few_have_most_of_the_weight():
    (X, y), weights = smooth_problem(9000), np.where(np.arange(9000) % 30, 1e-9, 1.0)
    excesses = []
    for data in (Dataset(X, y[:, None], weights), Dataset(X[::30], y[::30, None])):
        problem = NystromProblem(
            data, Laplacian(20.0), X[:200], np.array([1e-7]), CpuEngine(), precision=np.float32
        )
        problem.engine.expect(2**40)
        x = problem.solve_directly()
        excesses.append(problem.rounding_excess(x, problem.preconditioned(9000)[1])[0])
    assert 0.3 < excesses[0] / excesses[1] < 3
