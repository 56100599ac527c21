"""How one column becomes features. These classes are stored in model files.

Each `read`s a column's cells, which is where new levels and gaps are noticed, and `encode`s what it read.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from wellposed.data.rows import Array, blocks
from wellposed.encoding.cells import DAY, Cells, Kind
from wellposed.encoding.zones import on_the_clock

Tell = Callable[[str], None]

WEEK, YEAR = 7 * DAY, 365.2425 * DAY
# Each cycle's length in the unit of its feature: the hour, the weekday and the day of the year.
_PART_LENGTHS = {DAY: 24.0, WEEK: 7.0, YEAR: YEAR / DAY}
_FIRST_MONDAY = 4 * DAY
_FARTHEST = 1e9  # Standard deviations. The square of a feature must be finite in float32.


@dataclass
class Number:
    """The value, with `fill` in a gap. If there is no `fill` it is standardised, and a gap takes the mean."""

    name: str
    mean: float = 0.0
    scale: float = 1.0
    missing: str = "mean"  # Or "flag", which adds a feature that is 1 at a gap.
    extremes: list[float] = field(default_factory=list, kw_only=True)  # Such as −9999; taken as gaps.
    fill: float | None = field(default=None, kw_only=True)

    kind: ClassVar[Kind] = "number"

    def __post_init__(self) -> None:
        if not (np.isfinite([self.mean, self.fill or 0]).all() and 0 < self.scale < np.inf):
            raise ValueError(f"column {self.name!r} has no finite mean and scale")

    @classmethod
    def learn(cls, name: str, cells: Cells, standardize: bool) -> Self:
        column = cls(name, extremes=list(cells.extremes))
        known = cells.values[np.isfinite(cells.values) & ~column.gaps(cells.values)]
        column.missing = "flag" if len(known) < len(cells.values) else "mean"
        if not standardize:
            column.fill = float(np.median(known)) if len(known) else 0.0
        elif len(known):
            column.mean, column.scale = float(known.mean()), float(known.std()) if np.ptp(known) else 1.0
        return column

    @property
    def width(self) -> int:
        return 1 + (self.missing == "flag")

    def gaps(self, values: Array) -> Array:
        return np.isnan(values) | np.isin(values, self.extremes) if self.extremes else np.isnan(values)

    def read(self, cells: Cells, tell: Tell) -> Array:
        values = cells.values
        if not np.isfinite(values).all():
            if (infinite := np.isinf(values)).any():
                raise ValueError(f"X contains infinity at row {infinite.argmax()}, column {self.name!r}.")
            if self.missing != "flag":
                count, usual = np.isnan(values).sum(), "mean" if self.fill is None else "median"
                cell = "cell" if count == 1 else "cells"
                column = repr(self.name) if isinstance(self.name, str) else f"column {self.name}"
                tell(f"filled {count:,} missing {cell} of {column} with the training {usual}.")
        return values

    def encode(self, values: Array) -> list[Array]:
        gaps = self.gaps(values)
        if self.fill is None:
            value = np.where(gaps, 0, ((values - self.mean) / self.scale).clip(-_FARTHEST, _FARTHEST))
        else:
            value = np.where(gaps, self.fill, values)
        return [value, gaps] if self.missing == "flag" else [value]

    def slopes(self, features: Array) -> list[Array | float]:
        """The derivative of each of its features with respect to the column."""
        return [1 / self.scale, 0.0] if self.missing == "flag" else [1 / self.scale]


@dataclass
class Date(Number):
    """The time, and a place in each cycle of `periods`, which are in seconds.

    With a `fill`, these are days since 1970, the hour, the weekday from Monday, and the day of the year.
    Otherwise they are the standardised time, and points on circles.
    """

    periods: list[float] = field(default_factory=list)
    order: str | None = None  # Of the day and the month, where a file's dates need one.
    zone: str | None = None

    kind: ClassVar[Kind] = "date"

    def with_cycles(self, cells: Cells, open_ended: bool) -> Self:
        """With the cycles that the times resolve and repeat. More times may follow if `open_ended`."""
        column = dataclasses.replace(self, zone=cells.zone, order=cells.order)
        times = np.unique(column.read(cells, lambda _: None)[~self.gaps(cells.values)])
        span, step = (np.ptp(times), np.diff(times).min()) if len(times) > 1 else (0.0, 0.0)
        column.periods = [p for p in _PART_LENGTHS if 2 * step < p and (open_ended or 1.5 * p <= span)]
        return column

    @property
    def width(self) -> int:
        return super().width + len(self.periods) * (2 if self.fill is None else 1)

    @property
    def part_lengths(self) -> list[float]:
        """The period of each of the last features, if they are parts of the date."""
        return [] if self.fill is None else [_PART_LENGTHS[period] for period in self.periods]

    def read(self, cells: Cells, tell: Tell) -> Array:
        values = super().read(cells, tell)
        return on_the_clock(values, self.zone) if self.zone and cells.zone else values

    def encode(self, values: Array) -> list[Array]:
        time, *flag = super().encode(values)
        if self.fill is None:
            angles = [2 * np.pi * values / period for period in self.periods]
            return [time, *flag, *(np.nan_to_num(f(angle)) for f in (np.cos, np.sin) for angle in angles)]
        parts = {DAY: time % DAY / 3600, WEEK: (time - _FIRST_MONDAY) % WEEK // DAY, YEAR: time % YEAR / DAY}
        return [time / DAY, *flag, *(parts[period] for period in self.periods)]

    def slopes(self, features: Array) -> list[Array | float]:
        """With respect to days. The weekday is a step, with no slope."""
        flag = super().slopes(features)[1:]
        if self.fill is not None:
            return [1.0, *flag, *({DAY: 24.0, WEEK: 0.0, YEAR: 1.0}[period] for period in self.periods)]
        cos, sin = np.split(features.T[1 + len(flag) :], 2)
        speeds = 2 * np.pi * DAY / np.array(self.periods)[:, None]
        return [DAY / self.scale, *flag, *(-speeds * sin), *(speeds * cos)]


@dataclass
class Category:
    """The level's place in `levels`, or −1 for one that training did not see. A gap is the level "".

    If there are `vectors`, the features are that row of them, so the last row is for unseen levels.
    Levels that have no row of their own share the one before it.
    """

    name: str
    levels: list[str]
    vectors: Array | None = None

    kind: ClassVar[Kind] = "category"

    def __post_init__(self) -> None:
        if self.vectors is not None and (self.vectors.ndim != 2 or len(self.vectors) < 2):
            raise ValueError(f"column {self.name!r} has no vectors for its levels")

    def with_levels_of(self, cells: Cells) -> Self:
        """New levels are numbered as they first appear, so that their names decide nothing."""
        firsts = np.full(len(cells.levels), len(cells.values))
        for rows in blocks(cells.values):
            np.minimum.at(firsts, cells.values[rows], np.arange(rows.start, rows.stop))
        present = np.argsort(firsts)[: np.count_nonzero(firsts < len(cells.values))]
        levels = dict.fromkeys([*self.levels, *(cells.levels[place] for place in present)])
        return dataclasses.replace(self, levels=list(levels))

    def with_indicators(self, cells: Cells, most: int) -> Self:
        """One-hot vectors, and their mean for an unseen level. Past `most`, the rarest levels share one."""
        counts, levels = np.bincount(self.read(cells, print)), self.levels
        if len(levels) > most:
            order = np.argsort(-counts, kind="stable")
            counts, levels = np.add.reduceat(counts[order], range(most)), [levels[n] for n in order]
        vectors = np.vstack([np.eye(len(counts)), counts / counts.sum()])
        return dataclasses.replace(self, levels=levels, vectors=vectors)

    @property
    def width(self) -> int:
        return 1 if self.vectors is None else self.vectors.shape[1]

    def read(self, cells: Cells, tell: Tell) -> Array:
        places = {level: place for place, level in enumerate(self.levels)}
        compact = np.min_scalar_type(-len(places) - 1)
        codes = np.array([places.get(level, -1) for level in cells.levels], compact)[cells.values]
        if count := np.count_nonzero(codes < 0):
            example = cells.levels[cells.values[codes.argmin()]]
            example = repr(example[:60]) if example else "a missing cell"
            tell(f"{count:,} of the values of {self.name!r} were not seen in training, such as {example}.")
        return codes

    def encode(self, values: Array) -> list[Array]:
        if self.vectors is None:
            return [values]
        return list(self.vectors[np.minimum(values, len(self.vectors) - 2, dtype=int)].T)

    def slopes(self, features: Array) -> list[Array | float]:
        return [0.0] * self.width


Column = Number | Category
