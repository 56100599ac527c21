import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import eigsh, lsqr
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel

from wellposed import solve
from wellposed.kernels import Gaussian
from wellposed.operators import KernelOperator, SamplingOperator

rng = np.random.default_rng(0)
X, NEW, y = rng.standard_normal((60, 3)), rng.standard_normal((9, 3)), rng.standard_normal(60)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_kernel_operator_is_the_kernel_matrix(form):
    K, expected = KernelOperator(Gaussian(), form(X), form(NEW)), rbf_kernel(X, NEW, gamma=0.5)
    assert_allclose(K @ np.eye(9), expected, atol=1e-13)
    assert_allclose(K.H @ (1j * y), 1j * expected.T @ y, atol=1e-13)
    assert_allclose(K.rmatvec(y), K.T @ y)


def test_the_sampling_operator_times_its_adjoint_is_the_kernel_matrix():
    twice = np.vstack([X, X[:20]])
    S, K = SamplingOperator(Gaussian(), twice), rbf_kernel(twice, gamma=0.5)
    assert_allclose(S @ S.H @ np.eye(80), K, atol=1e-10)
    assert_allclose(eigsh(S.H @ S, 3)[0], np.linalg.eigvalsh(K)[-3:])


def test_coordinates_have_the_norm_of_the_function():
    S, f = SamplingOperator(Gaussian(), X, NEW), rng.standard_normal(9)
    c = S.coefficients(f)
    assert_allclose(c @ rbf_kernel(NEW, gamma=0.5) @ c, f @ f)
    assert_allclose(S @ f, rbf_kernel(X, NEW, gamma=0.5) @ c)


def test_inverting_the_sampling_operator_is_kernel_ridge_regression():
    S, expected = (
        SamplingOperator(Gaussian(), X),
        KernelRidge(0.25, kernel="rbf", gamma=0.5).fit(X, y).predict(NEW),
    )
    for f in (solve(S, y, penalty=0.25).solution, lsqr(S, y, damp=0.5, atol=1e-12, btol=1e-12)[0]):
        assert_allclose(S.at(NEW) @ f, expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_conjugate_gradients_stop_at_the_rounding_of_nearly_dependent_centres(seed):
    line = np.random.default_rng(seed).uniform(-3, 3, (500, 1))
    S, targets = SamplingOperator(Gaussian(0.5), line, line[:40]), np.sin(line[:, 0])
    result = solve(S, targets, penalty=1e-3)
    assert result.converged
    assert_allclose(result.solution, solve(S, targets, "direct", penalty=1e-3).solution, atol=1e-4)


def test_points_of_another_width_are_refused():
    with pytest.raises(ValueError, match="X has 2 features"):
        KernelOperator(Gaussian(), X).at(X[:, :2])
