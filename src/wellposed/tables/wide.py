"""A table with far more columns than rows. DuckDB takes time and memory for all columns to read any one."""

import json
from array import array
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from wellposed.tables.table import Table, with_value

_BLOCK_CELLS = 1 << 20
_LEAST_COLUMNS = 200


def is_wide(n_rows: float, n_columns: int) -> bool:
    return n_columns > max(_LEAST_COLUMNS, 4 * n_rows)


class WideTable(Table):
    """A temporary file with one line of JSON for each column of each block of rows."""

    def fill(self, rows: Iterator[Sequence[str]]) -> None:
        self._file = self.workspace.cleanup.enter_context(self.workspace.new_path().open("w+b"))
        self._starts = array("q", [0])
        while block := list(islice(rows, _BLOCK_CELLS // len(self.names))):
            self.n_rows += len(block)
            for cells in zip(*block, strict=True):
                self._starts.append(self._starts[-1] + self._file.write(f"{json.dumps(cells)}\n".encode()))

    def texts(self, column: int, rows: slice = slice(None)) -> list[str]:
        cells = []
        for start in self._starts[column : -1 : len(self.names)]:
            self._file.seek(start)
            cells += json.loads(self._file.readline())
        return cells[rows]

    def sample(self, column: int) -> list[str]:
        cells = with_value(self.texts(column))
        return cells[:: len(cells) // 50 + 1]

    def convert(self, column: int, rows: slice, expression: str) -> np.ndarray:
        return np.full(rows.stop - rows.start, np.inf)

    def n_distinct(self, column: int) -> tuple[int, int]:
        cells = list(filter(None, map(str.strip, self.texts(column))))
        return len(set(cells)), len(cells)

    def factorize(self, column: int) -> tuple[np.ndarray, list[str]]:
        texts, codes = np.unique(np.array(self.texts(column), object), return_inverse=True)
        return codes, texts.tolist()

    def expose(self, columns: Sequence[int]) -> None:
        fields = ", ".join(f"nullif(unnest(?::JSON::VARCHAR[]), '') c{column}" for column in columns)
        cells = [json.dumps(self.texts(column)) for column in columns]
        self.connection.execute(f"CREATE OR REPLACE TABLE cells AS SELECT {fields}", cells)
