"""Which rows a model learns from, and which rows judge it."""

import reprlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, GroupShuffleSplit, LeaveOneOut, check_cv

from wellposed.data.dataset import Dataset
from wellposed.data.functionals import are_functionals
from wellposed.data.rows import BLOCK_ENTRIES, Array, Mapped
from wellposed.parameters import is_auto, is_count
from wellposed.selection.copies import with_copies

_SHARE = 0.2
_MOST_HELD_OUT = 5000
_MOST_FOLDS = 10
_LEAST_FOLD = 100
# With more rows, a model has too few centres to learn any one of them by heart.
_MOST_COMPARED = 1_000_000


@dataclass(frozen=True, eq=False)
class Folds:
    """The rows that a splitter gave: those to learn from and those to judge by, for each fold."""

    rows: list[tuple[Array, Array]]


def check_validation(
    validation: Any, X: Any, y: Any = None, groups: Any = None, seed: int = 0, classifies: bool = False
) -> Any:
    """The parameter and the `groups` given to `fit`, as "auto", a fraction, a Dataset or Folds."""
    if isinstance(validation, Dataset | Folds):
        return validation
    if isinstance(validation, LeaveOneOut):
        validation = "auto"  # Which is exactly that on small data, and rows at random on large.
    is_random = is_auto(validation) or (isinstance(validation, Real) and 0 < float(validation) < 1)
    is_splitter = is_index_pairs(validation) or hasattr(validation, "get_n_splits")
    if not (is_random or is_splitter or is_count(validation, 2)):
        raise ValueError(
            "validation must be 'auto', a fraction between 0 and 1, a number of folds, "
            f"a scikit-learn splitter, a list of its splits or a pair (X, y), not {reprlib.repr(validation)}."
        )
    if groups is None and is_random:
        return validation
    n_rows = X.shape[0]
    if groups is not None:
        groups = _check_groups(groups, n_rows)
        if not is_splitter:
            validation = _group_splitter(validation, groups, seed)
    # Splitters look only at X's length, and a source of rows cannot be handed to them.
    pairs = check_cv(validation, y, classifier=classifies).split(np.broadcast_to(0, (n_rows, 1)), y, groups)
    folds = Folds(list(islice(_merged(pairs, min(n_rows // 12, _LEAST_FOLD)), _MOST_FOLDS)))
    if not (folds.rows and all(len(train) and len(test) for train, test in folds.rows)):
        raise ValueError(f"validation={validation!r} left no rows to learn from, or none to validate on.")
    if (last := max(rows[-1] for fold in folds.rows for rows in fold)) >= n_rows:
        raise ValueError(f"validation names row {last}, but X has {n_rows} rows.")
    return folds


def refuse_missing(labels: Array, name: str) -> None:
    """Name the first None, NaN, NaT or pandas NA."""
    if labels.dtype.kind == "O":
        missing = [x is None or type(x).__name__ == "NAType" or x != x for x in labels.ravel()]
    else:
        missing = labels != labels
    if np.any(missing):
        first = int(np.argmax(missing))
        row = np.unravel_index(first, labels.shape)[0]
        raise ValueError(f"{name} has no label at row {row}: it holds {labels.flat[first]}.")


def _check_groups(groups: Any, n_rows: int) -> Array:
    groups = np.asarray(groups)
    if groups.shape != (n_rows,):
        raise ValueError(f"groups has shape {groups.shape}, but X has {n_rows} rows.")
    refuse_missing(groups, "groups")
    if len(np.unique(groups)) < 2:
        raise ValueError("groups must name at least two groups, so that one can be held out.")
    return groups


def _group_splitter(validation: Any, groups: Array, seed: int) -> Any:
    """The splitter that keeps groups whole, for "auto", a number of folds or a fraction."""
    if is_auto(validation):
        validation = min(len(np.unique(groups)), 5)
    if is_count(validation):
        return GroupKFold(validation, shuffle=True, random_state=seed)
    return GroupShuffleSplit(1, test_size=validation, random_state=seed)


def is_index_pairs(validation: Any) -> bool:
    """Whether this is what a splitter yields, as scikit-learn's `cv` may be."""

    def is_rows(part: Any) -> bool:
        return np.ndim(part) == 1 and np.asarray(part).dtype.kind in "iu"

    return isinstance(validation, tuple | list) and all(
        isinstance(pair, tuple | list) and len(pair) == 2 and all(map(is_rows, pair)) for pair in validation
    )


def _merged(splits: Iterable[tuple[Array, Array]], least: int) -> Iterator[tuple[Array, Array]]:
    """Folds too small to judge by are joined, and learn only from rows that all of them may."""
    joined, given = None, False
    for train, test in splits:
        train, test = np.unique(train), np.unique(test)
        joined = (np.intersect1d(joined[0], train), np.union1d(joined[1], test)) if joined else (train, test)
        if len(joined[1]) >= least:
            yield joined
            joined, given = None, True
    if joined and not given:
        yield joined


def hold_out(data: Dataset, validation: Any, seed: int) -> tuple[Dataset, Dataset]:
    """The data with no weight on the held-out rows, and those rows in memory. A splitter's last fold."""
    validation = check_validation(validation, data.X, seed=seed)
    if isinstance(validation, Dataset | Folds) or data.n_rows > _MOST_COMPARED or are_functionals(data.X):
        return splits(data, validation, seed, most=1)[0]
    rng = np.random.default_rng([seed, 11])
    rows = with_copies(data, _random_rows(data, validation, rng), rng)
    return data.without(rows), data.take(rows)


def splits(data: Dataset, validation: Any, seed: int, most: int) -> list[tuple[Dataset, Dataset]]:
    """Pairs as `hold_out` gives them, for the last `most` folds."""
    validation, rng = check_validation(validation, data.X, seed=seed), np.random.default_rng([seed, 11])
    if isinstance(validation, Dataset):
        return [(data, validation.in_memory())]
    if not isinstance(validation, Folds):
        rows = _random_rows(data, validation, rng)
        return [(data.without(rows), data.take(rows))]
    pairs = []
    for train, test in validation.rows[-most:]:
        if len(test) > 4 * _MOST_HELD_OUT:
            test = np.sort(rng.choice(test, 4 * _MOST_HELD_OUT, replace=False))
        kept = np.zeros(data.n_rows, dtype=bool)
        kept[train] = True
        weights = kept if data.weights is None else Mapped(np.multiply, data.weights, kept)
        if not (np.any(weights[train]) and np.any(data.take(test).row_weights())):
            raise ValueError("A fold of the validation splitter has only rows of zero weight.")
        pairs.append((Dataset(data.X, data.Y, weights), data.take(test).in_memory()))
    return pairs


def _random_rows(data: Dataset, share: Any, rng: np.random.Generator) -> Array:
    count = min(_SHARE * data.n_rows, _MOST_HELD_OUT) if is_auto(share) else share * data.n_rows
    if data.n_rows * data.n_outputs > 16 * BLOCK_ENTRIES:
        rows = Dataset(data.X, data.Y).draw(max(1, int(count)), rng)[0]
        return rows if data.weights is None else rows[np.asarray(data.weights[rows]) > 0]
    rows = rng.permutation(np.flatnonzero(data.row_weights()))
    if len(rows) < 2:
        raise ValueError("Validation needs at least two rows, but there is 1 sample with any weight.")
    count = int(np.clip(round(count * len(rows) / data.n_rows), 1, len(rows) - 1))
    # Even steps through the sorted targets give every class its share, and leave a small one a row.
    targets = data.targets()[rows]
    order = np.lexsort((targets[:, 0], targets.argmax(axis=1)))
    return np.sort(rows[order[((np.arange(count) + 0.5) * len(rows) / count).astype(int)]])
