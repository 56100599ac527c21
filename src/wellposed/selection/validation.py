"""Which rows a model learns from, and which rows judge it."""

from dataclasses import dataclass
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, GroupShuffleSplit, check_cv

from wellposed.data.dataset import Dataset
from wellposed.data.rows import BLOCK_ENTRIES, Array, Mapped
from wellposed.parameters import is_auto, is_count

_SHARE = 0.2
_MOST_HELD_OUT = 5000
_MOST_FOLDS = 10


@dataclass(frozen=True, eq=False)
class Folds:
    """The rows that a splitter gave: those to learn from and those to judge by, for each fold."""

    rows: list[tuple[Array, Array]]


def check_validation(validation: Any, X: Any, y: Any = None, groups: Any = None, seed: int = 0) -> Any:
    """The parameter and the `groups` given to `fit`, as "auto", a fraction, a Dataset or Folds."""
    if isinstance(validation, Dataset | Folds):
        return validation
    if isinstance(validation, tuple) and len(validation) == 2 and np.ndim(validation[0][:1]) == 2:
        X_held, y_held = validation
        return Dataset(X_held, np.asarray(y_held, dtype=float).reshape(X_held.shape[0], -1))
    random = is_auto(validation) or (isinstance(validation, Real) and 0 < float(validation) < 1)
    if not (random or is_count(validation, 2) or hasattr(validation, "get_n_splits")):
        raise ValueError(
            "validation must be 'auto', a fraction between 0 and 1, a number of folds, "
            f"a scikit-learn splitter or a pair (X, y), not {validation!r}."
        )
    if groups is not None:
        groups = np.asarray(groups)
        if groups.shape != X.shape[:1]:
            raise ValueError(f"groups has shape {groups.shape}, but X has {X.shape[0]} rows.")
        if (n_groups := len(np.unique(groups))) < 2:
            raise ValueError("groups must name at least two groups, so that one can be held out.")
        if not hasattr(validation, "get_n_splits"):
            validation = (
                GroupShuffleSplit(1, test_size=validation, random_state=seed)
                if random and not is_auto(validation)
                else GroupKFold(min(n_groups, 5) if random else validation, shuffle=True, random_state=seed)
            )
    elif random:
        return validation
    # Splitters look only at X's length, and a source of rows cannot be handed to them.
    splits = check_cv(validation).split(np.broadcast_to(0, (X.shape[0], 1)), y, groups)
    folds = Folds([(np.unique(train), np.unique(test)) for train, test in islice(splits, _MOST_FOLDS)])
    if not (folds.rows and all(len(train) and len(test) for train, test in folds.rows)):
        raise ValueError(f"validation={validation!r} left no rows to learn from, or none to validate on.")
    return folds


def hold_out(data: Dataset, validation: Any, seed: int) -> tuple[Dataset, Dataset]:
    """The data with no weight on the held-out rows, and those rows in memory. A splitter's last fold."""
    return splits(data, validation, seed, most=1)[0]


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
