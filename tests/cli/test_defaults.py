"""Extreme cells, notes and baselines."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import RidgeCV

from wellposed import load
from wellposed.tables.extremes import extreme_values

LINEAR = ["--kernel", "linear", "-o", "m.wp"]


@pytest.fixture
def frame():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"a": rng.uniform(500, 3000, 120), "b": rng.normal(size=120)})
    return frame.assign(y=frame.a / 700 + frame.b + 0.05 * rng.normal(size=120))


def fit(run, frame, *flags):
    frame.to_csv("t.csv", index=False)
    return run("fit", "t.csv", "-t", "y", *flags)


@pytest.mark.parametrize(
    ("kernel", "column", "cell"),
    [
        ("auto", "a", -9999),
        ("gaussian", "b", 1e20),
        ("laplacian", "a", 999_999_999),
        ("matern", "b", 1e300),
        ("polynomial", "b", -9999),
        ("linear", "y", -9999),
    ],
)
def test_one_extreme_cell_gives_the_fit_without_its_row(run, frame, kernel, column, cell):
    clean = frame.drop(index=7)
    fit(run, clean, "--kernel", kernel, "-o", "clean.wp")
    frame.loc[7, column] = cell
    assert "extreme" in fit(run, frame, "--kernel", kernel, "-o", "m.wp").err
    predicted = load("m.wp").predict(frame)
    assert np.isfinite(predicted).all()
    np.testing.assert_allclose(np.delete(predicted, 7), load("clean.wp").predict(clean), atol=1e-6)


@pytest.mark.parametrize("cell", [-9999, 1e20])
def test_a_linear_fit_of_arrays_is_ridge_without_that_row(run, frame, cell):
    X, y = frame[["a", "b"]].to_numpy() / [700, 1], frame.y.to_numpy()
    X[7, 1] = cell
    np.savez("t.npz", X=X, y=y)
    run("fit", "t.npz", *LINEAR)
    X, y = np.delete(X, 7, axis=0), np.delete(y, 7)
    np.testing.assert_allclose(load("m.wp").predict(X), RidgeCV().fit(X, y).predict(X), atol=0.02)


def test_a_repeated_extreme_value_is_a_missing_cell(run, frame):
    gaps = frame.assign(b=frame.b.mask(frame.index % 8 == 0))
    fit(run, gaps, *LINEAR)
    expected = load("m.wp").predict(gaps)
    fit(run, gaps.fillna(-9999), *LINEAR)
    np.testing.assert_allclose(load("m.wp").predict(gaps.fillna(-9999)), expected)


def test_an_extreme_cell_leaves_dates_as_dates(run, frame):
    frame["day"] = pd.date_range("2024-01-01", periods=120).strftime("%Y%m%d")
    frame.loc[5, "day"] = "-9999"
    assert json.loads(fit(run, frame, *LINEAR, "--json").out)["columns"]["day"] == "date"


def test_rare_flags_and_doses_are_not_extreme():
    for values in [0] * 99 + [1], [1, 10, 100, 1000] * 9, 1.5 ** np.arange(40), [0] * 90 + [*range(50, 60)]:
        assert extreme_values(np.array(values, float)) == []
    assert extreme_values(np.array([0, 1] * 9 + [-99, 1e9, 1e20])) == [-99, 1e9, 1e20]
    assert extreme_values(np.r_[-9999, 0:9000:100.0]) == [-9999]


def test_a_loaded_model_warns_as_the_command_notes(run, frame):
    fit(run, frame.assign(soil=["clay", "sand"] * 60), *LINEAR)
    with pytest.warns(UserWarning, match="the data frame") as caught:
        load("m.wp").predict(pd.DataFrame({"a": [900, np.nan], "b": [0, 1], "soil": ["clay", "peat"]}))
    assert "filled 1 missing cell of 'a'" in str(caught[0].message)
    assert "such as 'peat'" in str(caught[1].message)


def test_the_baseline_is_the_training_mean(run, frame):
    y = frame.y + np.arange(120)
    scores = json.loads(fit(run, frame.assign(y=y), *LINEAR, "--ordered", "--json").out)["held_out"]
    assert scores["baseline_rmse"] == pytest.approx(np.sqrt(np.mean((y[96:] - y[:96].mean()) ** 2)))
    frame.to_csv("new.csv", index=False)
    scores = json.loads(run("evaluate", "m.wp", "new.csv", "--json").out)
    assert scores["baseline_mae"] == pytest.approx(np.mean(np.abs(frame.y - y.mean())))


def test_the_baseline_is_the_training_majority(run, frame):
    y = ["wet"] * 72 + ["dry"] * 42 + ["wet"] * 6
    scores = json.loads(fit(run, frame.assign(y=y), *LINEAR, "--ordered", "--json").out)["held_out"]
    assert scores["baseline_accuracy"] == 0.25
    assert scores["baseline_log_loss"] == pytest.approx(-0.75 * np.log(0.25) - 0.25 * np.log(0.75))


@pytest.mark.parametrize(("cell", "rows"), [(250, 120), (1e9, 119)])
@pytest.mark.parametrize("width", [5, 200])
def test_a_rare_feature_is_judged_with_the_others(run, cell, rows, width):
    X = np.zeros((120, width))
    X[:, :3], X[:2, -1] = np.random.default_rng(0).integers(256, size=(120, 3)), [3, cell]
    dump_svmlight_file(X, X[:, 0] + 0.5, "t")
    assert json.loads(run("fit", "t", *LINEAR, "--json", "--penalty", 1e-3).out)["rows"] == rows
