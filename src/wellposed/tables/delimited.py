"""Load a CSV or TSV file: quickly if it is regular, and never with a cell lost."""

import csv
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from pathlib import Path

import duckdb

from wellposed.tables.database import file_literal, literal
from wellposed.tables.kinds import is_code
from wellposed.tables.layout import Layout
from wellposed.tables.names import counted, key, tidy
from wellposed.tables.numbers import PLAIN_NUMBER, decimal_mark
from wellposed.tables.table import Table
from wellposed.tables.unpacking import LONG_LINE, LONGEST_LINE
from wellposed.tables.wide import WideTable, is_wide
from wellposed.tables.workspace import InputError, Workspace

_TOTALS = {"total", "totals", "grand total", "sum"}


def read_delimited(layout: Layout, workspace: Workspace, numeric: Sequence[str] | None) -> Table:
    table = Table(layout.name, workspace, layout.names, layout)
    rows = (cells for _, cells in layout.rows())
    head = list(islice(rows, 1))
    if (
        is_wide(layout.path.stat().st_size / len(",".join([*chain(*head), "\n"])), len(layout.names))
        or not head
    ):
        table = WideTable(layout.name, workspace, layout.names, layout)
        table.fill(chain(head, rows))
    else:
        head += islice(rows, 49)
        typed = _plain_columns(layout, head, numeric) if workspace.decimal != "," else set()
        if not (
            (typed and _loads_whole(table, layout, head, typed)) or _loads_whole(table, layout, head, set())
        ):
            # DuckDB's lenient modes drop cells silently, so an irregular file is first made regular.
            regular = write_csv(chain(head, rows), workspace)
            if not _load(table, regular, ",", 0):
                raise InputError(f"{table.name}: {LONG_LINE}")
        _drop_empty_rows(table)
    for count, place in (
        (layout.titles, "above the table"),
        (layout.units, "between the header and the rows"),
    ):
        if count:
            workspace.tell(f"{table.name}: skipped {counted(count, 'line')} {place}.")
    if table.n_rows > 1:
        _refuse_totals(table)
    return table


def write_csv(rows: Iterable[Iterable[object]], workspace: Workspace) -> Path:
    with (path := workspace.new_path()).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def _plain_columns(layout: Layout, head: list[list[str]], numeric: Sequence[str] | None) -> set[int]:
    """The `numeric` columns that DuckDB can convert as it reads, which halves the time."""
    keys = set(map(key, numeric or []))

    def is_numeric(name: str, cells: Sequence[str]) -> bool:
        return key(name) in keys if numeric is not None else decimal_mark(cells) == "." and not is_code(name)

    columns = {
        column: cells
        for column, cells in enumerate(zip(*head, strict=False))
        if is_numeric(layout.names[column], cells) and all(map(PLAIN_NUMBER.fullmatch, filter(None, cells)))
    }
    has_point = decimal_mark(cell for cells in columns.values() for cell in cells) == "."
    return set(columns) if has_point and layout.separator != ";" else set()


def _load(table: Table, path: Path, separator: str, skip: int) -> bool:
    types = {f"c{n}": "DOUBLE" if n in table.typed_numbers else "VARCHAR" for n in range(len(table.names))}
    try:  # The buffer holds the longest line, since DuckDB silently drops a last one that outgrows it.
        table.load(
            f"""FROM read_csv({file_literal(path)}, auto_detect = false, header = false, skip = {skip},
                delim = {literal(separator)}, quote = '"', escape = '"', strict_mode = true,
                columns = {types}, compression = 'none', hive_partitioning = false,
                max_line_size = {LONGEST_LINE + 10**6}, buffer_size = {LONGEST_LINE + 2 * 10**6})"""
        )
    except (duckdb.InvalidInputException, duckdb.ConversionException):
        return False
    return True


def _loads_whole(table: Table, layout: Layout, head: list[list[str]], typed: set[int]) -> bool:
    table.typed_numbers = typed
    if not _load(table, layout.path, layout.separator[0], layout.skip):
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
    cells = (table.cell(last, column) for column in range(len(table.names)))
    column, cell = next(((n, cell) for n, cell in enumerate(cells) if cell.strip()), (0, ""))
    if cell.strip(" :").lower() in _TOTALS and cell not in table.texts(column, slice(0, last)):
        raise InputError(f"{table.place(last, column)}: {cell!r} marks a row of totals; delete the row")
