"""The fast multipole products against dense float64, from direct differences."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist

from wellposed import KernelRegressor
from wellposed.engines.base import Allowance
from wellposed.engines.cpu import CpuEngine
from wellposed.engines.cpu.fused import FusedMatrix
from wellposed.engines.cpu.multipole.costs import Estimate
from wellposed.engines.cpu.multipole.matrix import MultipoleMatrix
from wellposed.kernels import Gaussian, Laplacian, Linear, Matern, Periodic
from wellposed.solvers import Falkon

# The largest error in an entry, on average over a row's terms.
ERROR = {np.float32: 1e-8, np.float64: 2e-13}
both_precisions = pytest.mark.parametrize("precision", [np.float32, np.float64])


def force_fast_sums(monkeypatch):
    for limit in "_FAST_SUM_ENTRIES", "_FUSED_WORK", "COMPILE_ENTRIES":
        monkeypatch.setattr(f"wellposed.engines.cpu.engine.{limit}", 0)
    monkeypatch.setattr(Estimate, "dense_seconds", lambda *_: np.inf)


@pytest.fixture
def forced(monkeypatch):
    """Fast sums on problems that are small enough to check. It lists the rows of each tree that is used."""
    used, multiply = [], MultipoleMatrix.multiply
    force_fast_sums(monkeypatch)
    monkeypatch.setattr(
        MultipoleMatrix, "multiply", lambda K, rows, *a, **k: used.append(rows) or multiply(K, rows, *a, **k)
    )
    yield used
    assert used


def points(layout, n, d, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n, d))
    if layout == "clustered":
        cluster = rng.integers(6, size=n)
        X = X[cluster] + np.geomspace(1e-7, 0.1, 6)[cluster, None] * rng.standard_normal((n, d))
    elif layout == "repeated":
        X[n // 2 :] = X[rng.integers(3, size=n - n // 2)]
    elif layout == "outliers":
        X[:3], X[3, 0], X[4 : n // 4, -1] = [[1e20], [-1e20], [1e300]], -9999, 1e20
    elif layout == "offset":
        X = np.round(X * 2**20) / 2**20 + 1.7e9
    elif layout == "far apart":
        X = np.round(X * 2**20) / 2**20 + 2.0**24 * rng.integers(2, size=(n, 1))
    elif layout == "line":
        X[:, 1:] = 3.0
    return X


def matern(A, B, length):
    r = np.sqrt(3) * cdist(A.clip(-1e100, 1e100), B.clip(-1e100, 1e100)) / length
    return (1 + r) * np.exp(-r)


def check(matrix, some_rows, precision):
    """`some_rows(rows)` gives those rows of the true matrix."""
    V = np.random.default_rng(1).standard_normal((matrix.shape[1], 2)) + np.arange(2)
    rows = np.r_[:8, 8 : matrix.shape[0] : matrix.shape[0] // 150]
    K = some_rows(rows)
    sizes = abs(K).max() * np.array([np.sqrt(len(V)), len(V)])
    assert np.all(abs(matrix.product(V)[rows] - K @ V) <= ERROR[precision] * sizes)


@pytest.mark.parametrize(
    ("d", "precision"), [(1, np.float64), (2, np.float32), (2, np.float64), (3, np.float32)]
)
@pytest.mark.parametrize(("layout", "length"), [("uniform", 2**-8), ("uniform", 8.0), ("clustered", 0.125)])
def test_products_match_dense_ones(forced, layout, length, d, precision):
    X = points(layout, 9001, d)
    check(CpuEngine(2).matrix(Matern(length), X, X, precision), lambda i: matern(X[i], X, length), precision)


def test_three_dimensions_reach_full_precision(forced):
    X = points("clustered", 6000, 3)
    check(CpuEngine(2).matrix(Matern(8.0), X, X), lambda i: matern(X[i], X, 8.0), np.float64)


@pytest.mark.parametrize(("d", "layout"), [(2, "uniform"), (2, "clustered"), (3, "uniform")])
def test_an_allowance_saves_work_and_bounds_the_error(forced, d, layout):
    X, v = points(layout, 20_000, d), np.random.default_rng(1).standard_normal((20_000, 1))
    matrix, true, entries = CpuEngine(2).matrix(Matern(0.5), X, X), matern(X[:200], X, 0.5) @ v, []
    for ridge in 1e-3, 1.0:
        relaxed = matrix.relaxed(Allowance(1e-4, ridge))
        assert np.sqrt(np.mean((relaxed.product(v)[:200] - true) ** 2)) < 1.5e-4 * ridge
        entries.append(relaxed.sums(slice(0, len(X))).entries)
    assert entries[1] < entries[0]


@pytest.mark.parametrize("layout", ["repeated", "outliers", "offset", "far apart", "line"])
@pytest.mark.parametrize("length", [2**-20, 0.125, 2**20])
def test_awkward_points_are_right_and_cheap(forced, layout, length):
    X = points(layout, 8000, 2)
    for rows in X, X[::2]:
        matrix = CpuEngine(2).matrix(Matern(length), rows, X)
        check(matrix, lambda i, rows=rows: matern(rows[i], X, length), np.float64)
        assert matrix.sums(slice(0, len(rows))).entries < 2000 * (len(rows) + len(X))


@both_precisions
@pytest.mark.parametrize(
    "kernel",
    [
        Laplacian([0.05, 2.0, 1.0], linear_map=[[1, 0.5], [0, 1], [0.3, 0.3]]),
        3e3 * Gaussian([0.1, 0.02], columns=[2, 0]) * Matern(0.3, columns=[0, 2]) + 0.5,
    ],
    ids=["mapped", "composite"],
)
def test_anisotropic_and_composite_kernels(forced, kernel, precision):
    X = points("uniform", 12_000, 3)
    X[0] = 1e20
    check(CpuEngine(2).matrix(kernel, X, X, precision), lambda i: kernel(X[i], X), precision)


def test_trends_and_additive_kernels_are_taken_part_by_part(forced):
    kernel = (
        sum(Matern(0.1, columns=own) for own in ([0], [1, 2], [3])) + 2 * Linear(3.0, columns=[4, 0]) + 0.5
    )
    Z = points("uniform", 6000, 5)
    for X in Z, points("uniform", 2000, 5, seed=1):
        check(CpuEngine(2).matrix(kernel, X, Z), lambda i, X=X: kernel(X[i], Z), np.float64)


@pytest.mark.parametrize(
    "kernel",
    [
        Linear() * Matern(),
        Periodic() + Matern(),
        Periodic(),
        Laplacian(p=1),
        Matern([1, 1e-3]) * Matern([1e-3, 1]),
    ],
    ids=repr,
)
def test_other_kernels_stay_dense(kernel):
    X = points("uniform", 30_000, 2)
    assert type(CpuEngine(1).matrix(kernel, X, X)) is FusedMatrix


def test_fast_sums_are_chosen_only_where_they_gain():
    engine, kernel, X = CpuEngine(1), Matern(0.1), points("uniform", 60_000, 2)
    assert engine.matrix(kernel, X, X).is_fast
    assert not CpuEngine(1, "20MB").matrix(kernel, X, X).is_fast
    for Z in points("uniform", 12_000, 3), points("uniform", 60_000, 4), sparse.csr_array(X):
        assert not getattr(engine.matrix(kernel, Z, Z), "is_fast", False)

    def seconds(n, d):
        Z = points("uniform", n, d)
        return engine.product_seconds(kernel, Z, Z, 1, np.float32)

    assert seconds(400_000, 2) == pytest.approx(4 * seconds(100_000, 2), rel=0.2)
    assert seconds(400_000, 4) == pytest.approx(16 * seconds(100_000, 4))


def test_a_probe_of_float32_on_a_few_rows_covers_the_whole_error(forced):
    """The error's spectral norm is below what the dense float32 product adds to a random unit vector."""
    X, kernel, engine = points("uniform", 20_000, 2), Matern(0.3), CpuEngine(2)
    rough, exact = engine.matrix(kernel, X, X, np.float32), engine.matrix(kernel, X, X)
    u, v = np.random.default_rng(0).standard_normal((2, len(X), 1)) / np.sqrt(len(X))
    assert abs(np.vdot(u, rough.product(v)) - np.vdot(v, rough.product(u))) < 1e-12
    probed = engine.matrix(kernel, X[:256], X, np.float32).product(v) - matern(X[:256], X, 0.3) @ v
    for _ in range(5):
        v /= np.linalg.norm(v)
        v = rough.product(v) - exact.product(v)
    assert np.linalg.norm(v) < np.sqrt(len(X) * np.mean(probed**2))


def test_weighted_passes_over_rows_on_disk_keep_within_memory(forced, tmp_path):
    rng, Z, n = np.random.default_rng(0), points("clustered", 1100, 2), 12_000
    np.save(tmp_path / "X.npy", points("uniform", n, 2).astype(np.float32))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    V, Y, w = rng.standard_normal((len(Z), 19)), rng.standard_normal((n, 19)), rng.random(n)
    matrix = CpuEngine(2, "32MB").matrix(Matern(0.25), X, Z)
    product, adjoint = matrix.product(V), matrix.adjoint(Y)
    tracemalloc.start()
    normal = matrix.normal(V, np.ones(19), w, Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    pulled = matrix.pullback(V, lambda F, Y: (F + 1 - Y, (F + 1 - Y) ** 2), Y, w)
    assert peak < 24e6
    assert forced[-1].start > 0
    K = matern(X.astype(float), Z, 0.25)
    U = K @ V + 1 - Y
    wanted = K.T @ (w[:, None] * U), w @ U, w @ U**2
    for found, true in zip((product, adjoint, *normal, *pulled), (K @ V, K.T @ Y, *wanted * 2), strict=True):
        np.testing.assert_allclose(found, true, rtol=0, atol=1e-12 * abs(true).max())


def test_threads_do_not_change_the_result(forced):
    X, V = points("clustered", 30_000, 2), np.random.default_rng(0).standard_normal((30_000, 1))
    one, three = (CpuEngine(count).matrix(Matern(0.1), X, X).product(V) for count in (1, 3))
    np.testing.assert_array_equal(one, three)


@pytest.mark.parametrize("kernel", [Matern(1.0, nu=2.5), Gaussian(0.3)], ids=repr)
def test_coefficients_that_cancel_leave_a_true_residual(forced, kernel):
    """At the least penalty that a fit accepts, noise gives coefficients of 1e9."""
    X = points("uniform", 3000, 2)
    y, K = np.random.default_rng(0).standard_normal((len(X), 1)), kernel(X)
    c = cho_solve(cho_factor(K + 1e-13 * len(X) * np.eye(len(X))), y)
    assert np.linalg.norm(CpuEngine(2).matrix(kernel, X, X).product(c) - K @ c) < 5e-4 * np.linalg.norm(y)


@pytest.mark.parametrize("penalty", [1e-5, 1e-8])
def test_a_fit_and_its_gradients_are_those_of_the_stated_problem(forced, penalty):
    rng, X, new = np.random.default_rng(0), points("uniform", 3000, 2), points("uniform", 1500, 2, seed=1)
    y, w = np.sin(6 * X.sum(axis=1)) + 0.1 * rng.standard_normal(len(X)), rng.uniform(0.5, 2, len(X))
    options = {"penalty": penalty, "centers": "all", "solver": Falkon(1000), "fit_intercept": False}
    model = KernelRegressor(kernel=Matern(1.0), max_iter=500, **options).fit(X, y, sample_weight=w)
    assert forced
    c = cho_solve(cho_factor(matern(X, X, 1.0) + np.diag(penalty * w.sum() / w)), y)
    assert np.std(model.predict(X) - matern(X, X, 1.0) @ c) < 1e-3 * y.std()
    slopes = -3 * np.exp(-np.sqrt(3) * cdist(new, X)) * model.dual_coef_
    wanted = np.einsum("ij,ijk->ik", slopes, new[:, None] - X)
    np.testing.assert_allclose(model.predict_gradient(new), wanted, atol=1e-5 * abs(wanted).max())


@pytest.mark.parametrize(("penalty", "tol"), [(1e-6, 1e-3), (1e-2, 1e-3), (1e-2, 1e-8)])
def test_smooth_residuals_do_not_pile_up_the_allowed_errors(forced, penalty, tol):
    X = points("uniform", 20_000, 2)
    y, rows = np.sin(6 * X.sum(axis=1)), slice(None, None, 50)
    model = KernelRegressor(kernel=Matern(0.2), penalty=penalty, centers="all", tol=tol).fit(X, y)
    c, ridge = model.dual_coef_, penalty * len(X)
    residuals = y[rows] - model.intercept_ - matern(X[rows], X, 0.2) @ c - ridge * c[rows]
    assert np.mean(residuals**2) < (1.2 * tol) ** 2 * ridge * np.mean(c * y)
