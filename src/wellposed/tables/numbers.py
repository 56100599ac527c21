"""Numbers as people write them: 1234.5, 1.234,5, $1,234.50, (12), 12 %."""

import math
import re
from collections.abc import Iterable

MISSING = frozenset({"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?"})
# These can be a category's name, but they are never a number or a date.
NO_VALUE = MISSING | {"none", "-", "--", "–", "—", "."}
BOOLEANS = {"false": 0, "true": 1}
PLAIN_NUMBER = re.compile(r"-?\d+(\.\d*)?([eE][+-]?\d+)?", re.ASCII)

_FULL_WIDTH = {chr(0xFEE0 + ord(character)): character for character in "0123456789.,+-%"}
_ORNAMENTS = str.maketrans(
    {"−": "-", **_FULL_WIDTH, **dict.fromkeys("'’\u00a0\u2009\u202f", " "), **dict.fromkeys("$€£¥₹")}
)
_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}(?P<group>[{group} ])(\d{{2,3}}(?P=group))*\d{{3}})"
        rf"([{mark}]\d*)?(e[+-]?\d+)?",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}


def parse_number(text: str, decimal: str | None) -> float | None:
    """The value; NaN for a missing cell; None for anything else.

    Where the decimal mark is unknown, only a cell that has one possible value is read.
    """
    if (decimal == "." or "." not in text) and PLAIN_NUMBER.fullmatch(text):
        return float(text)
    if decimal is None:
        readings = {parse_number(text, mark) for mark in ".,"} - {None}
        return readings.pop() if len(readings) == 1 else None
    if text.strip().lower() in NO_VALUE:
        return math.nan
    text = text.translate(_ORNAMENTS).strip().lower()
    sign, divisor = 1, 1
    if text.startswith("(") and text.endswith(")"):
        sign, text = -1, text[1:-1].strip()
    elif text.endswith("-"):
        sign, text = -1, text[:-1]
    if text.endswith("%"):
        divisor, text = 100, text[:-1].strip()
    match = _PATTERNS[decimal].fullmatch(text)
    if not match or (sign < 0 and text[0] in "+-"):
        return None
    return sign * float(text.replace(match["group"] or " ", "").replace(",", ".")) / divisor


def is_number(text: str) -> bool:
    """True if `text` is a number under either decimal mark."""
    value = parse_number(text, ".")
    value = parse_number(text, ",") if value is None else value
    return value is not None and math.isfinite(value)


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that more of the cells need, or None if they do not tell."""
    lead = 0
    for cell in cells:
        if "." in cell or "," in cell:
            lead += (parse_number(cell, ".") is not None) - (parse_number(cell, ",") is not None)
        if abs(lead) == 10:  # Enough to tell.
            break
    return "." if lead > 0 else "," if lead else None


def plain_number_sql(cell: str, decimal: str | None) -> str:
    """SQL for the cells that need none of `parse_number`'s care; NULL for the others."""
    # DuckDB would read "2024_01" as 202401.
    unusual = f"contains({cell}, '_')" + ("" if decimal == "." else f" OR contains({cell}, '.')")
    text = f"replace({cell}, ',', '.')" if decimal == "," else cell
    return f"CASE WHEN {unusual} THEN NULL ELSE try_cast({text} AS DOUBLE) END"
