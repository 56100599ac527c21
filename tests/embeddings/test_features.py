import numpy as np
import pytest
from sklearn.kernel_approximation import RBFSampler

from wellposed import KernelFeatures
from wellposed.kernels import Gaussian, Laplacian, Matern, Periodic, Polynomial

X = np.random.default_rng(0).standard_normal((200, 3))


def error(model, X, kernel):
    features = model.transform(X).astype(float)
    return np.sqrt(np.mean((features @ features.T - kernel(X)) ** 2))


def test_nystrom_features_give_the_projected_kernel():
    kernel, centers = Matern(2.0) + Polynomial(2), X[:30]
    features = KernelFeatures(kernel, centers=np.vstack([centers, centers])).fit_transform(X)
    expected = kernel(X, centers) @ np.linalg.solve(kernel(centers), kernel(centers, X))
    assert features.shape == (200, 30)
    np.testing.assert_allclose(features @ features.T, expected, atol=1e-8)


@pytest.mark.parametrize("length", [1.0, 30.0])
def test_float32_rows_get_float32_features_that_are_right(length):
    rows = np.random.default_rng(1).standard_normal((1500, 5)).astype(np.float32) + 500
    model = KernelFeatures(Gaussian(length), 100, random_state=0).fit(rows)
    rough, exact = model.transform(rows), model.transform(rows.astype(float))
    assert rough.dtype == np.float32
    assert np.linalg.norm(rough - exact) < 2e-3 * np.linalg.norm(exact - exact.mean(axis=0))


@pytest.mark.parametrize(
    "kernel",
    [
        Gaussian([1.0, 2.0, 3.0]),
        Matern(2.0, nu=2.5),
        Laplacian(2.0),
        Laplacian(3.0, p=1),
        0.3 * Gaussian(columns=[0]) + 0.7 * Matern(2.0) * Periodic(1.0, period=3.0, columns=[2]),
    ],
    ids=repr,
)
def test_random_features_converge_to_the_kernel(kernel):
    model = KernelFeatures(kernel, 10_001, method="random", random_state=0).fit(X)
    assert error(model, X, kernel) < 0.012


def test_orthogonal_features_beat_independent_ones():
    rows, kernel = np.random.default_rng(2).standard_normal((200, 64)), Gaussian(11.0)
    ours = KernelFeatures(kernel, 256, method="random", random_state=0).fit(rows)
    theirs = RBFSampler(gamma=0.5 / 121, n_components=256, random_state=0).fit(rows)
    assert error(ours, rows, kernel) < 0.5 * error(theirs, rows, kernel)


@pytest.mark.parametrize(
    ("kernel", "width", "count", "bound"),
    [(Gaussian(0.5), 1, 60, 1e-9), (2.0 * Gaussian(), 2, 400, 1e-6), (Matern(2.0, nu=2.5), 2, 1000, 1e-3)],
)
def test_quadrature_is_accurate_and_ignores_a_stray_row(kernel, width, count, bound):
    rows = np.vstack([X[:, :width], np.full(width, 1e6)])
    model = KernelFeatures(kernel, count, method="quadrature").fit(rows)
    assert error(model, rows[:-1], kernel) < bound
    assert not model.transform(rows[-1:]).any()


def test_kernels_without_a_spectrum_are_refused():
    with pytest.raises(ValueError, match="known spectrum"):
        KernelFeatures("polynomial", method="random").fit(X)
    with pytest.raises(ValueError, match="needs one Gaussian"):
        KernelFeatures(Gaussian() + Matern(), method="quadrature").fit(X)
    with pytest.raises(ValueError, match="at most 4 features, not 6"):
        KernelFeatures(method="quadrature").fit(np.hstack([X, X]))
