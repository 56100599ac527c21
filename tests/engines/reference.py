"""Dense float64 answers that share no code with the engines."""

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from wellposed.kernels import Gaussian, Laplacian, Linear, Matern, Polynomial

KERNELS = [
    Gaussian(2.0),
    Matern(2.0, nu=0.5),
    Matern(2.0, nu=1.5),
    Matern(2.0, nu=2.5),
    Laplacian(3.0, p=1),
    Linear(2.0),
    Polynomial(3, 0.5, length_scale=2.0),
]
TOLERANCE = {np.float32: 5e-6, np.float64: 1e-12}


def gram(kernel, X, Z):
    X, Z = (np.asarray(A.toarray() if sparse.issparse(A) else A, dtype=float) for A in (X, Z))
    if not isinstance(kernel, Linear | Polynomial):
        X, Z = X - Z[0], Z - Z[0]
    X, Z = X / kernel.length_scale, Z / kernel.length_scale
    if kernel.linear_map is not None:
        X, Z = X @ kernel.linear_map, Z @ kernel.linear_map
    match kernel:
        case Gaussian():
            return np.exp(-cdist(X, Z, "sqeuclidean") / 2)
        case Laplacian():
            return np.exp(-cdist(X, Z, "minkowski", p=kernel.p))
        case Matern():
            r = np.sqrt(2 * kernel.nu) * cdist(X, Z)
            return {0.5: 1, 1.5: 1 + r, 2.5: 1 + r + r**2 / 3}[kernel.nu] * np.exp(-r)
        case Polynomial():
            return (X @ Z.T + kernel.coef0) ** kernel.degree
    return X @ Z.T


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def assert_close(actual, expected, tolerance):
    """Relative to the largest entry expected."""
    assert actual.shape == expected.shape
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=tolerance * abs(expected).max(), equal_nan=False
    )


def assert_matrix_is(matrix, K, tolerance, n_outputs=1):
    V, U = normal(K.shape[1], n_outputs), normal(len(K), n_outputs, seed=1)
    assert matrix.shape == K.shape
    assert_close(matrix.dense(), K, tolerance)
    for actual, A, B in ((matrix.product(V), K, V), (matrix.adjoint(U), K.T, U)):
        assert actual.dtype == np.float64
        np.testing.assert_allclose(actual, A @ B, rtol=0, atol=tolerance * (abs(A) @ abs(B)).max())
