"""Arrays that live on disk, such as HDF5's and Zarr's."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from wellposed.data.rows import Array

# A window is a whole number of the store's own chunks if they fit, so that none is decoded twice a pass.
_WINDOW_BYTES, _MOST_WINDOW_BYTES = 2**23, 2**26


class Store:
    """A store that is asked for nothing but long slices, in order, and one ahead of the arithmetic."""

    def __init__(self, store: Any) -> None:
        self._store = store
        self.shape = tuple(store.shape)
        row_bytes = max(1, store.dtype.itemsize * int(np.prod(self.shape[1:])))
        chunk = int(np.max((getattr(store, "chunks", None) or (1,))[0]))
        whole_chunks = chunk * max(1, _WINDOW_BYTES // (chunk * row_bytes))
        self._window = min(whole_chunks, 1 + _MOST_WINDOW_BYTES // row_bytes)
        self._windows: dict[int, Future[Array]] = {}
        self._reader = ThreadPoolExecutor(1, thread_name_prefix="wellposed-read")
        self._lock = threading.Lock()

    def __getitem__(self, rows: slice | Array) -> Array:
        numbers = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        if len(numbers) == 0:
            return np.empty((0, *self.shape[1:]), self._store.dtype)
        groups = np.split(numbers, 1 + np.flatnonzero(np.diff(numbers // self._window)))
        parts = [self._read(int(group[0] // self._window)).take(group % self._window, 0) for group in groups]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _read(self, index: int) -> Array:
        with self._lock:
            # The window before stays too, since threads reach a border at slightly different times.
            self._windows = {i: window for i, window in self._windows.items() if abs(i - index) <= 1}
            for i in (index, index + 1):
                start = i * self._window
                if i not in self._windows and start < self.shape[0]:
                    rows = slice(start, min(start + self._window, self.shape[0]))
                    self._windows[i] = self._reader.submit(_load, self._store, rows)
            window = self._windows[index]
        return window.result()


def _load(store: Any, rows: slice) -> Array:
    return np.asarray(store[rows])
