import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_moons

from wellposed import KernelClassifier, KernelRegressor, load
from wellposed.kernels import Gaussian
from wellposed.selection.blending import deal_folds

X, y = make_moons(800, noise=0.06, random_state=0)
NEW, NEW_LABELS = make_moons(300, noise=0.06, random_state=1)
# The inner tips, each of which lies nearer to much of the other moon than to its own far end.
TIPS = [np.argmax(X[:, 0] - 9 * y), np.argmin(X[:, 0] - 9 * y)]


@pytest.mark.parametrize("options", [{}, {"loss": "logistic"}, {"kernel": Gaussian(0.3)}], ids=str)
def test_one_label_reaches_its_whole_cluster(options, tmp_path):
    model = KernelClassifier(random_state=0, **options).fit(X[TIPS], y[TIPS], unlabeled=X)
    assert model.score(NEW, NEW_LABELS) > 0.97
    scores = model.kernel_(NEW, model.centers_) @ model.dual_coef_ + model.intercept_
    np.testing.assert_allclose(model.decision_function(NEW), scores, atol=1e-6)
    assert model.kernel_ == options.get("kernel", model.kernel_)
    model.save(tmp_path / "model.wp")
    np.testing.assert_array_equal(load(tmp_path / "model.wp").predict_proba(NEW), model.predict_proba(NEW))


def test_sparse_and_dask_rows_serve_too():
    dask_array = pytest.importorskip("dask.array")
    for labeled, others in [
        (sparse.csr_array(X[TIPS]), sparse.csr_array(X)),
        (X[TIPS], dask_array.asarray(X)),
    ]:
        model = KernelClassifier(random_state=0).fit(labeled, y[TIPS], unlabeled=others)
        assert model.score(NEW, NEW_LABELS) > 0.97


def test_a_table_learns_the_levels_that_only_unlabelled_rows_have():
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "site": np.where(X[:, 1] > 0.8, "top", "low")})
    model = KernelClassifier(random_state=0).fit(table.iloc[TIPS], y[TIPS], unlabeled=table)
    assert set(model.encoder_.columns[2].levels) == {"top", "low"}
    assert model.score(table[table["site"] == "low"].query("b < 0"), y[X[:, 1] < 0]) > 0.9


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_regression_follows_the_clusters(loss):
    noise = 0.2 * np.random.default_rng(0).standard_normal(1100)
    target, truth = 3 * y + noise[:800], 3 * NEW_LABELS + noise[800:]
    alone = KernelRegressor(loss=loss, random_state=0).fit(X[:16], target[:16])
    model = KernelRegressor(loss=loss, random_state=0).fit(X[:16], target[:16], unlabeled=X[16:])
    mean, std = model.predict(NEW, return_std=True)
    assert np.std(mean - truth) < 0.7 * np.std(alone.predict(NEW) - truth)
    assert 0.25 < np.std((mean - truth) / std) < 2


def test_groups_weights_and_a_named_kernel_are_respected():
    weights, groups = np.r_[0, np.ones(15)], np.arange(16) // 2
    model = KernelClassifier("gaussian", penalty=1e-3, random_state=0)
    model.fit(X[:16], np.r_[1 - y[0], y[1:16]], weights, groups, unlabeled=X)
    assert model.score(NEW, NEW_LABELS) > 0.95
    assert {type(leaf).__name__ for leaf in model.kernel_.leaves} <= {"Gaussian", "Constant"}


def test_rows_that_say_nothing_leave_the_model_as_it_was():
    rows = np.random.default_rng(0).standard_normal((900, 10))
    labels = rows[:100, 0] > 0
    model = KernelClassifier(random_state=0).fit(rows[:100], labels, unlabeled=rows[100:])
    assert model.graph_share_ == 0
    alone = KernelClassifier(random_state=0).fit(rows[:100], labels)
    np.testing.assert_array_equal(model.decision_function(rows), alone.decision_function(rows))


@pytest.mark.parametrize("others", [X[:0], X[:1], np.ones((40, 2)), np.vstack([X[:50], [1e20, 0]])], ids=len)
def test_degenerate_unlabelled_rows_give_a_finite_model(others):
    model = KernelClassifier(random_state=0).fit(X[TIPS], y[TIPS], unlabeled=others)
    assert np.isfinite(model.decision_function(NEW)).all()


def test_bad_unlabelled_rows_are_named():
    with pytest.raises(ValueError, match=r"In unlabeled.* has 3 features"):
        KernelClassifier().fit(X, y, unlabeled=np.ones((5, 3)))
    with pytest.raises(ValueError, match=r"In unlabeled.* infinity at row 0, column 1"):
        KernelRegressor().fit(X, y, unlabeled=[[0, np.inf]])
    with pytest.raises(ValueError, match="cannot be precomputed"):
        KernelRegressor("precomputed").fit(np.eye(4), y[:4], unlabeled=np.eye(4))


def test_folds_keep_groups_whole_and_leave_every_class_a_row():
    rng, classes, groups = np.random.default_rng(0), np.r_[np.arange(59) % 3, 3], np.arange(60) // 4
    assert sorted(np.concatenate(deal_folds(60, classes, None, rng))) == list(range(59))
    for fold in deal_folds(60, None, groups, rng):
        assert np.isin(groups, groups[fold]).sum() == len(fold)


def test_no_unlabelled_rows_have_no_share():
    assert KernelClassifier().fit(X[TIPS], y[TIPS], unlabeled=X[:0]).graph_share_ == 0
