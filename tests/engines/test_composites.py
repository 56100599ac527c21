"""Sums and products of kernels, on every engine, against scikit-learn's matrices and closed forms."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.gaussian_process import kernels as reference

from tests.engines.reference import TOLERANCE, assert_close, assert_matrix_is, normal
from wellposed import KernelRegressor
from wellposed.engines.cpu import CpuEngine
from wellposed.kernels import Categorical, FormulaKernel, Gaussian, Laplacian, Linear, Matern, Periodic
from wellposed.kernels.expressions import exp, sqrt
from wellposed.problems.gradients import input_gradients
from wellposed.problems.model import Model

MIXED = (
    2.0 * Matern([1.0, 3.0], columns=[0, 1])
    + Gaussian(5.0, columns=[2]) * Periodic(0.8, period=0.7, columns=[2])
    + (0.3 + Linear(2.0, columns=[1])) * Categorical([2.0, 0.5], columns=[3, -1])
)


def mixed(X, Z):
    def on(kernel, *columns):
        return kernel(X[:, columns], Z[:, columns])

    levels = np.exp(-(X[:, None, 3:] != Z[:, 3:]).astype(float) @ [0.5, 2.0])
    return (
        2 * on(reference.Matern([1.0, 3.0]), 0, 1)
        + on(reference.RBF(5.0) * reference.ExpSineSquared(0.8, 0.7), 2)
        + (0.3 + np.outer(X[:, 1], Z[:, 1]) / 4) * levels
    )


def points(n):
    """The last two columns are levels. float32 cannot tell those of the first apart."""
    X = normal(n, 5) * (normal(n, 5, seed=1) > -0.5)
    return np.column_stack([X[:, :3], 1e9 + X[:, 3].round(), X[:, 4].round() / 10])


X, Z = points(45), points(21)


@pytest.mark.parametrize(
    ("kind", "precision"),
    [(np.asarray, np.float32), (np.asarray, np.float64), (sparse.csr_array, np.float64)],
)
def test_a_kernel_of_many_terms(engine, kind, precision):
    matrix = engine.matrix(MIXED, kind(X), kind(Z), precision)
    assert_matrix_is(matrix, mixed(X, Z), TOLERANCE[precision])


def test_calling_it():
    assert_close(MIXED(X, Z), mixed(X, Z), 1e-13)
    assert_close(MIXED.diagonal(X), mixed(X, X).diagonal(), 1e-13)


def test_a_factor_on_one_term(engine):
    matrix = engine.matrix(Gaussian(2.0) * 30.0, X[:, :3], Z[:, :3], np.float32)
    assert_matrix_is(matrix, 30 * reference.RBF(2.0)(X[:, :3], Z[:, :3]), TOLERANCE[np.float32])


def test_a_period_keeps_its_phase_on_timestamps(engine):
    seconds = np.round(1e5 * normal(30, 1))
    matrix = engine.matrix(Periodic(period=86_400), seconds + 1.7e12, seconds[:9] + 1.7e12)
    assert_matrix_is(matrix, reference.ExpSineSquared(1.0, 86_400)(seconds, seconds[:9]), 1e-12)


def test_lengths_and_amplitudes_are_not_compiled():
    engine = CpuEngine(1)
    engine.expect(2**40)
    other = MIXED.replace().set_params(k1__k1__amplitude=7.0, k2__k2__period=2.0, k3__k2__length_scale=1.0)
    assert other != MIXED
    assert engine.matrix(other, X, Z).recipe == engine.matrix(MIXED, X, Z).recipe


class HeavyTailed(FormulaKernel):
    def formula(self, s):
        return (2.0 - exp(-s / 2)) / (1.0 + sqrt(s + 1.0) / 4.0) - 3.0 / (2.0 * s + 5.0) ** 1.5


def test_a_new_formula_needs_nothing_more(engine):
    far = X[:, :2] * np.logspace(0, 4, len(X))[:, None]
    s = ((far[:, None] - Z[:, :2]) ** 2).sum(2)
    expected = (2 - np.exp(-s / 2)) / (1 + np.sqrt(s + 1) / 4) - 3 / (2 * s + 5) ** 1.5
    assert_matrix_is(engine.matrix(HeavyTailed(), far, Z[:, :2], np.float32), expected, TOLERANCE[np.float32])


def test_gradients(engine):
    kernel = (
        Laplacian(2.0, columns=[0, 1]) * Periodic([1.0, 2.0], period=[3.0, 5.0], columns=[1, 2]) + Linear()
    )
    model, A = Model(kernel, Z[:, :3], normal(21, 2), np.zeros(2)), normal(7, 3)
    steps = [(kernel(A + h, Z[:, :3]) - kernel(A - h, Z[:, :3])) / 2e-6 for h in 1e-6 * np.eye(3)]
    assert_close(input_gradients(model, A, engine), np.stack(steps @ model.coefficients, axis=2), 1e-8)


def test_a_fit_on_the_gpu(gpu):
    options = {"penalty": 1e-3, "centers": Z, "fit_intercept": False}
    model, K = KernelRegressor(MIXED, device="cuda", **options).fit(X, X[:, 0]), mixed(X, Z)
    expected = K @ np.linalg.solve(K.T @ K + 1e-3 * len(X) * mixed(Z, Z), K.T @ X[:, 0])
    assert_close(model.predict(X), expected, 1e-6)
