import numpy as np
import pytest
from scipy import sparse

import wellposed
from wellposed import KernelRegressor
from wellposed.centers import KMeans, LeverageScores, PivotedCholesky, Uniform
from wellposed.kernels import Gaussian, Linear

SELECTORS = [Uniform, LeverageScores, PivotedCholesky, KMeans]
rng = np.random.default_rng(0)
X = rng.standard_normal((600, 2))


def fit(rows, selector, weights=None, kernel=None):
    model = KernelRegressor(kernel or Gaussian(), penalty=1e-6, centers=selector, random_state=0)
    return model.fit(rows, np.sin(rows @ np.ones(2)), weights)


@pytest.mark.parametrize("selector", SELECTORS)
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_centres_differ_although_rows_repeat(selector, kind, tmp_path):
    model = fit(kind(X[:200].repeat(3, axis=0)), selector(60))
    assert len(np.unique(sparse.csr_array(model.centers_).toarray(), axis=0)) == 60
    assert model.score(X, np.sin(X.sum(axis=1))) > 0.99
    model.save(tmp_path / "model.wp")
    assert wellposed.load(tmp_path / "model.wp").centers == selector(60)


@pytest.mark.parametrize("selector", SELECTORS)
def test_rows_of_no_weight_give_no_centres(selector):
    assert fit(X, selector(20), weights=X[:, 0] > 0).centers_[:, 0].min() > 0
    assert len(fit(X[:7].repeat(30, axis=0), selector(20)).centers_) == 7


@pytest.mark.parametrize("selector", [LeverageScores, PivotedCholesky])
def test_a_small_far_cluster_is_found(selector):
    rows = np.vstack([0.1 * X, 20 + 0.1 * X[:2]])
    assert fit(rows, selector(15)).centers_.max() > 10


def test_pivoting_stops_at_the_rank():
    assert len(fit(X, PivotedCholesky(50), kernel=Linear()).centers_) == 2


def test_k_means_gives_the_means_of_clusters():
    centers = fit(X, KMeans(1), weights=np.arange(600)).centers_
    np.testing.assert_allclose(centers[0], np.average(X, 0, np.arange(600)))
