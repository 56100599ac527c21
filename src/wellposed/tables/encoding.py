"""From a data file to a matrix of features, in the same way at fit and at predict time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeGuard

import numpy as np
from scipy import sparse

from wellposed.tables import kinds
from wellposed.tables.arrays import Arrays
from wellposed.tables.columns import (
    MOST_INDICATORS,
    Category,
    Column,
    Date,
    Number,
    distinct_levels,
    indicator_vectors,
    level_of,
    match_levels,
    mean_target_vectors,
)
from wellposed.tables.names import counted, key
from wellposed.tables.readers import Data
from wellposed.tables.table import Table
from wellposed.tables.target import Target
from wellposed.tables.workspace import InputError, Workspace

_SMALL_CELLS = 1 << 21  # Up to here features stay in float64, since it costs nothing.
_MOST_CLASS_MEANS = 16


@dataclass
class TableEncoding:
    columns: list[Column]
    dtype: str = "float64"
    left_out: dict[str, str] = field(default_factory=dict)  # A column's name, and why.

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def numeric_names(self) -> list[str]:
        return [column.name for column in self.columns if type(column) is Number]

    @property
    def uses_targets(self) -> bool:
        return any(map(_is_large_category, self.columns))

    def owners(self) -> list[str]:
        """For each feature, the column that it comes from."""
        return [column.name for column in self.columns for _ in range(column.width)]

    def features(self, data: Data, target: Target | None = None) -> np.ndarray:
        """The features of every row, or of the rows that have a `target`."""
        if not isinstance(data, Table):
            raise InputError(f"{data.name} has no named columns, but the model was fitted on a table")
        for name in self.names:
            data.find(name)
        values = [column.read(data) for column in self.columns]
        return self.encode(values, target.rows if target else np.arange(data.n_rows), data.workspace)

    def encode(self, values: list[np.ndarray], rows: np.ndarray, workspace: Workspace) -> np.ndarray:
        X = workspace.empty((len(rows), self.width), self.dtype)
        for block in workspace.blocks(len(rows), self.width):
            # Filled in column order, which is several times faster than striding through X.
            out, start = np.empty((block.stop - block.start, self.width), self.dtype, order="F"), 0
            for column, cells in zip(self.columns, values, strict=True):
                column.encode(cells[rows[block]], out[:, start : start + column.width])
                start += column.width
            X[block] = out
        return X


@dataclass
class ArrayEncoding:
    """Features that are used as they are."""

    width: int
    first_index: int | None = None  # The number that svmlight files give to the first feature.
    is_sparse: bool = False

    @property
    def names(self) -> list[str]:
        return []

    numeric_names = names

    def owners(self) -> list[str]:
        first = 1 if self.first_index is None else self.first_index
        return [f"feature {first + n}" for n in range(self.width)]

    def features(self, data: Data, target: Target | None = None) -> Any:
        rows, targets = (target.rows, target.names) if target else (None, [])
        if isinstance(data, Table):
            names = [name for name in data.names if name not in targets]
            if len(names) != self.width:
                raise InputError(
                    f"{data.name} has {len(names)} columns, but the model was fitted on features without "
                    f"names, and needs exactly its {self.width}, in order"
                )
            return TableEncoding([Number(name, missing="refuse") for name in names]).features(data, target)
        data.check_finite()
        X = self._align_svmlight(data) if data.is_svmlight else data.X
        if X.shape[1] != self.width:
            raise InputError(f"{data.name} has {X.shape[1]} features, but the model takes {self.width}")
        if sparse.issparse(X) and self.is_sparse:
            return X if rows is None else sparse.csr_array(X)[rows]
        if rows is None and not sparse.issparse(X):
            return X
        rows = np.arange(data.n_rows) if rows is None else rows
        dense = data.workspace.empty((len(rows), self.width), X.dtype)
        for block in data.workspace.blocks(len(rows), self.width):
            dense[block] = X[rows[block]].toarray() if sparse.issparse(X) else X[rows[block]]
        return dense

    def _align_svmlight(self, data: Arrays) -> Any:
        has_zero = bool(np.any(data.X.indices == 0))
        first = int(not has_zero) if self.first_index is None else self.first_index
        if first and has_zero:
            raise InputError(f"{data.name} numbers its features from 0, but the training file began at 1")
        if (extra := data.X.shape[1] - first - self.width) > 0:
            data.workspace.tell(f"{data.name}: ignored {counted(extra, 'feature')} beyond the model's last.")
        X = data.X[:, first : first + self.width]
        X.resize(data.n_rows, self.width)
        return X


Encoding = TableEncoding | ArrayEncoding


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
        if _is_large_category(column):
            column, cells = _with_mean_targets(column, cells, target, n_train, rng)
        columns.append(column)
        values.append(cells)
    if not columns:
        reasons = ", ".join(f"{name!r} ({reason})" for name, reason in left_out.items())
        raise InputError(
            f"{table.name}: no column is left to predict from{'; left out ' * bool(reasons)}{reasons}"
        )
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
        return "no name" if table.samples[position] else "empty"
    kind = role or kinds.guess_kind(table, position)
    column: Column
    if kind == "date":
        cells, order = table.dates(position)
        column = replace(Date.learn(name, cells[rows]), order=order)
        column.learn_cycles(cells[rows])
    elif kind == "number" and (role or not kinds.is_code(name)):
        cells = table.numbers(
            position, remedy="; correct it, or pass the column to --categorical or --ignore"
        )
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


def _is_large_category(column: Column) -> TypeGuard[Category]:
    return isinstance(column, Category) and len(column.levels) > MOST_INDICATORS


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
