"""Building, checking and converting kernels, and the derivatives of their formulas."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.gaussian_process import kernels as gp

from wellposed.kernels import Categorical, Custom, Gaussian, Laplacian, Linear, Matern, Periodic, as_kernel
from wellposed.kernels.expressions import Atom
from wellposed.kernels.forms import Form
from wellposed.kernels.programs import program_for

rng = np.random.default_rng(0)
X, Z = rng.standard_normal((12, 2)), rng.standard_normal((7, 2))


@pytest.mark.parametrize(
    ("kernel", "n_features", "converted"),
    [
        (2.0 * gp.RBF([1.0, 2.0]) + gp.Matern(0.7, nu=2.5) * gp.DotProduct(0.5) + 3.0, 2, True),
        (gp.Matern([2.0], nu=np.inf) ** 2 + gp.DotProduct(0.0) + gp.WhiteKernel(), 2, True),
        (gp.DotProduct(2.0) ** 3, 2, True),
        (gp.ExpSineSquared(0.6, 1.3) * gp.RBF(), 1, True),
        (gp.ExpSineSquared(0.6, 1.3), 2, False),
        (gp.RBF() + gp.Matern(nu=1.0), 2, False),
        (gp.RBF() * gp.WhiteKernel() + gp.RBF() ** 0.5, 2, False),
    ],
)
def test_a_scikit_learn_kernel_keeps_its_values(kernel, n_features, converted):
    ours, A, B = as_kernel(kernel, n_features), X[:, :n_features], Z[:, :n_features]
    assert ours.has_formula == converted
    np.testing.assert_allclose(ours(A, B), kernel(A, B), atol=1e-12)


def test_numbers_and_functions_combine_with_kernels():
    a, b = Gaussian(), Custom(lambda A, B: A @ B.T)
    kernel = sum([np.float64(2) * a, a * 3, (1 + a) * b])
    np.testing.assert_allclose(kernel(X, Z), 5 * a(X, Z) + (1 + a(X, Z)) * (X @ Z.T))
    np.testing.assert_allclose(kernel.diagonal(X), kernel(X).diagonal())


def test_nested_parameters():
    shared = Gaussian()
    kernel = shared + 2.0 * shared * Periodic()
    changed = clone(kernel).set_params(k2__k2__length_scale=3.0, k2__k1__amplitude=4.0, k1=Linear())
    assert changed == Linear() + 4.0 * Gaussian(3.0) * Periodic()
    assert kernel.set_params(k1__length_scale=5.0).get_params()["k2__k2__length_scale"] == 1.0
    with pytest.raises(ValueError, match="no parameter 'k3'"):
        kernel.set_params(k3=Linear())


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: -1.0 * Gaussian(), "amplitude must be a finite number above zero"),
        (lambda: Gaussian() + gp.RBF(), "as_kernel"),
        (lambda: Periodic(period="auto"), "period must be"),
        (lambda: Periodic(period=[1.0, 2.0, 3.0])(X), "period has 3 entries, but X has 2"),
        (lambda: Gaussian(columns=["age"]), "column numbers"),
        (lambda: Gaussian(columns=[2])(X), "X has 2 features"),
        (lambda: Gaussian(columns=[1, -1])(X), "twice"),
        (lambda: Categorical([1.0, 2.0], columns=[0])(X), "but columns has 1"),
        (lambda: (Linear() + Gaussian("auto"))(X), "until its 'auto' is learned"),
        (lambda: ("auto" * Gaussian())(X), "until its 'auto' is learned"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_second_derivatives_are_exact_at_zero():
    s, statistic = np.array([0.0, 1e-30, 0.3, 20.0]), Atom("statistic", 0)
    slope = Form((2.0 * Matern(nu=2.5)).trace).expression.derivative(statistic)
    first, second = program_for(slope, slope.derivative(statistic)).run([s], [2.0])
    r = np.sqrt(5 * s)
    np.testing.assert_allclose(first, -5 / 3 * (1 + r) * np.exp(-r), rtol=1e-13)
    np.testing.assert_allclose(second, 25 / 6 * np.exp(-r), rtol=1e-13)
    assert [k.has_cusp for k in (Matern(), Matern(nu=0.5), Laplacian(), Laplacian(p=1))] == [0, 1, 1, 0]
