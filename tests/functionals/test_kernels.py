"""The kernel between functionals, against finite differences of the kernel between points."""

import numpy as np
import pytest
from scipy import sparse, special

from wellposed.engines.cpu import CpuEngine
from wellposed.functionals import derivative, integral, laplacian, stack, value
from wellposed.kernels import Categorical, Custom, Gaussian, Laplacian, Linear, Matern, Periodic, Polynomial

# Each kernel with the order of derivative that it allows in the first two of three columns.
KERNELS = {
    "gaussian": (Gaussian([0.8, 1.5, 1.1]), 2),
    "mapped": (Gaussian(1.2, linear_map=[[1.0, 0.3], [-0.4, 0.8], [0.2, 0.5]]), 2),
    "matern 3/2": (Matern(1.3), 1),
    "matern 5/2": (Matern([1.0, 2.0, 1.5], nu=2.5), 2),
    "periodic": (Periodic([1.5, 2.0, 1.0], period=[4.0, 5.0, 7.0]), 2),
    "linear": (Linear([1.0, 2.0, 3.0]), 2),
    "polynomial": (Polynomial(3, length_scale=2.0), 2),
    "laplacian": (Laplacian(2.0, p=1), 0),
    "composite": (
        2.0 * Matern(2.0, nu=2.5, columns=[1, 0]) * Periodic(2.0, 5.0, columns=[0]) + Linear() + 0.5,
        2,
    ),
    "rough elsewhere": (Gaussian(columns=[0, 1]) * Categorical(columns=[2]) + Laplacian(columns=[-1]), 2),
}


def each_kind(X, order, rng, h=4e-3):
    """Functionals of every kind, and the same as sums of values."""
    n, (e0, e1, _) = len(X), np.eye(3)
    V, c = rng.normal(size=X.shape) * [1, 1, 0], rng.normal(size=n)

    def slope(v, of=lambda shift: value(X + shift)):
        return lambda shift=0: (of(shift + h * v) - of(shift - h * v)) / (2 * h)

    def curvature(u, v):
        return slope(u, slope(v))()

    lines = integral(X[:, None] + np.array([0.1, 0.4])[:, None] * V[:, None], rng.random((n, 2)))
    pairs = [(value(X), value(X)), (lines, lines)]
    if order >= 1:
        pairs += [(derivative(X, 1), slope(e1)()), (derivative(X, direction=V), slope(V)())]
        pairs += [(c * value(X) - 2 * derivative(X[::-1], 0)[::-1], c * value(X) - 2 * slope(e0)())]
    if order >= 2:
        pairs += [
            (derivative(X, 0, 1), curvature(e0, e1)),
            (derivative(X, direction=V, order=2), curvature(V, V)),
            (derivative(X, 0, direction=V), curvature(e0, V)),
            (value(X) - c * laplacian(X, [0, 1]), value(X) - c * (curvature(e0, e0) + curvature(e1, e1))),
        ]
    exact, approximate = zip(*pairs, strict=True)
    return stack(*exact).merged(), stack(*approximate)


def points(n, rng):
    return np.column_stack([rng.normal(size=(n, 2)), rng.integers(2, size=n)])


def by_sums(kernel, A, B):
    """For functionals whose terms are all values."""
    return A.weights @ kernel(A.points[A.terms[:, 0]], B.points[B.terms[:, 0]]) @ B.weights.T


@pytest.mark.parametrize("name", KERNELS)
def test_every_functional_matches_finite_differences(name):
    (kernel, order), rng = KERNELS[name], np.random.default_rng(0)
    (A, rough_A), (B, rough_B) = (each_kind(points(n, rng), order, rng) for n in (5, 4))
    K = kernel(A, B)
    np.testing.assert_allclose(K, by_sums(kernel, rough_A, rough_B), rtol=3e-3, atol=1e-3)
    np.testing.assert_allclose(kernel(B, A), K.T, atol=1e-11)
    np.testing.assert_allclose(kernel.diagonal(A), kernel(A).diagonal(), atol=1e-11)
    assert np.linalg.eigvalsh(kernel(A))[0] > -1e-9


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("outputs", [1, 5])
def test_products_agree_with_the_dense_matrix(name, outputs):
    (kernel, order), rng = KERNELS[name], np.random.default_rng(1)
    X = points(7, rng)
    (A, _), (B, _) = each_kind(X, order, rng), each_kind(X[:3], order, rng)
    for rows, centers in [(A, B), (X, B), (A, X[:3])]:
        K, matrix = kernel(rows, centers), CpuEngine().matrix(kernel, rows, centers)
        V, U = rng.normal(size=(K.shape[1], outputs)), rng.normal(size=(len(K), outputs))
        np.testing.assert_allclose(matrix.dense(), K, atol=1e-10)
        np.testing.assert_allclose(matrix.product(V), K @ V, atol=1e-9)
        np.testing.assert_allclose(matrix.adjoint(U), K.T @ U, atol=1e-9)


def test_the_compiled_loop_agrees_with_numpy():
    rng, engine, kernel = np.random.default_rng(2), CpuEngine(), Matern([0.7, 1.2], nu=2.5)
    X = 500 + rng.normal(size=(70, 2))
    engine.expect(10**9)
    for rows in (stack(X, derivative(X, 0), derivative(X, 1)).merged(), laplacian(X)):
        K, matrix, V = kernel(rows), engine.matrix(kernel, rows, rows), rng.normal(size=(len(rows), 1))
        np.testing.assert_allclose(matrix.product(V), K @ V, atol=1e-8)
        np.testing.assert_allclose(matrix.dense(), K, atol=1e-9)


@pytest.mark.parametrize("gap", [0, 1e-14, 1e-11, 1e-8])
def test_derivatives_where_the_points_meet(gap):
    X = np.random.default_rng(0).normal(size=(6, 2))
    for kernel, make, exact in [
        (Matern(0.5), lambda X: derivative(X, 0), 3 / 0.5**2),
        (Matern(0.5, nu=2.5), lambda X: derivative(X, 0, 0), 25 / 0.5**4),
        (Gaussian(0.5), laplacian, 8 / 0.5**4),
    ]:
        np.testing.assert_allclose(kernel(make(X), make(X + gap)).diagonal(), exact, rtol=1e-6)


def test_a_far_point_and_a_symmetric_matrix_of_several_strips():
    X = np.vstack([np.random.default_rng(0).normal(size=(149, 2)), [1e200, 0]])
    rows = stack(X, laplacian(X))
    K = CpuEngine().matrix(Gaussian(), rows, rows).dense()
    np.testing.assert_allclose(K, Gaussian()(rows), atol=1e-12)
    assert K[-1, -1] == pytest.approx(8)
    assert not K[-1, :149].any()


def test_integrals_match_the_error_function():
    nodes, weights = np.polynomial.legendre.leggauss(24)
    Z, halves = np.array([[0.3], [2.0]]), np.array([[0.5], [1.0], [2.0]])
    K = Gaussian(0.7)(integral((halves * nodes)[..., None], halves * weights), Z)
    ends = [special.erf((end - Z.T) / 0.7 / 2**0.5) for end in (halves, -halves)]
    np.testing.assert_allclose(K, 0.7 * (np.pi / 2) ** 0.5 * (ends[0] - ends[1]), atol=1e-10)
    for shared in (weights, sparse.csr_array(weights[None])):
        np.testing.assert_allclose(Gaussian(0.7)(integral(nodes[:, None], shared), Z), K[1:2], atol=1e-14)


@pytest.mark.parametrize(
    ("kernel", "columns", "words"),
    [
        (Laplacian(), [0], "Laplacian is too rough for a derivative of order 1"),
        (Gaussian() + Laplacian(p=1), [0], "Laplacian is too rough"),
        (Matern(nu=0.5), [0], r"Matern\(nu=0.5\) is too rough"),
        (Matern(), [0, 1], r"Matern\(nu=1.5\) is too rough for a derivative of order 2"),
        (Gaussian(columns=[0]) * Categorical(columns=[1]), [1], "Categorical is too rough"),
        (Gaussian() + Custom(Gaussian()), [0], "Derivatives need a built-in kernel"),
    ],
)
def test_a_rough_kernel_is_refused_by_name(kernel, columns, words):
    with pytest.raises(ValueError, match=words):
        kernel(derivative(np.eye(2), *columns), np.eye(2))


X = np.eye(3, 2)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: value(np.ones(3)), "points × features"),
        (lambda: value([[1.0, np.nan]]), r"NaN at \(0, 1\)"),
        (lambda: derivative(X), "columns or a direction"),
        (lambda: derivative(X, 0, 1, 1), "order of 1 or 2, not 3"),
        (lambda: derivative(X, 2), "below 2, not 2"),
        (lambda: derivative(X, direction=np.ones((2, 2))), r"direction has shape \(2, 2\)"),
        (lambda: laplacian(X, [5]), "below 2"),
        (lambda: integral(np.ones((3, 4, 2)), np.ones((2, 4))), "rows × nodes"),
        (lambda: np.ones(2) * value(X), "there are 3 functionals"),
        (lambda: value(X) / 0, "not finite"),
        (lambda: value(X) + value(X[:2]), "use stack"),
        (lambda: value(X) + 1, "known terms"),
        (lambda: value(X) * value(X), "not linear"),
        (lambda: stack(X, np.eye(3)), "2 and of 3 features"),
    ],
)
def test_bad_functionals_are_refused(make, words):
    with pytest.raises((ValueError, TypeError), match=words):
        make()
