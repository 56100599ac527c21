import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import make_circles, make_swiss_roll

from wellposed import SpectralEmbedding
from wellposed.kernels import Gaussian, Laplacian, Matern, Polynomial

X = np.random.default_rng(0).standard_normal((20_000, 2))


@pytest.mark.parametrize("kernel", ["auto", Polynomial(3), Gaussian([1.5, 2.5])], ids=repr)
def test_a_gaussian_has_hermites_eigenvalues(kernel):
    model = SpectralEmbedding(5, kernel=kernel, centers=100, random_state=0).fit(X)
    np.testing.assert_allclose(model.eigenvalues_, [1, 1, 2, 2, 2], rtol=0.06)


@pytest.mark.parametrize(
    "kernel",
    [
        3.0 * Matern([1.0, 2.0, 3.0], nu=2.5),
        Laplacian(2.0, columns=[0, 2]),
        Gaussian(linear_map=[[1, 0.5], [0, 1], [0.3, 0]]),
        Polynomial(2, length_scale=[1.0, 2.0, 3.0]),
    ],
    ids=repr,
)
def test_the_eigenvalues_are_the_mean_squared_gradients(kernel):
    rows, step = np.random.default_rng(1).standard_normal((300, 3)), 1e-5
    model = SpectralEmbedding(3, kernel=kernel, centers=rows[:30] + 0.1, random_state=0).fit(rows)
    values = model.transform(rows)
    slopes = [(model.transform(rows + h) - model.transform(rows - h)) / (2 * step) for h in step * np.eye(3)]
    np.testing.assert_allclose(values.T @ values / 300, np.eye(3), atol=1e-7)
    np.testing.assert_allclose(sum(s.T @ s for s in slopes) / 300, np.diag(model.eigenvalues_), atol=1e-5)


@pytest.mark.parametrize("noise", [0.0, 0.1])
def test_the_default_scale_unrolls_a_surface_for_new_rows(noise):
    rows, along = make_swiss_roll(1500, noise=noise, random_state=0)
    model = SpectralEmbedding(random_state=0).fit(rows[:1200])
    assert abs(stats.spearmanr(model.transform(rows[1200:])[:, 0], along[1200:])[0]) > 0.99


def test_the_default_scale_parts_two_rings():
    rows, ring = make_circles(500, noise=0.04, factor=0.5, random_state=0)
    assert abs(np.corrcoef(SpectralEmbedding(1, random_state=0).fit_transform(rows)[:, 0], ring)[0, 1]) > 0.98


def test_components_beyond_the_rank_are_zero():
    model = SpectralEmbedding(3, kernel="linear", random_state=0).fit(X[:500] * [1, 2])
    np.testing.assert_allclose(model.eigenvalues_, [0.25, 1, np.inf], rtol=0.15)
    assert not model.transform(X[:9])[:, 2].any()


def test_a_sum_of_kernels_is_refused():
    with pytest.raises(ValueError, match="needs one Gaussian"):
        SpectralEmbedding(kernel=Gaussian() + Matern()).fit(X[:50])
