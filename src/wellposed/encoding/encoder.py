"""The features of a table, made in the same way at fit and at predict time."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from wellposed.data.rows import BLOCK_ENTRIES, Array, slices
from wellposed.encoding.cells import Cells
from wellposed.encoding.columns import Category, Column, Date, Tell


@dataclass(eq=False)
class Encoder:
    """Feature number k comes from `columns[owners[k]]`. A column's last features may be left out."""

    columns: list[Column]
    owners: Array

    def __post_init__(self) -> None:
        counts = np.bincount(self.owners, minlength=len(self.columns))
        if len(counts) != len(self.columns) or np.any(counts > [column.width for column in self.columns]):
            raise ValueError("the encoder's features do not match its columns")

    @classmethod
    def of(cls, columns: list[Column], *, aligned: bool) -> Self:
        """If `aligned`, feature j is column j's first, and all further ones follow the last column's."""
        numbers, widths = np.arange(len(columns)), np.array([column.width for column in columns])
        return cls(columns, np.r_[numbers, numbers.repeat(widths - 1)] if aligned else numbers.repeat(widths))

    @property
    def width(self) -> int:
        return len(self.owners)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def places(self) -> list[Array]:
        """Each column's feature numbers."""
        counts = np.bincount(self.owners, minlength=len(self.columns))
        return np.split(np.argsort(self.owners, kind="stable"), counts.cumsum()[:-1])

    @property
    def categorical(self) -> tuple[int, ...]:
        """The features that are codes of levels, and no magnitudes."""
        pairs = zip(self.columns, self.places, strict=True)
        return tuple(int(places[0]) for column, places in pairs if _is_coded(column))

    @property
    def times(self) -> tuple[int, ...]:
        """The features that are the times of dates."""
        pairs = zip(self.columns, self.places, strict=True)
        return tuple(int(places[0]) for column, places in pairs if isinstance(column, Date))

    @property
    def periods(self) -> dict[int, float]:
        """The period of each feature that goes round a cycle."""
        return {
            int(place): length
            for column, places in zip(self.columns, self.places, strict=True)
            if isinstance(column, Date)
            for place, length in zip(
                places[column.width - len(column.part_lengths) :], column.part_lengths, strict=False
            )
        }

    def with_levels_of(self, table: Mapping[str, Cells]) -> Self:
        """With codes for the levels that are new in these rows. The earlier codes stand."""
        columns = [
            column.with_levels_of(_cells_for(column, table))
            if isinstance(column, Category) and _is_coded(column)
            else column
            for column in self.columns
        ]
        return dataclasses.replace(self, columns=columns)

    def read(self, table: Mapping[str, Cells], tell: Tell) -> list[Array]:
        """Each column's checked values, for `encode`. `tell` hears of unseen levels and new gaps."""
        return [column.read(_cells_for(column, table), tell) for column in self.columns]

    def encode(self, *values: Array, empty: Callable[..., Array] = np.empty) -> Array:
        """The features, rows × `width`, in an array that `empty(shape, dtype)` makes."""
        X = empty((len(values[0]), self.width), np.float64)
        for rows in slices(len(X), max(256, BLOCK_ENTRIES // self.width)):
            # Filled in column order, which is several times faster than striding through X.
            block = np.empty((self.width, rows.stop - rows.start))
            for column, places, cells in zip(self.columns, self.places, values, strict=True):
                for place, feature in zip(places, column.encode(cells[rows]), strict=False):
                    block[place] = feature
            X[rows] = block.T
        return X

    def pull_back(self, X: Array, gradients: Array) -> Array:
        """From gradients in the features X, rows × outputs × `width`, to those in the columns."""
        by_column = np.zeros((*gradients.shape[:2], len(self.columns)))
        for number, (column, places) in enumerate(zip(self.columns, self.places, strict=True)):
            for place, slope in zip(places, column.slopes(X[:, places]), strict=False):
                by_column[..., number] += gradients[..., place] * np.reshape(slope, (-1, 1))
        return by_column


class Encoded(np.ndarray):
    """Features that `encoder` has already made. An estimator takes them in place of the table."""

    encoder: Encoder

    def __new__(cls, encoder: Encoder, features: Array) -> Self:
        marked = features.view(cls)
        marked.encoder = encoder
        return marked

    def __array_finalize__(self, source: Any) -> None:
        self.encoder = getattr(source, "encoder", None)  # type: ignore[assignment]

    def __reduce__(self) -> Any:
        return Encoded, (self.encoder, np.asarray(self))


def _is_coded(column: Column) -> bool:
    return isinstance(column, Category) and column.vectors is None


def _cells_for(column: Column, table: Mapping[str, Cells]) -> Cells:
    if column.name not in table:
        raise ValueError(f"X has no column {column.name!r}, which the model was fitted with.")
    return table[column.name].as_kind(column.kind, column.name)
