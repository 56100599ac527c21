"""Single cells: numbers and dates as people write them."""

import math
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from wellposed.tables.dates import Unordered, parse_date
from wellposed.tables.numbers import parse_number


@pytest.mark.parametrize(
    ("text", "mark", "value"),
    [
        ("1,234.5", ".", 1234.5),
        ("1.234,5", ",", 1234.5),
        ("1\u202f234,5", ",", 1234.5),
        ("1'234.5", ".", 1234.5),
        ("12,34,567", ".", 1234567),
        ("−1,5e-3", ",", -0.0015),
        ("($1,200)", ".", -1200),
        ("12.5-", ".", -12.5),
        ("12 %", ".", 0.12),
        ("１２", ".", 12),
        ("0,123", None, 0.123),
        ("1,234", None, None),
        ("1,5", ".", None),
        ("1.5", ",", None),
        ("(-3)", ".", None),
        ("2024_01", ".", None),
        ("10²", ".", None),
        ("12 kg", ".", None),
        ("$", ".", None),
        ("inf", ".", None),
    ],
)
def test_numbers(text, mark, value):
    assert parse_number(text, mark) == value


@pytest.mark.parametrize("text", ["", " ", "NA", "n/a", "#N/A", "NaN", "null", "?", "-"])
def test_missing_cells(text):
    assert math.isnan(parse_number(text, None))
    assert math.isnan(parse_date(text, None))


def test_formatted_numbers_read_back():
    rng = np.random.default_rng(0)
    for value in np.round(rng.normal(size=300) * 10.0 ** rng.integers(0, 10, 300), 2):
        english = f"{value:,.2f}"
        assert parse_number(english, None) == value
        assert parse_number(english.translate(str.maketrans(",.", ".,")), None) == value


@pytest.mark.parametrize(
    ("spelling", "order"),
    [
        ("%Y/%m/%d %H:%M", None),
        ("%Y-%m-%dT%H:%M:%SZ", None),
        ("%d/%m/%Y %H:%M:%S", "dmy"),
        ("%m/%d/%y %I:%M %p", "mdy"),
        ("%y-%m-%d %H:%M", "ymd"),
        ("%d.%m.%Y %H:%M", None),
        ("%d-%b-%y %H:%M", None),
        ("%A, %B %d, %Y %I:%M%p", None),
        ("%Y%m%d %H:%M", None),
    ],
)
def test_formatted_dates_read_back(spelling, order):
    for minutes in np.random.default_rng(0).integers(0, 60 * 24 * 365 * 70, 100).tolist():
        moment = datetime(1980, 1, 1, tzinfo=UTC) + timedelta(minutes=minutes)
        assert parse_date(moment.strftime(spelling), order) == moment.timestamp()


def test_zones_and_serial_days():
    noon = datetime(2024, 1, 31, 12, tzinfo=UTC).timestamp()
    assert parse_date("2024-01-31 17:30+05:30", None) == parse_date("45322.5", None) == noon
    assert parse_date("45322,5", None) == noon
    assert parse_date("18264", None) == datetime(1950, 1, 1, tzinfo=UTC).timestamp()


@pytest.mark.parametrize("text", ["31/02/2024", "May", "13:00 pm", "1.2.3", "room 12", "12"])
def test_not_dates(text):
    assert parse_date(text, "dmy") is None


@pytest.mark.parametrize(("first", "separator"), [([1], "."), ([15], "/")])
def test_a_few_years_near_thirty_are_not_days(first, separator):
    assert (
        Unordered(first, [3, 8], [str(year) for year in range(20, 30)], [separator], True).order(None)
        == "dmy"
    )
