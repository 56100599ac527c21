"""From a data file to a matrix of features, in the same way at fit and at predict time."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy import sparse

from wellposed.data.rows import densify
from wellposed.tables.arrays import Arrays
from wellposed.tables.columns import Category, Column, Number
from wellposed.tables.names import counted
from wellposed.tables.readers import Data
from wellposed.tables.table import Table
from wellposed.tables.target import Target
from wellposed.tables.workspace import InputError, Workspace


@dataclass
class TableEncoding:
    columns: list[Column]
    dtype: str = "float64"
    left_out: dict[str, str] = field(default_factory=dict)  # A column's name, and why.

    @classmethod
    def of_plain_numbers(cls, names: Iterable[str]) -> Self:
        """Columns that are taken as they are, for a model that was not fitted on a table."""
        return cls([Number(str(name), missing="refuse") for name in names])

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
        return any(isinstance(column, Category) and column.uses_targets for column in self.columns)

    def owners(self) -> list[str]:
        """For each feature, the column that it comes from."""
        return [column.name for column in self.columns for _ in range(column.width)]

    def features(self, data: Data, target: Target | None = None) -> np.ndarray:
        """The features of every row, or of the rows that have a `target`."""
        if not isinstance(data, Table):
            raise InputError(f"{data.name} has no named columns, but the model was fitted on a table")
        for name in self.names:
            data.find(name)  # Names a missing column before any is read.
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
        if isinstance(data, Table):
            return self._in_order(data, target.names if target else []).features(data, target)
        data.check_finite()
        X = self._align_svmlight(data) if data.is_svmlight else data.X
        if X.shape[1] != self.width:
            raise InputError(f"{data.name} has {X.shape[1]} features, but the model takes {self.width}")
        if sparse.issparse(X) and self.is_sparse:
            return sparse.csr_array(X)[target.rows] if target else X
        if not (target or sparse.issparse(X)):
            return X
        rows = target.rows if target else np.arange(data.n_rows)
        dense = data.workspace.empty((len(rows), self.width), X.dtype)
        for block in data.workspace.blocks(len(rows), self.width):
            dense[block] = densify(X[rows[block]])
        return dense

    def _in_order(self, table: Table, targets: list[str]) -> TableEncoding:
        names = [name for name in table.names if name not in targets]
        if len(names) != self.width:
            raise InputError(
                f"{table.name} has {len(names)} columns, but the model was fitted on features without "
                f"names, and needs exactly its {self.width}, in order"
            )
        return TableEncoding.of_plain_numbers(names)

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
