"""Choose and learn the encoding of a training file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from wellposed.tables import kinds
from wellposed.tables.arrays import Arrays
from wellposed.tables.columns import MOST_INDICATORS, Category, Column, Date, Number
from wellposed.tables.encoding import ArrayEncoding, TableEncoding
from wellposed.tables.levels import (
    distinct_levels,
    indicator_vectors,
    level_of,
    match_levels,
    mean_target_vectors,
)
from wellposed.tables.names import key, with_reasons
from wellposed.tables.parsing import read_dates, read_numbers
from wellposed.tables.table import Table
from wellposed.tables.target import Target
from wellposed.tables.workspace import InputError

_SMALL_CELLS = 1 << 21  # Up to here features stay in float64, since it costs nothing.
_MOST_CLASS_MEANS = 16


def learn_array_encoding(data: Arrays) -> ArrayEncoding:
    if not data.is_svmlight:
        return ArrayEncoding(data.X.shape[1])
    first = int(not np.any(data.X.indices == 0))
    width = data.X.shape[1] - first
    # Dense products are faster until fewer than about one cell in twenty is filled.
    return ArrayEncoding(width, first, is_sparse=20 * data.X.nnz < data.n_rows * width)


def learn_table_encoding(
    table: Table,
    target: Target,
    n_train: int,
    roles: Mapping[str, Sequence[str]],
    rng: np.random.Generator,
    force_float64: bool = False,
) -> tuple[TableEncoding, np.ndarray]:
    """Learn from the target's rows and encode them. Only the first `n_train` show their target.

    `roles` lists the columns that the user declared "number", "date", "category", "ignored" or "weights".
    """
    declared = {table.find(name): role for role, names in roles.items() for name in names}
    targets = set(map(table.find, target.names))
    columns, values, left_out = [], [], {}
    # In order of name, so that the order of the file's columns cannot change the model.
    for position in sorted(set(range(len(table.names))) - targets, key=lambda n: key(table.names[n])):
        name = table.names[position]
        if name and declared.get(position) != "ignored":
            table.find(name)  # Refuses two columns of one name.
        learned = _learn_column(table, position, declared.get(position), target.rows)
        if isinstance(learned, str):
            if name or learned != "empty":
                left_out[name or f"column {position + 1}"] = learned
            continue
        column, cells = learned
        if isinstance(column, Category) and column.uses_targets:
            column, cells = _with_mean_targets(column, cells, target, n_train, rng)
        columns.append(column)
        values.append(cells)
    if not columns:
        reasons = f"; left out {with_reasons(left_out)}" if left_out else ""
        raise InputError(f"{table.name}: no column is left to predict from{reasons}")
    encoding = TableEncoding(columns, left_out=left_out)
    if not force_float64 and len(target.rows) * encoding.width > _SMALL_CELLS:
        encoding.dtype = "float32"
    X = encoding.encode(values, target.rows, table.workspace)
    encoding.columns = [_without_folds(column) for column in columns]
    return encoding, X


def _learn_column(
    table: Table, position: int, role: str | None, rows: np.ndarray
) -> tuple[Column, np.ndarray] | str:
    """A column's encoder and cells, or the reason to leave it out."""
    name = table.names[position]
    if role in ("ignored", "weights"):
        return role
    if not name:
        return "no name" if table.sample(position) else "empty"
    kind = role or kinds.guess_kind(table, position)
    column: Column
    if kind == "date":
        cells, order = read_dates(table, position)
        column = replace(Date.learn(name, cells[rows]), order=order)
        column.learn_cycles(cells[rows])
    elif kind == "number" and (
        role or not (kinds.is_code(name) or kinds.holds_digits_as_text(table, position))
    ):
        remedy = "; correct it, or pass the column to --categorical or --ignore"
        cells = read_numbers(table, position, remedy)
        if not role and len(table.names) > 2 and kinds.is_row_identifier(name, cells):
            return "identifier"
        if not role and kinds.may_be_serial_dates(cells):
            table.workspace.tell(f"{table.name}: if {name!r} holds spreadsheet dates, pass it to --dates.")
        column = Number.learn(name, cells[rows])
    else:
        if not role and (reason := kinds.unusable_text(table, position)):
            return reason
        return _learn_category(table, position, rows)
    seen = cells[rows]
    if np.isnan(seen).all():
        return "empty"
    return "constant" if np.all(seen == seen[0]) else (column, cells)


def _learn_category(table: Table, position: int, rows: np.ndarray) -> tuple[Category, np.ndarray] | str:
    codes, texts = table.factorize(position)
    texts = list(map(level_of, texts))
    levels = distinct_levels(texts, np.bincount(codes[rows], minlength=len(texts)))
    if len(levels) < 2:
        return "constant" if levels[0] else "empty"
    codes[:] = match_levels(texts, levels)[codes]
    counts = np.bincount(codes[rows])
    vectors = indicator_vectors(counts) if len(levels) <= MOST_INDICATORS else np.empty((len(levels) + 1, 0))
    return Category(table.names[position], levels, vectors), codes


def _with_mean_targets(
    column: Category, codes: np.ndarray, target: Target, n_train: int, rng: np.random.Generator
) -> tuple[Category, np.ndarray]:
    train, y = target.rows[:n_train], target.y[:n_train]
    if target.task == "classification":
        classes, counts = np.unique(target.y, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[: 1 if len(classes) == 2 else _MOST_CLASS_MEANS]
        y = y[:, None] == classes[commonest]
    outcomes = y.reshape(n_train, -1)
    column.vectors, codes[train] = mean_target_vectors(codes[train], len(column.levels), outcomes, rng)
    return column, codes


def _without_folds(column: Column) -> Column:
    if isinstance(column, Category):
        return replace(column, vectors=column.vectors[: len(column.levels) + 1].copy())
    return column
