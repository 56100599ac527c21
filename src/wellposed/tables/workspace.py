"""Temporary files, the memory budget, and the user's hints for reading a file."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

_BLOCK_CELLS = 1 << 20
_LEAST_FILE = 1 << 25


class InputError(ValueError):
    """A data file cannot be used. The message names the file, the place and the cause."""


@dataclass
class Workspace:
    """A temporary folder that takes the arrays which do not fit in `memory` bytes."""

    memory: int
    n_jobs: int | None = None
    decimal: str | None = None
    date_order: str | None = None
    sheet: str | None = None
    tell: Callable[[str], None] = lambda message: None
    cleanup: ExitStack = field(default_factory=ExitStack, init=False)

    def __enter__(self) -> Self:
        self.folder = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="wellposed-")))
        self._names = count()
        self._used = self._lent = 0
        self._spare = np.empty(0, np.uint8)
        return self

    def __exit__(self, *exception: Any) -> None:
        self.cleanup.__exit__(*exception)

    def new_path(self) -> Path:
        return self.folder / str(next(self._names))

    def lend(self, size: int) -> None:
        """Leave this much of the arrays' memory to the table reader."""
        self._lent = max(self._lent, size)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        if size and self._used + self._lent + size > self.memory:
            if size > len(self._spare):  # Small arrays share a file, since each file stays open.
                self._spare = np.memmap(self.new_path(), mode="w+", shape=max(size, _LEAST_FILE))
            taken, self._spare = self._spare[:size], self._spare[size + -size % 64 :]
            return taken.view(dtype).reshape(shape)
        self._used += size
        return np.empty(shape, dtype)

    def blocks(self, n_rows: int, width: int = 1) -> Iterator[slice]:
        """Runs of rows that are small beside the budget."""
        step = max(256, min(_BLOCK_CELLS, self.memory // 64) // max(width, 1))
        return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))
