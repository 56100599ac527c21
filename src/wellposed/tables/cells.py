"""A table's columns as the typed cells that an encoder takes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from wellposed.encoding.cells import Cells
from wellposed.encoding.columns import Column
from wellposed.encoding.encoder import Encoded, Encoder
from wellposed.encoding.learning import learn_encoder
from wellposed.tables.dates import as_serial_days, has_zone
from wellposed.tables.extremes import codes_for_gaps
from wellposed.tables.kinds import holds_written_dates, may_be_serial_dates
from wellposed.tables.levels import distinct_levels, level_of, match_levels
from wellposed.tables.parsing import read_dates, read_numbers
from wellposed.tables.readers import Data
from wellposed.tables.table import Table


def read_cells(table: Table, name: str, kind: str, known: Any = None, remedy: str = "") -> Cells:
    """A column of this kind. What a model has `known` of it settles the spelling of its dates and levels."""
    column = table.find(name)
    if kind == "category":
        return _read_levels(table, column, known and known.levels)
    if kind == "date":
        seconds, order = read_dates(table, column, known and known.order)
        return Cells("date", seconds, zone="UTC" if has_zone(table.sample(column)) else None, order=order)
    # The training file may have shown these dates as a spreadsheet's count of days.
    if known and may_be_serial_dates(known.fill or known.mean) and holds_written_dates(table, column):
        return Cells("number", as_serial_days(read_dates(table, column)[0]))
    return Cells("number", read_numbers(table, column, remedy))


def _read_levels(table: Table, column: int, levels: list[str] | None) -> Cells:
    codes, texts = table.factorize(column)
    exact = set(levels or [])  # In a data frame, "NA" may have been a level like any other.
    texts = [text if text in exact else level_of(text) for text in texts]
    levels = levels or distinct_levels(texts, np.bincount(codes))
    places = match_levels(texts, levels)
    return Cells(
        "category", codes, [levels[n] if n < len(levels) else texts[k] for k, n in enumerate(places)]
    )


def in_rows(cells: Cells, rows: np.ndarray) -> Cells:
    """These rows, in this order. They overwrite the column, which may be on disk."""
    cells.values[: len(rows)] = cells.values[rows]
    return replace(cells, values=cells.values[: len(rows)])


def learn_features(columns: Mapping[str, Cells], kernel: Any, data: Data) -> Encoded:
    """The features of training rows, with the encoder that is learned from them."""
    if is_table := isinstance(data, Table):
        columns = {name: replace(it, extremes=codes_for_gaps(it.values)) for name, it in columns.items()}
    return features(learn_encoder(columns, kernel, standardize=is_table), columns, data)


def features(encoder: Encoder, columns: Mapping[str, Cells], data: Data) -> Encoded:
    """The features, on disk if they are too large for the workspace. The columns are used up."""

    def checked(column: Column) -> np.ndarray:
        cells = columns[column.name]
        cells.values[:] = column.read(cells, lambda note: data.workspace.tell(f"{data.name}: {note}"))
        return cells.values

    return Encoded(encoder, encoder.encode(*map(checked, encoder.columns), empty=data.workspace.empty))
