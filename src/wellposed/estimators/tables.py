"""Encoding a table before an estimator sees it, where its own rule would choose another encoder."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from wellposed.alerts import warn
from wellposed.encoding.cells import Cells
from wellposed.encoding.encoder import Encoded, Encoder
from wellposed.encoding.frames import holds_only_numbers, is_frame, read_frame


def encoded_if_table(X: Any, learn: Callable[[Mapping[str, Cells]], Encoder], others: Any = None) -> Any:
    """X for `check_inputs`. A table's encoder is learned from its rows together with those of `others`."""
    if not is_frame(X) or holds_only_numbers(X):
        return X
    table = read_frame(X)
    more = read_frame(others, set(table)) if is_frame(others) else {}
    encoder = learn(table | {name: _joined(table[name], cells, name) for name, cells in more.items()})
    return Encoded(encoder, encoder.encode(*encoder.read(table, partial(warn, category=UserWarning))))


def _joined(first: Cells, second: Cells, name: str) -> Cells:
    second = second.as_kind(first.kind, name)
    if first.kind != "category":
        return dataclasses.replace(first, values=np.append(first.values, second.values))
    return Cells.of_labels([cells.levels[code] for cells in (first, second) for code in cells.values])
