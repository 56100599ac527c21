"""Open a data file as whatever its contents say it is."""

import json
import os
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from scipy import sparse

from wellposed.tables.arrays import Arrays, is_svmlight, read_numpy, read_svmlight
from wellposed.tables.converting import convert_json_lines, convert_workbook
from wellposed.tables.database import connect, file_literal, first_line
from wellposed.tables.delimited import read_delimited
from wellposed.tables.layout import find_layout
from wellposed.tables.names import tidy
from wellposed.tables.table import Table
from wellposed.tables.unpacking import ZIP_START, as_utf8, first_bytes, unpack
from wellposed.tables.wide import WideTable, is_wide
from wellposed.tables.workspace import InputError, Workspace

Data = Table | Arrays

_NUMERIC_TYPES = ("int", "integer", "float", "double", "decimal")
_EXPORT = "save the table as CSV or Parquet"
_OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an old or encrypted workbook; save it as plain .xlsx or CSV",
    rb"SQLite format 3\x00": f"a SQLite database; {_EXPORT}",
    rb"ARROW1\x00": f"a Feather or Arrow file; {_EXPORT}",
    rb"\x89HDF": f"an HDF5 file; {_EXPORT}",
    rb"\x80[\x02-\x05]": f"a Python pickle; {_EXPORT}",
    rb'\s*(\[\s*\{\s*"|\{"[^"]*": ?[\[{][^\n]*$)': f"JSON, but not JSON Lines; {_EXPORT}",
    rb"(?i)(\xef\xbb\xbf)?(\s|%[^\n]*\n)*@relation\s": f"an ARFF file; {_EXPORT}",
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
    start = first_bytes(path, 1 << 16)
    if start.startswith(b"PAR1"):
        return read_typed(path, name, workspace)
    if start.startswith(ZIP_START) and zipfile.is_zipfile(path) and zipfile.Path(path, "xl/").exists():
        return read_delimited(convert_workbook(path, name, workspace, wanted), workspace, numeric)
    if start.startswith((b"\x93NUMPY", ZIP_START)):
        return read_numpy(path, name, workspace, training)
    for magic, kind in _OTHER_FORMATS.items():
        if re.match(magic, start, re.DOTALL):
            raise InputError(f"{name}: this is {kind}")
    try:
        path = as_utf8(path, name, workspace)
        if re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"[^"]*"\s*:', first_bytes(path, 512)):
            return read_delimited(convert_json_lines(path, name, workspace), workspace, numeric)
        if is_svmlight(path):
            return read_svmlight(path, name, workspace)
        return read_delimited(find_layout(path, name, wanted), workspace, numeric)
    except UnicodeError:
        raise InputError(
            f"{name}: not all of it is UTF-8, UTF-16 or Windows-1252 text; save it as UTF-8"
        ) from None


def read_typed(source: Any, name: str, workspace: Workspace) -> Table:
    """Read a Parquet file, given by its path, or a data frame."""

    def attach(connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyRelation:
        if isinstance(source, Path):
            parquet = f"read_parquet({file_literal(source)}, hive_partitioning = false)"
            connection.execute(f"CREATE VIEW source AS FROM {parquet}")
        else:
            connection.register("source", source)
        return connection.sql("FROM source")

    table: Table
    try:
        relation = attach(connect(workspace))
        names = list(map(tidy, relation.columns))
        if is_wide(0, len(names)) and is_wide(len(relation), len(names)):
            table = WideTable(name, workspace, names)
            attach(connection := connect(workspace, len(names) // 16))  # A scan needs less than a load.
            rows = iter(connection.execute("FROM source").fetchone, None)
            table.fill(["" if value is None else str(value) for value in row] for row in rows)
        else:
            table = Table(name, workspace, names)
            attach(table.connection)
            table.load(f"FROM source AS renamed({', '.join(f'c{n}' for n in range(len(names)))})")
        declared = _pandas_categories(source, table) if isinstance(source, Path) else []
    except duckdb.Error as error:
        raise InputError(f"{name}: cannot be read as a table: {first_line(error)}") from None
    for column, kind in enumerate(relation.types):
        if kind.id == "enum" or names[column] in declared:
            table.categories.add(column)
        if kind.id.endswith(_NUMERIC_TYPES):
            table.typed_numbers.add(column)
    return table


def _pandas_categories(path: Path, table: Table) -> list[str]:
    notes = table.query(f"SELECT value FROM parquet_kv_metadata({file_literal(path)}) WHERE key = 'pandas'")
    columns = (column for (note,) in notes for column in json.loads(note).get("columns", []))
    return [tidy(str(column.get("name"))) for column in columns if column.get("pandas_type") == "categorical"]
