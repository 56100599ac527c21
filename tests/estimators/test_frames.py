"""Data frames go straight into the estimators: text, categories, dates and gaps."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from wellposed import KernelClassifier, KernelRegressor, load
from wellposed.estimators.inputs import check_inputs
from wellposed.kernels import Categorical, Gaussian, Linear, Matern


def shop(n=150, seed=0):
    rng = np.random.default_rng(seed)
    town, x, hours = rng.integers(4, size=n), rng.normal(size=n), rng.integers(24 * 40, size=n)
    frame = pd.DataFrame(
        {
            "x": np.where(rng.random(n) < 0.1, np.nan, x),
            "town": np.array(["Oslo", "Lima", "Pune", None])[town],
            "open": rng.random(n) < 0.5,
            "when": pd.Timestamp("2024-03-10", tz="Europe/Paris") + pd.to_timedelta(hours, "h"),
        }
    )
    return frame, np.nan_to_num(frame.x) + 2.0 * (town % 2) + 0.1 * rng.normal(size=n)


@pytest.fixture(scope="module")
def model():
    return KernelRegressor(random_state=0).fit(*shop())


def features(model, frame):
    return check_inputs(model, frame, reset=False)


def test_every_library_gives_the_same_model_and_it_is_saved(model, tmp_path):
    frame, y = shop(seed=1)
    assert model.score(frame, y) > 0.9
    model.save(tmp_path / "shop.wp")
    others = [
        pl.from_pandas(frame),
        pl.from_pandas(frame).with_columns(pl.col("town").cast(pl.Categorical)),
        pa.Table.from_pandas(frame),
        pa.Table.from_pandas(frame.astype({"town": "category"})),
        frame.astype(object),
        frame.convert_dtypes(dtype_backend="pyarrow"),
        frame.iloc[:, ::-1].assign(extra=[[]] * len(frame), when=frame.when.dt.tz_convert("Asia/Tokyo")),
        frame.assign(when=frame.when.dt.tz_localize(None)),
    ]
    for other in others:
        np.testing.assert_array_equal(load(tmp_path / "shop.wp").predict(other), model.predict(frame))


def test_dates_follow_the_local_clock(model):
    frame, _ = shop()
    (hour, day), (weekday, week) = model.encoder_.periods.items()
    assert (day, week, model.encoder_.categorical) == (24, 7, (1,))
    np.testing.assert_array_equal(features(model, frame)[:, hour], frame.when.dt.hour)
    np.testing.assert_array_equal(features(model, frame)[:, weekday], frame.when.dt.day_of_week)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_rarer_types(library):
    columns = {
        "day": [datetime.date(1970, 1, 3), None, datetime.date(1970, 1, 5)],
        "wait": [datetime.timedelta(hours=12), None, datetime.timedelta(hours=36)],
        "at": [datetime.time(6, 30), None, datetime.time(0)],
        "flag": [True, None, False],
    }
    fitted = KernelRegressor(Gaussian(columns=[0]), penalty=1.0).fit(library(columns), [0, 1, 2])
    expected = [[2, 0.5, 6.5, 1, 0, 0, 0, 0], [3, 1, 3.25, 0.5, 1, 1, 1, 1], [4, 1.5, 0, 0, 0, 0, 0, 0]]
    np.testing.assert_array_equal(features(fitted, library(columns)), expected)


@pytest.mark.parametrize(
    "kernel", ["auto", "linear", Gaussian(2.0), Gaussian(columns=[1]) * Categorical(columns=[0])]
)
def test_renaming_levels_changes_nothing(kernel):
    rng = np.random.default_rng(0)
    level, x = rng.integers(4, size=60), rng.normal(size=60)
    frames = [
        pd.DataFrame({"code": pd.Categorical.from_codes(level, names), "x": x})
        for names in ([1, 2, 3, 4], ["90", "3", "120", "19"])
    ]
    first, second = (KernelRegressor(kernel, random_state=0).fit(X, x + level % 2).predict(X) for X in frames)
    np.testing.assert_array_equal(first, second)


def test_a_kernel_object_gets_indicators_or_refuses_by_name():
    frame, y = shop()
    frame = frame[["town", "open"]].fillna("none")
    ours = KernelRegressor(Gaussian(1.0), penalty=0.01, fit_intercept=False).fit(frame, y)
    one_hot = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    theirs = make_pipeline(one_hot, KernelRidge(alpha=1.5, kernel="rbf", gamma=0.5)).fit(frame, y)
    np.testing.assert_allclose(ours.predict(frame), theirs.predict(frame), atol=1e-6)
    for kernel in Matern([1.0, 2.0]), Linear(columns=[0]), lambda A, B: A @ B.T:
        with pytest.raises(ValueError, match="'town' holds categories"):
            KernelRegressor(kernel).fit(frame, y)


def test_the_rarest_of_very_many_levels_share_an_indicator():
    frame = pd.DataFrame({"shop": np.r_[0:1200, 201:1200].astype(str)})
    fitted = KernelRegressor(Linear(), penalty=1.0, centers=5).fit(frame, np.arange(len(frame)))
    expected = OneHotEncoder(max_categories=1000).fit_transform(frame).toarray()[:300]
    ours = features(fitted, frame[:300])
    np.testing.assert_array_equal(ours @ ours.T, expected @ expected.T)


def test_surprises_are_named(model):
    frame, _ = shop(5)
    with pytest.warns(
        UserWarning, match="5 of the values of 'town' were not seen in training, such as 'Rio'"
    ):
        assert np.isfinite(model.predict(frame.assign(town="Rio"))).all()
    with pytest.warns(UserWarning, match="filled 5 missing cells of 'when'"):
        assert np.isfinite(model.predict(frame.assign(when=None))).all()
    for bad, message in [
        (frame.drop(columns="town"), "no column 'town'"),
        (frame.assign(x=[0, 0, np.inf, 0, 0]), "infinity at row 2, column 'x'"),
        (frame.assign(x="tall"), "'x' holds a category, but held a number"),
        (frame.assign(town=[[1]] * 5), "'town' holds values such as"),
        (np.zeros((5, 4)), "must be a pandas, Polars or Arrow frame"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(bad)


def test_gaps_in_arrays():
    X = np.random.default_rng(0).normal(size=(120, 2))
    holed = np.where((np.arange(120) % 4 == 0)[:, None] & [False, True], np.nan, X)
    y = X[:, 0] + 3 * np.isnan(holed[:, 1])
    assert KernelRegressor(random_state=0).fit(holed[:80], y[:80]).score(holed[80:], y[80:]) > 0.95
    whole = KernelRegressor(random_state=0).fit(X, X.sum(axis=1))
    with pytest.warns(UserWarning, match="filled 30 missing cells of column 1"):
        predictions = whole.predict(holed)
    np.testing.assert_allclose(predictions, whole.predict(np.nan_to_num(holed, nan=np.median(X[:, 1]))))
    with pytest.raises(ValueError, match="NaN at row 0, column 1"):
        KernelRegressor(Gaussian()).fit(holed, y)


@pytest.mark.parametrize("kernel", [Gaussian(2.0), Gaussian([1.0, 9.0, 2.0, 1.0], columns=[0, 3, 2, 5])])
def test_gradients_are_by_column(kernel):
    frame, y = shop()
    fitted, frame = KernelRegressor(kernel, penalty=1e-3).fit(frame, y), frame.dropna()[:9]
    frame["when"] += pd.Timedelta("30min")
    gradients = fitted.predict_gradient(frame)
    for column, name, step, size in (0, "x", 1e-4, 1e-4), (3, "when", pd.Timedelta("1s"), 1 / 86400):
        above, below = (fitted.predict(frame.assign(**{name: frame[name] + s})) for s in (step, -step))
        np.testing.assert_allclose(gradients[:, column], (above - below) / (2 * size), atol=1e-4)
    assert gradients.shape == (9, 4)
    assert not gradients[:, 1].any()


def test_scikit_learns_tools(model):
    frame, y = shop()
    assert set(np.argsort(model.feature_importances_)[-2:]) == {0, 1}
    shuffled = permutation_importance(model, frame, y, n_repeats=1, random_state=0).importances_mean
    assert set(np.argsort(shuffled)[-2:]) == {0, 1}
    effect = partial_dependence(model, frame.dropna(), ["town"], categorical_features=["town"])
    by_town = dict(zip(effect["grid_values"][0], effect["average"][0], strict=True))
    assert by_town["Lima"] - by_town["Oslo"] == pytest.approx(2, abs=0.3)
    assert cross_val_score(make_pipeline(KernelClassifier(random_state=0)), frame, y > 1, cv=2).min() > 0.75


def test_centres_and_validation_rows_may_be_frames():
    frame, y = shop()
    given = KernelRegressor(Gaussian(), penalty=1e-3, centers=frame[:20]).fit(frame, y)
    np.testing.assert_array_equal(given.centers_, features(given, frame[:20]))
    assert KernelRegressor(validation=shop(50, 1), random_state=0).fit(frame, y).score(*shop(50, 2)) > 0.8


@pytest.mark.filterwarnings("error")
def test_a_stream_learns_new_levels():
    frame, y = shop()
    frame, late = frame[["town", "open"]], (frame.town == "Lima").to_numpy()
    options = {"kernel": Categorical(), "penalty": 1e-3}
    stream = KernelRegressor(**options).partial_fit(frame[~late], y[~late]).partial_fit(frame[late], y[late])
    np.testing.assert_allclose(stream.predict(frame), KernelRegressor(**options).fit(frame, y).predict(frame))


def test_dates_that_are_not_a_column_of_a_frame_are_refused_with_the_remedy():
    days, y = pd.date_range("2024-01-01", periods=9), np.arange(9.0)
    for X, remedy in (pd.DataFrame(index=days), "reset_index"), (days.to_numpy()[:, None], "in a data frame"):
        with pytest.raises(ValueError, match=remedy):
            KernelRegressor().fit(X, y)
