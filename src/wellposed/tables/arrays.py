"""Files that hold numbers only: svmlight, .npy and .npz."""

import re
import zipfile
import zlib
from codecs import BOM_UTF8
from dataclasses import dataclass
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from wellposed.data.rows import densify
from wellposed.tables.names import counted, listing
from wellposed.tables.unpacking import ZIP_START, copy_to_disk, first_bytes
from wellposed.tables.workspace import InputError, Workspace

_SVMLIGHT_LINE = re.compile(rb"\s*[-+.\deE]+([ \t]+qid:\d+)?([ \t]+\d+:[-+.\deE]+)+\s*(#.*)?")
_NUMPY_ERRORS = (ValueError, EOFError, zipfile.BadZipFile, zlib.error)


@dataclass
class Arrays:
    name: str
    workspace: Workspace
    X: Any
    y: np.ndarray | None = None
    is_svmlight: bool = False  # Then column i of X is the file's feature i, and the width is open.

    def __post_init__(self) -> None:
        if self.X.ndim != 2 or self.X.dtype.kind not in "biuf":
            raise InputError(
                f"{self.name}: the features must be a matrix of numbers, not {self.X.dtype} {self.X.shape}"
            )
        if self.y is not None and (self.y.ndim not in (1, 2) or len(self.y) != self.n_rows):
            raise InputError(f"{self.name}: {self.n_rows} rows, but the target's shape is {self.y.shape}")

    @property
    def n_rows(self) -> int:
        return self.X.shape[0]

    def check_finite(self, *, gaps: bool) -> None:
        """With `gaps`, a dense matrix may hold NaN."""
        is_bad = np.isinf if gaps and not sparse.issparse(self.X) else lambda values: ~np.isfinite(values)
        for rows in self.workspace.blocks(self.n_rows, 1 if sparse.issparse(self.X) else self.X.shape[1]):
            block = self.X[rows]
            if is_bad(block.data if sparse.issparse(block) else block).any():
                cells = sparse.coo_array(block)
                first = np.flatnonzero(is_bad(cells.data))[0]
                row, feature = rows.start + cells.row[first] + 1, cells.col[first] + (not self.is_svmlight)
                raise InputError(
                    f"{self.name}, row {row}, feature {feature}: {cells.data[first]} is not a finite number"
                )

    def matrix(self, width: int, first_index: int | None, is_sparse: bool, rows: np.ndarray | None) -> Any:
        """Some rows, or all, for a model of this `width` whose svmlight features began at `first_index`."""
        X = self._aligned(width, first_index) if self.is_svmlight else self.X
        if X.shape[1] != width:
            raise InputError(f"{self.name} has {X.shape[1]} features, but the model takes {width}")
        if sparse.issparse(X) and is_sparse:
            return X if rows is None else sparse.csr_array(X)[rows]
        if rows is None and not sparse.issparse(X):
            return X
        rows = np.arange(self.n_rows) if rows is None else rows
        dense = self.workspace.empty((len(rows), width), X.dtype)
        for block in self.workspace.blocks(len(rows), width):
            dense[block] = densify(X[rows[block]])
        return dense

    @property
    def first_index(self) -> int | None:
        return int(not np.any(self.X.indices == 0)) if self.is_svmlight else None

    def _aligned(self, width: int, first: int | None) -> Any:
        if first and not self.first_index:
            raise InputError(f"{self.name} numbers its features from 0, but the training file began at 1")
        first = (self.first_index or 0) if first is None else first
        if (extra := self.X.shape[1] - first - width) > 0:
            self.workspace.tell(f"{self.name}: ignored {counted(extra, 'feature')} beyond the model's last.")
        X = self.X[:, first : first + width]
        X.resize(self.n_rows, width)
        return X


def is_svmlight(path: Path) -> bool:
    start = first_bytes(path, 1 << 20).removeprefix(BOM_UTF8)
    lines = [line for line in start.splitlines() if line.strip() and not line.startswith(b"#")]
    # A row of zeros is a bare label, so the first pair may come later. A header is never a number.
    with_pairs = next((line for line in lines if b":" in line), b"")
    return bool(_SVMLIGHT_LINE.match(with_pairs) and re.match(rb"\s*[-+.\d]", lines[0]))


def read_svmlight(path: Path, name: str, workspace: Workspace) -> Arrays:
    from sklearn.datasets import load_svmlight_file  # Slow to import, and only this format needs it.

    def error_in(lines: list[bytes]) -> Exception | None:
        try:
            load_svmlight_file(BytesIO(b"".join(lines)), zero_based=True)
        except (ValueError, OverflowError) as error:
            return error
        return None

    with path.open("rb") as file:
        start = file.seek(len(BOM_UTF8) if first_bytes(path).startswith(BOM_UTF8) else 0)
        try:
            X, y = load_svmlight_file(file, zero_based=True)
            return Arrays(name, workspace, sparse.csr_array(X), y, is_svmlight=True)
        except (ValueError, OverflowError) as error:
            # scikit-learn does not say where it stopped.
            file.seek(start)
            line = 1
            while (lines := list(islice(file, 1000))) and not error_in(lines):
                line += len(lines)
            line += next((n for n, text in enumerate(lines) if error_in([text])), 0)
            raise InputError(f"{name}, line {line}: not valid svmlight: {error}") from None


def read_numpy(path: Path, name: str, workspace: Workspace, training: bool) -> Arrays:
    """A .npy matrix, or from a .npz `X` and `y`, or else its `_train` or `_test` pair."""
    if not (first_bytes(path).startswith(ZIP_START) and zipfile.is_zipfile(path)):
        return Arrays(name, workspace, map_array(path, name))
    with zipfile.ZipFile(path) as archive:
        members = {member.removesuffix(".npy").lower(): member for member in archive.namelist()}

        def extract(key: str) -> np.ndarray:
            # Unpacked to disk, since np.load would read the whole member into memory.
            try:
                with archive.open(members[key]) as stream:
                    copy = copy_to_disk(stream, name, workspace)
            except _NUMPY_ERRORS as error:
                raise InputError(f"{name}: the array {key!r} is damaged: {error}") from None
            return map_array(copy, name)

        part = "_train" if training else "_test"
        if "x" in members:
            part = ""
        if f"x{part}" not in members:
            raise InputError(f"{name}: expected an array 'X' or 'X{part}', but found {listing([*members])}")
        if part:
            workspace.tell(f"{name}: using X{part}.")
        y = extract(f"y{part}") if f"y{part}" in members else None
        return Arrays(name, workspace, extract(f"x{part}"), y)


def map_array(path: Path, name: str) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except _NUMPY_ERRORS as error:
        raise InputError(f"{name}: not a whole NumPy array of numbers or text: {error}") from None
