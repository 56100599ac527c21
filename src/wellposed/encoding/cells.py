"""A typed column, whatever it was read from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from wellposed.data.rows import Array

DAY = 86_400.0

Kind = Literal["number", "date", "category"]


@dataclass(frozen=True, eq=False)
class Cells:
    """`values` are numbers, seconds since 1970, or places in `levels`. A gap is NaN, or the level ""."""

    kind: Kind
    values: Array
    levels: Sequence[str] = ()
    zone: str | None = None  # If dates have one, they count from 1970 in UTC. Otherwise as the clock reads.
    order: str | None = None  # Of the day and the month, where a file's dates need one.
    extremes: Sequence[float] = ()  # Numbers such as −9999, which the source writes for a gap.

    @classmethod
    def of_labels(cls, labels: Sequence[object]) -> "Cells":
        """A category, in which None is a gap."""
        places: dict[object, int] = {}
        codes = np.fromiter((places.setdefault(label, len(places)) for label in labels), np.int32)
        return cls("category", codes, list(map(_level, places)))

    def as_kind(self, kind: Kind, name: str) -> "Cells":
        """Numbers can name levels, and a column of gaps can be anything. Other changes are refused."""
        if kind == self.kind:
            return self
        if not (any(self.levels) if self.kind == "category" else np.isfinite(self.values).any()):
            gaps = np.full(len(self.values), np.nan)
            return Cells(kind, gaps) if kind != "category" else Cells(kind, np.zeros(len(gaps), int), [""])
        if (self.kind, kind) != ("number", "category"):
            raise ValueError(f"X's column {name!r} holds a {self.kind}, but held a {kind} in training.")
        distinct, codes = np.unique(self.values, return_inverse=True)
        return Cells(kind, codes, list(map(_level, distinct.tolist())))


def _level(label: object) -> str:
    """3 and 3.0 are one level, since a gap makes pandas turn whole numbers into floats."""
    if label is None or label != label:
        return ""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)
