"""Nonlinear equations with known solutions, and some without any."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import wellposed
from examples import nonlinear_pde
from wellposed.functionals import Equation, collocate, derivative, integral, laplacian, value
from wellposed.kernels import Gaussian

LINE, ENDS = np.linspace(0, 1, 40)[:, None], np.array([[0.0], [1.0]])
KERNEL = Gaussian(0.3)


@pytest.mark.parametrize("size", [1e-9, 1.0, 1e9])
def test_an_elliptic_equation_in_any_units(size, tmp_path):
    u = np.sin(np.pi * LINE[:, 0])
    inside = Equation(
        lambda v, lap: v**3 / size**2 - lap - size * (np.pi**2 * u + u**3), value(LINE), laplacian(LINE)
    )
    model = collocate(KERNEL, [inside, Equation(lambda v: v, value(ENDS))])
    assert model.result_.status == "converged"
    model.save(tmp_path / "model")
    np.testing.assert_allclose(wellposed.load(tmp_path / "model").predict(LINE) / size, u, atol=1e-7)


def test_the_elliptic_problem_of_the_example():
    model, X = (
        nonlinear_pde.elliptic(*nonlinear_pde.square(900, 31, np.random.default_rng(0))),
        nonlinear_pde.grid(30),
    )
    assert np.sqrt(np.mean((model.predict(X) - nonlinear_pde.waves(X)[0]) ** 2)) < 2e-7


def test_a_linear_equation_takes_one_step_on_any_centres():
    growth = Equation(lambda u, slope: slope - u, value(LINE), derivative(LINE, 0))
    area = Equation(
        lambda total: total - (np.e - 1), integral(np.array([[0], [0.5], [1]]), np.array([1, 4, 1]) / 6)
    )
    for options in ({}, {"centers": 15}):
        model = collocate(KERNEL, [growth, area], **options)
        assert model.n_iter_ == 1
        np.testing.assert_allclose(model.predict(LINE), np.exp(LINE[:, 0]), rtol=1e-3)


def test_the_kernel_can_be_learned():
    logistic = Equation(lambda u, slope: slope - 4 * u * (1 - u), value(LINE), derivative(LINE, 0))
    model = collocate("auto", [logistic, Equation(lambda u: u - 0.1, value(LINE[:1]))])
    np.testing.assert_allclose(model.predict(LINE), 1 / (1 + 9 * np.exp(-4 * LINE[:, 0])), atol=1e-4)
    assert model.kernel == "auto"


def test_long_steps_are_shortened():
    model = collocate(KERNEL, Equation(lambda u: np.arctan(u - 5), value(LINE)))
    np.testing.assert_allclose(model.predict(LINE), 5, atol=1e-5)


def test_the_start_picks_the_solution():
    roots = Equation(lambda u: u**2 - 4, value(LINE))
    negative = collocate(KERNEL, roots, initial=-1)
    np.testing.assert_allclose(collocate(KERNEL, roots, initial=negative).predict(LINE), -2, atol=1e-5)
    with pytest.raises(ValueError, match=r"not finite in row 0.*initial"):
        collocate(KERNEL, Equation(np.log, value(LINE)))


@pytest.mark.parametrize(
    ("equations", "options", "status"),
    [
        ([Equation(lambda u: u**2 + 1, value(LINE))], {}, "stalled"),
        ([Equation(lambda u: u**2 + 1, value(LINE))], {"initial": 0.7}, "stalled"),
        ([Equation(lambda u: u - 1, value(LINE)), Equation(lambda u: u - 2, value(ENDS))], {}, "stalled"),
        ([Equation(lambda u: u**3 + u - 10, value(LINE))], {"max_iter": 2}, "max_iter"),
    ],
)
def test_a_failure_is_reported(equations, options, status):
    with pytest.warns(ConvergenceWarning, match="did not solve"):
        result = collocate(KERNEL, equations, **options).result_
    assert (result.status, result.converged) == (status, False)
    assert result.error > 1e-2


def test_bad_equations_are_refused():
    with pytest.raises(ValueError, match="one shape"):
        Equation(np.add, value(LINE), value(ENDS))
    with pytest.raises(TypeError, match="functionals"):
        Equation(np.sin, LINE)
    with pytest.raises(ValueError, match=r"returned shape \(\)"):
        collocate(KERNEL, [Equation(np.sum, value(LINE))])
