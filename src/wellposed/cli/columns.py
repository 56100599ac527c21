"""Which columns of a training file to learn from, and as what."""

from types import SimpleNamespace as Flags

import numpy as np

from wellposed.cli.target import Target
from wellposed.encoding.cells import Cells
from wellposed.tables import kinds
from wellposed.tables.cells import read_cells
from wellposed.tables.names import column_names, key, with_reasons
from wellposed.tables.table import Table
from wellposed.tables.workspace import InputError

_REMEDY = "; correct it, or pass the column to --categorical or --ignore"


def roles_in(flags: Flags) -> dict[str, list[str] | None]:
    """The columns that the user declared to be of some kind, or of no use as features."""
    kinds = {"number": flags.numeric, "date": flags.dates, "category": flags.categorical}
    return kinds | {"ignored": flags.ignore, "weights": flags.weight and [flags.weight]}


def choose_columns(
    table: Table, target: Target, roles: dict[str, list[str] | None]
) -> tuple[dict[str, Cells], dict[str, str]]:
    """The cells of each useful column, and for each other the reason to leave it out."""
    declared = {table.find(name): role for role in roles for name in column_names(roles[role], table.has)}
    targets = set(map(table.find, target.names))
    columns, left_out = {}, {}
    # In order of name, so that the order of the file's columns cannot change the model.
    for position in sorted(set(range(len(table.names))) - targets, key=lambda n: key(table.names[n])):
        name, found = table.names[position], _read(table, position, declared.get(position), target.rows)
        if isinstance(found, Cells):
            columns[name] = found
        elif name or found != "empty":
            left_out[name or f"column {position + 1}"] = found
    if not columns:
        reasons = f"; left out {with_reasons(left_out)}" if left_out else ""
        raise InputError(f"{table.name}: no column is left to predict from{reasons}")
    return columns, left_out


def _read(table: Table, position: int, role: str | None, rows: np.ndarray) -> Cells | str:
    if role in ("ignored", "weights"):
        return role
    if not (name := table.names[position]):
        return "no name" if table.sample(position) else "empty"
    table.find(name)  # Refuses two columns of one name.
    kind = role or kinds.feature_kind(table, position)
    if not role and kind == "category" and (reason := kinds.unusable_text(table, position)):
        return reason
    cells = read_cells(table, name, kind, remedy=_REMEDY)
    if not role and kind == "number":
        if len(table.names) > 2 and kinds.is_row_identifier(name, cells.values):
            return "identifier"
        if kinds.may_be_serial_dates(cells.values):
            table.workspace.tell(f"{table.name}: if {name!r} holds spreadsheet dates, pass it to --dates.")
    seen = cells.values[rows]
    if kind == "category":
        levels = {cells.levels[code] for code in np.flatnonzero(np.bincount(seen)).tolist()}
        return cells if len(levels) > 1 else "constant" if any(levels) else "empty"
    return "empty" if np.isnan(seen).all() else "constant" if np.all(seen == seen[0]) else cells
