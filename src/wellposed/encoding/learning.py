"""Choosing the encoder that suits a table and a kernel. The code of a level is never read as a magnitude."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from wellposed.encoding.cells import Cells
from wellposed.encoding.columns import Category, Column, Date, Number
from wellposed.encoding.encoder import Encoder
from wellposed.kernels import Constant, FormulaKernel, Kernel, as_kernel

_MOST_INDICATORS = 1_000  # Each is a dense feature.
_REMEDY = "Use kernel='auto', or let only a Categorical term read that column."


def learn_encoder(
    table: Mapping[str, Cells], kernel: Any, *, open_ended: bool = False, standardize: bool = False
) -> Encoder:
    """Codes and parts of dates for a kernel that can read them, and otherwise indicators and circles.

    `kernel` is an estimator's parameter. `open_ended` says that more rows will follow.
    `standardize` asks for standardised numbers wherever there are indicators and circles.
    """

    def learn(name: str, cells: Cells, coded: bool) -> Column:
        if cells.kind == "number":
            return Number.learn(name, cells, standardize and not coded)
        if cells.kind == "date":
            return Date.learn(name, cells, not coded).with_cycles(cells, open_ended)
        column = Category(name, []).with_levels_of(cells)
        return column if coded else column.with_indicators(cells, _MOST_INDICATORS)

    kernel = kernel if isinstance(kernel, str) else as_kernel(kernel)
    coded = kernel not in ("linear", "polynomial") if isinstance(kernel, str) else _knows_columns(kernel)
    encoder = Encoder.of([learn(name, cells, coded) for name, cells in table.items()], aligned=coded)
    return _for_kernel(encoder, kernel) if coded and isinstance(kernel, Kernel) else encoder


def _knows_columns(kernel: Kernel) -> bool:
    """Whether it may tell one column from another, so that they must keep their places."""
    kernel.check()
    return any(
        not isinstance(term, FormulaKernel)
        or term.statistic == "mismatch"
        or term.columns is not None
        or any(np.ndim(getattr(term, name)) for name in term.by_column)
        for term in _terms(kernel)
    )


def _for_kernel(encoder: Encoder, kernel: Kernel) -> Encoder:
    """Flags and parts of dates are left out if they would change what the kernel's terms read."""
    if any(getattr(term, "columns", None) is None or min(term.columns) < 0 for term in _terms(kernel)):
        with suppress(ValueError):  # Then it was written for those features too, as a search's kernel is.
            kernel.check_features(len(encoder.columns))
            encoder = Encoder(encoder.columns, np.arange(len(encoder.columns)))
    kernel.check_features(encoder.width)
    for term in _terms(kernel):
        if getattr(term, "statistic", None) != "mismatch":
            read = np.arange(encoder.width)[getattr(term, "column_index", slice(None))]
            for feature in np.intersect1d(read, encoder.categorical).astype(int):
                raise ValueError(
                    f"The column {encoder.names[feature]!r} holds categories, which {type(term).__name__} "
                    f"would read as magnitudes. {_REMEDY}"
                )
    return encoder


def _terms(kernel: Kernel) -> list[Any]:
    return [leaf for leaf in kernel.leaves if not isinstance(leaf, Constant)]
