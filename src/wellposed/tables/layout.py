"""Where the table lies in a text file: its separator, its header, and the line of each row."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from wellposed.tables.names import counted, key, tidy
from wellposed.tables.numbers import is_number
from wellposed.tables.workspace import InputError

_SEPARATORS = "\t;|,"
_HEAD_RECORDS = 60
_LONGEST_CELL = 2_000_000  # DuckDB's limit for a line.

Record = tuple[int, list[str]]


@dataclass
class Layout:
    path: Path
    name: str
    separator: str
    names: list[str]
    skip: int  # Records before the first row, the header included.
    title_lines: int  # Records with text above the header.

    def rows(self) -> Iterator[Record]:
        """The line number and cells of each row that is not empty."""
        records = islice(_records(self.path, self.name, self.separator), self.skip, None)
        return (record for record in records if _filled(record[1]))

    def line_of(self, row: int) -> int:
        return next(islice(self.rows(), row, None))[0]

    def rewrite(self, path: Path) -> None:
        """Write the rows alone in strict CSV, or name the first that does not match the header."""
        width = len(self.names)
        needed = max(position for position, name in enumerate(self.names, 1) if name)
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter=self.separator)
            for line, cells in self.rows():
                if len(cells) < needed or _filled(cells[width:]):
                    raise InputError(
                        f"{self.name}, line {line}: {counted(len(cells), 'cell')}, but the header has {width}"
                    )
                writer.writerow((cells + [""] * width)[:width])


def find_layout(path: Path, name: str, wanted: Sequence[str]) -> Layout:
    """Take as header the record that holds most of the `wanted` names and best matches what follows it."""
    keys = set(map(key, wanted))
    candidates = [header for mark in _SEPARATORS for header in _headers(_head(path, name, mark), mark, keys)]
    if not candidates:
        raise InputError(f"{name}: the file is empty")
    header = max(candidates, key=lambda candidate: candidate.merit)
    if len(header.cells) == 1 and not (header.matches or _numbers(header.cells)):
        header = _spaced_header(_head(path, name, " "), keys) or header
    cells, index = header.cells, header.index
    if not header.matches and _is_data(cells, keys):
        names, skip = [f"column{n + 1}" for n in range(len(cells))], index
    else:
        underneath = _head(path, name, header.separator)[index + 1 : index + 2]
        is_underlined = any(_filled(row) > 1 and not "".join(row).strip("-= ") for row in underneath)
        names, skip = list(map(tidy, cells)), index + 1 + is_underlined
    return Layout(path, name, header.separator, names, skip, header.title_lines)


@dataclass
class _Header:
    """A record that may be the header, or the first row of a file without one."""

    separator: str
    cells: list[str]
    index: int
    title_lines: int
    matches: int  # The wanted names that it holds.
    fits: bool  # Whether most of the next rows are no longer.

    @property
    def merit(self) -> tuple[int, ...]:
        return self.matches, self.fits and len(self.cells) > 1, self.fits, _filled(self.cells), -self.index


def _headers(head: list[list[str]], separator: str, keys: set[str]) -> Iterator[_Header]:
    records = [(index, cells) for index, cells in enumerate(head) if _filled(cells)]
    width, full_rows = max(map(_filled, head), default=0), 0
    for above, (index, cells) in enumerate(records):
        below = [_span(row) for _, row in records[above + 1 : above + 11]]
        fits = 2 * sum(span <= len(cells) for span in below) >= len(below)
        matches = len(keys.intersection(map(key, cells)))
        # Below a full row, a cell that equals a wanted name is more likely data than a header.
        if not full_rows or (matches and (width <= 2 or full_rows == 1) and not _numbers(cells)):
            yield _Header(separator, cells, index, above, matches, fits)
        full_rows += _filled(cells) == width > 1 or _numbers(cells) > 1


def _is_data(cells: list[str], keys: set[str]) -> bool:
    """Whether a first record is half numbers, or has some and the columns are asked for by number."""
    by_number = bool(keys) and all(re.fullmatch(r"column\d+", name) for name in keys)
    return _numbers(cells) >= (1 if by_number else _filled(cells) / 2)


def _spaced_header(head: list[list[str]], keys: set[str]) -> _Header | None:
    """Spaces separate cells only where every row has as many, with names or numbers in the first."""
    records = [(index, cells) for index, cells in enumerate(head) if _filled(cells)]
    index, cells = records[0]
    cells = cells[1:] if cells[0] == "#" else cells  # As NumPy writes a header.
    matches = len(keys.intersection(map(key, cells)))
    is_regular = _filled(cells) > 1 and all(_filled(row) == _filled(cells) for _, row in records[1:])
    if not (is_regular and (matches or _numbers(cells) == _filled(cells))):
        return None
    return _Header(" ", cells[: _span(cells)], index, 0, matches, fits=True)


def _head(path: Path, name: str, separator: str) -> list[list[str]]:
    # Not strict, since quotes make no sense under the wrong separator.
    return [cells for _, cells in islice(_records(path, name, separator, strict=False), _HEAD_RECORDS)]


def _records(path: Path, name: str, separator: str, strict: bool = True) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=strict)
        line = 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except UnicodeDecodeError:
            raise InputError(f"{name}: the file is not UTF-8 text; save it as CSV UTF-8") from None
        except csv.Error as error:
            raise InputError(f"{name}, line {line}: a quote is misplaced or not closed ({error})") from None


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip(" ")) for cell in cells)


def _span(cells: list[str]) -> int:
    return max(position for position, cell in enumerate(cells, 1) if cell.strip(" "))


def _numbers(cells: list[str]) -> int:
    return sum(map(is_number, cells))
