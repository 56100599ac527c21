"""The four commands, end to end."""

import json
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.datasets import dump_svmlight_file

from wellposed import KernelClassifier, KernelRegressor, load
from wellposed.cli import main

GIVEN = ["--kernel", "gaussian", "--length-scale", "8", "--penalty", "1e-7"]


@pytest.fixture(scope="module")
def fitted(sales, write, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    with pytest.raises(SystemExit, match="0"):
        main(["fit", write(folder / "train.csv", sales[:151]), "-t", "price", "-o", str(folder / "m.wp")])
    return folder / "m.wp"


@pytest.fixture
def new(sales, write):
    return write("new.csv", [sales[0], *sales[151:]])


def numbers(result):
    return np.array(result.rows[1:], dtype=float).squeeze()


def test_fit_says_what_it_did(run, sales, write):
    write("train.csv", [*sales, [*sales[1][:-1], ""]])
    result = run("fit", "train.csv", "--target", "PRICE", "-o", "m.wp", "--ignore", "order_id,tilt", *GIVEN)
    for phrase in (
        "regression of 'price'",
        "200 rows",
        "1 had no target",
        "'note' (free text)",
        "the training mean alone",
    ):
        assert phrase in result.out
    assert "inferred" in result.err
    facts = json.loads(run("info", "m.wp", "--json").out)
    assert facts["columns"] == {"city": "category", "floor_area": "number", "sold": "date"}
    assert (facts["kernel"], facts["penalty"]) == ({"name": "Gaussian", "length_scale": 8}, 1e-7)
    assert 15_000 < facts["held_out"]["rmse"] < 30_000  # What the ignored column contributes.


def test_predict_and_evaluate_agree_with_scikit_learn(run, fitted, new):
    actual, predicted = pd.read_csv(new)["price"], numbers(run("predict", fitted, new))
    scores = json.loads(run("evaluate", fitted, new, "--json").out)
    assert scores["rmse"] == pytest.approx(metrics.root_mean_squared_error(actual, predicted))
    assert scores["mae"] == pytest.approx(metrics.mean_absolute_error(actual, predicted))
    assert scores["r2"] == pytest.approx(metrics.r2_score(actual, predicted))
    assert scores["r2"] > 0.99


def test_columns_match_by_name(run, fitted, new):
    frame = pd.read_csv(new).drop(columns=["price", "note"]).iloc[:, ::-1].assign(extra="x")
    frame.rename(columns=str.upper).to_csv("other.csv", sep=";", decimal=",", index=False)
    assert run("predict", fitted, "other.csv").out == run("predict", fitted, new).out


def test_a_late_irregular_cell_is_still_read(run, fitted, sales, write):
    expected = run("predict", fitted, write("plain.csv", sales)).out
    last = [sales[-1][0], f"${float(sales[-1][1]):,}", *sales[-1][2:]]
    assert run("predict", fitted, write("late.csv", [*sales[:-1], [""] * 7, last])).out == expected


def test_python_gets_the_same_predictions(run, fitted, new):
    expected, model = numbers(run("predict", fitted, new)), load(fitted)
    np.testing.assert_array_equal(model.predict(new), expected)
    np.testing.assert_array_equal(model.predict(pd.read_csv(new, parse_dates=["sold"])), expected)


def test_every_row_is_predicted_in_order(run, fitted, sales, write):
    rows = [[str(n), *sales[1 + n % 200][1:]] for n in range(3000)]
    rows[5][1:5] = ["", "NA", "Atlantis", ""]
    write("long.csv", [sales[0], *rows])
    whole = run("predict", fitted, "long.csv", "--keep", "order_id", "--std")
    assert whole.rows[0] == ["order_id", "prediction", "std"]
    assert "'Atlantis'" in whole.err
    assert "filled 1 missing cell of 'tilt'" in whole.err
    values = numbers(whole)
    assert values[:, 0].tolist() == list(range(3000))
    assert np.isfinite(values).all()
    assert values[:, 2].min() > 0
    np.testing.assert_allclose(values[200:400, 1], values[2800:, 1])
    assert run("predict", fitted, write("none.csv", sales[:1])).out == "prediction\n"


def test_a_large_table_goes_through_disk(run, write):
    X = np.random.default_rng(1).normal(size=(60_000, 6)).round(3)
    write("big.csv", [[*"abcdef", "y"], *np.column_stack([X, X @ np.arange(6)]).tolist()])
    small = ["--max-memory", "8MB"]
    run(
        "fit",
        "big.csv",
        "-t",
        "y",
        "-o",
        "m.wp",
        "--kernel",
        "linear",
        "--penalty",
        "1e-9",
        "--centers",
        20,
        *small,
    )
    np.testing.assert_allclose(
        numbers(run("predict", "m.wp", "big.csv", *small)), X @ np.arange(6), atol=0.02
    )


@pytest.mark.parametrize("name", ["p.csv", "p.tsv", "p.csv.gz", "p.parquet"])
def test_output_formats(run, fitted, new, name):
    assert run("predict", fitted, new, "-o", name).out == ""
    written = duckdb.connect().execute(f"FROM '{name}'").fetchnumpy()["prediction"]
    np.testing.assert_array_equal(written, numbers(run("predict", fitted, new)))


def test_several_targets(run, sales, write, new):
    run("fit", write("train.csv", sales), "-t", "price,tilt", "-o", "m.wp", *GIVEN)
    assert run("predict", "m.wp", new).rows[0] == ["prediction_price", "prediction_tilt"]
    scores = json.loads(run("evaluate", "m.wp", new, "--json", "--report", "r.html").out)
    assert scores["targets"]["price"]["r2"] > 0.8 > scores["targets"]["tilt"]["r2"]
    assert json.loads(run("evaluate", "m.wp", new, "--json", "-t", "tilt", "-t", "price").out) == scores


def test_a_kept_column_does_not_take_the_predictions_name(run, fitted, new):
    pd.read_csv(new).assign(Prediction=0).to_csv("old.csv", index=False)
    header = run("predict", fitted, "old.csv", "--keep", "prediction").rows[0]
    assert header == ["input_Prediction", "prediction"]


def test_ordered_rows_are_tested_on_the_last(run, write):
    write("t.csv", [["x", "y"], *([n % 7, n % 7 + 100.5 * (n >= 80)] for n in range(100))])
    facts = json.loads(
        run("fit", "t.csv", "-t", "y", "-o", "m.wp", "--ordered", "--json", "--task", "regression").out
    )
    assert facts["held_out"]["rmse"] == pytest.approx(100.5, rel=0.01)
    assert facts["rows"] == 100


def test_ordered_rows_must_have_two_classes_before_the_last(run, write):
    write("t.csv", [["x", "y"], *([n % 7, "ab"[n >= 90]] for n in range(100))])
    error = run("fit", "t.csv", "-t", "y", "-o", "m.wp", "--ordered", status=1).err
    assert "'y' is 'a' in every row that is not held out" in error


def test_labels_that_look_like_decimals_keep_their_spelling(run, write):
    write("t.csv", [["x", "y"], *([n % 2 + n / 100, ["1.1", "1.10"][n % 2]] for n in range(30))])
    run("fit", "t.csv", "-t", "y", "--task", "classification", "-o", "m.wp")
    assert run("predict", "m.wp", "t.csv").rows[1:3] == [["1.1"], ["1.10"]]
    assert json.loads(run("evaluate", "m.wp", "t.csv", "--json").out)["accuracy"] == 1


def test_weights(run, write):
    write("t.csv", [["x", "w", "y"], *([n // 2 % 5, 1 + 2 * (n % 2), 4 * (n % 2)] for n in range(40))])
    run("fit", "t.csv", "-t", "y", "--weight", "w", "--task", "regression", "-o", "m.wp", *GIVEN)
    np.testing.assert_allclose(numbers(run("predict", "m.wp", "t.csv")), 3, atol=1e-3)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        assert not {"src", "href", "onerror"} & dict(attributes).keys()
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_regression_report(run, fitted, new):
    run("evaluate", fitted, new, "--report", "r.html")
    page = Page("r.html")
    assert page.tags.count("svg") >= 6
    assert all(text in page.text for text in ("Coverage of 95% intervals", "Worst rows", "New York"))
    importances = page.text[page.text.index("Feature importances") :]
    assert importances.index("floor_area") < importances.index("city") < importances.index("sold")


def test_classification_keeps_names_and_labels_as_text(run, write):
    labels, column = ["=1+1", "<script>alert(1)</script>", 'it\'s "$x"'], "@<img src=x>'\""
    x = np.random.default_rng(0).uniform(0, 3, 150)
    write("t.csv", [[column, "memo", "<b>"], *([v - 9, "+cmd", labels[int(v)]] for v in x)])
    run("fit", "t.csv", "-t", "<b>", "-o", "m.wp", "--report", "r.html")
    page = Page("r.html")
    assert not {"script", "img", "b"} & set(page.tags)
    assert all(text in page.text for text in [*labels, column, "Confusion matrix", "Calibration"])

    header, *rows = run(
        "predict", "m.wp", "t.csv", "--probabilities", "--keep", column, "--keep", "memo"
    ).rows
    assert header == [
        f"'{column}",
        "memo",
        "prediction",
        *(f"probability_{label}" for label in sorted(labels)),
    ]
    assert rows[0][:2] == [str(x[0] - 9), "'+cmd"]
    assert {row[2] for row in rows} == {"'=1+1", *labels[1:]}
    actual, probabilities = [labels[int(v)] for v in x], np.array([row[3:] for row in rows], dtype=float)
    scores = json.loads(run("evaluate", "m.wp", "t.csv", "--json").out)
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(actual, probabilities), abs=1e-6)
    assert scores["accuracy"] == np.mean([row[2].lstrip("'") for row in rows] == np.array(actual)) > 0.9

    write("unseen.csv", [[column, "<b>"], [-8.5, "=1+1"], [-8.5, "another"]])
    assert (
        json.loads(run("evaluate", "m.wp", "unseen.csv", "--json", "--report", "r.html").out)["accuracy"]
        == 0.5
    )


@pytest.mark.parametrize(("width", "zero_based"), [(6, False), (6, True), (400, False)])
def test_svmlight_files_need_not_mention_every_feature(run, width, zero_based):
    X = np.zeros((120, width))
    X[:, :5], X[0, -1] = np.random.default_rng(0).normal(size=(120, 5)), 1
    dump_svmlight_file(X, np.sign(X[:, 1]), "train", zero_based=zero_based)
    run("fit", "train", "-o", "m.wp")
    X[:, [0, -1]] = 0
    dump_svmlight_file(X, np.sign(X[:, 1]), "test", zero_based=zero_based)
    np.testing.assert_array_equal(numbers(run("predict", "m.wp", "test")), load("m.wp").estimator.predict(X))
    assert json.loads(run("evaluate", "m.wp", "test", "--json").out)["accuracy"] > 0.9
    Path("bad").write_text("1 1:2\n-1 2:1\n1 2:x\n")
    assert "bad, line 3: not valid svmlight" in run("predict", "m.wp", "bad", status=1).err


def test_numpy_files_give_the_librarys_model(run):
    X = np.random.default_rng(0).normal(size=(80, 3))
    y = np.sin(X[:, 0])
    np.savez_compressed("both.npz", X=X, y=y)
    np.save("X.npy", X)
    np.save("y.npy", y)
    expected = KernelRegressor(random_state=0).fit(X, y).predict(X)
    for source in (["both.npz"], ["X.npy", "--target", "y.npy"]):
        run("fit", *source, "-o", "m.wp", "--holdout", 0)
        np.testing.assert_allclose(numbers(run("predict", "m.wp", "X.npy")), expected, atol=1e-6)
    X[4, 1] = np.nan
    np.save("X.npy", X)
    assert "filled 1 missing cell" in run("predict", "m.wp", "X.npy").err
    run("fit", "X.npy", "-t", "y.npy", "-o", "m.wp")
    np.testing.assert_allclose(numbers(run("predict", "m.wp", "X.npy")), y, atol=0.1)
    error = run("fit", "X.npy", "-t", "y.npy", "-o", "m.wp", *GIVEN, status=1).err
    assert "X.npy, row 5, feature 2: nan" in error


@pytest.mark.parametrize("named", [True, False])
def test_a_model_fitted_in_python(run, new, named):
    frame = pd.read_csv(new)[["tilt", "floor_area", "price"]]
    X = frame.iloc[:, :2] if named else frame.to_numpy()[:, :2]
    model = KernelRegressor(random_state=0).fit(X, frame["price"])
    model.save("m.wp")
    frame.iloc[:, :2].to_csv("features.csv", index=False)
    frame.to_csv("all.csv", index=False)
    np.testing.assert_allclose(
        numbers(run("predict", "m.wp", new if named else "features.csv")), model.predict(X)
    )
    scores = json.loads(run("evaluate", "m.wp", "all.csv", "-t", "price", "--json").out)
    assert scores["r2"] == pytest.approx(model.score(X, frame["price"]))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict m.wp narrow.csv -o out", "narrow.csv: there is no column 'tilt'"),
        ("predict m.wp dirty.csv -o out", "dirty.csv, line 4, column 'tilt': 'steep' is not a finite number"),
        ("predict m.wp absent.csv -o out", "absent.csv: cannot be read: No such file"),
        ("predict absent.wp new.csv -o out", "absent.wp: No such file"),
        ("predict half.wp new.csv -o out", "half.wp: the model file is truncated"),
        ("predict new.csv m.wp -o out", "new.csv: not a wellposed model"),
        ("predict m.wp new.csv -o new.csv", "new.csv: this command already uses the file"),
        ("predict m.wp new.csv -o out.XLSX", "cannot write .xlsx; name a .csv"),
        ("fit new.csv -t price -o -", "only predictions can go to standard output"),
        ("fit new.csv -t price -o out --centers 1,000 -q", "centers must be 'auto', 'all', a count"),
        ("predict m.wp new.csv --probabilities -o out", "is a regression model"),
        ("evaluate m.wp dirty.csv --report out", "dirty.csv, line 4"),
        ("fit dirty.csv -t price -o out", "dirty.csv, line 4"),
        ("fit new.csv -t prize -o out", "no column 'prize'; is it 'price'?"),
        ("fit new.csv -o out", "name the column to predict with --target"),
        ("fit new.csv -t note -o out", "--task"),
        ("fit new.csv -t price -o nowhere/out", "does not exist"),
        ("fit new.csv -t price -o out --max-memory lots", "'lots'"),
        ("fit new.csv -t price -o out --device cuda:99 -q", "cuda"),
        ("fit new.csv -t price -o out --penalty -1 -q", "penalty"),
    ],
)
def test_bad_input_gets_one_line_and_harms_nothing(run, fitted, new, sales, write, command, message):
    Path("m.wp").write_bytes(fitted.read_bytes())
    Path("half.wp").write_bytes(fitted.read_bytes()[:-100])
    Path("out").write_text("earlier")
    write("narrow.csv", [row[:2] + row[3:] for row in sales])
    write("dirty.csv", [*sales[:3], [*sales[3][:2], "steep", *sales[3][3:]], *sales[4:]])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(*command.split(), status=1)
    assert (result.out, result.err.count("\n")) == ("", 1)
    assert message in result.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_standard_input(run, fitted, new):
    command = [sys.executable, "-m", "wellposed", "predict", fitted, "-"]
    piped = subprocess.run(command, input=Path(new).read_bytes(), capture_output=True, check=True)
    assert piped.stdout.decode() == run("predict", fitted, new).out


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "wellposed", "fit", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--target" in result.stdout
    assert not [
        name for name in ("numpy", "duckdb", "sklearn", "chardet", "openpyxl") if name in result.stderr
    ]


@pytest.mark.parametrize(
    ("classes", "spelled"),
    [
        (np.array([False, True]), ["False", "True"]),
        (np.array([False, True]), ["0", "1"]),
        (np.array([0, 1]), ["FALSE", "TRUE"]),
        (np.array([0, 1], dtype=object), ["0", "1"]),
        (np.array([b"u", b"v"]), ["u", "v"]),
        (np.array([" a", "b  c"]), [" a", "b  c"]),
        (np.array(["alternative", "null"]), ["alternative", "null"]),
        (np.array(["007", "010"]), ["7", "10"]),
    ],
)
def test_labels_of_any_type_are_found_in_a_file(run, write, classes, spelled):
    codes = np.arange(20) % 2
    KernelClassifier("gaussian").fit(codes[:, None], classes[codes]).save("m.wp")
    write("t.csv", [["x", "y"], *([code, spelled[code]] for code in codes)])
    result = run("evaluate", "m.wp", "t.csv", "-t", "y", "--json")
    scores = json.loads(result.out)
    assert (scores["rows"], scores["accuracy"], result.err) == (20, 1, "")
    write("t.csv", [["x", "y"], [0, spelled[0] if spelled[0] != "FALSE" else 0], [1, 55]])
    assert "no class '55'" in run("evaluate", "m.wp", "t.csv", "-t", "y").err


@pytest.mark.parametrize("order", [1, -1])
def test_true_and_false_are_one_and_zero(run, write, order):
    for name, flags in zip(["train.csv", "new.csv"], [["False", "True"], [0, 1]][::order], strict=True):
        write(name, [["flag", "x", "y"], *([flags[n % 2], n % 5, n % 5 + 9.5 * (n % 2)] for n in range(30))])
    run("fit", "train.csv", "-t", "y", "-o", "m.wp", *GIVEN)
    assert run("predict", "m.wp", "new.csv").out == run("predict", "m.wp", "train.csv").out
