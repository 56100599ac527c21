"""What every engine's factorizations must do."""

import numpy as np
import pytest
from scipy import linalg, sparse

from tests.engines.reference import assert_close, gram, normal
from wellposed.data.dataset import Dataset
from wellposed.kernels import Gaussian, Linear

KERNEL = Gaussian(1.0)


def test_the_basis_is_the_cholesky_factor(engine):
    Z, B = normal(270, 5), normal(270, 3)
    basis, T = engine.basis(KERNEL, Z), linalg.cholesky(gram(KERNEL, Z, Z))
    assert np.array_equal(basis.kept, np.arange(270))
    assert_close(basis.pivots, T.diagonal() ** 2, 1e-10)
    assert_close(basis.coefficients(B), linalg.solve_triangular(T, B), 1e-9)
    assert_close(basis.whiten(B), linalg.solve_triangular(T, B, trans="T"), 1e-9)
    assert_close(basis.metric(B), B, 1e-9)
    assert np.array_equal(B, normal(270, 3))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_repeated_centres_are_dropped(engine, convert):
    Z = normal(7, 2)[[0, 1, 0, 2, 3, 3, 4, 5, 1, 6]]
    basis = engine.basis(KERNEL, convert(Z))
    assert basis.kept.tolist() == [0, 1, 3, 4, 6, 7, 9]
    features = basis.whiten(gram(KERNEL, basis.centers, Z))
    assert_close(features.T @ features, gram(KERNEL, Z, Z), 1e-10)


def test_a_linear_kernel_with_more_centres_than_features(engine):
    Z, X = normal(140, 4), normal(9, 4)
    Z[0] = 0
    basis = engine.basis(Linear(), Z)
    features = basis.whiten(basis.centers @ X.T)
    assert_close(features.T @ features, X @ X.T, 1e-9)


@pytest.mark.parametrize(
    ("precision", "centered", "share", "tolerance"),
    [
        (np.float64, True, 0.0, 1e-9),
        (np.float64, False, 0.25, 1e-9),
        (np.float32, True, 0.25, 1e-4),
        (np.float32, False, 0.0, 1e-4),
        (np.float32, True, 1.0, 1e-4),
    ],
)
def test_covariance(engine, precision, centered, share, tolerance):
    Z, X, Y, weights = normal(140, 5), normal(90, 5), 3 + normal(90, 2), np.arange(90) % 4
    T = linalg.cholesky(gram(KERNEL, Z, Z))

    def moments(points, w):
        features = linalg.solve_triangular(T, gram(KERNEL, Z, points), trans="T").T
        mean = centered * (w @ features)
        return (features - mean).T * w @ (features - mean), mean, (features - mean).T * w

    (of_rows, mean, pull), of_centers = moments(X, weights / weights.sum()), moments(Z, np.full(140, 1 / 140))
    C = (1 - share) * of_rows + share * of_centers[0]
    data = Dataset(X, Y, weights)
    result = engine.basis(KERNEL, Z).covariance(data, precision, centered=centered, center_share=share)
    assert_close(result.matrix.dense(), C, tolerance)
    if share < 1:
        assert_close(result.mean, mean, tolerance)
        assert_close(result.cross, pull @ Y, tolerance)
    assert_close(result.matrix.inverse(1e-3)(C + 1e-3 * np.eye(140)), np.eye(140), 30 * tolerance)


@pytest.mark.parametrize("penalty", [[0.1, 0.1, 0.1], [0.1, 1e-3, 0.1]])
def test_solving_with_a_penalty_for_each_column(engine, penalty):
    F, B = normal(270, 300), normal(270, 3)
    expected = [linalg.solve(F @ F.T + value * np.eye(270), b) for value, b in zip(penalty, B.T, strict=True)]
    assert_close(engine.symmetric(F @ F.T).solve(np.array(penalty), B), np.transpose(expected), 1e-10)


def test_a_singular_matrix_gives_the_minimum_norm_solution(engine):
    F = normal(140, 6)
    B = F @ normal(6, 2)
    assert_close(engine.symmetric(F @ F.T).solve(np.zeros(2), B), linalg.pinv(F @ F.T) @ B, 1e-9)


def test_a_singular_matrix_still_gives_a_preconditioner(engine):
    F = normal(140, 6)
    B = F @ normal(6, 2)
    assert_close(F @ F.T @ engine.symmetric(F @ F.T).inverse(0.0)(B), B, 1e-6)


def test_an_indefinite_matrix_is_refused(engine):
    with pytest.raises(ValueError, match="not positive semi-definite"):
        engine.symmetric(np.diag([1.0, -1.0])).inverse(1e-3)


def test_costs_grow_with_the_job(engine):
    assert 0 < engine.flop_seconds(np.float32) < engine.flop_seconds(np.float64)
    assert 0 < engine.entry_seconds(9, 1, np.float32) < engine.entry_seconds(90, 1, np.float32)
    assert engine.entry_seconds(90, 1, np.float32) < engine.entry_seconds(90, 100, np.float64)
    assert 4 * 5000**2 <= engine.basis_bytes(5000, np.float32) < engine.basis_bytes(6000, np.float32)
