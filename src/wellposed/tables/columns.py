"""How one column of a table becomes features. These classes are stored in model files."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from wellposed.tables.dates import DAY
from wellposed.tables.names import tidy
from wellposed.tables.numbers import MISSING
from wellposed.tables.table import Table
from wellposed.tables.workspace import InputError

MOST_INDICATORS = 24  # A category with more levels is encoded by its mean target.
_FOLDS = 10
_CYCLES = (DAY, 7 * DAY, 365.2425 * DAY)


@dataclass
class Number:
    """The standardised value. A missing cell takes the mean, and sets a flag if training saw any."""

    name: str
    mean: float = 0.0
    scale: float = 1.0
    missing: str = "mean"  # Or "flag", or "refuse" for a model whose training means are unknown.

    def __post_init__(self) -> None:
        if not (np.isfinite(self.mean) and 0 < self.scale < np.inf):
            raise ValueError(f"column {self.name!r} has no finite mean and scale")

    @classmethod
    def learn(cls, name: str, values: np.ndarray) -> Self:
        gaps = np.isnan(values)
        known = values[~gaps] if gaps.any() else values
        missing = "flag" if len(known) < len(values) else "mean"
        if not len(known) or known.min() == known.max():
            return cls(name, float(known[:1].sum()), 1.0, missing)
        return cls(name, float(known.mean()), float(known.std()), missing)

    @property
    def width(self) -> int:
        return 1 + (self.missing == "flag")

    def describe(self) -> str:
        return "number"

    def read(self, table: Table) -> np.ndarray:
        values = table.numbers(column := table.find(self.name))
        if self.missing == "refuse" and (gaps := np.flatnonzero(np.isnan(values))).size:
            raise InputError(f"{table.place(int(gaps[0]), column)}: this model cannot fill a missing cell")
        return values

    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        gaps = np.isnan(values)
        out[:, 0] = np.where(gaps, 0, (values - self.mean) / self.scale)
        if self.missing == "flag":
            out[:, 1] = gaps


@dataclass
class Date(Number):
    """The standardised time, and a point on a circle for each cycle that the training rows repeat."""

    periods: list[float] = field(default_factory=list)
    order: str | None = None

    def learn_cycles(self, values: np.ndarray) -> None:
        times = np.unique(values[~np.isnan(values)])
        if len(times) > 1:
            span, step = times[-1] - times[0], np.diff(times).min()
            self.periods = [period for period in _CYCLES if 2 * step < period <= span / 1.5]

    @property
    def width(self) -> int:
        return super().width + 2 * len(self.periods)

    def describe(self) -> str:
        return "date"

    def read(self, table: Table) -> np.ndarray:
        return table.dates(table.find(self.name), self.order)[0]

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

    def __post_init__(self) -> None:
        if self.vectors.ndim != 2 or len(self.vectors) != len(self.levels) + 1:
            raise ValueError(f"column {self.name!r} does not have one vector for each level")

    @property
    def width(self) -> int:
        return self.vectors.shape[1]

    @property
    def uses_targets(self) -> bool:
        return len(self.levels) > MOST_INDICATORS

    def describe(self) -> str:
        return "category"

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


def level_of(text: str) -> str:
    """The empty level stands for every spelling of a missing cell; 3.0 and 3 are one level."""
    text = tidy(text)
    if text.lower() in MISSING:
        return ""
    return text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdigit() else text


def distinct_levels(texts: list[str], counts: np.ndarray) -> list[str]:
    """Sorted levels. "Paris" and "PARIS" are one, but short codes such as "Aa" and "AA" are two."""
    spellings: Counter[str] = Counter()
    for text, count in zip(texts, counts.tolist(), strict=True):
        spellings[text] += count
    levels: dict[str, str] = {}
    for text, count in spellings.most_common():
        if count:
            is_code = len(text) <= 2 and text.casefold() not in ("y", "n", "no", "m", "f", "t")
            levels.setdefault(text if is_code else text.casefold(), text)
    return sorted(levels.values(), key=lambda level: (level.casefold(), level))


def match_levels(texts: list[str], levels: list[str]) -> np.ndarray:
    """The position in `levels` of each text, in any letter case, or len(levels) if it has none."""
    folded = {level.casefold(): position for position, level in enumerate(levels)}
    exact = {level: position for position, level in enumerate(levels)}
    return np.array([exact.get(text, folded.get(text.casefold(), len(levels))) for text in texts], np.int32)


def indicator_vectors(counts: np.ndarray) -> np.ndarray:
    """One-hot vectors, and their mean for an unseen level. Two levels need only one feature."""
    vectors = np.vstack([np.eye(len(counts)), counts / counts.sum()])
    return vectors[:, 1:].copy() if len(counts) == 2 else vectors


def mean_target_vectors(
    codes: np.ndarray, n_levels: int, outcomes: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each level's mean outcome, shrunk towards the overall mean, and the training rows' places in it.

    A training row must not see its own outcome. So below the n_levels + 1 vectors to be stored
    come as many for each fold, learned from the other folds, and the codes returned point at those.
    """
    size = n_levels + 1
    places = rng.permutation(len(codes)) % _FOLDS * size + codes

    def totals(weights: np.ndarray | None) -> np.ndarray:
        by_fold = np.bincount(places, weights, _FOLDS * size).reshape(_FOLDS, size)
        return np.vstack([by_fold.sum(axis=0), by_fold.sum(axis=0) - by_fold])

    counts, columns = totals(None), []
    for outcome in outcomes.T:
        sums = totals((outcome - outcome.mean()) / (outcome.std() or 1.0))
        # One-way analysis of variance: the share of variance between levels sets the shrinkage.
        explained = np.sum(sums[0] ** 2 / np.maximum(counts[0], 1))
        between = np.clip((explained - n_levels) / max(len(codes) - n_levels, 1), 1e-3, 0.99)
        means = sums / (counts + (1 - between) / between)
        columns.append(means.ravel() / np.sqrt(between * outcomes.shape[1]))
    return np.column_stack(columns), places + size
