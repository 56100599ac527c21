"""Predictions as CSV, TSV or Parquet."""

import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from wellposed.atomic import replacing
from wellposed.tables.database import connect, first_line, identifier, literal
from wellposed.tables.levels import label_texts
from wellposed.tables.model import TableModel
from wellposed.tables.readers import Data
from wellposed.tables.table import Table

# A spreadsheet would run a cell that starts like this, unless it is just a number.
_FORMULA = r"^\s*[=+\-@].|^[\t\r]"
_NUMBER = r"\s*[+-][\d.,]+([eE][+-]?\d+)?\s*%?\s*"
_NOT_WRITTEN = r"\.(xlsx?|ods|jsonl?|np[yz]|pq|feather|db|sqlite|zip|bz2|xz|zst)"


@dataclass
class Predictions:
    model: TableModel
    X: Any
    with_probabilities: bool
    with_std: bool
    coverage: float | None

    def names(self) -> list[str]:
        if (classes := self.model.classes) is not None:
            labels = label_texts(classes) if self.with_probabilities else []
            return ["prediction", *(f"probability_{label}" for label in labels)]
        outputs = self.model.targets or [str(n + 1) for n in range(self.model.n_outputs)]
        suffixes = [f"_{name}" for name in outputs] if len(outputs) > 1 else [""]
        kinds = ["prediction", "std"] if self.with_std else ["prediction"]
        kinds += [] if self.coverage is None else ["low", "high"]
        return [kind + suffix for kind in kinds for suffix in suffixes]

    def columns(self, rows: slice) -> list[np.ndarray]:
        """The values for some rows. A class is given by its position in the model's `classes`."""
        estimator, X = self.model.estimator, self.X[rows]
        if self.model.classes is None:
            parts = list(estimator.predict(X, return_std=True)) if self.with_std else [estimator.predict(X)]
            parts += [] if self.coverage is None else estimator.predict_interval(X, self.coverage)
        else:
            parts = [np.searchsorted(self.model.classes, estimator.predict(X))]
            parts += [estimator.predict_proba(X)] if self.with_probabilities else []
        return [np.ascontiguousarray(column) for part in parts for column in part.reshape(X.shape[0], -1).T]


def check_format(path: str | None) -> None:
    """Refuse a name that promises a format which is not written. Any other name gets CSV."""
    if re.fullmatch(_NOT_WRITTEN, suffix := Path(path or "").suffix.lower()):
        raise ValueError(f"{path}: cannot write {suffix}; name a .csv, .tsv, .csv.gz or .parquet file")


def write_predictions(path: str | None, predictions: Predictions, data: Data, kept: list[int]) -> None:
    """Nothing is written until every prediction is made."""
    connection = data.connection if isinstance(data, Table) else connect(data.workspace)
    _tabulate(predictions, data, connection)
    suffixes = [suffix.lower() for suffix in Path(path or "").suffixes[-2:]]
    is_parquet = suffixes[-1:] == [".parquet"]
    query = _query(predictions, data, kept, connection, for_spreadsheets=not is_parquet)
    options = "FORMAT parquet" if is_parquet else _csv_options(suffixes)

    def copy(destination: Path) -> None:
        file = literal(str(destination))
        try:
            connection.execute(f"COPY ({query}) TO {file} ({options}, USE_TMP_FILE false)")
        except duckdb.IOException as error:
            raise OSError(f"{path or 'the predictions'} could not be written: {first_line(error)}") from None

    if path in (None, "-"):
        copy(finished := data.workspace.new_path())
        with finished.open("rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)
        sys.stdout.buffer.flush()
    else:
        with replacing(str(path)) as temporary:
            copy(temporary)


def _tabulate(predictions: Predictions, data: Data, connection: duckdb.DuckDBPyConnection) -> None:
    """Fill the table `predictions`, whose columns are p0, p1 and so on."""
    fields = [f"p{n}" for n in range(len(predictions.names()))]
    if not data.n_rows:
        connection.execute(f"CREATE TABLE predictions ({', '.join(f'{field} INT' for field in fields)})")
    for rows in data.workspace.blocks(data.n_rows, len(fields)):
        connection.register("block", dict(zip(fields, predictions.columns(rows), strict=True)))
        into = "INSERT INTO predictions" if rows.start else "CREATE TABLE predictions AS"
        connection.execute(f"{into} FROM block")


def _query(
    predictions: Predictions,
    data: Data,
    kept: list[int],
    connection: duckdb.DuckDBPyConnection,
    *,
    for_spreadsheets: bool,
) -> str:
    """SQL for the kept columns and the predictions, with their names and with classes spelled out."""
    guarded = _inert if for_spreadsheets else str
    names, source = predictions.names(), "predictions"
    fields = [f"p{n}" for n in range(len(names))]
    if (classes := predictions.model.classes) is not None:
        labels = [text if classes.dtype.kind in "iu" else literal(text) for text in label_texts(classes)]
        fields[0] = f"[{', '.join(map(guarded, labels))}][p0 + 1]"
    if isinstance(data, Table) and kept:
        data.expose(sorted(set(kept)))
        source = "cells POSITIONAL JOIN predictions"
        fields = [guarded(f"c{n}") for n in kept] + fields
        # DuckDB would rename the later of two columns with one name, which is the model's.
        taken = {name.lower() for name in names}
        inputs = [data.names[n] for n in kept]
        names = [f"input_{name}" if name.lower() in taken else name for name in inputs] + names
    (headers,) = connection.sql(f"SELECT {', '.join(guarded(literal(name)) for name in names)}").fetchall()
    columns = (f"{field} AS {identifier(header)}" for field, header in zip(fields, headers, strict=True))
    return f"SELECT {', '.join(columns)} FROM {source}"


def _csv_options(suffixes: list[str]) -> str:
    separator = "\t" if ".tsv" in suffixes else ","
    compression = "gzip" if suffixes[-1:] == [".gz"] else "none"
    return f"FORMAT csv, HEADER, SEP '{separator}', COMPRESSION {compression}"


def _inert(value: str) -> str:
    """SQL for a value as text that a spreadsheet shows and does not run."""
    text = f"CAST({value} AS VARCHAR)"
    is_formula = f"regexp_matches({text}, '{_FORMULA}') AND NOT regexp_full_match({text}, '{_NUMBER}')"
    return f"CASE WHEN {is_formula} THEN '''' || {text} ELSE {text} END"
