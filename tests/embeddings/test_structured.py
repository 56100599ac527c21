import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from scipy.spatial.distance import cdist
from sklearn.metrics import f1_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from wellposed import StructuredPredictor, load
from wellposed.kernels import Gaussian
from wellposed.outputs import table
from wellposed.outputs.rankings import Kendall

rng = np.random.default_rng(0)
ROWS = rng.standard_normal((260, 3))
SCORES = ROWS @ rng.standard_normal((3, 5)) + 0.5 * rng.standard_normal((260, 5))
X, NEW, SETS, RANKS = ROWS[:200], ROWS[200:], (SCORES > 0.5).astype(int), stats.rankdata(SCORES, axis=1)
ALL_SETS = np.array(list(itertools.product([0, 1], repeat=5)))
STATED = {"kernel": Gaussian(1.5), "penalty": 1e-3, "fit_intercept": False}
ALPHA = np.linalg.solve(Gaussian(1.5)(X) + 0.2 * np.eye(200), Gaussian(1.5)(X, NEW))


def lopsided(A, B):
    return cdist(A, B, lambda a, b: np.sqrt(np.sum(3 * (b > a) + (a > b))))


def one_minus_f1(a, b):
    return np.sum(a != b) / max(1, a.sum() + b.sum())


@pytest.mark.parametrize(
    ("loss", "metric"),
    [("f1", one_minus_f1), ("hamming", "hamming"), ("jaccard", "jaccard"), (lopsided, None)],
)
def test_predictions_have_the_least_estimated_risk(loss, metric):
    def risks(candidates):
        return (cdist(candidates, SETS[:200], metric) if metric else loss(candidates, SETS[:200])) @ ALPHA

    model = StructuredPredictor(loss, **STATED).fit(X, SETS[:200])
    usual = ALL_SETS if loss in ("f1", "hamming") else np.unique(SETS[:200], axis=0)
    for given, candidates in [(None, usual), (ALL_SETS[::3], ALL_SETS[::3])]:
        chosen = risks(model.predict(NEW, given)).diagonal()
        np.testing.assert_allclose(chosen, risks(candidates).min(axis=0), atol=1e-4)


def test_rankings_are_nearly_always_the_best_of_all_orders():
    orders = 1 + np.array(list(itertools.permutations(range(5))))
    model = StructuredPredictor(**STATED).fit(X, RANKS[:200])
    signs = [
        np.sign(part[:, :, None] - part[:, None]).reshape(len(part), -1) for part in (orders, RANKS[:200])
    ]
    best = orders[np.argmax(signs[0] @ signs[1].T @ ALPHA, axis=0)]
    np.testing.assert_array_equal(model.predict(NEW, orders), best)
    assert np.mean(np.all(model.predict(NEW) == best, axis=1)) > 0.95
    tau = np.mean([stats.kendalltau(*pair)[0] for pair in zip(model.predict(NEW), RANKS[200:], strict=True)])
    assert model.score(NEW, RANKS[200:]) == pytest.approx((tau - 1) / 2)


def test_no_single_move_improves_a_decoded_ranking():
    code, values = Kendall(7, 0), np.random.default_rng(1).standard_normal((20, 21))
    for ranks, row in zip(code.decode(values), values, strict=True):
        order = np.argsort(ranks)
        moved = [np.insert(np.delete(order, i), j, order[i]) for i in range(7) for j in range(7)]
        assert code.weights(ranks[None])[0] @ row <= np.min(code.weights(np.argsort(moved)) @ row) + 1e-12


def test_a_tuned_model_of_a_table_is_saved(tmp_path):
    frame = pd.DataFrame({"a": ROWS[:, 0], "b": ROWS[:, 1], "c": np.where(ROWS[:, 2] > 0, "up", "down")})
    model = StructuredPredictor(random_state=0).fit(frame[:200], sparse.csr_array(SETS[:200]))
    f1 = f1_score(SETS[200:], predictions := model.predict(frame[200:]), average="samples", zero_division=1)
    assert model.score(frame[200:], SETS[200:]) == pytest.approx(f1 - 1)
    assert f1 > 0.65
    model.save(tmp_path / "model.wp")
    np.testing.assert_array_equal(load(tmp_path / "model.wp").predict(frame[200:]), predictions)


def test_sparse_and_dask_rows_agree():
    dask_array = pytest.importorskip("dask.array")
    expected = StructuredPredictor(**STATED).fit(X, SETS[:200]).predict(NEW)
    for convert in (sparse.csr_array, dask_array.asarray):
        model = StructuredPredictor(**STATED).fit(convert(X), SETS[:200])
        np.testing.assert_array_equal(model.predict(convert(NEW)), expected)


def test_outputs_may_be_any_objects(tmp_path):
    def differences(A, B):
        return [[len(set(a) ^ set(b)) for b in B] for a in A]

    lists = [np.flatnonzero(row).tolist() for row in SETS[:200]]
    model = StructuredPredictor(differences, **STATED).fit(X, lists)
    expected = StructuredPredictor("hamming", **STATED).fit(X, SETS[:200]).predict(NEW, SETS[:200])
    assert list(model.predict(NEW)) == [np.flatnonzero(row).tolist() for row in expected]
    assert set(map(tuple, model.predict(NEW, [[0], [1]]))) == {(0,), (1,)}
    with pytest.raises(TypeError, match="is code"):
        model.save(tmp_path / "model.wp")


def test_very_many_outputs_are_stood_for_by_some(monkeypatch):
    monkeypatch.setattr(table, "_MOST_EXACT", 100)
    monkeypatch.setattr(table, "_DRAWN", 80)
    model = StructuredPredictor("squared", **STATED).fit(X, SCORES[:200, 0])
    grid = np.linspace(-8, 8, 1601)
    np.testing.assert_allclose(model.predict(NEW, grid), SCORES[:200, 0] @ ALPHA / ALPHA.sum(0), atol=0.006)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="MultiLabelBinarizer"):
        StructuredPredictor("f1").fit(X, RANKS[:200])
    with pytest.raises(ValueError, match="needs rows of ranks"):
        StructuredPredictor("kendall").fit(X, RANKS[:200, 0])
    with pytest.raises(ValueError, match="must give the loss of each candidate"):
        StructuredPredictor(lambda A, B: np.abs(A - B)).fit(X, RANKS[:200, 0])
    with pytest.raises(MemoryError, match="4,950 coordinates of 200 outputs"):
        StructuredPredictor(max_memory="10MB").fit(X, rng.random((200, 100)).argsort(axis=1))
    with pytest.raises(ValueError, match="loss must be"):
        StructuredPredictor("f2").fit(X, SETS[:200])
    with pytest.raises(ValueError, match=r"candidates has shape \(32, 4\)"):
        StructuredPredictor(**STATED).fit(X, SETS[:200]).predict(NEW, ALL_SETS[:, :4])


@parametrize_with_checks([StructuredPredictor(kernel=Gaussian(), penalty=1e-3)])
def test_scikit_learns_contract(estimator, check):
    check(estimator)
