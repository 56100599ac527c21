"""Columns become the right features, in the same way at fit and at predict time."""

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import StandardScaler

from wellposed import KernelRegressor
from wellposed.cli.columns import choose_columns
from wellposed.cli.target import read_target
from wellposed.tables.cells import learn_features
from wellposed.tables.model import TableModel
from wellposed.tables.readers import read
from wellposed.tables.workspace import Workspace


@pytest.fixture
def table():
    with Workspace(10**9) as workspace:

        def table(**columns):
            pd.DataFrame(columns).to_csv("table.csv", index=False)
            return read("table.csv", workspace, list(columns))

        yield table


def learn(data, **roles):
    """A model whose kernel needs standardised numbers and indicators, and its training features."""
    target = read_target(data, ["y"])
    columns, left_out = choose_columns(data, target, roles)
    X = learn_features(columns, "linear", data)
    return TableModel(KernelRegressor("linear", penalty=1.0).fit(X, target.y), left_out=left_out), X


def test_numbers_are_standardised_and_gaps_flagged(table):
    x = 1.7e9 + np.random.default_rng(0).normal(size=(30, 1))
    x[3] = np.nan
    _, X = learn(table(x=x[:, 0], y=np.arange(30) / 2))
    np.testing.assert_allclose(X[:, :1], np.nan_to_num(StandardScaler().fit_transform(x)), atol=1e-5)
    assert np.flatnonzero(X[:, 1]).tolist() == [3]


def test_categories_match_in_any_case_and_an_unseen_one_is_average(table):
    model, _ = learn(table(c=["ash", "ash", "elm", "oak"], y=[0.1, 0.2, 0.3, 0.4]))
    X = model.features(table(extra=[1, 2, 3], C=[" OAK", "ash", "yew"]))
    assert X.tolist() == [[0, 0, 1], [1, 0, 0], [0.5, 0.25, 0.25]]


def test_a_code_that_lost_its_zeros_is_the_same_level(table):
    model, X = learn(table(zip=["01234", "00501", "94110"] * 2, y=np.arange(6) / 2))
    np.testing.assert_array_equal(model.features(table(zip=[1234, 501, 94110])), X[:3])


def test_a_code_that_could_be_either_of_two_is_unseen(table):
    model, _ = learn(table(zip=["01", "001"] * 2, y=np.arange(4) / 2))
    assert model.features(table(zip=[1])).tolist() == [[0.5, 0.5]]


def test_short_codes_keep_their_case(table):
    model, _ = learn(table(gene=["AA", "Aa", "aa"] * 3, y=np.arange(9) / 2))
    assert model.encoder_.columns[0].levels == ["AA", "Aa", "aa"]


def test_dates_get_the_cycles_that_they_repeat(table):
    days = pd.date_range("2024-01-01", periods=60)
    model, X = learn(table(day=days, y=np.arange(60) / 2))
    assert model.encoder_.columns[0].periods == [7 * 86_400]
    np.testing.assert_allclose(X[7:, 1:], X[:-7, 1:], atol=1e-9)
    np.testing.assert_allclose(X[:, 0], (np.arange(60) - 29.5) / np.arange(60).std())


def test_days_learned_as_numbers_are_later_read_from_dates(table):
    days = pd.date_range("2024-01-31", periods=20, freq="3D")
    model, X = learn(table(sold=45322 + 3 * np.arange(20), y=np.arange(20) / 2))
    np.testing.assert_array_equal(model.features(table(sold=days)), X)


@pytest.mark.parametrize(
    ("order", "spelling"),
    [("ymd", "%y/%m/%d"), ("ymd", "%y.%m.%d"), ("dmy", "%d-%m-%y")],
)
def test_later_dates_follow_the_training_file(table, order, spelling):
    days = pd.date_range("2024-01-05", periods=40).strftime(spelling)
    training = table(day=days, y=np.arange(40) / 2)
    training.workspace.date_order = order
    model, X = learn(training)
    training.workspace.date_order = None
    np.testing.assert_array_equal(model.features(table(day=days[:3])), X[:3])


def test_what_is_left_out(table):
    n = np.arange(40)
    data = table(
        PassengerId=n * 7,
        serial=n + 1,
        day=n + 1,
        amount_paid=n * n,
        lines_of_code=n * 3,
        email=[f"u{k}@example.org" for k in n],
        review=[f"it was good {k} times over" for k in n],
        same=5,
        blank="",
        y=n / 2,
    )
    model, _ = learn(data)
    assert list(model.kinds) == ["amount_paid", "day", "lines_of_code"]
    assert model.left_out == {
        "PassengerId": "identifier",
        "serial": "identifier",
        "email": "identifier",
        "review": "free text",
        "same": "constant",
        "blank": "empty",
    }
    assert learn(data, number=["serial"], ignored=["DAY"])[0].encoder_.names == [
        "amount_paid",
        "lines_of_code",
        "serial",
    ]


@pytest.mark.parametrize(
    ("values", "task"),
    [
        (["cat", "dog"], "classification"),
        (["+", "-"], "classification"),
        (["EU", "NA"], "classification"),
        (["none", "mild"], "classification"),
        (["007", "010"], "classification"),
        ([-1, 1], "classification"),
        ([0, 1, 2], "classification"),
        ([0, 10, 20], "regression"),
        ([0.5, 1.5], "regression"),
    ],
)
def test_the_task_is_inferred(table, values, task):
    target = read_target(table(x=range(10 * len(values)), y=values * 10), ["y"])
    assert (target.task, target.y.tolist()) == (task, values * 10)


def test_an_amount_is_not_taken_for_a_date(table):
    amounts = 40_000 + 7 * np.arange(30)
    data = table(sales_per_day=amounts, due_date=amounts, y=np.arange(30) / 2)
    assert [column.kind for column in learn(data)[0].encoder_.columns] == ["date", "number"]
    assert read_target(data, ["due_date"]).task == "regression"


def test_rows_without_a_target_are_dropped(table):
    target = read_target(table(x=range(5), y=["yes", "", "no", "NA", "YES"]), ["y"])
    assert (target.rows.tolist(), len(set(target.y))) == ([0, 2, 4], 2)
