import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from wellposed import KernelPCA, KernelRegressor, Sketch, load, mmd_test
from wellposed.estimators.two_sample import chi_square_tail
from wellposed.kernels import Gaussian

rng = np.random.default_rng(0)
X = rng.standard_normal((6000, 3))
y = np.sin(X[:, 0]) * X[:, 1] + 100 + 0.1 * rng.standard_normal(6000)
KERNEL, CENTERS = Gaussian(1.5), X[:60]


def shards(weights=None):
    parts = np.array_split(np.argsort(X[:, 0]), 3)
    return [
        Sketch(KERNEL, CENTERS).update(X[p], y[p], None if weights is None else weights[p]) for p in parts
    ]


def test_added_sketches_give_the_fit_to_all_rows(tmp_path):
    weights = np.random.default_rng(1).integers(0, 4, len(y))
    first, second, third = shards(weights)
    second.save(tmp_path / "sketch.wp")
    model = sum([first, load(tmp_path / "sketch.wp"), third]).regressor(penalty=1e-6)
    whole = KernelRegressor(KERNEL, penalty=1e-6, centers=CENTERS, solver="direct").fit(X, y, weights)
    np.testing.assert_allclose(model.predict(X), whole.predict(X), atol=1e-7)
    model.save(tmp_path / "model.wp")
    assert load(tmp_path / "model.wp").partial_fit(X[:50], y[:50]).score(X, y) > 0.9
    assert first.n_rows_ == 2000


def test_an_automatic_sketch_of_sorted_rows_predicts_well():
    sketch = Sketch(centers=150, random_state=0)
    for rows in np.array_split(np.argsort(X[:, 0]), 12):
        seen = sketch.update(X[rows], y[rows]).n_rows_
    assert seen == len(X)
    assert np.std(sketch.regressor().predict(X) - y) < 0.11


def test_a_sketch_gives_principal_components():
    model, whole = sum(shards()).pca(3), KernelPCA(3, kernel=KERNEL, centers=CENTERS).fit(X)
    np.testing.assert_allclose(model.transform(X), whole.transform(X), atol=1e-8)
    np.testing.assert_allclose(model.partial_fit(X).eigenvalues_, 2 * whole.eigenvalues_)


def test_sketches_that_kept_different_copies_of_a_centre_add():
    centers = np.vstack([CENTERS, CENTERS[:1]])
    usual, other = (Sketch(KERNEL, centers).update(X[:500], y[:500]) for _ in range(2))
    moved = Sketch(KERNEL, centers[1:]).update(X[500:], y[500:]).running_
    moved.centers, moved.summary.kept = centers, np.arange(1, 61)
    other.running_ = moved
    expected = sum(shards()).regressor(1e-5).predict(X)
    np.testing.assert_allclose((usual + other).regressor(1e-5).predict(X), expected, atol=1e-7)


def test_unlike_sketches_refuse_to_add():
    sketch = Sketch(KERNEL, CENTERS).update(X[:99], y[:99])
    with pytest.raises(ValueError, match="different kernels"):
        sketch + Sketch(Gaussian(2.0), CENTERS).update(X[:99], y[:99])
    with pytest.raises(ValueError, match="different centres"):
        sketch + Sketch(KERNEL, CENTERS + 1).update(X[:99], y[:99])
    with pytest.raises(ValueError, match="have no y, but the others y with 1 outputs"):
        sketch + sketch.empty().update(X[:99])
    with pytest.raises(ValueError, match="no targets"):
        Sketch().update(X[:99]).regressor()


def test_tables_add_only_if_their_levels_are_numbered_alike():
    table, target = pd.DataFrame({"x": X[:200, 0], "kind": ["a", "b"] * 100}), np.tile([0.0, 1.0], 100)
    first = Sketch(centers=40, random_state=0).update(table[:99], target[:99])
    total = first + first.empty().update(table[99:], target[99:])
    np.testing.assert_allclose(total.regressor(1e-7).predict(table), target, atol=0.02)
    with pytest.raises(ValueError, match="different columns"):
        first + Sketch(centers=40).update(table[99:], target[99:])


def test_weighted_points_stand_for_the_rows_better_than_random_ones():
    def discrepancy(points, weights):
        signed = np.append(weights, np.full(len(X), -1 / len(X)))
        both = np.vstack([points, X])
        return np.sqrt(
            sum(signed[s] @ KERNEL(both[s], both) @ signed for s in np.array_split(range(len(both)), 9))
        )

    points, weights = sum(shards()).quadrature(64)
    assert len(points) <= 64
    assert weights.min() > 0
    assert weights.sum() == pytest.approx(1)
    # The mean square for m random points is (1 − E k) / m.
    assert discrepancy(points, weights) < 0.2 * np.sqrt((1 - KERNEL(X[:500]).mean()) / 64)


@pytest.mark.parametrize(("n_first", "n_second"), [(10, 30), (1000, 1300)])
def test_pvalues_are_uniform_when_nothing_differs(n_first, n_second):
    draw = np.random.default_rng(2).exponential
    pvalues = [
        mmd_test(draw(size=(n_first, 2)), draw(size=(n_second, 2)), centers=20, random_state=seed).pvalue
        for seed in range(100)
    ]
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01


@pytest.mark.parametrize("n_rows", [150, 1200])
def test_a_change_of_spread_is_found_and_measured(n_rows):
    A, B = X[:n_rows], 1.5 * X[-n_rows:]
    result = mmd_test(A, sparse.csr_array(B), KERNEL, random_state=0)
    exact = np.sqrt(KERNEL(A).mean() + KERNEL(B).mean() - 2 * KERNEL(A, B).mean())
    assert result.statistic == pytest.approx(exact, rel=1e-3)
    assert result.pvalue <= 0.001
    assert mmd_test(A, A).pvalue > 0.99
    assert mmd_test(0 * A, 0 * B).pvalue > 0.99


def test_a_level_that_only_the_second_table_has_counts():
    first, second = pd.DataFrame({"kind": ["a"] * 40}), pd.DataFrame({"kind": ["a", "b"] * 20})
    assert mmd_test(first, second, random_state=0).pvalue < 0.01


@pytest.mark.parametrize("value", [0.5, 4.0, 9.5, 60.0])
def test_the_saddlepoint_tail_is_near_the_chi_square(value):
    assert chi_square_tail(np.full(4, 3.0), 3 * value) == pytest.approx(stats.chi2.sf(value, 4), rel=0.03)


def test_a_second_sample_of_another_width_is_named():
    with pytest.raises(ValueError, match="In B, which must be like A"):
        mmd_test(X[:20], X[:20, :2])
