"""From a name on the command line to a plain file."""

import bz2
import gzip
import lzma
import shutil
import sys
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from wellposed.tables.workspace import InputError, Workspace

ZIP_START = b"PK\x03\x04"
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


def unpack(name: str, workspace: Workspace) -> Path:
    """A plain, seekable file with the contents of `name`, which may be compressed, a pipe or "-"."""
    try:
        return _decompressed(_seekable(name, workspace), name, workspace)
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"{name}: cannot be read: {getattr(error, 'strerror', None) or error}") from None


def copy_to_disk(stream: IO[bytes], workspace: Workspace) -> Path:
    path = workspace.new_path()
    with path.open("wb") as copy:
        shutil.copyfileobj(stream, copy)
    return path


def first_bytes(path: Path, size: int = 8) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def _seekable(name: str, workspace: Workspace) -> Path:
    if name == "-":
        return copy_to_disk(sys.stdin.buffer, workspace)
    if (path := Path(name).absolute()).is_file():
        return path
    with path.open("rb") as pipe:
        return copy_to_disk(pipe, workspace)


def _decompressed(path: Path, name: str, workspace: Workspace) -> Path:
    start = first_bytes(path)
    for magic, opener in _DECOMPRESSORS.items():
        if start.startswith(magic):
            with opener(path) as stream:
                return copy_to_disk(stream, workspace)
    return _unzipped(path, name, workspace) if start.startswith(ZIP_START) else path


def _unzipped(path: Path, name: str, workspace: Workspace) -> Path:
    """The archive's one file. A .npz is left whole."""
    with zipfile.ZipFile(path) as archive:
        members = [m for m in archive.namelist() if not m.endswith("/") and "__MACOSX" not in m]
        if all(member.endswith(".npy") for member in members):
            return path
        if "[Content_Types].xml" in members or "content.xml" in members:
            raise InputError(f"{name}: this is a spreadsheet workbook; save the sheet as CSV")
        if len(members) > 1:
            raise InputError(f"{name}: the archive holds {len(members)} files; unpack the one to use")
        with archive.open(members[0]) as stream:
            return copy_to_disk(stream, workspace)
