"""The default kernel: its gradients, the kernel that it becomes, and what it learns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, sparse
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier

import wellposed
from wellposed import KernelClassifier, KernelRegressor
from wellposed.data.dataset import Dataset
from wellposed.engines.cpu import CpuEngine
from wellposed.engines.cpu.fused import FusedMatrix
from wellposed.engines.cpu.termwise import TermwiseMatrix
from wellposed.kernels import Additive, AdditiveCategorical, Gaussian, Laplacian, Matern
from wellposed.selection.criteria import marginal_likelihood
from wellposed.selection.local import LocalLeaveOneOut
from wellposed.selection.mixture.columns import Columns
from wellposed.selection.mixture.model import Mixture
from wellposed.selection.mixture.smooth import Smooth
from wellposed.selection.mixture.summands import Effects, Interactions, Trend
from wellposed.selection.patches import cells
from wellposed.selection.trials import LeaveOneOut


def table(n, seed=0):
    """A number, a skewed number, a level, an hour, a constant and a number with ties."""
    rng = np.random.default_rng(seed)
    normal = rng.standard_normal((3, n))
    levels, hours = rng.integers(4, size=n), rng.uniform(0, 24, n)
    X = np.column_stack([normal[0], np.exp(2 * normal[1]), levels, hours, np.ones(n), normal[2].round()])
    return Dataset(X, rng.standard_normal((n, 2)), rng.uniform(0.5, 2, n))


def moved_mixture(data, family):
    """A mixture of every term, whose variables are all away from zero."""
    columns = Columns(data, categorical=[2], periods={3: 24.0})
    terms = [
        Smooth(columns, 0.3, family),
        Effects(columns, 0.3),
        Interactions(columns, 0.3),
        Trend(columns, 0.1),
    ]
    terms[0].allow_map()
    mixture, rng = Mixture(terms, 0.3, (1e-8, 100)), np.random.default_rng(1)
    _, pull = mixture.differentiate(columns.batch(np.arange(10)), lambda K: (0.0, K))
    for variable in pull():
        variable.value += 0.2 * rng.standard_normal(variable.value.shape)
    return mixture, columns


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("family", [Laplacian(), Matern(nu=2.5), Gaussian()])
def test_the_descent_has_the_gradients_of_the_kernel_that_it_returns(family, compiled):
    data, rng = table(40), np.random.default_rng(2)
    mixture, columns = moved_mixture(data, family)

    def loss():
        kernel, ridge, _ = mixture.candidate(columns)
        kernel.check()
        return marginal_likelihood(kernel(data.X) + 1 + np.diag(ridge / data.weights), data.Y)[0]

    batch = columns.batch(np.arange(40), compiled)
    value, pull = mixture.differentiate(batch, lambda K: marginal_likelihood(K, data.Y))
    assert value == pytest.approx(loss(), abs=1e-3)
    for variable, gradient in pull().items():
        step = 1e-5 * rng.standard_normal(variable.value.shape)
        variable.value += step
        ahead = loss()
        variable.value -= step
        assert np.vdot(gradient, step) == pytest.approx(ahead - loss(), rel=5e-3, abs=2e-8)


def test_the_kernel_is_positive_definite_far_from_its_rows_and_every_engine_path_agrees():
    mixture, columns = moved_mixture(table(40), Matern())
    kernel, X = mixture.candidate(columns).kernel, table(300, seed=3).X * [30, 1, 1, 5, 1, -9]
    K = kernel(X)
    assert np.linalg.eigvalsh(K).min() > -1e-10
    for entries, kind in [(2**24, TermwiseMatrix), (2**40, FusedMatrix)]:
        (engine := CpuEngine(2)).expect(entries)
        assert isinstance(engine.matrix(kernel, X, X), kind)
        assert_allclose(engine.matrix(kernel, X, X).dense(), K, atol=1e-9)
        assert_allclose(engine.matrix(kernel, X[:7], X).product(K[:, :2]), K[:7] @ K[:, :2], atol=1e-7)


@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_the_general_loop_is_zero_far_away(precision):
    kernel, X = Matern(nu=2.5) + Matern() + Laplacian(p=1), np.array([[0.0], [1e4], [1e40]])
    (engine := CpuEngine(1)).expect(2**24)
    assert_allclose(engine.matrix(kernel, X, X[:1], precision).dense(), [[3], [0], [0]])


def test_additive_kernels_follow_their_formulas_and_refuse_to_be_indefinite():
    warp = [[[0, 1, 3], [0, 0.5, 1]], [[0, 1, 1], [0, 2, 2]]]
    assert Additive([2, 8], warp=warp)([[0.5, 0.0]], [[2.0, 9.0]]) == pytest.approx(1 - 0.5 / 2 - 2 / 8)
    assert AdditiveCategorical([2, 4])([[5, 1]], [[5, 3]]) == pytest.approx(0.75)
    for make in (lambda: Additive([1, 1], warp=warp), Additive, lambda: AdditiveCategorical([1, 2])):
        with pytest.raises(ValueError, match="needs"):
            make()
    with pytest.raises(ValueError, match="ascending knots"):
        Gaussian(warp=[[[1, 0], [0, 1]]])


def test_cells_divide_the_rows_into_compact_equal_parts():
    points = np.random.default_rng(0).uniform(size=(2003, 2))
    parts = list(cells(points, 100, np.random.default_rng(1)))
    assert sorted(np.concatenate(parts)) == list(range(2003))
    assert {len(part) for part in parts} == {95, 96}
    assert np.mean([points[part].var(axis=0).sum() for part in parts]) < 0.015


def test_one_patch_gives_the_exact_leave_one_out_errors():
    data, ridges = table(60), np.array([1e-4, 0.3])
    local = LocalLeaveOneOut(data, Matern(5.0), False, CpuEngine(1), np.random.default_rng(0))
    found, exact = (trials.run(2 * Matern(5.0), ridges) for trials in (local, LeaveOneOut(data, False)))
    assert_allclose(found.predictions, exact.predictions, atol=1e-7)
    assert_allclose(found.training_error, exact.training_error, rtol=1e-6)
    assert_allclose(found.variances(ridges)[0], exact.variances(ridges)[0], atol=1e-7)


def test_features_that_span_decades_are_as_good_as_their_logarithms(tmp_path):
    rng = np.random.default_rng(0)
    Z = rng.standard_normal((900, 3))
    X, y = np.exp(3 * Z), np.sin(2 * Z[:, 0]) + 0.5 * Z[:, 1] * Z[:, 2] + 0.1 * rng.standard_normal(900)
    model = KernelRegressor(random_state=0).fit(X[:400], y[:400])
    assert model.score(X[400:], y[400:]) > 0.93
    assert_allclose(model.kernel_(X, model.centers_) @ model.dual_coef_ + model.intercept_, model.predict(X))
    model.save(tmp_path / "model.wp")
    assert_allclose(wellposed.load(tmp_path / "model.wp").predict(X), model.predict(X))


def test_levels_and_steps_are_learned_whatever_the_order_of_the_levels():
    rng = np.random.default_rng(0)
    shops, effects = rng.integers(60, size=1800), rng.standard_normal(60)
    frame = pd.DataFrame(
        {"shop": shops.astype(str), "price": rng.uniform(size=1800), "idle": rng.normal(size=1800)}
    )
    y = effects[shops] + (frame["price"] > 0.5) * (1 + shops % 2)
    model = KernelRegressor(random_state=0).fit(frame[:1300], y[:1300] + 0.2 * rng.standard_normal(1300))
    assert model.score(frame[1300:], y[1300:]) > 0.97


@pytest.mark.parametrize("n_days", [200, 1500])
def test_a_trend_and_a_weekly_cycle_carry_on(n_days):
    days = np.arange(n_days + 60)
    frame = pd.DataFrame({"day": pd.date_range("2020-01-06", periods=len(days))})
    y = 0.05 * days + 2.0 * (days % 7 > 4)
    noise = 0.3 * np.random.default_rng(0).standard_normal(n_days)
    model = KernelRegressor(random_state=0).fit(frame[:n_days], y[:n_days] + noise)
    assert np.sqrt(np.mean((model.predict(frame[n_days:]) - y[n_days:]) ** 2)) < 0.4


@pytest.mark.parametrize("dated", [False, True])
def test_the_forecast_of_a_random_walk_is_less_sure_further_ahead(dated):
    days = np.arange(340)
    X = pd.DataFrame({"day": pd.date_range("2020-01-06", periods=len(days)) if dated else days})
    y = np.random.default_rng(2).standard_normal(len(days)).cumsum() + 5.0 * dated * (days % 7 > 4)
    _, std = KernelRegressor(random_state=0).fit(X[:300], y[:300]).predict(X[300:], return_std=True)
    # After h steps a walk's standard deviation is √h. The data cannot rule out that it slowly turns back.
    assert_allclose(std[[9, 39]], np.sqrt([10, 40]), rtol=0.5)


@pytest.mark.parametrize("term", [Effects, Interactions])
def test_a_time_that_carries_on_changes_only_a_constant_among_the_rows(term):
    data = table(40)
    level, carried = (
        term(columns, 1.0).kernel(columns, 1.0)
        for columns in (Columns(data, [2], {}), Columns(data, [2], {}, times=[0]))
    )
    assert np.ptp(carried(data.X) - level(data.X)) < 1e-12
    later = data.X + np.ptp(data.X, axis=0)
    assert np.linalg.eigvalsh(carried(np.vstack([data.X, later]))).min() > -1e-12


def test_sparse_rows_get_the_model_of_dense_ones():
    X = sparse.random_array((300, 6), density=0.4, random_state=0, format="csr")
    y = X.toarray() @ np.arange(6) + 3 * (X.toarray()[:, 0] > 0)
    dense, thin = (KernelRegressor(random_state=0).fit(rows[:200], y[:200]) for rows in (X.toarray(), X))
    assert_allclose(thin.predict(X), dense.predict(X.toarray()), atol=1e-3)
    assert thin.score(X[200:], y[200:]) > 0.97


def test_smooth_data_gets_one_plain_term():
    X = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    y = np.sin(3 * X[:, 0]) * np.cos(2 * X[:, 1])
    model = KernelRegressor(random_state=0).fit(X[:150], y[:150])
    assert (type(model.kernel_), model.kernel_.warp) == (Gaussian, None)
    assert abs(model.predict(X[150:]) - y[150:]).mean() < 1e-3


def test_dense_data_is_tuned_at_its_own_density():
    rng = np.random.default_rng(0)
    field = ndimage.gaussian_filter(rng.standard_normal((64, 64)), 1.5).ravel()
    X, order = np.indices((64, 64)).reshape(2, -1).T.astype(float), rng.permutation(64**2)
    model = KernelRegressor(random_state=0).fit(X[order[:2500]], field[order[:2500]])
    assert model.score(X[order[2500:]], field[order[2500:]]) > 0.995


@pytest.mark.parametrize(
    ("options", "is_rough"), [({}, True), ({"tol": 1e-4}, False), ({"penalty": 1e-4}, False)]
)
def test_only_a_problem_of_our_own_choosing_is_solved_roughly(options, is_rough):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1100, 2))
    y = np.sin(X[:, 0]) + rng.standard_normal(1100)
    model = KernelRegressor("matern", centers=200, solver="falkon", random_state=0, **options).fit(X, y)
    stated = KernelRegressor(model.kernel_, penalty=model.penalty_, centers=model.centers_, solver="direct")
    assert (model.result_.error > 1e-3) == is_rough
    assert np.std(model.predict(X) - stated.fit(X, y).predict(X)) < (0.05 if is_rough else 2e-3)


def test_noise_that_varies_is_not_taken_for_detail():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(2000, 3))
    truth = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 2
    y = truth + 0.2 * np.exp(0.7 * X[:, 0]) * rng.normal(size=2000)
    model = KernelRegressor(random_state=0).fit(X[:700], y[:700])
    assert np.sqrt(np.mean((model.predict(X[700:]) - truth[700:]) ** 2)) < 0.14


def test_few_rows_of_many_columns_do_as_well_as_their_nearest_neighbours():
    X, y = load_digits(return_X_y=True)
    rows = np.concatenate([np.flatnonzero(y == digit)[::40] for digit in range(10)])
    nearest = KNeighborsClassifier(1).fit(X[rows], y[rows]).score(X, y)
    assert KernelClassifier(random_state=0).fit(X[rows], y[rows]).score(X, y) > nearest - 0.01


def test_a_smooth_noisy_curve_is_averaged_over_more_than_a_patch():
    rng = np.random.default_rng(2)
    x = rng.random((2500, 1))
    y = np.sin(6 * x[:, 0]) + (0.05 + x[:, 0] ** 2) * rng.normal(size=2500)
    model = KernelRegressor(random_state=0).fit(x, y)
    assert np.sqrt(np.mean((model.predict(x) - np.sin(6 * x[:, 0])) ** 2)) < 0.04
