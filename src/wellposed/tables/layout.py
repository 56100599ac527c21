"""Where the table lies in a text file: its separator, its header, and the line of each row.

DuckDB's sniffer cannot be asked: it splits "1,5;2,5" at the commas, takes a file with one ragged row
for a single column, and knows neither aligned columns nor the names that the user is looking for.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path
from statistics import mode

from wellposed.tables.names import counted, key, tidy
from wellposed.tables.numbers import NO_VALUE, is_number
from wellposed.tables.unpacking import LONG_LINE, LONGEST_LINE
from wellposed.tables.workspace import InputError

MOST_COLUMNS = 200_000
_ALIGNED = ("\t+", " +")  # Runs of tabs, and runs of any blanks.
_HEAD_LINES, _HEAD_BYTES = 500, 200_000


@dataclass
class Layout:
    path: Path
    name: str
    separator: str
    names: list[str]
    skip: int = 0  # Records before the first row, the header included.
    titles: int = 0  # Records with text above the header.
    units: int = 0  # Records with text between the header and the first row.

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """The line number and cells of each row that is not empty."""
        width = len(self.names)
        needed = max((position for position, name in enumerate(self.names, 1) if name), default=0)
        with self.path.open(encoding="utf-8-sig", newline="") as file:
            for line, cells in islice(_records(file, self.name, self.separator, True), self.skip, None):
                if not any(cell.strip(" ") for cell in cells):
                    continue
                if len(cells) < needed or _span(cells[width:]):
                    found = counted(len(cells), "cell")
                    raise InputError(f"{self.name}, line {line}: {found}, but the header has {width}")
                yield line, cells[:width] + [""] * (width - len(cells))


def find_layout(
    path: Path, name: str, wanted: Sequence[str], separators: Sequence[str] = (*"\t;|,", *_ALIGNED)
) -> Layout:
    """Take the separator and header that give most of the `wanted` names, and the most regular rows."""
    head: list[str] = []
    keys, size = set(map(key, wanted)), 0
    with path.open(encoding="utf-8-sig", newline="") as file:
        while len(head) < _HEAD_LINES and (line := file.readline()):
            head.append(line)
            if (size := size + min(len(line), _HEAD_BYTES // 5)) >= _HEAD_BYTES:
                break
    if head and is_number(head[-1]):  # The space in "1 234" separates thousands.
        separators = [separator for separator in separators if separator not in _ALIGNED]
    readings = (_reading(path, name, head, separator, keys) for separator in separators)
    _, layout = max(readings, key=lambda reading: reading[0])
    return layout


def _reading(
    path: Path, name: str, head: list[str], separator: str, keys: set[str]
) -> tuple[tuple[float, ...], Layout]:
    """How well this separator suits the file's first lines, and the layout that it gives."""
    records = [cells[: MOST_COLUMNS + 1] for _, cells in _records(head, name, separator, strict=False)]
    places = [place for place, cells in enumerate(records) if _span(cells)]
    if not (rows := [records[place] for place in places]):
        return (-1,), Layout(path, name, separator, [])
    is_aligned = separator in _ALIGNED
    by_number = bool(keys) and all(re.fullmatch(r"column\d+", name) for name in keys)
    index, matches, regularity = _header(rows, keys, is_aligned, by_number)
    header = rows[index]
    if not matches and _numbers(header) >= (1 if by_number else _filled(header) / 2):
        names = [f"column{n + 1}" for n in range(len(header))]
        layout = Layout(path, name, separator, names, places[index], index)
    else:
        below = rows[index + 1 :]
        units = list(takewhile(lambda n: _is_units(below[n], below[n + 1 :]), range(min(3, len(below)))))
        skip = places[index + len(units)] + 1
        layout = Layout(path, name, separator, list(map(tidy, header)), skip, index, len(units))
    numeric = _numbers(rows[-1]) / _filled(rows[-1])
    return (matches, regularity, matches and not is_aligned, numeric, not is_aligned, _filled(header)), layout


def _header(
    rows: list[list[str]], keys: set[str], is_aligned: bool, by_number: bool
) -> tuple[int, int, float]:
    """The header's index (or the first row's), the wanted names in it, and the share of rows that fit it."""
    spans, filled, numbers = (list(map(count, rows)) for count in (_span, _filled, _numbers))
    # Split at blanks, a title can have more cells than the table.
    width = mode(filled[::-1]) if is_aligned else max(filled)
    candidates, full_rows = [], 0
    for n, cells in enumerate(rows):
        has_numbers_below = any(numbers[n + 1 : n + 2])
        # Below a full row, a wanted name is a header only where a new table can start.
        is_new = not numbers[n] and (
            full_rows == 1 or any(numbers[n + 1 : n + 4]) or spans[n] != spans[n - 1]
        )
        matches = len(keys.intersection(map(key, cells))) if is_new or not full_rows else 0
        if is_aligned and by_number and not (matches or numbers[n]) and any(numbers):
            continue
        if matches or not full_rows:
            fits = [spans[m] <= len(cells) and spans[n] <= len(rows[m]) for m in range(n + 1, len(rows))]
            share = (sum(fits) / len(fits) if fits else 0.5) * (len(cells) > 1)
            candidates.append((matches, share >= 0.5, filled[n], has_numbers_below, -n, share))
        full_rows += filled[n] == width > 1 or numbers[n] > max(1, is_aligned * filled[n] / 2)
    matches, *_, index, share = max(candidates)
    return -index, matches, share


def _is_units(cells: list[str], below: list[list[str]]) -> bool:
    """Whether a row is an underline, or has words above columns of numbers and no cell like those below."""
    if _filled(cells) > 1 and not "".join(cells).strip("-= "):
        return True
    words = {n: cell for n, cell in enumerate(cells[:200]) if cell.strip().lower() not in NO_VALUE}
    columns = [[row[n] for row in below[:20] if n < len(row)] for n in words]
    recurs = any(word in column for word, column in zip(words.values(), columns, strict=True))
    is_amount = any(is_number(word.lstrip("<>")) for word in words.values())
    return not (recurs or is_amount) and any(2 * _numbers(column) >= len(column) > 0 for column in columns)


def _records(
    lines: Iterable[str], name: str, separator: str, strict: bool
) -> Iterator[tuple[int, list[str]]]:
    """Each record's first line and cells. Quotes can only be `strict` under the right separator."""
    if separator == " +":  # NumPy starts a header with "# ".
        lines = (line.replace("\t", " ").strip().removeprefix("# ") for line in lines)
    elif separator == "\t+":
        lines = (re.sub(r"\t[\t ]*", "\t", line.strip()) for line in lines)
    csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_LINE))
    reader, line = csv.reader(lines, delimiter=separator[0], skipinitialspace=True, strict=strict), 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        cause = LONG_LINE if "limit" in str(error) else f"a quote is misplaced or not closed ({error})"
        raise InputError(f"{name}, line {line}: {cause}") from None


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip(" ")) for cell in cells)


def _span(cells: list[str]) -> int:
    return max((position for position, cell in enumerate(cells, 1) if cell.strip(" ")), default=0)


def _numbers(cells: list[str]) -> int:
    return sum(map(is_number, cells))
