"""Sources of rows."""

import math
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array: TypeAlias = NDArray[Any]
Points: TypeAlias = Any  # A two-dimensional NumPy array or a SciPy CSR array.

BLOCK_ENTRIES = 2**20


class Rows(Protocol):
    """Anything that gives an array for a slice of rows, or for an ascending array of row numbers."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: Any, /) -> Any: ...


class Mapped:
    """The rows of some sources, combined by a function as they are read."""

    def __init__(self, function: Callable[..., Array], *sources: Rows) -> None:
        self.function, self.sources = function, sources
        self.shape = (sources[0].shape[0], *self[:1].shape[1:])

    def __getitem__(self, rows: Any) -> Array:
        return self.function(*(source[rows] for source in self.sources))


class Subset:
    """Some rows of a source, by ascending row number, without a copy."""

    def __init__(self, source: Rows, rows: Array) -> None:
        self.source, self._rows = source, rows
        self.shape = (len(rows), *source.shape[1:])

    def __getitem__(self, rows: Any) -> Points:
        return self.source[self._rows[rows]]


def slices(count: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def row_width(source: Rows) -> int:
    """The number of values stored for an average row."""
    if isinstance(source, Subset):
        return row_width(source.source)
    if sparse.issparse(source):
        return 1 + source.nnz // max(source.shape[0], 1)  # type: ignore[attr-defined]
    return math.prod(source.shape[1:])


def block_rows(*sources: Rows) -> int:
    return 1 + BLOCK_ENTRIES // max(1, sum(row_width(source) for source in sources))


def blocks(*sources: Rows) -> list[slice]:
    """Slices that read the sources a few megabytes at a time."""
    return slices(sources[0].shape[0], block_rows(*sources))


def scan(source: Rows, function: Callable[[Points, int], Any]) -> list[Any]:
    """`function(block, first_row)` for each block in order, run where the source keeps its rows."""
    if hasattr(source, "scan"):
        return source.scan(function)
    return [function(source[rows], rows.start) for rows in blocks(source)]


def densify(X: Any) -> Array:
    return X.toarray() if sparse.issparse(X) else X


def as_points(X: Any) -> Points:
    """X as a matrix in memory. A sparse one has each entry once, in order."""
    if not sparse.issparse(X):
        return np.atleast_2d(np.asarray(X))
    X = sparse.csr_array(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X
