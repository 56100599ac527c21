import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from examples.integral_equations import add_noise, phillips
from tests.solvers import dense
from wellposed import diagnostics, solve
from wellposed.kernels import Gaussian
from wellposed.solvers import Chebyshev, ConjugateGradient, Direct, IteratedTikhonov, SpectralCutoff

_, A, f = phillips(32)
g, level = add_noise(A @ f, 0.01)
SIGMA = np.logspace(-5, 0, 30)


@pytest.fixture
def plots():
    pytest.importorskip("matplotlib").use("agg")
    from wellposed import plots

    yield plots
    plots.pyplot.close("all")


@pytest.mark.parametrize(
    ("solver", "options", "left"),
    [
        (Direct(), {"penalty": 0.01}, 0.01 / (SIGMA + 0.01)),
        (SpectralCutoff(), {"penalty": 0.01}, SIGMA < 0.01),
        (IteratedTikhonov(), {"penalty": 0.01, "n_iter": 3}, (0.01 / (SIGMA + 0.01)) ** 3),
        (Chebyshev(1.0), {"n_iter": 12}, dense.chebyshev(SIGMA, 12)),
    ],
)
def test_filter_factors(solver, options, left):
    assert_allclose(diagnostics.filter_factors(solver, SIGMA, **options), 1.0 - left, atol=1e-12)


def test_conjugate_gradients_have_no_filter():
    with pytest.raises(ValueError, match="depend on the data"):
        diagnostics.filter_factors(ConjugateGradient(), SIGMA)


def test_the_spectrum_of_a_matrix():
    (U, s, _), found = np.linalg.svd(A), diagnostics.spectrum(A, g)
    assert_allclose(found.singular_values, s)
    assert_allclose(found.coefficients, abs(U.T @ g), atol=1e-9)


def test_the_effective_dimension_of_a_kernel_is_the_trace_of_its_smoother():
    X = np.random.default_rng(0).standard_normal((300, 2))
    K = Gaussian()(X) / 300
    expected = [np.trace(np.linalg.solve(K + penalty * np.eye(300), K)) for penalty in (1e-2, 1e-4)]
    whole, sampled = (
        diagnostics.kernel_spectrum(Gaussian(), X, X[:, 0], max_rows=rows) for rows in (300, 200)
    )
    assert_allclose(whole.effective_dimension([1e-2, 1e-4]), expected)
    assert_allclose(sampled.effective_dimension([1e-2, 1e-4]), expected, rtol=0.15)
    assert_allclose(np.sum(whole.coefficients**2), np.mean(X[:, 0] ** 2))


def test_plots_draw_what_was_measured(plots):
    spectrum, model = diagnostics.spectrum(A, g), dense.make_case().fit("cg")
    assert_array_equal(plots.path(model).lines[1].get_ydata(), model.result_.path.validation_error)
    assert_array_equal(plots.spectrum(spectrum).lines[0].get_ydata(), spectrum.eigenvalues)
    assert_array_equal(plots.picard(spectrum).lines[1].get_ydata(), spectrum.coefficients)
    assert_allclose(plots.effective_dimension(spectrum, [1e-30]).lines[0].get_ydata(), 32)
    assert plots.filters(SIGMA, {"mine": SIGMA}).lines[0].get_label() == "mine"
    for result in (solve(A, g, noise_level=level), solve(A, g, "direct")):
        corner = plots.l_curve(result).lines[1].get_xydata()[0]
        expected = np.sqrt(np.mean((A @ result.solution - g) ** 2)), np.linalg.norm(result.solution)
        assert_allclose(corner, expected)


def test_a_missing_path_is_named(plots):
    with pytest.raises(ValueError, match="no path to draw"):
        plots.path(solve(A, g, "direct", penalty=1.0))
