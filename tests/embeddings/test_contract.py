"""What every estimator without a target promises: scikit-learn's checks, all kinds of input, and files."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

from wellposed import KernelFeatures, KernelPCA, Sketch, SpectralEmbedding, load
from wellposed.kernels import Gaussian

EMBEDDINGS = [
    KernelFeatures(n_components=20, random_state=0),
    KernelFeatures(n_components=21, method="random", random_state=0),
    KernelPCA(random_state=0),
    KernelPCA(centers=15, random_state=0),
    SpectralEmbedding(centers=15, random_state=0),
]
each_embedding = pytest.mark.parametrize("model", EMBEDDINGS, ids=repr)
X = np.random.default_rng(0).standard_normal((90, 3))


def gram(model, X):
    features = np.asarray(clone(model).fit(X).transform(X))
    return features @ features.T


@parametrize_with_checks([*EMBEDDINGS, Sketch()])
def test_scikit_learns_contract(estimator, check):
    check(estimator)


@each_embedding
def test_sources_of_rows_agree(model, tmp_path):
    dask_array, h5py = pytest.importorskip("dask.array"), pytest.importorskip("h5py")
    expected = gram(model, X)
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        for rows in (pd.DataFrame(X), file.create_dataset("X", data=X), dask_array.from_array(X, (40, 3))):
            np.testing.assert_allclose(gram(model, rows), expected, atol=1e-5)
    if getattr(model, "method", None) != "random":  # Its error depends on where the origin is.
        np.testing.assert_allclose(gram(model, sparse.csr_array(X)), expected, atol=1e-5)


@each_embedding
def test_units_and_offsets_do_not_matter(model):
    expected = gram(model, X)
    for scale in (1e-9, 1e9):
        np.testing.assert_allclose(gram(model, scale * (X + 1e6)), expected, atol=1e-5)
    np.testing.assert_allclose(gram(model, X * [1, 1e3, 1e9]), gram(model, X * [1e4, 1, 1]), atol=1e-5)


@each_embedding
def test_degenerate_rows_give_finite_coordinates(model):
    stray = np.vstack([X, [1e20, 0, 0]])
    for rows in (X[:1], np.ones((30, 2)), np.repeat(X[:2], 20, axis=0), stray):
        assert np.isfinite(clone(model).fit_transform(rows)).all()


@each_embedding
def test_a_table_is_saved_and_loaded(model, tmp_path):
    table = pd.DataFrame({"size": X[:, 0], "colour": np.where(X[:, 1] > 0, "red", "blue")})
    table.loc[3, "size"] = np.nan
    model = clone(model).fit(table)
    model.save(tmp_path / "model.wp")
    np.testing.assert_array_equal(load(tmp_path / "model.wp").transform(table), model.transform(table))
    assert not np.allclose(model.transform(table.assign(colour="red")), model.transform(table))


@each_embedding
def test_bad_input_is_named_and_leaves_the_model(model):
    model = clone(model).fit(X)
    before, infinite = model.transform(X), X.copy()
    infinite[7, 2] = np.inf
    with pytest.raises(ValueError, match="infinity at row 7, column 2"):
        model.fit(infinite)
    with pytest.raises(ValueError, match="n_components must be a whole number"):
        clone(model).set_params(n_components=0).fit(X)
    with pytest.raises(ValueError, match="precomputed kernel is only for"):
        clone(model).set_params(kernel="precomputed").fit(X)
    np.testing.assert_array_equal(model.transform(X), before)


def test_too_many_centres_are_refused_with_a_count_that_fits():
    rows = np.random.default_rng(0).standard_normal((3000, 2))
    with pytest.raises(MemoryError, match=r"3,000 centres need .* Use \d+ or fewer"):
        KernelPCA(kernel=Gaussian(), centers=3000, max_memory="10MB").fit(rows)
