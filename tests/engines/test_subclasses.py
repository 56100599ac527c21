"""A subclass of a built-in kernel is used as it is written."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tests.engines.reference import assert_matrix_is, normal
from wellposed import KernelRegressor
from wellposed.kernels import Gaussian, Laplacian, Linear


class WithCosine(Laplacian):
    def __call__(self, A, B=None):
        B = A if B is None else B
        return super().__call__(A, B) + np.cos(A[:, :1] - B[:, 0])


class Squashed(Gaussian):
    def embed(self, X):
        return super().embed(np.tanh(X))


class OnSines(Linear):
    def embed(self, X):
        return np.hstack([X, np.sin(X)])


CASES = [
    (OnSines(), lambda A, B: A @ B.T + np.sin(A) @ np.sin(B).T),
    (WithCosine(2.0), lambda A, B: np.exp(-cdist(A, B) / 2) + np.cos(A[:, :1] - B[:, 0])),
    (Squashed(0.5), lambda A, B: np.exp(-2 * cdist(np.tanh(A), np.tanh(B), "sqeuclidean"))),
]
cases = pytest.mark.parametrize(("kernel", "gram"), CASES, ids=lambda case: type(case).__name__)
X, NEW = 1 + normal(60, 2), normal(9, 2)


@cases
def test_every_engine_uses_the_override(engine, kernel, gram):
    assert_matrix_is(engine.matrix(kernel, NEW, X), gram(NEW, X), 1e-12)


@cases
def test_a_fit_uses_the_override(kernel, gram):
    y = np.sin(X.sum(axis=1))
    model = KernelRegressor(kernel, penalty=1e-3, centers="all", fit_intercept=False).fit(X, y)
    expected = gram(NEW, X) @ np.linalg.solve(gram(X, X) + 0.06 * np.eye(60), y)
    np.testing.assert_allclose(model.predict(NEW), expected, atol=1e-9)
    np.testing.assert_allclose(kernel.diagonal(X), gram(X, X).diagonal())


def test_a_subclass_of_linear_is_not_taken_for_linear():
    y = 2 * np.sin(X[:, 0]) - X[:, 1]
    model = KernelRegressor(OnSines(), random_state=0).fit(X, y)
    np.testing.assert_allclose(model.predict(NEW), 2 * np.sin(NEW[:, 0]) - NEW[:, 1], atol=1e-4)
