"""Dates and times as people write them, as seconds since 1970."""

import math
import re
from datetime import date
from typing import NamedTuple

import numpy as np

from wellposed.encoding.cells import DAY
from wellposed.tables.numbers import NO_VALUE

# 01/02/2024: the only spelling that needs to be told which number is the day.
UNORDERED = r"^\s*(\d{1,2})([/.-]) ?(\d{1,2})[/.-] ?(\d{4}|\d{2})\b"
NO_DATE = re.compile(r"(-9{2,}|9{6,})(\.0*)?|-?1(\.0*)?[eE]\+?\d\d")  # Stands in for a missing date.

_MOST_YEARS = 14  # Last numbers farther apart than this may as well be the days of a month.
_EPOCH = date(1970, 1, 1).toordinal()
_EPOCH_AS_SERIAL = 25_569  # In a spreadsheet's count of days.
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: n for n, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, 9)}
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ")
_TIME = re.compile(
    r"(?:^|[ t])(\d{1,2}):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))? ?([ap]m)? ?"
    r"(z|utc|gmt|([+-])(\d{2}):?(\d{2})?)?$"
)
_DIGITS = re.compile(r"(\d{4}|\d{1,2})([/.-]) ?(\d{1,2})\2 ?(\d{4}|\d{1,2})")
_YEAR_MONTH = re.compile(r"((?:19|20)\d\d)[/-](0[1-9]|1[0-2])")
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)")
_BETWEEN_TOKENS = r"[ ,./-]+|(?<=\d)(?=[a-z])|(?<=[a-z])(?=\d)"
_SERIAL = re.compile(r"[1-7]\d{4}([.,]\d+)?")  # 1927 to 2119.


def parse_date(text: str, order: str | None) -> float | None:
    """Seconds since 1970 (UTC if a zone is given); NaN for a missing cell; None for anything else."""
    text = " ".join(text.lower().split())
    if text in NO_VALUE or NO_DATE.fullmatch(text):
        return math.nan
    if _SERIAL.fullmatch(text):
        return round((float(text.replace(",", ".")) - _EPOCH_AS_SERIAL) * DAY)
    seconds = 0.0
    if time := _TIME.search(text):
        hour, minute, second, half, _, sign, zone_hour, zone_minute = time.groups()
        if int(hour) > (12 if half else 24):
            return None
        hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
        zone = (int(zone_hour or 0) * 60 + int(zone_minute or 0)) * (-1 if sign == "-" else 1)
        seconds = (hours * 60 + int(minute) - zone) * 60 + float((second or "0").replace(",", "."))
        text = text[: time.start()].rstrip(", ")
        if not text:
            return seconds
    try:
        year, month, day = _year_month_day(_WEEKDAY.sub("", text), order)
        return (date(_full_year(year), int(month), int(day)).toordinal() - _EPOCH) * DAY + seconds
    except (ValueError, OverflowError):
        return None


def _full_year(year: str) -> int:
    if len(year) == 2:
        return int(year) + (2000 if int(year) < 69 else 1900)
    if len(year) != 4:
        raise ValueError(f"{year} is not a year")
    return int(year)


def _year_month_day(text: str, order: str | None) -> tuple[str, ...]:
    if match := _DIGITS.fullmatch(text):
        first, separator, second, third = match.groups()
        if len(first) == 4:
            order = "ymd"
        elif separator == ".":
            order = order or "dmy"
        parts = dict(zip(order or "", (first, second, third), strict=True))
        return parts["y"], parts["m"], parts["d"]
    if match := _COMPACT.fullmatch(text):
        return match.groups()
    if match := _YEAR_MONTH.fullmatch(text):
        return *match.groups(), "1"
    tokens = re.split(_BETWEEN_TOKENS, re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text))
    (month,) = (token for token in tokens if token in _MONTHS)
    numbers = [token for token in tokens if token != month]
    if len(numbers) == 1 and len(numbers[0]) == 4:
        numbers.append("1")
    day, year = sorted(numbers, key=lambda number: len(number) == 4)
    return year, str(_MONTHS[month]), day


class Unordered(NamedTuple):
    """A column of `UNORDERED` dates, by the different values in each of their places."""

    first: list[int]
    second: list[int]
    third: list[str]
    separators: list[str]
    order_matters: bool  # Whether the first two numbers ever differ.

    def order(self, known: str | None) -> str | None:
        """None if it is ambiguous. `known` is the order of the training file."""
        days = [int(value) for value in self.third if len(value) == 2 and 1 <= int(value) <= 31]
        if max(self.second) <= 12 and len(days) == len(self.third):  # The year may come first.
            if known == "ymd" or max(self.first) > 31:
                return "ymd"
            spans_a_month = max(days) >= 28 and max(days) - min(days) > _MOST_YEARS
            ends_like_a_day = spans_a_month and len(days) > len(self.first)
            if not known and ("-" in self.separators or ends_like_a_day):
                return None
        if max(self.first) > 12:
            return "dmy"
        if max(self.second) > 12:
            return "mdy"
        has_dots = self.separators == ["."]  # They nearly always follow the day.
        if known == "mdy":
            return None if has_dots and self.order_matters else "mdy"
        return "dmy" if known == "dmy" or has_dots or not self.order_matters else None


def is_date(text: str) -> bool:
    return any(parse_date(text, order) is not None for order in ("dmy", "mdy", "ymd"))


def has_zone(cells: list[str]) -> bool:
    return any((time := _TIME.search(cell.strip().lower())) and time[5] for cell in cells[:20])


def as_serial_days(seconds: np.ndarray) -> np.ndarray:
    return seconds / DAY + _EPOCH_AS_SERIAL


def iso_date_sql(cell: str) -> str:
    """SQL for cells in ISO 8601; NULL for the others."""
    iso = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d(:\d\d)?)?)?"
    return f"CASE WHEN regexp_full_match({cell}, '{iso}') THEN epoch(try_cast({cell} AS TIMESTAMPTZ)) END"
