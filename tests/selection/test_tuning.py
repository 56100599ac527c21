import numpy as np
import pytest
from sklearn.metrics import make_scorer
from sklearn.model_selection import GroupKFold, TimeSeriesSplit

from wellposed import KernelClassifier, KernelRegressor
from wellposed.kernels import Gaussian, Laplacian, Polynomial
from wellposed.selection import sizes, tuning


def ridge_function(n, seed=0, d=4):
    """A smooth function of one direction, with noise of 0.1."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    return X, np.sin(X[:, :3].sum(axis=1) * 1.5) + 0.1 * rng.standard_normal(n)


X, y = ridge_function(200)
NEW, TARGETS = ridge_function(500, seed=1)


def fit(X, y, weights=None, groups=None, **parameters):
    return KernelRegressor(**{"random_state": 0, **parameters}).fit(X, y, weights, groups)


def rmse(predictions):
    return np.sqrt(np.mean((predictions - TARGETS) ** 2))


@pytest.fixture(scope="module")
def default():
    return fit(X, y)


def test_a_linear_map_is_learned_where_it_helps(default):
    assert default.kernel_.linear_map is not None
    assert rmse(default.predict(NEW)) < 0.16
    path = default.result_.path
    assert path.parameter == "penalty"
    assert default.penalty_ in path.values
    assert np.all(np.diff(path.training_error) >= -1e-12)


def test_many_rows_are_searched_in_patches_and_the_choices_refit_the_same_model():
    rows, targets = ridge_function(1500)
    model = fit(rows, targets, centers=300)
    assert rmse(model.predict(NEW)) < 0.12
    again = KernelRegressor(model.kernel_, penalty=model.penalty_, centers=model.centers_).fit(rows, targets)
    np.testing.assert_allclose(again.predict(NEW), model.predict(NEW), atol=1e-3)


@pytest.mark.parametrize("case", ["plain", "groups", "weights", "logistic"])
def test_centres_go_where_the_function_is_hard(case, monkeypatch):
    monkeypatch.setattr(tuning, "_TRIAL_CENTERS", 40)
    monkeypatch.setattr(sizes, "_CPU_CENTERS", 100)
    monkeypatch.setattr(sizes, "_SLOW_SOLVER_CENTERS", 100)
    rows = np.random.default_rng(0).uniform(-1, 1, (4000, 2))
    inside = np.hypot(*rows.T) < 0.3
    model = KernelClassifier("matern", loss="logistic" if case == "logistic" else "squared", random_state=0)
    extras = {"groups": {"groups": np.arange(3000) // 7}, "weights": {"sample_weight": 2 + rows[:3000, 0]}}
    model.fit(rows[:3000], inside[:3000], **extras.get(case, {}))
    assert model.score(rows[3000:], inside[3000:]) > 0.985
    assert np.mean(np.hypot(*model.centers_.T) < 0.5) > 1.5 * np.pi * 0.5**2 / 4


def test_nothing_is_searched_when_all_is_given(monkeypatch):
    monkeypatch.setattr(tuning, "Search", None)
    model = fit(X, y, kernel=Gaussian(2.0), penalty=1e-3, centers=20)
    assert (model.kernel_, model.penalty_, model.validation_error_) == (Gaussian(2.0), 1e-3, None)


@pytest.mark.parametrize(
    ("name", "family"), [("rbf", Gaussian), ("laplacian", Laplacian), ("polynomial", Polynomial)]
)
def test_what_is_given_is_kept(name, family):
    assert type(fit(X, y, kernel=name).kernel_) is family
    assert fit(X, y, kernel=name, penalty=0.01).penalty_ == 0.01


def test_the_seed_decides_the_model():
    first, second = (fit(X, y, centers=30, n_jobs=n_jobs) for n_jobs in (1, 2))
    np.testing.assert_allclose(first.predict(NEW), second.predict(NEW), atol=1e-8)


@pytest.mark.parametrize(("scale", "shift"), [(1, 1e4), (1e-9, 0), (1e9, 0)])
def test_predictions_follow_the_targets_units(default, scale, shift):
    predictions = fit(X, scale * y + shift).predict(NEW)
    np.testing.assert_allclose((predictions - shift) / scale, default.predict(NEW), atol=1e-6)


def test_units_offsets_and_constant_columns_change_nothing(default):
    def raw(X, constant):
        return np.column_stack([X * [1e5, 1, 1e-4, 30] + [1.7e9, 0, 500, 0], np.full(len(X), constant)])

    assert rmse(fit(raw(X, 3), y).predict(raw(NEW, 4))) == pytest.approx(rmse(default.predict(NEW)), abs=0.01)


def test_a_far_outlier_does_not_set_the_scale():
    rows = np.vstack([X, [1e12, 0, -1e12, 0]])
    assert rmse(fit(rows, np.append(y, 0)).predict(NEW)) < 0.15


def test_integer_weights_are_repeated_rows():
    weights = np.random.default_rng(0).integers(4, size=len(y))
    repeated = fit(X.repeat(weights, axis=0), y.repeat(weights)).predict(NEW)
    np.testing.assert_allclose(fit(X, y, weights).predict(NEW), repeated, atol=1e-6)
    assert rmse(repeated) < 0.2


@pytest.mark.parametrize("n", [1, 2, 3, 4, 5])
def test_too_few_rows_to_validate(n):
    mean, std = fit(X[:n], y[:n]).predict(NEW, return_std=True)
    assert np.all(abs(mean) < 5)
    assert np.isfinite(std).all()


def test_constant_targets_or_features():
    np.testing.assert_allclose(fit(X, np.full(len(y), 7.0)).predict(NEW), 7)
    np.testing.assert_allclose(fit(np.ones_like(X), y).predict(NEW), y.mean())


def test_each_output_gets_its_own_penalty_whatever_its_size():
    noise = np.random.default_rng(1).standard_normal(len(y))
    model = fit(X, np.column_stack([1e-6 * y, 1e6 * noise]), kernel=Gaussian(1.5))
    assert model.penalty_[1] > 100 * model.penalty_[0]
    alone = fit(X, 1e-6 * y, kernel=Gaussian(1.5))
    assert rmse(1e6 * model.predict(NEW)[:, 0]) == pytest.approx(rmse(1e6 * alone.predict(NEW)), rel=0.05)


@pytest.mark.parametrize("validation", ["auto", 0.3, GroupKFold(3)])
def test_groups_keep_near_copies_from_validating_each_other(validation):
    rng = np.random.default_rng(0)
    groups = np.arange(50).repeat(5)
    rows = rng.standard_normal((50, 3))[groups] + 1e-3 * rng.standard_normal((250, 3))
    targets = rng.standard_normal(50)[groups]
    assert fit(rows, targets).validation_error_ < 0.1
    assert fit(rows, targets, groups=groups, validation=validation).validation_error_ > 0.5


def test_a_time_series_is_judged_by_its_future():
    time, walk = np.arange(200.0)[:, None], np.random.default_rng(0).standard_normal(200).cumsum()
    assert (
        fit(time, walk, validation=TimeSeriesSplit(3)).validation_error_
        > 5 * fit(time, walk).validation_error_
    )


def test_the_users_rows_choose_the_penalty():
    right, wrong = (fit(X, y, kernel=Gaussian(), validation=(NEW, sign * TARGETS)) for sign in (1, -1))
    assert wrong.penalty_ > 1000 * right.penalty_
    assert right.validation_error_ == pytest.approx(rmse(right.predict(NEW)) ** 2 / y.var())


def test_a_scorer_chooses_the_penalty():
    flattest = make_scorer(lambda _, predictions: -np.ptp(predictions))
    assert np.ptp(fit(X, y, kernel=Gaussian(), scoring=flattest).predict(NEW)) < 0.1
    assert rmse(fit(X, y, scoring="neg_mean_absolute_error").predict(NEW)) < 0.2
    labels = np.where(y > 0, "up", "down")
    for scoring in ("roc_auc", "neg_log_loss", "f1_macro"):
        model = KernelClassifier(Gaussian(), scoring=scoring).fit(X, labels)
        assert model.score(NEW, np.where(TARGETS > 0, "up", "down")) > 0.75


def test_a_spent_time_budget_or_little_memory_still_gives_a_model():
    rows, targets = ridge_function(1200)
    with pytest.warns(UserWarning, match="time_budget allowed"):
        assert rmse(fit(rows, targets, time_budget=1e-6).predict(NEW)) < TARGETS.std()
    assert rmse(fit(rows, targets, max_memory=45e6).predict(NEW)) < 0.15


@pytest.mark.parametrize(
    ("name", "value"),
    [("validation", 1.5), ("validation", "x"), ("time_budget", 0), ("scoring", 3), ("calibrate_std", "yes")],
)
def test_impossible_parameters_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        fit(X, y, **{name: value})


@pytest.mark.parametrize("solver", ["auto", "cg", "chebyshev"])
def test_clusters_far_apart_get_a_length_that_suits_their_insides(solver):
    def apart(points):
        return points + 1e4 * (np.arange(len(points)) % 2)[:, None]

    assert fit(apart(X), y, solver=solver).score(apart(NEW), TARGETS) > 0.6


@pytest.mark.parametrize("seed", range(4))
def test_no_centre_is_held_out_beside_a_tiny_penalty(seed):
    options = {"penalty": 1e-11, "centers": 16, "solver": "iterated_tikhonov", "random_state": seed}
    model = fit(X[:40], y[:40], kernel=Gaussian(0.3), **options)
    assert abs(model.predict(X[:40])).max() < 3


def test_a_penalty_learned_with_the_kernel_is_on_the_path():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1200, 2))
    model = KernelRegressor(random_state=0).fit(X, np.sin(X[:, 0]) + 0.3 * rng.normal(size=1200))
    path = model.result_.path
    assert path.values[path.validation_error.argmin()] == pytest.approx(model.penalty_)
