"""What every engine's kernel matrix must do."""

import numpy as np
import pytest
from scipy import sparse

from tests.engines.reference import KERNELS, TOLERANCE, assert_close, assert_matrix_is, gram, normal
from wellposed.data.store import Store
from wellposed.kernels import Custom, Gaussian, Laplacian, Linear, Matern, Polynomial

precisions = pytest.mark.parametrize("precision", [np.float32, np.float64])
kernels = pytest.mark.parametrize("kernel", KERNELS, ids=repr)


def check(engine, kernel, X, Z, precision, n_outputs=1, slack=1):
    matrix = engine.matrix(kernel, X, Z, precision)
    assert_matrix_is(matrix, gram(kernel, X[:], Z), slack * TOLERANCE[precision], n_outputs)


@kernels
@precisions
def test_every_kernel(engine, kernel, precision):
    X = normal(70, 3)
    check(engine, kernel, X, np.vstack([X[:9], normal(28, 3)]), precision)


@pytest.mark.parametrize(("n", "m", "d"), [(1, 1, 1), (1, 130, 2), (259, 1, 5), (257, 263, 9)])
def test_sizes_that_fill_no_tile(engine, n, m, d):
    check(engine, Gaussian(2.0), normal(n, d), normal(m, d, seed=1), np.float32)


@pytest.mark.parametrize("d", [14, 28, 90, 107, 440])
def test_many_features(engine, d):
    check(engine, Gaussian(np.sqrt(d)), normal(33, d), normal(70, d), np.float32)


@pytest.mark.parametrize(
    ("precision", "n_outputs"), [(np.float32, t) for t in (2, 3, 17, 144)] + [(np.float64, t) for t in (2, 5)]
)
def test_many_outputs(engine, precision, n_outputs):
    check(engine, Gaussian(2.0), normal(70, 4), normal(67, 4), precision, n_outputs)


@pytest.mark.parametrize("n_outputs", [1, 3, 45])
@pytest.mark.parametrize("weighted", [False, True])
def test_normal_product(engine, n_outputs, weighted):
    X, Z, kernel = normal(140, 3), normal(40, 3), Gaussian(2.0)
    V, shift = normal(40, n_outputs), normal(n_outputs)
    weights, Y = (np.arange(140) % 3, normal(140, n_outputs)) if weighted else (None, None)
    K, w = gram(kernel, X, Z), weights[:, None] if weighted else 1
    U = K @ V + shift - (Y if weighted else 0)
    matrix = engine.matrix(kernel, X, Z, np.float32, cache_bytes=10**6)
    for _ in range(2):  # The second pass reads whatever the first kept.
        result = matrix.normal(V, shift, weights, Y)
        for actual, expected in zip(result, (K.T @ (w * U), (w * U).sum(0), (w * U**2).sum(0)), strict=True):
            assert_close(actual, expected, 1e-5)


def test_pullback_of_a_link(engine):
    X, Z, V, Y, w = normal(70, 3), normal(20, 3), normal(20, 2), normal(70, 2), normal(70) ** 2
    K = gram(Gaussian(), X, Z)

    def link(F, targets):
        return np.tanh(F) - targets, (F * targets).sum(1, keepdims=True)

    U, losses = link(K @ V, Y)
    result = engine.matrix(Gaussian(), X, Z).pullback(V, link, Y, w)
    for actual, expected in zip(result, (K.T @ (w[:, None] * U), w @ U, w @ losses), strict=True):
        assert_close(actual, expected, 1e-12)


@pytest.mark.parametrize(
    "kernel",
    [
        Gaussian([1.0, 2.0, 4.0]),
        Gaussian([1.0, 2.0, 4.0], linear_map=normal(3, 2)),
        Polynomial(linear_map=normal(3, 5)),
    ],
    ids=["lengths", "map", "map and constant"],
)
def test_embeddings(engine, kernel):
    check(engine, kernel, normal(30, 3), normal(20, 3), np.float32)


@precisions
@pytest.mark.parametrize(("offset", "dtype"), [(500, np.float32), (1.7e9, np.float64)])
def test_an_offset_costs_no_digits(engine, precision, offset, dtype):
    X = (offset + np.random.default_rng(0).random((60, 2))).astype(dtype)
    check(engine, Gaussian(0.3), X, X[:25], precision)


@precisions
@pytest.mark.parametrize("length", [0.1, 1e-2, 1e-6, 1e6])
def test_extreme_length_scales(engine, precision, length):
    Z = normal(30, 2)
    X = np.vstack([Z, Z + length * normal(30, 2, seed=1)])
    # The points themselves are known only to a rounding error of their spread.
    slack = 5 + (1e-2 / length if precision is np.float64 else 0)
    check(engine, Gaussian(length), X, Z, precision, slack=slack)


@precisions
def test_the_laplacian_is_one_at_each_centre(engine, precision):
    Z = 30 * normal(40, 5)
    assert np.array_equal(engine.matrix(Laplacian(), Z.copy(), Z, precision).dense().diagonal(), np.ones(40))


@precisions
@pytest.mark.parametrize("kernel", [Gaussian(), Matern(nu=2.5)], ids=repr)
def test_far_outliers_among_rows_and_centres(engine, kernel, precision):
    X, Z = normal(40, 3), normal(20, 3)
    X[1:5, 0], Z[1:3, 0] = [20, 1e5, -400, 1e30], [20, 1e5]
    check(engine, kernel, X, Z, precision, n_outputs=3, slack=1 if precision is np.float32 else 100)


def test_dot_products_outside_the_range_of_half_precision(engine):
    X, Z = normal(30, 4) * np.logspace(-9, 9, 30)[:, None], normal(20, 4) * np.logspace(-7, 7, 20)[:, None]
    X[0] = 0
    error = engine.matrix(Linear(), X, Z, np.float32).dense() - X @ Z.T
    assert np.all(abs(error) <= 1e-6 * np.outer(np.linalg.norm(X, axis=1), np.linalg.norm(Z, axis=1)))


def read_only(X):
    X.flags.writeable = False
    return X


@pytest.mark.parametrize(
    "convert",
    [
        read_only,
        np.asfortranarray,
        Store,
        sparse.csr_array,
        pytest.param(lambda X: X[::-2, ::-1], id="strided"),
        pytest.param(lambda X: X[:1][::-1], id="one row reversed"),
        pytest.param(lambda X: X > 0, id="bool"),
        pytest.param(lambda X: abs(3 * X).astype(np.uint16), id="uint16"),
        pytest.param(lambda X: X.astype(">f4"), id="big-endian"),
    ],
)
def test_any_source_of_rows(engine, convert):
    X, Z = convert(normal(30, 3)), normal(10, 3)
    before = X[:].copy(), Z.copy()
    check(engine, Gaussian(2.0), X, Z, np.float32)
    assert abs(X[:] != before[0]).sum() == 0
    assert np.array_equal(Z, before[1])


def sparse_points(n, d):
    points = normal(n, d) * (np.random.default_rng(n).random((n, d)) < 0.15)
    points[3] = 0
    return sparse.csr_array(points)


@kernels
def test_sparse_rows_and_centres(engine, kernel):
    X = sparse_points(12, 20)
    check(engine, kernel, X, sparse.vstack([X[:5], sparse_points(9, 20)], format="csr"), np.float64)


def test_ten_million_sparse_features_with_long_indices(engine):
    narrow = sparse.csr_array(np.hstack([sparse_points(150, 12).toarray(), np.ones((150, 1))]))
    spread = narrow.indices.astype(np.int64) * 800_000, narrow.indptr.astype(np.int64)
    wide = sparse.csr_array((narrow.data, *spread), shape=(150, 10**7))
    matrix = engine.matrix(Gaussian(2.0), wide[:9], wide, np.float32)
    assert_matrix_is(matrix, gram(Gaussian(2.0), narrow[:9], narrow), TOLERANCE[np.float32], n_outputs=3)


def test_a_sparse_column_of_timestamps(engine):
    X = sparse.csr_array(np.hstack([sparse_points(10, 8).toarray(), 1.7e9 + normal(10, 1)]))
    check(engine, Gaussian(2.0), X, X[:6], np.float64)


def test_a_callable_kernel(engine):
    X, Z = normal(30, 3), normal(10, 3)
    matrix = engine.matrix(Custom(lambda A, B: np.cos(A @ B.T)), X, Z)
    assert_matrix_is(matrix, np.cos(X @ Z.T), 1e-12)
