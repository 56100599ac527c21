"""Partial dependence: the mean prediction for some tested rows, when all are given one value in a column."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from wellposed.cli.scores import Evaluation
from wellposed.encoding.cells import Cells
from wellposed.encoding.encoder import Encoded
from wellposed.tables.cells import in_rows, read_cells
from wellposed.tables.table import Table

_ROWS, _POINTS, _LEVELS = 100, 12, 40
_MOST_FEATURES = 2_000


@dataclass
class Effect:
    name: str
    kind: str
    values: np.ndarray  # Numbers, seconds since 1970 or levels. NaN stands for a missing cell.
    means: np.ndarray
    outcome: str  # What `means` are of.


def effects(evaluation: Evaluation, columns: dict[str, int]) -> list[Effect]:
    """For columns given by name and number. A column's features are copied from rows with each value."""
    X, model, rng = evaluation.X, evaluation.model, np.random.default_rng(0)
    if not columns or sparse.issparse(X) or X.shape[1] > _MOST_FEATURES:
        return []
    background, found, trials = X[np.sort(rng.permutation(len(X))[:_ROWS])], [], []
    for name, number in columns.items():
        places = X.encoder.places[number] if isinstance(X, Encoded) else np.array([number])
        cells = _cells(evaluation, number, places[0])
        values, groups = _groups(cells)
        donors = np.concatenate([rng.choice(group, len(background)) for group in groups])
        trials.append(np.tile(background, (len(groups), 1)))
        trials[-1][:, places] = X[np.ix_(donors, places)]
        found.append((name, cells.kind, values))
    # One large call runs compiled, where several small ones would not.
    rows = Encoded(X.encoder, np.vstack(trials)) if isinstance(X, Encoded) else np.vstack(trials)
    outputs = (model.estimator.predict if model.classes is None else model.estimator.predict_proba)(rows)
    means = outputs.reshape(len(rows) // len(background), len(background), -1).mean(axis=1)
    by_column = np.split(means, np.cumsum([len(values) for *_, values in found[:-1]], dtype=int))
    return [Effect(*column, *_shown(evaluation, own)) for column, own in zip(found, by_column, strict=True)]


def _cells(evaluation: Evaluation, number: int, feature: int) -> Cells:
    if not isinstance(data := evaluation.data, Table):
        return Cells("number", np.asarray(evaluation.X[:, feature], float))
    column = evaluation.X.encoder.columns[number]
    cells = in_rows(read_cells(data, column.name, column.kind, column), evaluation.rows)
    if cells.kind != "category":
        cells.values[column.gaps(cells.values)] = np.nan
    return cells


def _groups(cells: Cells) -> tuple[np.ndarray, list[np.ndarray]]:
    """The values to try, and for each the rows that hold it."""
    values = cells.values
    if cells.kind == "category":
        levels, merged = np.unique(np.array(cells.levels, object), return_inverse=True)
        counts = np.bincount(codes := merged[values])
        common = np.argsort(-counts, kind="stable")[: min(_LEVELS, np.count_nonzero(counts))]
        return levels[common], [np.flatnonzero(codes == code) for code in common]
    known, gaps = np.split(np.argsort(values), [np.count_nonzero(~np.isnan(values))])
    if not len(known):
        return np.array([np.nan]), [gaps]
    ordered = values[known]
    if cells.kind == "date":  # Stretches of time, over which the hour and the weekday average out.
        groups = np.array_split(known, min(2 * _POINTS, len(known)))
    else:  # Both ends, and points evenly spaced by rank and by value.
        by_value = np.searchsorted(ordered, np.linspace(ordered[0], ordered[-1], _POINTS))
        picks = np.r_[np.linspace(0, len(known) - 1, _POINTS).astype(int), by_value.clip(max=len(known) - 1)]
        groups = list(known[picks[np.unique(ordered[picks], return_index=True)[1]], None])
    groups += [gaps] if len(gaps) else []
    return np.array([values[group].mean() for group in groups]), groups


def _shown(evaluation: Evaluation, means: np.ndarray) -> tuple[np.ndarray, str]:
    """The means of the first target, of the second of two classes, or of the class that moves most."""
    if evaluation.model.classes is None:
        return means[:, 0], f"Predicted {evaluation.model.targets[0]}"
    shown = 1 if means.shape[1] == 2 else int(np.ptp(means, axis=0).argmax())
    return means[:, shown], f"Probability of {evaluation.labels[shown]}"
