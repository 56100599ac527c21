"""Open a data file as whatever its contents say it is."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from scipy import sparse

from wellposed.tables.arrays import Arrays, is_svmlight, read_numpy, read_svmlight
from wellposed.tables.database import connect, file_literal, first_line
from wellposed.tables.delimited import read_delimited
from wellposed.tables.names import tidy
from wellposed.tables.table import Table
from wellposed.tables.unpacking import ZIP_START, first_bytes, unpack
from wellposed.tables.workspace import InputError, Workspace

Data = Table | Arrays

_NUMERIC_TYPES = ("int", "integer", "float", "double", "decimal")
_EXPORT = "save the table as CSV or Parquet"
_OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "a spreadsheet workbook; save the sheet as CSV",
    rb"SQLite format 3\x00": f"a SQLite database; {_EXPORT}",
    rb"ARROW1\x00": f"a Feather or Arrow file; {_EXPORT}",
    rb"\x89HDF": f"an HDF5 file; {_EXPORT}",
    rb"\x80[\x02-\x05]": f"a Python pickle; {_EXPORT}",
    rb'\s*\[?\s*\{\s*"[^"]*"\s*:': f"JSON; {_EXPORT}",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard; unpack it, or use gzip",
    rb".{257}ustar(\x00| {2}\x00)": "a tar archive; unpack the file to use",
}


def read(
    source: Any,
    workspace: Workspace,
    wanted: Sequence[str] = (),
    *,
    numeric: Sequence[str] | None = (),
    training: bool = False,
) -> Data:
    """Open a path, a data frame or an array.

    The `wanted` column names help to find a header. The text of `numeric` columns need not be kept;
    None stands for all that hold plain decimals.
    """
    if isinstance(source, np.ndarray) or sparse.issparse(source):
        return Arrays("the array", workspace, source)
    if not isinstance(source, str | os.PathLike):
        return read_typed(source, "the data frame", workspace)
    name = os.fspath(source)
    path = unpack(name, workspace)
    start = first_bytes(path, 512)
    if start.startswith(b"PAR1"):
        return read_typed(path, name, workspace)
    if start.startswith((b"\x93NUMPY", ZIP_START)):
        return read_numpy(path, name, workspace, training)
    for magic, kind in _OTHER_FORMATS.items():
        if re.match(magic, start, re.DOTALL):
            raise InputError(f"{name}: this is {kind}")
    if is_svmlight(path):
        return read_svmlight(path, name, workspace)
    return read_delimited(path, name, workspace, wanted, numeric)


def read_typed(source: Any, name: str, workspace: Workspace) -> Table:
    """Read a Parquet file, given by its path, or a data frame."""

    def attach(connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyRelation:
        if isinstance(source, Path):
            parquet = f"read_parquet({file_literal(source)}, hive_partitioning = false)"
            connection.execute(f"CREATE VIEW source AS FROM {parquet}")
        else:
            connection.register("source", source)
        return connection.sql("FROM source")

    try:
        relation = attach(connect(workspace))
        table = Table(name, workspace, [tidy(header) for header in relation.columns])
        attach(table.connection)
        table.load(f"FROM source AS renamed({', '.join(f'c{n}' for n in range(len(table.names)))})")
    except duckdb.Error as error:
        raise InputError(f"{name}: cannot be read as a table: {first_line(error)}") from None
    table.typed_numbers = {
        column for column, kind in enumerate(relation.types) if kind.id.endswith(_NUMERIC_TYPES)
    }
    return table
