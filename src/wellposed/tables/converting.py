"""Workbooks and JSON Lines, written out as CSV so that their cells are read like any others."""

import json
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from wellposed.tables.delimited import write_csv
from wellposed.tables.layout import MOST_COLUMNS, Layout, find_layout
from wellposed.tables.names import key, listing, tidy
from wellposed.tables.unpacking import DAMAGE, read_blocks
from wellposed.tables.workspace import InputError, Workspace


def convert_workbook(path: Path, name: str, workspace: Workspace, wanted: Sequence[str]) -> Layout:
    """The sheet that the user named, or else the visible one with most of the `wanted` columns."""
    import openpyxl  # Slow to import, and only this format needs it.

    try:
        with (
            zipfile.ZipFile(path) as archive,
            path.open("rb") as file,
            warnings.catch_warnings(action="ignore"),
        ):
            for member in archive.namelist():  # openpyxl would hold a cell of any length in memory.
                if member.endswith(".xml"):
                    all(read_blocks(archive.open(member), name, line_ends=b"<"))
            sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
            named = [sheet for sheet in sheets if sheet.title == workspace.sheet]
            offered = named if workspace.sheet else [s for s in sheets if s.sheet_state == "visible"]
            files = {sheet.title: write_csv(_sheet_rows(sheet), workspace) for sheet in offered}
    except (*DAMAGE, LookupError, SyntaxError, TypeError) as error:
        raise InputError(f"{name}: cannot be read as an .xlsx workbook: {error}") from None
    layouts = {
        title: find_layout(file, f"{name}, sheet {title!r}", wanted, ",") for title, file in files.items()
    }
    keys = set(map(key, wanted))
    merits = {title: (len(keys & set(map(key, it.names))), bool(it.names)) for title, it in layouts.items()}
    best = [title for title, merit in merits.items() if merit == max(merits.values())]
    if len(best) != 1:
        raise InputError(f"{name}: choose a sheet with --sheet: {listing(best or [s.title for s in sheets])}")
    return layouts[best[0]]


def _sheet_rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs state a wrong size, which would cut the sheet short.
    width = 0
    for values in sheet.iter_rows(values_only=True):
        cells = ["" if value is None else str(value).removesuffix(" 00:00:00") for value in values]
        width = max(width, len(cells))
        yield cells and cells + [""] * (width - len(cells))


def convert_json_lines(path: Path, name: str, workspace: Workspace) -> Layout:
    """One column for each key. A record that lacks it has a missing cell."""
    keys = dict.fromkeys(chain.from_iterable(_json_records(path, name)))
    rows = (map(record.get, keys) for record in _json_records(path, name))
    copy = write_csv(rows, workspace) if len(keys) <= MOST_COLUMNS else path  # Too many are refused later.
    return Layout(copy, name, ",", list(map(tidy, keys)))


def _json_records(path: Path, name: str) -> Iterator[dict[str, Any]]:
    with path.open(encoding="utf-8-sig") as file:
        for line, text in enumerate(file, 1):
            try:
                yield {**json.loads(text)} if text.strip() else {}
            except (ValueError, TypeError, RecursionError):
                raise InputError(f"{name}, line {line}: JSON Lines needs one object on each line") from None
