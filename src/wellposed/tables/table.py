"""A CSV file, Parquet file or data frame, held by DuckDB and read one column at a time."""

import difflib
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from wellposed.tables import numbers
from wellposed.tables.database import connect, literal
from wellposed.tables.layout import Layout
from wellposed.tables.names import key, listing, tidy
from wellposed.tables.workspace import InputError, Workspace

_SAMPLE_ROWS = 1_000


class Table:
    """Rows in file order. Column number i is `c{i}` in the DuckDB table `cells`."""

    def __init__(self, name: str, workspace: Workspace, names: list[str], layout: Layout | None = None):
        self.name, self.workspace, self.names, self.layout = name, workspace, names, layout
        self.connection = connect(workspace, len(names))
        self.typed_numbers: set[int] = set()
        self.n_rows = 0
        self._positions: dict[str, list[int]] = defaultdict(list)
        for column, header in enumerate(names):
            self._positions[key(header)].append(column)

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
        where = f"line {self.layout.line_of(row)}" if self.layout else f"row {row + 1}"
        return f"{self.name}, {where}, column {self.names[column]!r}"

    def text(self, column: int) -> str:
        """SQL for a column as text."""
        return f"CAST(c{column} AS VARCHAR)"

    def cell(self, row: int, column: int) -> str:
        return self.query(f"SELECT {self.text(column)} FROM cells WHERE rowid = {row}")[0][0] or ""

    @cached_property
    def samples(self) -> list[list[str]]:
        """For each column, cells with a value from all over the file."""
        if not self.n_rows:
            return [[] for _ in self.names]
        size = min(self.n_rows, _SAMPLE_ROWS, max(100, 50 * _SAMPLE_ROWS // len(self.names)))
        rows = np.sort(np.random.default_rng(0).choice(self.n_rows, size, replace=False))
        texts = list(map(self.text, range(len(self.names))))
        picked = f"FROM cells WHERE rowid IN ({', '.join(map(str, rows))})"
        samples = list(map(_with_value, zip(*self.query(f"SELECT {', '.join(texts)} {picked}"), strict=True)))
        for column, text in enumerate(texts):
            if 2 * len(samples[column]) < size < self.n_rows:
                no_value = ", ".join(map(literal, numbers.NO_VALUE))
                found = f"SELECT {text} FROM cells WHERE lower(trim({text})) NOT IN ({no_value}) LIMIT {size}"
                samples[column] = _with_value([cell for (cell,) in self.query(found)])
        return samples

    def n_distinct(self, column: int) -> tuple[int, int]:
        """How many different texts a column has, and in how many cells."""
        text = f"nullif(trim({self.text(column)}), '')"
        ((distinct, filled),) = self.query(f"SELECT count(DISTINCT {text}), count({text}) FROM cells")
        return distinct, filled

    def factorize(self, column: int) -> tuple[np.ndarray, list[str]]:
        """The column's different texts, and for each row the position of its own."""
        text = f"coalesce({self.text(column)}, '')"
        self.query(f"CREATE OR REPLACE TYPE level AS ENUM (SELECT DISTINCT {text} FROM cells ORDER BY 1)")
        codes = self.workspace.empty((self.n_rows,), np.int32)
        for rows in self.workspace.blocks(self.n_rows):
            codes[rows] = self.fetch(f"enum_code(CAST({text} AS level))", rows)
        return codes, self.query("SELECT enum_range(NULL::level)")[0][0]

    def fetch(self, expression: str, rows: slice) -> Any:
        sql = f"SELECT {expression} AS value FROM cells WHERE rowid >= {rows.start} AND rowid < {rows.stop}"
        return self.connection.execute(sql).fetchnumpy()["value"]

    @cached_property
    def usual_decimal_mark(self) -> str | None:
        """The mark for a column whose own cells, such as 1.234, do not tell."""
        numeric = (cells for cells in self.samples if all(map(numbers.is_number, cells[:20])))
        marks = set(map(numbers.decimal_mark, numeric)) - {None}
        separator = self.layout.separator if self.layout else ","
        if len(marks) > 1 or (marks == {","} and separator == ","):
            return None
        if marks:
            return marks.pop()
        has_commas = any("," in cell and numbers.is_number(cell) for cells in self.samples for cell in cells)
        return None if has_commas or separator == ";" else "."


def _with_value(cells: Sequence[str | None]) -> list[str]:
    return [cell for cell in cells if cell and cell.strip().lower() not in numbers.NO_VALUE]
