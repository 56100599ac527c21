"""Open a data file as whatever its contents say it is."""

import os
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from scipy import sparse

from wellposed.tables.arrays import Arrays, is_svmlight, read_numpy, read_svmlight
from wellposed.tables.database import connect, file_literal, first_line, literal
from wellposed.tables.delimited import Layout, find_layout
from wellposed.tables.names import counted, tidy
from wellposed.tables.table import Table
from wellposed.tables.workspace import InputError, Workspace, first_bytes

Data = Table | Arrays

_NUMERIC_TYPES = ("int", "integer", "float", "double", "decimal")
_TOTALS = {"total", "totals", "grand total", "sum"}


def read(source: Any, workspace: Workspace, wanted: Sequence[str] = (), training: bool = False) -> Data:
    """Open a path, a data frame or an array. The `wanted` column names help to find a header."""
    if isinstance(source, np.ndarray) or sparse.issparse(source):
        return Arrays("the array", workspace, source)
    if not isinstance(source, str | os.PathLike):
        return read_typed(source, "the data frame", workspace)
    name = os.fspath(source)
    path = workspace.unpack(name)
    start = first_bytes(path)
    if start.startswith(b"PAR1"):
        return read_typed(path, name, workspace)
    if start.startswith((b"\x93NUMPY", b"PK\x03\x04")):
        return read_numpy(path, name, workspace, training)
    if is_svmlight(path):
        return read_svmlight(path, name, workspace)
    return read_delimited(path, name, workspace, wanted)


def read_delimited(path: Path, name: str, workspace: Workspace, wanted: Sequence[str]) -> Table:
    layout = find_layout(path, name, wanted)
    table = Table(name, workspace, layout.names, layout)
    columns = [f"c{column}" for column in range(len(layout.names))]

    def load(path: Path, skip: int) -> None:
        table.load(
            f"""FROM read_csv({file_literal(path)}, auto_detect = false, header = false, skip = {skip},
                delim = {literal(layout.separator)}, quote = '"', escape = '"', strict_mode = true,
                columns = {dict.fromkeys(columns, "VARCHAR")}, compression = 'none',
                hive_partitioning = false, buffer_size = 4000000)"""
        )

    try:
        load(path, layout.skip)
        is_regular = _starts_right(table, layout)
    except duckdb.InvalidInputException:
        is_regular = False
    if not is_regular:
        # DuckDB's lenient modes drop cells silently, so an irregular file is first made regular.
        layout.rewrite(regular := workspace.new_path())
        try:
            load(regular, 0)
        except duckdb.InvalidInputException as error:
            raise InputError(f"{name}: {first_line(error)}") from None
    if layout.title_lines:
        workspace.tell(f"{name}: skipped {counted(layout.title_lines, 'line')} above the table.")
    has_value = f"CASE WHEN c0 >= '!' THEN true ELSE trim(concat({', '.join(columns)})) <> '' END"
    if n_empty := table.query(f"SELECT count(*) FROM cells WHERE NOT {has_value}")[0][0]:
        table.load(f"FROM cells WHERE {has_value}")
        workspace.tell(f"{name}: skipped {counted(n_empty, 'empty row')}.")
    if table.n_rows > 1:
        _refuse_totals(table)
    return table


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


def _starts_right(table: Table, layout: Layout) -> bool:
    """With two kinds of line end near the header, DuckDB skips too much and says nothing."""
    expected = [cells[: len(layout.names)] for _, cells in islice(layout.rows(), 3)]
    found = table.query(f"FROM cells LIMIT {len(expected)}")
    return [[tidy(cell or "") for cell in row] for row in found] == [list(map(tidy, row)) for row in expected]


def _refuse_totals(table: Table) -> None:
    last = table.n_rows - 1
    (cells,) = table.query(f"FROM cells WHERE rowid = {last}")
    column, cell = next((column, cell) for column, cell in enumerate(cells) if cell and cell.strip(" "))
    if cell.strip(" :").lower() in _TOTALS and table.query(
        f"SELECT count(*) FROM cells WHERE c{column} = {literal(cell)}"
    ) == [(1,)]:
        raise InputError(f"{table.place(last, column)}: {cell!r} marks a row of totals; delete the row")
