"""From a name on the command line to a plain file."""

import bz2
import gzip
import lzma
import shutil
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import chardet

from wellposed.tables.workspace import InputError, Workspace

LONGEST_LINE = 8 << 20
LONG_LINE = "a line or cell is longer than the limit of 8 MB"
ZIP_START = b"PK\x03\x04"
DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_BLOCK = 1 << 16
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


def unpack(name: str, workspace: Workspace) -> Path:
    """A plain, seekable file with the contents of `name`, which may be compressed, a pipe or "-"."""
    try:
        if name == "-" or not (path := Path(name).absolute()).is_file():
            with open(sys.stdin.fileno() if name == "-" else name, "rb", closefd=name != "-") as pipe:
                path = copy_to_disk(pipe, name, workspace)
        start = first_bytes(path)
        for magic, opener in _DECOMPRESSORS.items():
            if start.startswith(magic):
                with opener(path) as stream:
                    return copy_to_disk(stream, name, workspace)
        return _unzipped(path, name, workspace) if start.startswith(ZIP_START) else path
    except DAMAGE as error:
        raise InputError(f"{name}: cannot be read: {getattr(error, 'strerror', None) or error}") from None


def as_utf8(path: Path, name: str, workspace: Workspace) -> Path:
    """The text file itself, or a copy in UTF-8."""
    sample: list[bytes] = []
    with path.open("rb") as file:
        # The first accent may come late, so chardet is shown the start and the blocks that are not ASCII.
        for block in read_blocks(file, name):
            if not sample or (len(sample) < 4 and not block.isascii()):
                sample.append(block)
    start = b"".join(sample)
    encoding = chardet.detect(start, max_bytes=3 * _BLOCK + 4, include_encodings=_ENCODINGS)["encoding"]
    if (encoding or "utf-8").lower().startswith(("ascii", "utf-8")):
        return path
    workspace.tell(f"{name}: read as {encoding} text.")
    copy = workspace.new_path()
    with (
        path.open(encoding=encoding, newline="") as text,
        copy.open("w", encoding="utf-8", newline="") as out,
    ):
        shutil.copyfileobj(text, out)
    return as_utf8(copy, name, workspace)  # Its lines may have grown past the limit.


def read_blocks(stream: IO[bytes], name: str, line_ends: bytes = b"\n\r") -> Iterator[bytes]:
    """The stream's bytes. Text is refused as soon as a line passes the limit."""
    block, unbroken = stream.read(_BLOCK), 0
    is_text = not block.startswith((b"\x93NUMPY", b"PAR1", ZIP_START))
    while block:
        unbroken = 0 if any(end in block for end in line_ends) else unbroken + len(block)
        if is_text and unbroken > LONGEST_LINE:
            raise InputError(f"{name}: {LONG_LINE}")
        yield block
        block = stream.read(_BLOCK)


def copy_to_disk(stream: IO[bytes], name: str, workspace: Workspace) -> Path:
    with (path := workspace.new_path()).open("wb") as copy:
        copy.writelines(read_blocks(stream, name))
    return path


def first_bytes(path: Path, size: int = 8) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def _unzipped(path: Path, name: str, workspace: Workspace) -> Path:
    """The archive's one file. A .npz or a workbook is left whole."""
    with zipfile.ZipFile(path) as archive:
        members = [m for m in archive.namelist() if not m.endswith("/") and "__MACOSX" not in m]
        if all(member.endswith(".npy") for member in members) or "[Content_Types].xml" in members:
            return path
        if "content.xml" in members:
            raise InputError(f"{name}: this is an OpenDocument workbook; save it as .xlsx or CSV")
        if len(members) > 1:
            raise InputError(f"{name}: the archive holds {len(members)} files; unpack the one to use")
        with archive.open(members[0]) as stream:
            return copy_to_disk(stream, name, workspace)
