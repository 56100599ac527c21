"""Two sources of rows as one."""

from typing import Any

import numpy as np

from wellposed.data.reservoir import stacked
from wellposed.data.rows import Points, Rows


class Joined:
    """The rows of `first` and then those of `second`, without a copy. They are sparse if the first are."""

    def __init__(self, first: Rows, second: Rows) -> None:
        self._first, self._second = first, second
        self.shape = (first.shape[0] + second.shape[0], *first.shape[1:])

    def __getitem__(self, rows: Any) -> Points:
        edge = self._first.shape[0]
        numbers = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        before, after = numbers[numbers < edge], numbers[numbers >= edge] - edge
        return stacked(_read(self._first, before), _read(self._second, after))


def _read(source: Rows, rows: Any) -> Points:
    return source[rows] if len(rows) else source[:1][:0]
