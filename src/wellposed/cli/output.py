"""Predictions as CSV, TSV or Parquet."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from wellposed.atomic import replacing
from wellposed.tables.database import connect, first_line, identifier, literal
from wellposed.tables.model import TableModel
from wellposed.tables.readers import Data
from wellposed.tables.table import Table

# A spreadsheet would run a cell that starts like this, unless it is just a number.
_FORMULA = r"^\s*[=+\-@].|^[\t\r]"
_NUMBER = r"\s*[+-][\d.,]+([eE][+-]?\d+)?\s*%?\s*"


@dataclass
class Predictions:
    model: TableModel
    X: Any
    with_probabilities: bool
    with_std: bool

    def __post_init__(self) -> None:
        self.classes = getattr(self.model.estimator, "classes_", None)

    def names(self) -> list[str]:
        if self.classes is not None:
            return [
                "prediction",
                *(f"probability_{label}" for label in self.classes if self.with_probabilities),
            ]
        outputs = self.model.targets or [str(n + 1) for n in range(self.model.n_outputs)]
        suffixes = [f"_{name}" for name in outputs] if len(outputs) > 1 else [""]
        return [kind + suffix for kind in ["prediction", "std"][: 1 + self.with_std] for suffix in suffixes]

    def columns(self, rows: slice) -> list[np.ndarray]:
        """The values for some rows. A class is given by its position in `classes`."""
        estimator, X = self.model.estimator, self.X[rows]
        if self.classes is None:
            parts = list(estimator.predict(X, return_std=True)) if self.with_std else [estimator.predict(X)]
        else:
            parts = [np.searchsorted(self.classes, estimator.predict(X))]
            parts += [estimator.predict_proba(X)] if self.with_probabilities else []
        return [np.ascontiguousarray(column) for part in parts for column in part.reshape(X.shape[0], -1).T]


def write_predictions(path: str | None, predictions: Predictions, data: Data, kept: list[int]) -> None:
    """Nothing is written until every prediction is made."""
    connection = data.connection if isinstance(data, Table) else connect(data.workspace)
    names = predictions.names()
    fields = [f"p{n}" for n in range(len(names))]
    if not data.n_rows:
        connection.execute(f"CREATE TABLE predictions ({', '.join(f'{field} INT' for field in fields)})")
    for rows in data.workspace.blocks(data.n_rows, len(names)):
        connection.register("block", dict(zip(fields, predictions.columns(rows), strict=True)))
        connection.execute(
            f"{'INSERT INTO predictions' if rows.start else 'CREATE TABLE predictions AS'} FROM block"
        )

    suffixes = [suffix.lower() for suffix in Path(path or "").suffixes[-2:]]
    is_parquet = suffixes[-1:] == [".parquet"]
    if predictions.classes is not None:
        labels = predictions.classes.tolist()
        spell = repr if predictions.classes.dtype.kind in "iu" else lambda label: literal(str(label))
        texts = [spell(label) if is_parquet else _inert(spell(label)) for label in labels]
        fields[0] = f"[{', '.join(texts)}][p0 + 1]"
    source = "predictions"
    if isinstance(data, Table) and kept:
        source = "cells POSITIONAL JOIN predictions"
        fields = [f"c{n}" if is_parquet else _inert(f"c{n}") for n in kept] + fields
        names = [data.names[n] for n in kept] + names
    if not is_parquet:
        names = list(
            connection.sql(f"SELECT {', '.join(_inert(literal(name)) for name in names)}").fetchall()[0]
        )
    selection = ", ".join(f"{field} AS {identifier(name)}" for field, name in zip(fields, names, strict=True))
    separator = "\t" if ".tsv" in suffixes else ","
    compression = "gzip" if suffixes[-1:] == [".gz"] else "none"
    options = (
        "FORMAT parquet"
        if is_parquet
        else f"FORMAT csv, HEADER, SEP '{separator}', COMPRESSION {compression}"
    )

    def copy(destination: Path) -> None:
        try:
            connection.execute(
                f"COPY (SELECT {selection} FROM {source}) TO {literal(str(destination))} "
                f"({options}, USE_TMP_FILE false)"
            )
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


def _inert(value: str) -> str:
    """SQL for a value as text that a spreadsheet shows and does not run."""
    text = f"CAST({value} AS VARCHAR)"
    is_formula = f"regexp_matches({text}, '{_FORMULA}') AND NOT regexp_full_match({text}, '{_NUMBER}')"
    return f"CASE WHEN {is_formula} THEN '''' || {text} ELSE {text} END"
