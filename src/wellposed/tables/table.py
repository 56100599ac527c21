"""A CSV file, Parquet file or data frame, held by DuckDB and read one column at a time."""

import difflib
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import duckdb
import numpy as np

from wellposed.tables import numbers
from wellposed.tables.database import connect, literal
from wellposed.tables.layout import MOST_COLUMNS, Layout
from wellposed.tables.names import key, listing, tidy
from wellposed.tables.workspace import InputError, Workspace

_SAMPLE_ROWS = 1_000


class Table:
    """Rows in file order. Column number i is `c{i}` in the DuckDB table `cells`."""

    def __init__(self, name: str, workspace: Workspace, names: list[str], layout: Layout | None = None):
        self.name, self.workspace, self.names, self.layout = name, workspace, names, layout
        if not 0 < len(names) <= MOST_COLUMNS:
            cause = (
                f"there are more columns than the limit of {MOST_COLUMNS:,}" if names else "the file is empty"
            )
            raise InputError(f"{name}: {cause}")
        self.categories: set[int] = set()  # Columns that the file itself declares to be categories.
        self.typed_numbers: set[int] = set()
        self.n_rows = 0
        self._positions: dict[str, list[int]] = defaultdict(list)
        for column, header in enumerate(names):
            self._positions[key(header)].append(column)

    @cached_property
    def connection(self) -> duckdb.DuckDBPyConnection:
        return connect(self.workspace, len(self.names) if type(self) is Table else 1)

    def expose(self, columns: Sequence[int]) -> None:
        """Make sure that `cells` holds these columns."""

    def load(self, source: str) -> None:
        self.query(f"CREATE OR REPLACE TABLE cells AS {source}")
        self.n_rows = self.query("SELECT count(*) FROM cells")[0][0]

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql).fetchall()

    def find(self, name: str) -> int:
        """The column called `name`, whatever its letter case and spacing."""
        similar = self._positions.get(key(name), [])
        found = [column for column in similar if self.names[column] == tidy(name)] or similar
        if len(found) > 1:
            raise InputError(f"{self.name}: columns {found[0] + 1} and {found[1] + 1} are both {name!r}")
        if not found:
            names = list(filter(None, self.names))
            close = difflib.get_close_matches(name, names, n=1, cutoff=0.8)
            hint = f"is it {close[0]!r}?" if close else f"the columns are {listing(names)}"
            raise InputError(f"{self.name}: there is no column {name!r}; {hint}")
        return found[0]

    def has(self, name: str) -> bool:
        return key(name) in self._positions

    def place(self, row: int, column: int) -> str:
        where = f"line {next(islice(self.layout.rows(), row, None))[0]}" if self.layout else f"row {row + 1}"
        return f"{self.name}, {where}, column {self.names[column]!r}"

    def texts(self, column: int, rows: slice) -> Sequence[str]:
        return self._fetch(f"coalesce({as_text(column)}, '')", rows)

    def cell(self, row: int, column: int) -> str:
        return self.texts(column, slice(row, row + 1))[0]

    def convert(self, column: int, rows: slice, expression: str) -> np.ndarray:
        """The values of an SQL `expression`: NaN for an empty cell, and infinity where it gives none."""
        otherwise = f"CASE WHEN c{column} IS NULL THEN 'nan'::DOUBLE ELSE 'inf'::DOUBLE END"
        return self._fetch(f"coalesce({expression}, {otherwise})", rows)

    def sample(self, column: int) -> list[str]:
        """Cells with a value, from all over the file."""
        return self._samples[column]

    @cached_property
    def _samples(self) -> list[list[str]]:
        if not self.n_rows:
            return [[] for _ in self.names]
        size = min(self.n_rows, _SAMPLE_ROWS, max(100, 50 * _SAMPLE_ROWS // len(self.names)))
        rows = np.sort(np.random.default_rng(0).choice(self.n_rows, size, replace=False))
        texts = [f"left({as_text(column)}, 1000)" for column in range(len(self.names))]
        picked = f"FROM cells WHERE rowid IN ({', '.join(map(str, rows))})"
        samples = list(map(with_value, zip(*self.query(f"SELECT {', '.join(texts)} {picked}"), strict=True)))
        for column, text in enumerate(texts):
            if 2 * len(samples[column]) < size < self.n_rows:
                no_value = ", ".join(map(literal, numbers.NO_VALUE))
                found = f"SELECT {text} FROM cells WHERE lower(trim({text})) NOT IN ({no_value}) LIMIT {size}"
                samples[column] = with_value([cell for (cell,) in self.query(found)])
        return samples

    def n_distinct(self, column: int) -> tuple[int, int]:
        """How many different texts a column has, and in how many cells."""
        text = f"nullif(trim({as_text(column)}), '')"
        ((distinct, filled),) = self.query(f"SELECT count(DISTINCT {text}), count({text}) FROM cells")
        return distinct, filled

    def factorize(self, column: int) -> tuple[np.ndarray, list[str]]:
        """The column's different texts, and for each row the position of its own."""
        text = f"coalesce({as_text(column)}, '')"
        self.query(f"CREATE OR REPLACE TYPE level AS ENUM (SELECT DISTINCT {text} FROM cells ORDER BY 1)")
        codes = self.workspace.empty((self.n_rows,), np.int32)
        for rows in self.workspace.blocks(self.n_rows):
            codes[rows] = self._fetch(f"enum_code(CAST({text} AS level))", rows)
        return codes, self.query("SELECT enum_range(NULL::level)")[0][0]

    def _fetch(self, expression: str, rows: slice) -> Any:
        sql = f"SELECT {expression} AS value FROM cells WHERE rowid >= {rows.start} AND rowid < {rows.stop}"
        return self.connection.execute(sql).fetchnumpy()["value"]

    @cached_property
    def usual_decimal_mark(self) -> str | None:
        """The mark for a column whose own cells, such as 1.234, do not tell."""
        columns = range(len(self.names))
        numeric = (cells for cells in map(self.sample, columns) if all(map(numbers.is_number, cells[:20])))
        marks = set(map(numbers.decimal_mark, numeric)) - {None}
        separator = self.layout.separator if self.layout else ","
        if len(marks) > 1 or (marks == {","} and separator == ","):
            return None
        if marks:
            return marks.pop()
        has_commas = any("," in cell and numbers.is_number(cell) for n in columns for cell in self.sample(n))
        return None if has_commas or separator == ";" else "."


def as_text(column: int) -> str:
    """SQL for a column as text."""
    return f"CAST(c{column} AS VARCHAR)"


def with_value(cells: Sequence[str | None]) -> list[str]:
    return [cell for cell in cells if cell and cell.strip().lower() not in numbers.NO_VALUE]
