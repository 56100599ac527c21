import numpy as np
import pytest
from scipy import sparse

from wellposed import KernelClassifier, KernelRegressor
from wellposed.engines.cpu import CpuEngine
from wellposed.kernels import Gaussian, Laplacian, Linear, Matern, Polynomial
from wellposed.problems.gradients import input_gradients
from wellposed.problems.model import Model

rng = np.random.default_rng(0)
X, NEW, MAP = rng.standard_normal((80, 3)), rng.standard_normal((15, 3)), rng.standard_normal((3, 2))
Y = np.column_stack([np.sin(X[:, 0]) * X[:, 1], X[:, 2]])
KERNELS = [
    Gaussian(1.5),
    Matern([1, 2, 3], nu=1.5, linear_map=MAP),
    Matern(2.0, nu=2.5),
    Laplacian(2.0),
    Laplacian([1, 2, 3], p=1, linear_map=MAP),
    Linear([1, 2, 3]),
    Polynomial(3, 0.5, length_scale=2.0, linear_map=MAP),
]


def differences(function, points, step=1e-6):
    return np.stack([function(points + e) - function(points - e) for e in step * np.eye(3)], -1) / (2 * step)


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: type(kernel).__name__)
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_gradients_match_finite_differences(kernel, kind):
    model = KernelRegressor(kernel, penalty=1e-3, centers="all").fit(kind(X), Y)
    # At a training point, a cusp's central difference is the mean of its slopes.
    points = np.vstack([NEW, X[:5]])
    np.testing.assert_allclose(
        model.predict_gradient(kind(points)), differences(model.predict, points), atol=2e-5
    )


def test_the_compiled_path_agrees_at_a_cusp():
    model, engine = Model(Laplacian(2.0), X, Y, np.zeros(2)), CpuEngine()
    plain = input_gradients(model, X, engine)
    engine.expect(2**40)
    np.testing.assert_allclose(input_gradients(model, X, engine), plain, atol=1e-9)


def test_a_large_offset_costs_no_digits():
    near, far = (KernelRegressor(Matern(), penalty=1e-3).fit(X + shift, Y[:, 0]) for shift in (0, 1e9))
    np.testing.assert_allclose(far.predict_gradient(NEW + 1e9), near.predict_gradient(NEW), atol=1e-5)


def test_a_classifiers_gradients_are_those_of_its_scores():
    model = KernelClassifier(Gaussian(), loss="logistic", penalty=1e-3).fit(X, Y[:, 0] > 0)
    np.testing.assert_allclose(
        model.predict_gradient(NEW), differences(model.decision_function, NEW), atol=1e-6
    )


@pytest.mark.parametrize("kernel", ["auto", "linear"])
def test_importances_are_shares_of_the_effect_whatever_the_units(kernel):
    model = KernelRegressor(kernel, random_state=0).fit(X * [1e3, 1, 1e-3], X / X.std(axis=0) @ [3, 0, 1])
    np.testing.assert_allclose(model.feature_importances_, [0.75, 0, 0.25], atol=0.01)


def test_a_custom_kernel_has_no_gradients():
    model = KernelRegressor(lambda A, B: A @ B.T, penalty=1.0).fit(X, Y)
    assert not hasattr(model, "feature_importances_")
    with pytest.raises(ValueError, match="built-in kernel"):
        model.predict_gradient(X)
