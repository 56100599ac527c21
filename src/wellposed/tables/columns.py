"""How one column of a table becomes features. These classes are stored in model files."""

from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from wellposed.tables.dates import DAY, as_serial_days
from wellposed.tables.extremes import extreme_values
from wellposed.tables.kinds import holds_written_dates, may_be_serial_dates
from wellposed.tables.levels import level_of, match_levels
from wellposed.tables.names import counted
from wellposed.tables.parsing import read_dates, read_numbers
from wellposed.tables.table import Table
from wellposed.tables.workspace import InputError

MOST_INDICATORS = 24  # A category with more levels is encoded by its mean target.
_FARTHEST = 1e9  # Standard deviations. The square of a feature must be finite in float32.
_CYCLES = (DAY, 7 * DAY, 365.2425 * DAY)


@dataclass
class Number:
    """The standardised value. A missing cell takes the mean, and sets a flag if training saw any."""

    name: str
    mean: float = 0.0
    scale: float = 1.0
    missing: str = "mean"  # Or "flag", or "refuse" for a model whose training means are unknown.
    extremes: list[float] = field(default_factory=list, kw_only=True)  # Such as -9999; taken as missing.

    kind: ClassVar[str] = "number"

    def __post_init__(self) -> None:
        if not (np.isfinite(self.mean) and 0 < self.scale < np.inf):
            raise ValueError(f"column {self.name!r} has no finite mean and scale")

    @classmethod
    def learn(cls, name: str, values: np.ndarray) -> Self:
        extremes = extreme_values(values)
        known = values[~(np.isnan(values) | np.isin(values, extremes))]
        missing = "flag" if len(known) < len(values) else "mean"
        if not len(known) or known.min() == known.max():
            return cls(name, float(known[:1].sum()), missing=missing)
        return cls(name, float(known.mean()), float(known.std()), missing, extremes=extremes)

    @property
    def width(self) -> int:
        return 1 + (self.missing == "flag")

    def read(self, table: Table) -> np.ndarray:
        column = table.find(self.name)
        # The training file may have shown these dates as a spreadsheet's count of days.
        if may_be_serial_dates(np.array([self.mean])) and holds_written_dates(table, column):
            return as_serial_days(read_dates(table, column)[0])
        values = read_numbers(table, column)
        if self.missing != "flag" and (gaps := np.flatnonzero(np.isnan(values))).size:
            if self.missing == "refuse":
                place = table.place(int(gaps[0]), column)
                raise InputError(f"{place}: this model cannot fill a missing cell")
            cells = counted(len(gaps), "missing cell")
            table.workspace.tell(f"{table.name}: filled {cells} of {self.name!r} with the training mean.")
        return values

    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        gaps = np.isnan(values) | np.isin(values, self.extremes)
        out[:, 0] = np.where(gaps, 0, ((values - self.mean) / self.scale).clip(-_FARTHEST, _FARTHEST))
        if self.missing == "flag":
            out[:, 1] = gaps


@dataclass
class Date(Number):
    """The standardised time, and a point on a circle for each cycle that the training rows repeat."""

    periods: list[float] = field(default_factory=list)
    order: str | None = None

    kind: ClassVar[str] = "date"

    def learn_cycles(self, values: np.ndarray) -> None:
        times = np.unique(values[~(np.isnan(values) | np.isin(values, self.extremes))])
        if len(times) > 1:
            span, step = times[-1] - times[0], np.diff(times).min()
            self.periods = [period for period in _CYCLES if 2 * step < period <= span / 1.5]

    @property
    def width(self) -> int:
        return super().width + 2 * len(self.periods)

    def read(self, table: Table) -> np.ndarray:
        return read_dates(table, table.find(self.name), self.order)[0]

    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        super().encode(values, out)
        angles = 2 * np.pi * values[:, None] / np.array(self.periods)
        out[:, super().width :] = np.nan_to_num(np.hstack([np.cos(angles), np.sin(angles)]))


@dataclass
class Category:
    """One row of `vectors` for each level, and a last row for levels that training did not see."""

    name: str
    levels: list[str]
    vectors: np.ndarray

    kind: ClassVar[str] = "category"

    def __post_init__(self) -> None:
        if self.vectors.ndim != 2 or len(self.vectors) != len(self.levels) + 1:
            raise ValueError(f"column {self.name!r} does not have one vector for each level")

    @property
    def width(self) -> int:
        return self.vectors.shape[1]

    @property
    def uses_targets(self) -> bool:
        return len(self.levels) > MOST_INDICATORS

    def read(self, table: Table) -> np.ndarray:
        codes, texts = table.factorize(table.find(self.name))
        positions = match_levels(list(map(level_of, texts)), self.levels)
        for rows in table.workspace.blocks(len(codes)):
            codes[rows] = positions[codes[rows]]
        if unseen := np.count_nonzero(codes == len(self.levels)):
            example = texts[int(np.argmax(positions == len(self.levels)))]
            table.workspace.tell(
                f"{table.name}: {unseen:,} of the values of {self.name!r} were not seen in training, "
                f"such as {example[:60]!r}."
            )
        return codes

    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        out[:] = self.vectors[values]


Column = Number | Category
