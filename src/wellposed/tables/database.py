"""DuckDB, kept to the workspace's budget and to local files."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from wellposed.tables.workspace import Workspace

_LEAST_MEMORY = 128 << 20  # Below this DuckDB cannot hold its own buffers.


def connect(workspace: Workspace, n_columns: int = 1) -> duckdb.DuckDBPyConnection:
    memory = max(workspace.memory, _LEAST_MEMORY + (n_columns << 21))
    workspace.lend(memory - workspace.memory)
    connection = duckdb.connect(
        config={
            "memory_limit": f"{memory}B",
            "temp_directory": str(workspace.new_path()),
            "autoinstall_known_extensions": False,
        }
    )
    workspace.cleanup.enter_context(_closing(connection))
    cores = connection.sql("SELECT current_setting('threads')").fetchall()[0][0]
    if workspace.n_jobs and workspace.n_jobs > 0:
        cores = workspace.n_jobs
    threads = max(1, min(cores, memory // (_LEAST_MEMORY // 2 + (n_columns << 20))))
    connection.execute(f"SET threads = {threads}; SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


@contextmanager
def _closing(connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
    """Close the connection, and turn DuckDB's reports of outside events into Python's usual ones."""
    try:
        yield
    except duckdb.OutOfMemoryException as error:
        raise MemoryError(
            f"the table needs a larger --max-memory or more disk: {first_line(error)}"
        ) from None
    except duckdb.IOException as error:
        raise OSError(first_line(error)) from None
    except RuntimeError as error:
        if str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        raise
    finally:
        connection.close()


def literal(text: str) -> str:
    return " || chr(0) || ".join("'" + part.replace("'", "''") + "'" for part in text.split("\0"))


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def file_literal(path: Path) -> str:
    """DuckDB reads a path as a pattern, so "data [1].csv" must be escaped."""
    return literal(glob.escape(str(path)))


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
