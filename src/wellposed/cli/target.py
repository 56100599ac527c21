"""The column to predict, and whether that is regression or classification."""

import os
import re
from dataclasses import dataclass

import numpy as np

from wellposed.estimators.labels import check_class_count
from wellposed.tables.arrays import Arrays, map_array
from wellposed.tables.extremes import FEW, impossible_values
from wellposed.tables.kinds import guess_kind, holds_written_dates
from wellposed.tables.levels import distinct_levels, label_texts, match_levels
from wellposed.tables.names import column_names, counted, listing, tidy
from wellposed.tables.numbers import MISSING
from wellposed.tables.parsing import read_numbers
from wellposed.tables.readers import Data
from wellposed.tables.table import Table
from wellposed.tables.unpacking import unpack
from wellposed.tables.workspace import InputError

_MOST_INFERRED_CLASSES = 20
_LONGEST_LABEL = 1_000


@dataclass
class Target:
    names: list[str]
    task: str
    y: np.ndarray  # Only the rows that have a target.
    rows: np.ndarray  # Their positions in the file.


def read_target(
    data: Data,
    names: list[str],
    task: str | None = None,
    classes: np.ndarray | None = None,
    training: bool = False,
) -> Target:
    """Read the target, inferring the `task` if it is None. A model's `classes` fix the labels' spelling."""
    if isinstance(data, Table):
        names, y, known = _from_table(data, names, task, classes)
    else:
        names, y, known = _from_arrays(data, names)
    if training and task != "classification" and y.dtype.kind in "if":
        for outcome in y.reshape(len(y), -1).T:
            if 0 < (is_far := np.isin(outcome, far := impossible_values(outcome))).sum() <= FEW:
                data.workspace.tell(f"{data.name}: took the extreme target {far[0]:g} for a missing one.")
                known &= ~is_far
    rows: np.ndarray = np.flatnonzero(known).astype(np.int32 if data.n_rows < 2**31 else np.int64)
    if not len(rows):
        raise InputError(f"{data.name}: no row has a value for {listing(names)}")
    if n_left_out := data.n_rows - len(rows):
        data.workspace.tell(f"{data.name}: left out {counted(n_left_out, 'row')} without a target.")
    y = np.asarray(y)[rows]
    task = task or _infer_task(y, data)
    if task == "regression":
        if y.dtype.kind not in "biuf":
            raise InputError(f"{data.name}: regression needs numbers, but the target holds {str(y[0])!r}")
        return Target(names, task, y.astype(np.float64, copy=False), rows)
    if y.ndim > 1:
        raise InputError(f"{data.name}: classification takes one target, not {y.shape[1]}")
    if y.dtype.kind == "f" and isinstance(data, Table) and classes is None:
        column = data.find(names[0])
        # Labels such as 007 and 1.10 keep their spelling.
        if not _whole(y) or any(re.match(r"0\d", cell) for cell in data.sample(column)):
            y = _labels(data, column, None)[0][rows]
    if y.dtype.kind == "f":
        y = y.astype(np.int64 if _whole(y) else str)
    return Target(names, task, y, rows)


def _infer_task(y: np.ndarray, data: Data) -> str:
    if y.dtype.kind in "UO" and len(np.unique(y)) > max(_MOST_INFERRED_CLASSES, len(y) / 2):
        raise InputError(
            f"{data.name}: the target holds text such as {str(y[0])[:60]!r}, and few values repeat; "
            "write it as plain numbers, or pass --task classification"
        )
    return "classification" if _holds_classes(y, data) else "regression"


def _from_table(
    table: Table, names: list[str], task: str | None, classes: np.ndarray | None
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The target's names, its value in each row, and whether the row has one."""
    if not table.n_rows:
        raise InputError(f"{table.name}: there are no rows below the header")
    if not names:
        raise InputError(f"{table.name}: name the column to predict with --target: {listing(table.names)}")
    columns = list(dict.fromkeys(map(table.find, column_names(names, table.has))))
    names = [table.names[column] for column in columns]
    if task == "regression" or len(columns) > 1:
        is_text = False
    elif classes is not None:
        is_text = classes.dtype.kind not in "iuf"
    else:
        is_text = guess_kind(table, columns[0]) == "text" or holds_written_dates(table, columns[0])
    if is_text:
        return names, *_labels(table, columns[0], classes)
    y = np.column_stack([read_numbers(table, column) for column in columns])
    return names, y[:, 0] if len(columns) == 1 else y, ~np.isnan(y).any(axis=1)


def _labels(table: Table, column: int, classes: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    name = f"{table.name}: {table.names[column]!r}"
    check_class_count(table.n_distinct(column)[0], name)
    codes, texts = table.factorize(column)
    if (longest := max(map(len, texts))) > _LONGEST_LABEL:
        raise InputError(f"{name} has a label of {longest:,} characters, and the limit is {_LONGEST_LABEL:,}")
    texts = list(map(tidy, texts))
    levels = [] if classes is None else label_texts(classes)
    # Among other two-letter codes, NA is North America or Namibia.
    others = {text for text in texts + levels if text.lower() not in MISSING}
    are_codes = all(len(text) == 2 and text.isupper() for text in others)
    real = {*levels, "NA"} if are_codes else set(levels)
    known = np.array([text.lower() not in MISSING or text in real for text in texts])
    is_new = known & (match_levels(texts, levels) == len(levels))
    levels += distinct_levels(texts, np.bincount(codes) * is_new)
    # An array of `str` sorts faster, but gives every row the room of the longest label.
    return np.array([*levels, ""], str if longest <= 32 else object)[match_levels(texts, levels)][
        codes
    ], known[codes]


def _from_arrays(data: Arrays, names: list[str]) -> tuple[list[str], np.ndarray, np.ndarray]:
    if len(names) == 1 and os.path.isfile(names[0]):
        y = map_array(unpack(names[0], data.workspace), names[0])
        data = Arrays(data.name, data.workspace, data.X, y)
    elif names:
        raise InputError(f"{data.name} has no named columns, and {names[0]!r} is not a .npy file of targets")
    if data.y is None:
        raise InputError(f"{data.name} holds no array 'y'; give a .npy file of targets with --target")
    y = data.y[:, 0] if data.y.shape[1:] == (1,) else data.y
    names = ["y"] if y.ndim == 1 else [f"y{n + 1}" for n in range(y.shape[1])]
    if y.dtype.kind != "f":
        return names, y.astype(str) if y.dtype.kind == "S" else y, np.ones(len(y), bool)
    if np.isinf(y).any():
        raise InputError(f"{data.name}, row {np.argwhere(np.isinf(y))[0, 0] + 1}: the target is infinite")
    return names, y, ~np.isnan(y).reshape(len(y), len(names)).any(axis=1)


def _whole(y: np.ndarray) -> bool:
    return bool(np.all(y == np.round(y)) and np.abs(y).max() < 2**53)


def _holds_classes(y: np.ndarray, data: Data) -> bool:
    """Text, two whole numbers, or a few repeated whole numbers that count up from -1, 0 or 1."""
    if y.ndim > 1 or y.dtype.kind not in "iuf":
        return y.ndim == 1
    if not _whole(y):
        return False
    values = np.unique(y)
    counts_up = values[0] in (-1, 0, 1) and values[-1] - values[0] + 1 == len(values)
    # svmlight files are mostly classification, and often have many classes.
    few = len(values) <= _MOST_INFERRED_CLASSES or (isinstance(data, Arrays) and data.is_svmlight)
    return len(values) == 2 or (counts_up and few and 2 < len(values) <= len(y) / 5)
