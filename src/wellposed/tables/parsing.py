"""A whole column as numbers or as dates, or a message that names the cell which is neither."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from wellposed.tables.dates import UNORDERED, Unordered, iso_date_sql, parse_date
from wellposed.tables.numbers import BOOLEANS, decimal_mark, is_number, parse_number, plain_number_sql
from wellposed.tables.table import Table
from wellposed.tables.workspace import InputError


def read_numbers(table: Table, column: int, remedy: str = "") -> np.ndarray:
    """The column as float64, with NaN for missing cells."""

    def explain(cell: str) -> str:
        if is_number(cell):
            return "has an unclear decimal mark; write the column one way, or pass --decimal . or ,"
        return "is not a finite number" + remedy

    def parse(cell: str) -> float | None:
        # Only a whole column of them is 1 and 0. Among numbers, TRUE is a mistake.
        if _word(cell) in BOOLEANS and all(_word(other) in BOOLEANS for other in table.samples[column]):
            return BOOLEANS[_word(cell)]
        return parse_number(cell, mark)

    if column in table.typed_numbers:
        mark, plain = None, f"CAST(c{column} AS DOUBLE)"
    else:
        mark = table.workspace.decimal or decimal_mark(table.samples[column]) or table.usual_decimal_mark
        plain = plain_number_sql(table.text(column), mark)
    return _parse(table, column, plain, parse, explain)


def _word(cell: str) -> str:
    return cell.strip().lower()


def read_dates(table: Table, column: int, known_order: str | None = None) -> tuple[np.ndarray, str | None]:
    """Seconds since 1970, and the order of day and month if the column needed one."""
    order = table.workspace.date_order or _date_order(table, column, known_order)
    cause = "is not a date" + (f" in the order {order}" if order else "")
    plain = iso_date_sql(table.text(column))
    return _parse(table, column, plain, partial(parse_date, order=order), lambda _: cause), order


def _parse(
    table: Table, column: int, plain: str, parse: Callable[[str], float | None], explain: Callable[[str], str]
) -> np.ndarray:
    """Plain cells are converted by the SQL in `plain`, and the rest by `parse`."""
    values = table.workspace.empty((table.n_rows,), np.float64)
    # Infinity marks the cells that are left to `parse`.
    otherwise = f"CASE WHEN c{column} IS NULL THEN 'nan'::DOUBLE ELSE 'inf'::DOUBLE END"
    for rows in table.workspace.blocks(table.n_rows, width=4):
        block = values[rows]
        block[:] = table.fetch(f"coalesce({plain}, {otherwise})", rows)
        if not (rest := np.flatnonzero(np.isinf(block))).size:
            continue
        between = slice(rows.start + rest[0], rows.start + rest[-1] + 1)
        cells, parse_once = np.asarray(table.fetch(table.text(column), between)), cache(parse)
        for row, cell in zip(rest, cells[rest - rest[0]], strict=True):
            if (value := parse_once(cell)) is None or abs(value) == np.inf:
                place = table.place(rows.start + int(row), column)
                raise InputError(f"{place}: {cell[:60]!r} {explain(cell)}")
            block[row] = value
    return values


def _date_order(table: Table, column: int, known: str | None) -> str | None:
    text = table.text(column)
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
