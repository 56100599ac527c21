"""Load a CSV or TSV file: quickly if it is regular, and never with a cell lost."""

import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import duckdb

from wellposed.tables.database import file_literal, first_line, literal
from wellposed.tables.kinds import is_code
from wellposed.tables.layout import Layout, find_layout
from wellposed.tables.names import counted, key, tidy
from wellposed.tables.numbers import decimal_mark
from wellposed.tables.table import Table
from wellposed.tables.workspace import InputError, Workspace

_PLAIN_NUMBER = re.compile(r"(-?\d+\.?\d*(e[+-]?\d+)?)?", re.ASCII)
_TOTALS = {"total", "totals", "grand total", "sum"}


def read_delimited(
    path: Path, name: str, workspace: Workspace, wanted: Sequence[str], numeric: Sequence[str] | None
) -> Table:
    layout = find_layout(path, name, wanted)
    table = Table(name, workspace, layout.names, layout)
    head = [cells[: len(layout.names)] for _, cells in islice(layout.rows(), 50)]
    typed = _plain_columns(layout, head, numeric) if workspace.decimal != "," else set()
    is_loaded = bool(typed) and _loads_whole(table, layout, head, typed)
    if not (is_loaded or _loads_whole(table, layout, head, typed=set())):
        # DuckDB's lenient modes drop cells silently, so an irregular file is first made regular.
        layout.rewrite(regular := workspace.new_path())
        try:
            _load(table, regular, layout.separator, skip=0)
        except duckdb.InvalidInputException as error:
            raise InputError(f"{name}: {first_line(error)}") from None
    if layout.title_lines:
        workspace.tell(f"{name}: skipped {counted(layout.title_lines, 'line')} above the table.")
    _drop_empty_rows(table)
    if table.n_rows > 1:
        _refuse_totals(table)
    return table


def _plain_columns(layout: Layout, head: list[list[str]], numeric: Sequence[str] | None) -> set[int]:
    """The `numeric` columns that DuckDB can convert as it reads, which halves the time."""
    keys = set(map(key, numeric or []))

    def is_numeric(name: str, cells: Sequence[str]) -> bool:
        return key(name) in keys if numeric is not None else decimal_mark(cells) == "." and not is_code(name)

    columns = {
        column: cells
        for column, cells in enumerate(zip(*head, strict=False))
        if is_numeric(layout.names[column], cells) and all(map(_PLAIN_NUMBER.fullmatch, cells))
    }
    has_point = decimal_mark(cell for cells in columns.values() for cell in cells) == "."
    return set(columns) if has_point and layout.separator != ";" else set()


def _load(table: Table, path: Path, separator: str, skip: int) -> None:
    types = {f"c{n}": "DOUBLE" if n in table.typed_numbers else "VARCHAR" for n in range(len(table.names))}
    table.load(
        f"""FROM read_csv({file_literal(path)}, auto_detect = false, header = false, skip = {skip},
            delim = {literal(separator)}, quote = '"', escape = '"', strict_mode = true, columns = {types},
            compression = 'none', hive_partitioning = false, buffer_size = 4000000)"""
    )


def _loads_whole(table: Table, layout: Layout, head: list[list[str]], typed: set[int]) -> bool:
    table.typed_numbers = typed
    try:
        _load(table, layout.path, layout.separator, layout.skip)
    except (duckdb.InvalidInputException, duckdb.ConversionException):
        return False

    def values(row: Sequence[str | None]) -> list[float | str]:
        return [float(cell) if cell and n in typed else tidy(cell or "") for n, cell in enumerate(row)]

    # With two kinds of line end near the header, DuckDB skips too much and says nothing.
    found = table.query(f"SELECT CAST(COLUMNS(*) AS VARCHAR) FROM cells LIMIT {len(head[:3])}")
    return list(map(values, found)) == list(map(values, head[:3]))


def _drop_empty_rows(table: Table) -> None:
    # Nearly every row is settled by one cell.
    quick = f"c{min(table.typed_numbers)} IS NOT NULL" if table.typed_numbers else "c0 >= '!'"
    whole = ", ".join(f"c{column}" for column in range(len(table.names)))
    has_value = f"CASE WHEN {quick} THEN true ELSE trim(concat({whole})) <> '' END"
    if n_empty := table.query(f"SELECT count(*) FROM cells WHERE NOT {has_value}")[0][0]:
        table.load(f"FROM cells WHERE {has_value}")
        table.workspace.tell(f"{table.name}: skipped {counted(n_empty, 'empty row')}.")


def _refuse_totals(table: Table) -> None:
    last = table.n_rows - 1
    (cells,) = table.query(f"SELECT CAST(COLUMNS(*) AS VARCHAR) FROM cells WHERE rowid = {last}")
    column, cell = next(((n, cell) for n, cell in enumerate(cells) if cell and cell.strip()), (0, ""))
    if cell.strip(" :").lower() in _TOTALS:
        ((count,),) = table.query(f"SELECT count(*) FROM cells WHERE c{column} = {literal(cell)}")
        if count == 1:
            raise InputError(f"{table.place(last, column)}: {cell!r} marks a row of totals; delete the row")
