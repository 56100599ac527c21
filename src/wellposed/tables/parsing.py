"""A whole column as numbers or as dates, or a message that names the cell which is neither."""

from collections.abc import Callable
from functools import partial

import numpy as np

from wellposed.tables.dates import UNORDERED, Unordered, iso_date_sql, parse_date
from wellposed.tables.numbers import BOOLEANS, decimal_mark, is_number, parse_number, plain_number_sql
from wellposed.tables.table import Table, as_text
from wellposed.tables.workspace import InputError


def read_numbers(table: Table, column: int, remedy: str = "") -> np.ndarray:
    """The column as float64, with NaN for missing cells."""

    def explain(cell: str) -> str:
        if is_number(cell):
            return "has an unclear decimal mark; write the column one way, or pass --decimal . or ,"
        return "is not a finite number" + remedy

    def parse(cell: str) -> float | None:
        value = parse_number(cell, mark)
        # Only a whole column of them is 1 and 0. Among numbers, TRUE is a mistake.
        if value is None and all(other.strip().lower() in BOOLEANS for other in table.sample(column)):
            return BOOLEANS.get(cell.strip().lower())
        return value

    mark: str | None
    if column in table.typed_numbers:
        mark, plain = ".", f"CAST(c{column} AS DOUBLE)"
    else:
        mark = table.workspace.decimal or decimal_mark(table.sample(column)) or table.usual_decimal_mark
        plain = plain_number_sql(as_text(column), mark)
    return _parse(table, column, plain, parse, explain)


def read_dates(table: Table, column: int, known_order: str | None = None) -> tuple[np.ndarray, str | None]:
    """Seconds since 1970, and the order of day and month if the column needed one."""
    order = table.workspace.date_order or _date_order(table, column, known_order)
    cause = "is not a date" + (f" in the order {order}" if order else "")
    plain = iso_date_sql(as_text(column))
    return _parse(table, column, plain, partial(parse_date, order=order), lambda _: cause), order


def _parse(
    table: Table, column: int, plain: str, parse: Callable[[str], float | None], explain: Callable[[str], str]
) -> np.ndarray:
    """Plain cells are converted by the SQL in `plain`, and the rest by `parse`."""
    values = table.workspace.empty((table.n_rows,), np.float64)
    for rows in table.workspace.blocks(table.n_rows, width=4):
        values[rows] = table.convert(column, rows, plain)
        if not (rest := rows.start + np.flatnonzero(np.isinf(values[rows]))).size:
            continue
        cells = np.asarray(table.texts(column, slice(rest[0], rest[-1] + 1)), object)[rest - rest[0]]
        parsed = {cell: np.inf if (value := parse(cell)) is None else value for cell in set(cells)}
        values[rest] = list(map(parsed.get, cells))
        for row in rest[np.isinf(values[rest])]:
            cell = table.cell(row, column)
            raise InputError(f"{table.place(int(row), column)}: {cell[:60]!r} {explain(cell)}")
    return values


def _date_order(table: Table, column: int, known: str | None) -> str | None:
    table.expose([column])
    text = as_text(column)
    parts = f"regexp_extract({text}, '{UNORDERED}', ['a', 'separator', 'b', 'c'])"
    ((row, *facts),) = table.query(
        f"""SELECT min(rowid), list(DISTINCT p.a::INT), list(DISTINCT p.b::INT), list(DISTINCT p.c),
                   list(DISTINCT p.separator), bool_or(p.a::INT <> p.b::INT)
            FROM (SELECT rowid, {parts} p FROM cells WHERE regexp_matches({text}, '{UNORDERED}'))"""
    )
    if row is None:
        return None
    if order := Unordered(*facts).order(known):
        return order
    raise InputError(
        f"{table.place(row, column)}: the order of day and month in {table.cell(row, column)!r} is "
        "ambiguous; pass --date-order dmy, mdy or ymd"
    )
