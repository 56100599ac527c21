"""A table gives the same features however it was saved, or a message that names the cause."""

import bz2
import csv
import gzip
import lzma
import sqlite3
import unicodedata
import zipfile
from datetime import date
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest

from wellposed.cli.columns import choose_columns
from wellposed.cli.target import read_target
from wellposed.tables.cells import in_rows, learn_features
from wellposed.tables.readers import read
from wellposed.tables.workspace import InputError, Workspace


def encode(path, target="price", memory=10**9, **hints):
    with Workspace(memory, **hints) as workspace:
        table = read(path, workspace, [target], numeric=None)
        y = read_target(table, [target])
        columns = {name: in_rows(cells, y.rows) for name, cells in choose_columns(table, y, {})[0].items()}
        X = learn_features(columns, "linear", table)
        return np.column_stack([X, y.y])


@pytest.fixture(scope="module")
def clean(sales, write, tmp_path_factory):
    return encode(write(tmp_path_factory.mktemp("clean") / "sales.csv", sales))


def respell(rows, columns, spell):
    return [
        rows[0],
        *([spell(cell) if n in columns else cell for n, cell in enumerate(row)] for row in rows[1:]),
    ]


def dated(spelling):
    return lambda rows: respell(rows, {4}, lambda cell: date.fromisoformat(cell).strftime(spelling))


def serial(rows):
    return respell(rows, {4}, lambda cell: str((date.fromisoformat(cell) - date(1899, 12, 30)).days))


def grouped(cell):
    return f"{float(cell):,}"


CHANGES = {
    "title": lambda rows: [["price"], [], ["Exported", "today"], *rows],
    "padded title": lambda rows: [["Sales of 2023", *[""] * 6], *rows],
    "two header rows": lambda rows: [["key", "size", "size", "place", "time", "text", "money"], *rows],
    "empty rows": lambda rows: [[], rows[0], [], *rows[1:9], [""] * 7, [], *rows[9:], [""] * 7, []],
    "underlined header": lambda rows: [rows[0], ["-"] * 7, *rows[1:]],
    "line of spaces": lambda rows: [*rows[:5], ["   "], *rows[5:]],
    "header style": lambda rows: [[f" {name.upper().replace('_', ' ')} " for name in rows[0]], *rows[1:]],
    "column order": lambda rows: [row[::-1] for row in rows],
    "trailing separator": lambda rows: [[*row, ""] for row in rows],
    "row numbers": lambda rows: [[str(n - 1) if n else "", *row] for n, row in enumerate(rows)],
    "padded cells": lambda rows: respell(rows, range(7), lambda cell: f" {cell} "),
    "separate accents": lambda rows: (
        rows[:50] + respell(rows[50:], {3}, lambda c: unicodedata.normalize("NFD", c))
    ),
    "category case": lambda rows: rows[:50] + respell(rows[50:], {3}, str.upper),
    "full-width letters": lambda rows: rows[:50] + respell(rows[50:], {3}, lambda c: c.replace("O", "Ｏ")),
    "thousands": lambda rows: respell(rows, {1, 6}, grouped),
    "currency": lambda rows: respell(rows, {6}, lambda cell: f"${grouped(cell)}"),
    "day first": dated("%d/%m/%Y"),
    "month first": dated("%m/%d/%y"),
    "month name": dated("%d %b %Y"),
    "month name, unspaced": dated("%d%b%Y"),
    "month first, with dots": dated("%m.%d.%Y"),
    "digits only": dated("%Y%m%d"),
    "serial days": lambda rows: [[n.replace("sold", "solddate") for n in rows[0]], *serial(rows)[1:]],
    "some serial days": lambda rows: rows[:9] + serial(rows)[9:],
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_rows(change, sales, write, clean):
    np.testing.assert_array_equal(encode(write("sales.csv", CHANGES[change](sales))), clean)


@pytest.mark.parametrize(
    "dialect",
    [{"delimiter": d} for d in ";\t| "]
    + [{"lineterminator": end} for end in ("\r\n", "\r")]
    + [{"quoting": csv.QUOTE_ALL}],
    ids=repr,
)
def test_dialects(dialect, sales, write, clean):
    np.testing.assert_array_equal(encode(write("it's [1].CSV", sales, **dialect)), clean)


@pytest.mark.parametrize("spell", [str, grouped])
def test_european_spreadsheet(spell, sales, write, clean):
    rows = respell(sales, {1, 2, 6}, lambda cell: spell(cell).translate(str.maketrans(",.", ".,")))
    path = Path(write("sales.csv", dated("%d.%m.%Y")(rows), delimiter=";", lineterminator="\r\n"))
    path.write_bytes(b"\xef\xbb\xbfsep=;\r\n" + path.read_bytes().replace(b"\r\n", b"\n", 3))
    np.testing.assert_array_equal(encode(path), clean)


def test_containers(sales, write, clean):
    plain = Path(write("sales.csv", sales))
    for module in (gzip, bz2, lzma):
        Path("packed").write_bytes(module.compress(plain.read_bytes()))
        np.testing.assert_array_equal(encode("packed"), clean)
    with zipfile.ZipFile("sales.zip", "w") as archive:
        archive.write(plain)
    duckdb.connect().sql("COPY (FROM 'sales.csv') TO 'sales.parquet'")
    for path in ("sales.zip", "sales.parquet"):
        np.testing.assert_array_equal(encode(path), clean)


def test_a_tiny_budget_changes_nothing(sales, write):
    path = write("long.csv", [row[1:5] + row[6:] for row in sales + sales[1:] * 4])
    np.testing.assert_array_equal(encode(path, memory=1000), encode(path))


@pytest.mark.parametrize(("memory", "kind"), [(60_000_000, np.memmap), (200_000_000, np.ndarray)])
def test_what_the_reader_takes_beyond_its_share_comes_from_the_arrays(sales, write, memory, kind):
    with Workspace(memory) as workspace:
        read(write("sales.csv", sales), workspace)
        assert type(workspace.empty((100,), float)) is kind


def test_hints_settle_ambiguous_cells():
    Path("t.csv").write_text("x;day;y\n1;01/02/2024;1.234\n5;02/02/2024;2.500\n4;01/03/2024;7\n")
    assert encode("t.csv", "y", decimal=",", date_order="dmy")[:, -1].tolist() == [1234, 2500, 7]
    day_first, month_first = (encode("t.csv", "y", decimal=".", date_order=order) for order in ("dmy", "mdy"))
    assert day_first[:, -1].tolist() == [1.234, 2.5, 7]
    assert (day_first[:, 0].argmax(), month_first[:, 0].argmax()) == (2, 1)


@pytest.mark.parametrize("options", [{}, {"fmt": "%8.2f"}, {"fmt": "%-8.2f"}, {"fmt": "%g"}])
def test_numbers_saved_with_spaces(options):
    table = np.random.default_rng(0).normal(size=(20, 3)).round(2)
    np.savetxt("t.txt", table, **options)
    np.savetxt("t.csv", table, delimiter=",")
    np.testing.assert_array_equal(encode("t.txt", "column3"), encode("t.csv", "column3"))


@pytest.mark.parametrize(
    ("save", "kind"),
    [
        (lambda frame: frame.to_sql("t", sqlite3.connect("t")), "a SQLite database"),
        (lambda frame: frame.to_pickle("t"), "a Python pickle"),
        (lambda frame: frame.to_json("t", orient="records"), "JSON, but not JSON Lines"),
        (lambda frame: frame.to_json("t"), "JSON, but not JSON Lines"),
        (lambda frame: Path("t").write_text("% Trees\n\n@RELATION t\n@ATTRIBUTE y REAL\n"), "an ARFF file"),
        (lambda frame: frame.to_csv("t", compression="tar"), "a tar archive"),
        (
            lambda frame: Path("t").write_bytes(bytes.fromhex("d0cf11e0a1b11ae1")),
            "an old or encrypted workbook",
        ),
    ],
)
def test_other_formats_are_named(save, kind):
    save(pd.DataFrame({"x": [1, 2], "y": [3, 4]}))
    with pytest.raises(InputError, match=f"t: this is {kind}; "):
        encode("t", "y")


def test_a_space_between_thousands_is_no_separator():
    Path("t.csv").write_text("1 234\n2 345\n")
    with Workspace(10**9) as workspace:
        assert read("t.csv", workspace).names == ["column1"]


def test_a_file_without_a_header():
    Path("t.csv").write_text("1.5,2.5,0.1\n3.5,1.5,0.2\n2.5,0.5,0.4\n")
    assert encode("t.csv", "column3")[:, -1].tolist() == [0.1, 0.2, 0.4]
    Path("t.csv").write_text("a,u,0.1\nb,u,0.2\na,v,0.4\n")
    assert encode("t.csv", "column3")[:, -1].tolist() == [0.1, 0.2, 0.4]


@pytest.mark.parametrize("delimiter", " ,")
def test_a_header_written_by_numpy(delimiter):
    np.savetxt("t.txt", [[0.5, 7], [1.5, 3], [2.5, 4]], delimiter=delimiter, header=delimiter.join("yx"))
    assert encode("t.txt", "y")[:, -1].tolist() == [0.5, 1.5, 2.5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "t.csv: the file is empty"),
        (b"x,y\n", "no rows below the header"),
        (b"x,z\n1,2\n", "no column 'y'; the columns are 'x', 'z'"),
        (b"x,z\n1,a\n2,y\n3,b\n", "no column 'y'"),
        (b"x,x,y\n1,2,3\n2,1,4\n", "columns 1 and 2 are both 'x'"),
        (b"Title\n\nx,y\n1,2\n\n2,3\noops,4\n", "line 7, column 'x': 'oops' is not a finite number"),
        (b'x,t,y\n1,"a\nb",2\n2,c,3\n1e999,c,4\n', "line 5, column 'x': '1e999' is not a finite number"),
        (b"x,y\n1,2\n2,3\nTRUE,4\n", "line 4, column 'x': 'TRUE' is not a finite number"),
        (b"c,y\nash,tall\nash,2\nelm,3\nelm,4\n", "line 2, column 'y': 'tall' is not"),
        (b"x,y\n" + b"".join(b"%d kg,1.5\n" % n for n in range(30)), "line 2, column 'x': '0 kg' is not"),
        (b"x,y\n1,2\n2,3,4\n3,4\n", "line 3: 3 cells, but the header has 2"),
        (b"x,y\n1,2\n2,3\n3", "line 4: 1 cell, but the header has 2"),
        (b'x,y\n1,2\n2,"3\n3,4\n', "line 3: a quote is misplaced or not closed"),
        (b"x;y\n1.234;2\n2.345;3\n", "line 2, column 'x': '1.234' has an unclear decimal mark"),
        (b'x,y\n"1,234",2\n"2,345",3\n', "line 2, column 'x': '1,234' has an unclear decimal mark"),
        (b"x;y\n1,5;2\n2,5;3\n3.5;4\n", "line 4, column 'x': '3.5' has an unclear decimal mark"),
        (b"d,y\n01/02/2024,2\n03/04/2024,3\n", "line 2, column 'd': the order of day and month"),
        (b"d,y\n13/02/2024,2\n03/14/2024,3\n", "line 3, column 'd': '03/14/2024' is not a date"),
        (b"d,y\n24.01.05,2\n24.02.17,3\n24.03.30,5\n", "line 2, column 'd': the order of day and month"),
        (b"c,x,y\na,1,2\na,2,3\nTotal,3,5\n", "line 4, column 'c': 'Total' marks a row of totals"),
        (b"x,y\n\x81\x8d\x00\x01,2\n", "not all of it is UTF-8, UTF-16 or Windows-1252"),
        (b'{"x": 1, "y": 2}\n{"x": 2, "y"\n{"x": 1, "y": 2}\n', "line 2: JSON Lines needs one object"),
        (gzip.compress(b"x,y\n1,2\n" * 50, mtime=0)[:-9], "cannot be read"),
        (b"PAR1 and no more", "cannot be read as a table"),
    ],
)
def test_messages(content, message):
    Path("t.csv").write_bytes(content)
    with pytest.raises(InputError, match=message) as caught:
        encode("t.csv", "y")
    assert str(caught.value).startswith("t.csv")
    assert "\n" not in str(caught.value)


def test_no_mixture_of_line_ends_loses_a_row():
    rng = np.random.default_rng(0)
    lines = ["Title", "", "x,y", *(f"{n * n},{n}.5" for n in range(8))]
    for _ in range(40):
        usual, odd = rng.choice(["\n", "\r\n", "\r"], 2, replace=False)
        ends = np.where(rng.random(len(lines)) < 0.2, odd, usual)
        Path("t.csv").write_bytes("".join(map(str.__add__, lines, ends)).encode())
        assert encode("t.csv", "y")[:, -1].tolist() == [n + 0.5 for n in range(8)]
