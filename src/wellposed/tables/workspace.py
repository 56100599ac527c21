"""Temporary files, the memory budget, and the user's hints for reading a file."""

import bz2
import gzip
import lzma
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
from numpy.typing import DTypeLike

_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_BLOCK_CELLS = 1 << 20


class InputError(ValueError):
    """A data file cannot be used. The message names the file, the place and the cause."""


@dataclass
class Workspace:
    """A temporary folder that takes the arrays which do not fit in `memory` bytes."""

    memory: int
    n_jobs: int | None = None
    decimal: str | None = None
    date_order: str | None = None
    tell: Callable[[str], None] = lambda message: None
    cleanup: ExitStack = field(default_factory=ExitStack, init=False)

    def __enter__(self) -> Self:
        self.folder = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="wellposed-")))
        self._names = count()
        self._used = 0
        return self

    def __exit__(self, *exception: Any) -> None:
        self.cleanup.__exit__(*exception)

    def new_path(self) -> Path:
        return self.folder / str(next(self._names))

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        if size and self._used + size > self.memory:
            return np.memmap(self.new_path(), dtype=dtype, mode="w+", shape=shape)
        self._used += size
        return np.empty(shape, dtype)

    def blocks(self, n_rows: int, width: int = 1) -> Iterator[slice]:
        """Runs of rows that are small beside the budget."""
        step = max(256, min(_BLOCK_CELLS, self.memory // 64) // max(width, 1))
        return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))

    def unpack(self, name: str) -> Path:
        """A plain, seekable file with the contents of `name`, which may be compressed, a pipe or "-"."""
        try:
            path = self._copy(sys.stdin.buffer) if name == "-" else Path(name).absolute()
            if not path.is_file():
                with path.open("rb") as pipe:
                    path = self._copy(pipe)
            with _decompressed(path, name) as stream:
                return path if stream is None else self._copy(stream)
        except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise InputError(f"{name}: cannot be read: {getattr(error, 'strerror', None) or error}") from None

    def _copy(self, stream: IO[bytes]) -> Path:
        path = self.new_path()
        with path.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        return path


def first_bytes(path: Path, size: int = 8) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


@contextmanager
def _decompressed(path: Path, name: str) -> Iterator[IO[bytes] | None]:
    start = first_bytes(path)
    opener = next((opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)), None)
    if opener:
        with opener(path) as stream:
            yield stream
    elif start.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(path) as archive:
            members = [m for m in archive.namelist() if not m.endswith("/") and "__MACOSX" not in m]
            if all(member.endswith(".npy") for member in members):
                yield None
            elif len(members) == 1:
                with archive.open(members[0]) as stream:
                    yield stream
            elif "[Content_Types].xml" in members or "content.xml" in members:
                raise InputError(f"{name}: this is a spreadsheet workbook; save the sheet as CSV")
            else:
                raise InputError(f"{name}: the archive holds {len(members)} files; unpack the one to use")
    else:
        yield None
