"""The typed columns of a pandas, Polars or Arrow frame."""

import datetime
from collections.abc import Collection
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from wellposed.encoding.cells import DAY, Cells


def is_frame(X: Any) -> bool:
    if not hasattr(X, "columns"):
        return False
    import narwhals.stable.v2 as nw

    return nw.dependencies.is_into_dataframe(X)


def holds_only_numbers(X: Any) -> bool:
    """Booleans count as numbers, and so do numbers that pandas holds as objects."""
    if all(getattr(dtype, "kind", "O") in "biufc" for dtype in getattr(X, "dtypes", [None])):
        return True
    frame = _frame(X)
    others = (name for name, dtype in frame.schema.items() if not dtype.is_numeric())
    return all(_is_numeric(frame.get_column(name)) for name in others)


def read_frame(X: Any, wanted: Collection[str] | None = None) -> dict[str, Cells]:
    """All columns by name, or those of the `wanted` that it has."""
    frame = _frame(X)
    if not len(frame):
        raise ValueError("X has no rows.")
    names = (name for name in frame.columns if wanted is None or str(name) in wanted)
    return {str(name): _cells(frame.get_column(name)) for name in names}


def _frame(X: Any) -> Any:
    import narwhals.stable.v2 as nw

    return nw.from_native(X, eager_only=True)


def _is_numeric(column: Any) -> bool:
    import narwhals.stable.v2 as nw

    if column.dtype == nw.Object:
        return _all_are(_objects(column), Real | Decimal | np.bool_)
    return column.dtype.is_numeric() or column.dtype == nw.Boolean


def _cells(column: Any) -> Cells:
    import narwhals.stable.v2 as nw

    dtype = column.dtype
    if dtype.is_numeric() and dtype != nw.Decimal:
        return Cells("number", np.asarray(column.cast(nw.Float64).to_numpy(), float))
    if dtype == nw.Datetime:
        instants = (
            column.dt.convert_time_zone("UTC").dt.replace_time_zone(None) if dtype.time_zone else column
        )
        return Cells("date", _seconds(instants.to_numpy()), zone=dtype.time_zone)
    if dtype == nw.Duration:
        return Cells("number", np.asarray(column.to_numpy(), "m8[us]") / np.timedelta64(1, "D"))
    values = _objects(column)
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        return Cells.of_labels(values)
    return _from_objects(values, str(column.name))


def _from_objects(values: list[Any], name: str) -> Cells:
    """A column whose type does not say what it holds, or is a rare one."""
    if _all_are(values, Real | Decimal | np.bool_):
        return Cells("number", np.array(values, float))
    if _all_are(values, datetime.time):
        hours = [value and value.hour + value.minute / 60 + value.second / 3600 for value in values]
        return Cells("number", np.array(hours, float))
    if _all_are(values, datetime.date):
        zone = next((str(value.tzinfo) for value in values if getattr(value, "tzinfo", None)), None)
        return Cells("date", np.array([value and _timestamp(value) for value in values], float), zone=zone)
    if hasattr(first := next(value for value in values if value is not None), "start_time"):  # A period.
        return _from_objects([value and value.start_time for value in values], name)
    if not _all_are(values, str | bytes | Real | np.bool_):
        raise ValueError(
            f"X's column {name!r} holds values such as {first!r:.60}, "
            "but must hold numbers, dates, text or categories."
        )
    return Cells.of_labels(values)


def _objects(column: Any) -> list[Any]:
    gaps = column.is_null().to_list()
    return [None if is_gap else value for value, is_gap in zip(column.to_list(), gaps, strict=True)]


def _all_are(values: list[Any], kind: Any) -> bool:
    return all(value is None or isinstance(value, kind) for value in values)


def _seconds(instants: Any) -> Any:
    return (np.asarray(instants, "M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def _timestamp(value: datetime.date) -> float:
    if not isinstance(value, datetime.datetime):
        return (value - datetime.date(1970, 1, 1)).days * DAY
    return (value if value.tzinfo else value.replace(tzinfo=datetime.UTC)).timestamp()
