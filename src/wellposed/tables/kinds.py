"""Guess what a column holds, and whether it is of any use for prediction."""

import re

import numpy as np

from wellposed.tables.dates import NO_DATE, as_serial_days, is_date, parse_date
from wellposed.tables.names import key, words
from wellposed.tables.numbers import BOOLEANS, is_number
from wellposed.tables.table import Table

_ROW_NAMES = {"key", "index", "idx", "unnamed:0", "row", "rowid", "rownames", "indexlevel0"}
_POSTCODES = ("zip", "zipcode", "postcode", "postalcode")
_WITH_UNIT = re.compile(r"\s*[+-]?\d[\d.,]*\s?([^\d\s.,]{1,5})\s*")
_MOST_LABELLED_AMOUNTS = 24  # "3 yrs" and "5 yrs" may be categories, but not this many.
_SERIAL_DAYS = (36_526, 51_136)  # 2000 to 2040.
_DATE_NAME = re.compile(r"(date|datetime|timestamp|datum|fecha)$|^(dob|(created|updated|modified)(at|on)?)$")
_TIME_WORDS = {"t", "x", "time", "step", "period", "second", "minute", "hour", "day", "week", "month", "year"}


def guess_kind(table: Table, column: int) -> str:
    """One of "number", "date" and "text". A few odd cells do not change it: reading then names them."""
    cells = table.sample(column)
    if not cells or column in table.categories:
        return "text"
    others = [] if column in table.typed_numbers else [cell for cell in cells if not is_number(cell)]
    if _holds_dates_as_numbers(table.names[column], cells, others):
        return "date"
    n_numbers = len(set(cells) - set(others))
    if len(others) <= len(cells) / 10 or (len(others) == 1 < n_numbers):
        return "number"
    # A measurement with a few words, such as "<0.1" or "unknown", in many of its cells.
    if n_numbers > 10 * len(set(others)):
        return "number"
    units = [match[1] for cell in set(others) if (match := _WITH_UNIT.fullmatch(cell))]
    if len(units) > max(_MOST_LABELLED_AMOUNTS, 0.9 * len(set(others))) and len(set(units)) <= 3:
        return "number"
    return "date" if 2 * sum(map(is_date, others)) > len(cells) else "text"


def feature_kind(table: Table, column: int) -> str:
    """One of "number", "date" and "category". As in a data frame, TRUE and FALSE are numbers."""
    kind, cells = guess_kind(table, column), table.sample(column)
    if kind == "number" and (is_code(table.names[column]) or _holds_digits_as_text(table, column)):
        return "category"
    if kind == "text":
        is_flag = cells and all(cell.strip().lower() in BOOLEANS for cell in cells)
        return "number" if is_flag and table.n_distinct(column)[0] <= 2 else "category"
    return kind


def _holds_dates_as_numbers(name: str, cells: list[str], others: list[str]) -> bool:
    """20240131, or a spreadsheet's count of days. `others` are the cells that are not numbers."""
    if not all(map(is_date, cells)) or not (cells := [cell for cell in cells if not NO_DATE.fullmatch(cell)]):
        return False
    if others or "date" in words(name):
        return True
    if all(len(cell.strip()) == 8 and cell.strip().isdigit() for cell in cells):
        return len(set(cells)) >= 10  # So many amounts or codes would not all be valid dates.
    seconds = np.array([parse_date(cell, None) for cell in cells], dtype=float)
    return bool(_DATE_NAME.search(key(name))) and may_be_serial_dates(as_serial_days(seconds))


def holds_written_dates(table: Table, column: int) -> bool:
    return guess_kind(table, column) == "date" and not all(map(is_number, table.sample(column)))


def is_code(name: str) -> bool:
    """True for a name such as "store_id", whose numbers have no order."""
    return words(name)[-1:] == ["id"] or key(name).endswith(_POSTCODES)


def _holds_digits_as_text(table: Table, column: int) -> bool:
    """True for labels such as "20" in a file that has types: Polars saves a category so."""
    is_text = not table.layout and table.typed_numbers and column not in table.typed_numbers
    return bool(is_text) and all(map(str.isdigit, table.sample(column))) and not unusable_text(table, column)


def is_row_identifier(name: str, values: np.ndarray) -> bool:
    """Whole numbers that never repeat, and either count the rows or are named like an identifier."""
    if len(values) < 3 or not values[0].is_integer():
        return False
    if (values[0] in (0, 1) or key(name).endswith("id")) and np.all(np.diff(values) == 1):
        return not _TIME_WORDS.intersection(word.removesuffix("s") for word in words(name))
    return key(name) in _ROW_NAMES and len(np.unique(values)) == len(values)


def may_be_serial_dates(values: np.ndarray | float) -> bool:
    """True if every value is a plausible date in a spreadsheet's count of days."""
    return bool(_SERIAL_DAYS[0] <= np.fmin.reduce(values) and np.fmax.reduce(values) <= _SERIAL_DAYS[1])


def unusable_text(table: Table, column: int) -> str | None:
    """Why a text column cannot be a category, or None if it can."""
    distinct, filled = table.n_distinct(column)
    if distinct <= max(filled / 2, 1) or (distinct < 10 and distinct < filled):
        return None
    cells = table.sample(column)
    return "free text" if sum(len(cell.split()) for cell in cells) > 3 * len(cells) else "identifier"
