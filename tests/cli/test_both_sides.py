"""One model serves Python and the command, whichever fitted it."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import GridSearchCV, cross_val_score

from wellposed import KernelRegressor, load


@pytest.fixture
def shop():
    rng = np.random.default_rng(0)
    town, x = rng.integers(3, size=120), rng.normal(size=120)
    start = pd.Timestamp("2024-03-25", tz="Europe/Paris")
    frame = pd.DataFrame(
        {
            "x": np.where(rng.random(120) < 0.1, np.nan, x),
            "town": np.array(["Oslo", "NA", "Pune"])[town],
            "open": rng.random(120) < 0.5,
            "when": start + pd.to_timedelta(rng.integers(400, size=120), "h"),
        }
    )
    y = np.nan_to_num(frame.x) + 2.0 * (town == 2) + 0.1 * rng.normal(size=120)
    frame.assign(y=y).to_csv("t.csv", index=False)
    return frame, y


@pytest.mark.parametrize("kernel", ["auto", "linear"])
def test_a_model_from_python_reads_files(run, shop, kernel):
    frame, y = shop
    (model := KernelRegressor(kernel, random_state=0).fit(frame, y)).save("m.wp")
    frame.to_parquet("t.parquet")
    for file in "t.csv", "t.parquet":
        result = run("predict", "m.wp", file)
        np.testing.assert_allclose(np.array(result.rows[1:], float)[:, 0], model.predict(frame), atol=1e-6)
        assert not result.err
    assert json.loads(run("info", "m.wp", "--json").out)["columns"]["when"] == "date"


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_model_from_the_command_works_with_scikit_learn(run, shop):
    frame, y = shop
    run("fit", "t.csv", "-t", "y", "-o", "m.wp")
    model, frame = pickle.loads(pickle.dumps(load("m.wp"))), frame.replace("NA", None)
    for same in model.estimator.predict(frame), model.estimator.predict(model.transform(frame)):
        np.testing.assert_allclose(same, model.predict("t.csv"), atol=1e-6)
    assert set(model.feature_names_in_[np.argsort(model.feature_importances_)[-2:]]) == {"x", "town"}
    shuffled = permutation_importance(model, frame, y, n_repeats=1, random_state=0).importances_mean
    assert set(np.argsort(shuffled)[-2:]) == {0, 1}
    effect = partial_dependence(model, frame.dropna(), ["town"], categorical_features=["town"])
    assert np.diff(effect["average"][0]) == pytest.approx(2, abs=0.3)
    assert cross_val_score(model, frame.astype({"when": str}), y, cv=2).min() > 0.8
    assert not hasattr(model, "predict_proba")


def test_a_classifier_from_the_command_can_be_tuned(run, shop):
    frame, y = shop
    frame.assign(y=y > 1).to_csv("t.csv", index=False)
    run("fit", "t.csv", "-t", "y", "-o", "m.wp", "--kernel", "linear")
    search = GridSearchCV(load("m.wp"), {"penalty": [1e-3, 1e3]}, scoring="neg_log_loss", cv=2)
    assert search.fit(frame, y > 1).best_params_ == {"penalty": 1e-3}
    assert search.best_estimator_.score("t.csv", y > 1) > 0.85


def test_a_real_extreme_keeps_its_value(run):
    x = np.r_[np.linspace(0, 1, 59), 40]
    pd.DataFrame({"x": x, "y": 3 * x + 0.5}).to_csv("t.csv", index=False)
    run("fit", "t.csv", "-t", "y", "-o", "m.wp", "--kernel", "linear")
    np.testing.assert_allclose(load("m.wp").predict(pd.DataFrame({"x": [20, 40]})), [60.5, 120.5], rtol=0.01)
