"""Tables as instruments, archives and spreadsheets save them give the cells of the clean file."""

import gzip
import json
from datetime import date
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

from wellposed import KernelClassifier, load
from wellposed.tables import readers
from wellposed.tables.table import Table
from wellposed.tables.wide import WideTable
from wellposed.tables.workspace import InputError, Workspace

GIVEN = ["--kernel", "gaussian", "--length-scale", "8", "--penalty", "1e-3"]
HEADER = ["site", "depth", "flow"]
ROWS = [[["fen", "moorland"][n % 2], f"{n * 7 % 11}.5" if n % 6 else "?", f"{n * n}.25"] for n in range(30)]
NUMBERED = ["column1", "column2", "column3"]


def cells(path, *wanted, **hints):
    """The names, the rows and the notes."""
    notes = []
    with Workspace(10**9, tell=notes.append, **hints) as workspace:
        table = readers.read(path, workspace, wanted)
        columns = [table.texts(n, slice(0, table.n_rows)) for n in range(len(table.names))]
        return table.names, [list(row) for row in zip(*columns, strict=True)], " ".join(notes)


ALIGNMENTS = {
    "one space": " ".join,
    "left": lambda row: "".join(f"{cell:<11}" for cell in row),
    "right": lambda row: "".join(f"{cell:>11}" for cell in row),
    "tab stops": lambda row: "".join(cell + "\t" * (2 - len(cell) // 8) for cell in row).rstrip(),
    "spaces and a tab": lambda row: f'"{row[0]}"\t{row[1]}   {row[2]}',
}


@pytest.mark.parametrize(
    "title", ["", "River gauge export\n", "Gauge 12, at 52.1 N\nChecked by hand in May\n\n"]
)
@pytest.mark.parametrize("header", [[HEADER], []])
@pytest.mark.parametrize("alignment", ALIGNMENTS)
def test_aligned_tables(alignment, header, title):
    Path("t").write_text(title + "".join(ALIGNMENTS[alignment](row) + "\n" for row in header + ROWS))
    names = HEADER if header else NUMBERED
    assert cells("t", names[2])[:2] == (names, ROWS)


@pytest.mark.parametrize("delimiter", ",;\t ")
@pytest.mark.parametrize(
    ("above", "below"),
    [
        ([], [["-", "m", "m3/s"]]),
        ([], [["name", "m", "m3/s"], ["-", "mean", "peak"]]),
        ([["gauge", "year"], *([n, 1990 + n] for n in range(90))], []),
        ([list("abcde"), [1, 2, 3, 4, 5], [2, 3, 4, 5, 6], []], [["-", "m", "%"]]),
        ([["lat", "lon", "height"], [52.1, 4.5, 12]], []),
    ],
)
def test_units_and_small_tables_are_skipped(write, above, below, delimiter):
    names, rows, notes = cells(write("t", [*above, HEADER, *below, *ROWS], delimiter=delimiter), "flow")
    assert (names, rows) == (HEADER, ROWS)
    assert ("above the table" in notes, "between the header" in notes) == (bool(above), bool(below))


@pytest.mark.parametrize("first", [["bog", "NA", "?"], ["bog", "<0.1", "<0.1"], ["fen", "dry", "dry"]])
def test_a_first_row_without_numbers_is_still_a_row(write, first):
    assert cells(write("t", [HEADER, first, *ROWS]), "flow")[1] == [first, *ROWS]


def test_decimal_commas_without_a_header():
    Path("t").write_text("1,5;2,5\n3,5;4,25\n")
    assert cells("t", "column2")[1] == [["1,5", "2,5"], ["3,5", "4,25"]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
def test_encodings(encoding):
    words = "€", "Zoë", "ÉÈ½", "µg/m³ – “ok”", "plain", "é <meta charset=windows-1252>"
    for name, word in zip(["BMI", "MZ", "ID3"] * 2, words, strict=True):  # These also start binary files.
        Path("t").write_bytes(f"{name},y\n{word},1\n".encode(encoding))
        assert cells("t", "y")[:2] == ([name, "y"], [[word, "1"]])


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_an_accent_far_down(encoding):
    Path("t").write_bytes(("c,y\n" + "Oslo,1\n" * 60_000 + "Tromsø,2\n").encode(encoding))
    assert cells("t", "y")[1][-1] == ["Tromsø", "2"]


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("t.xlsx")
    return "t.xlsx"


def test_workbooks_and_json_lines_give_the_model_of_the_csv_file(run, sales, write):
    typed = [[int(r[0]), float(r[1]), float(r[2]), r[3], r[4], r[5], float(r[6])] for r in sales[1:]]
    Path("t.jsonl").write_text("".join(json.dumps(dict(zip(sales[0], r, strict=True))) + "\n" for r in typed))
    dated = [[*row[:4], date.fromisoformat(row[4]), *row[5:]] for row in typed]
    workbook(About=[["Made by", "us"]], Sales=[["Sales; 2023"], [], sales[0], *dated])
    outputs = set()
    for path in write("t.csv", sales), "t.xlsx", "t.jsonl":
        run("fit", path, "-t", "price", "-o", "m.wp", *GIVEN)
        outputs.add(run("predict", "m.wp", path, "--keep", "sold,city").out)
    assert len(outputs) == 1


def test_sheets_that_suit_equally_need_a_choice():
    path = workbook(May=[["x", "y"], [1, 2]], June=[["x", "y"], [3], [4, 5]])
    with pytest.raises(InputError, match="--sheet: 'May', 'June'"):
        cells(path, "y")
    assert cells(path, "y", sheet="June")[1] == [["3", ""], ["4", "5"]]


def test_json_records_may_differ():
    Path("t").write_text('{"x": 1.5, "d": "01-02-2024"}\n\n{"y": true, "x": "NA", "d": null}\n', "utf-8-sig")
    assert cells("t")[:2] == (["x", "d", "y"], [["1.5", "01-02-2024", ""], ["NA", "", "True"]])


@pytest.mark.parametrize("library", ["pandas", "pandas integers", "polars"])
def test_a_category_of_digits_stays_a_category(run, library):
    codes = np.array([20, 3, 120, 7] * 10)
    columns = {"code": codes if "integers" in library else codes.astype(str), "y": codes % 7 + 0.5}
    if library == "polars":
        (frame := pl.DataFrame(columns).cast({"code": pl.Categorical})).write_parquet("t.parquet")
    else:
        (frame := pd.DataFrame(columns).astype({"code": "category"})).to_parquet("t.parquet")
    facts = json.loads(run("fit", "t.parquet", "-t", "y", "-o", "m.wp", "--json", "--penalty", 1e-8).out)
    assert facts["columns"] == {"code": "category"}
    np.testing.assert_allclose(load("m.wp").predict(frame), columns["y"], atol=0.01)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_a_wide_table_gives_the_model_of_a_narrow_one(run, monkeypatch, name):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(24, 210)).round(3)).add_prefix("g").mask(lambda x: x > 2.5)
    frame["kind"], frame["y"] = rng.choice(["AA", "Aa", "é"], 24), rng.normal(size=24)
    frame["day"] = pd.date_range("2024-01-05", periods=24).strftime("%d/%m/%Y")
    getattr(frame, f"to_{name[2:]}")(name, index=False)
    monkeypatch.setattr("wellposed.tables.wide._BLOCK_CELLS", 2000)
    outputs = []
    for kind in WideTable, Table:
        with Workspace(10**9) as workspace:
            assert type(readers.read(name, workspace, ["y"])) is kind
        run("fit", name, "-t", "y", "-o", "m.wp", *GIVEN)
        outputs.append(run("predict", "m.wp", name, "--keep", "kind,day").out)
        monkeypatch.setattr("wellposed.tables.wide._LEAST_COLUMNS", 10**6)
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: gzip.compress(b"x,y\n" + b"1" * 10**7, 1), "limit of 8 MB"),
        (
            lambda: b"x,y\n" + b"1,2\n" * 600 + b'"' + (b"a" * 999 + b"\n") * 20_000 + b'",3\n',
            "limit of 8 MB",
        ),
        (lambda: b"x," * 200_000 + b"y\n", "limit of 200,000"),
        (lambda: b"x,y\n1,a\n2," + b"b" * 1001 + b"\n", "limit is 1,000"),
        (lambda: b"x,y\n" + b"".join(b"1,k%d\n" % (n // 3) for n in range(78_000)), "limit is 25,000"),
    ],
)
def test_limits(run, content, message):
    Path("t").write_bytes(content())
    error = run("fit", "t", "-t", "y", "-o", "m.wp", status=1).err
    assert (message in error, error.count("\n")) == (True, 1)


def test_a_cell_just_below_the_limit_is_read(write):
    rows = [*ROWS, ["x" * 7_900_000, "1", "2"]]
    assert cells(write("t", [HEADER, *rows]), "flow")[1] == rows


def test_the_library_has_the_limit_on_classes():
    with pytest.raises(ValueError, match="25,001 classes, and the limit is 25,000"):
        KernelClassifier().fit(np.zeros((25_001, 1)), np.arange(25_001))


def test_many_small_arrays_on_disk_share_a_file():
    with Workspace(0) as workspace:
        arrays = [workspace.empty((5,), [np.int32, float][n % 2]) for n in range(3000)]
        for n, array in enumerate(arrays):
            array[:] = n
        assert len(list(workspace.folder.iterdir())) == 1
        assert np.array(arrays).T.tolist() == [list(range(3000))] * 5
