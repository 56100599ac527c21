"""From a data file and flags to a fitted model and its held-out score."""

import time
from pathlib import Path
from types import SimpleNamespace as Flags
from typing import Any

import numpy as np
from sklearn.base import clone

from wellposed.cli.estimator import check_target, estimator_for, loss_for, task_for
from wellposed.cli.outliers import leave_out_outliers
from wellposed.cli.scores import Evaluation, baseline_of
from wellposed.parameters import is_auto
from wellposed.tables.encoding import Encoding, TableEncoding
from wellposed.tables.learning import learn_array_encoding, learn_table_encoding
from wellposed.tables.model import TableModel
from wellposed.tables.names import column_names, counted, listing
from wellposed.tables.parsing import read_numbers
from wellposed.tables.readers import Data
from wellposed.tables.table import Table
from wellposed.tables.target import Target, read_target
from wellposed.tables.workspace import InputError

_HOLDOUT_SHARE = 0.2
_MOST_HELD_OUT = 5_000
_LEAST_ROWS_TO_HOLD_OUT = 10
_SHARE_WORTH_A_REFIT = 0.02


def train(data: Data, flags: Flags, resources: dict[str, object]) -> tuple[TableModel, Evaluation | None]:
    start, tell = time.perf_counter(), data.workspace.tell
    rng = np.random.default_rng(flags.seed)
    target = read_target(data, list(flags.target or []), task := task_for(flags), training=True)
    n_without_target = data.n_rows - len(target.rows)
    check_target(data, target, loss_for(flags))
    estimator = estimator_for(target.task, flags).set_params(**resources)
    n_train = _put_held_out_last(target, flags, rng)
    if target.task == "classification" and np.all(target.y[:n_train] == target.y[0]):
        rows = "every row" if np.all(target.y == target.y[0]) else "every row that is not held out"
        raise InputError(f"{data.name}: {listing(target.names)} is {str(target.y[0])!r} in {rows}")
    encoding, X = _encode(data, target, n_train, flags, rng)
    if leave_out_outliers(data, target, encoding, X):
        rng = np.random.default_rng(flags.seed)
        n_train = _put_held_out_last(target, flags, rng)
        encoding, X = _encode(data, target, n_train, flags, rng)
    n_rows = len(target.rows)
    y, weights = target.y, _weights(data, target, flags.weight)
    model = TableModel(estimator, encoding, target.names)
    how = "" if task else " (inferred; --task overrides)"
    tell(f"Fitting {listing(target.names)} by {target.task}{how}, on {counted(n_train, 'row')}.")
    estimator.fit(X[:n_train], y[:n_train], None if weights is None else weights[:n_train])

    model.training = baseline_of(model, y[:n_train])
    held_out, n_fitted = None, n_train
    if n_train < n_rows:
        held_out = Evaluation.of(model, X[n_train:], y[n_train:], f"held out from {Path(data.name).name}")
        if flags.ordered or n_rows - n_train > _SHARE_WORTH_A_REFIT * n_rows:
            tell(f"Fitting again on all {n_rows:,} rows.")
            if isinstance(encoding, TableEncoding) and encoding.uses_targets:
                encoding, X = _encode(data, target, n_rows, flags, rng)
            model = TableModel(_refit(estimator, X, y, weights, n_train), encoding, target.names)
            n_fitted = n_rows
    model.training = {
        "rows": n_fitted,
        "rows_without_target": n_without_target,
        "seconds": round(time.perf_counter() - start, 2),
        "held_out": held_out and held_out.scores(),
    } | baseline_of(model, y[:n_fitted])
    return model, held_out


def _refit(first: Any, X: Any, y: np.ndarray, weights: np.ndarray | None, n_first: int) -> Any:
    """Fit on more rows with the choices of the `first` fit, so that the search runs once."""
    choices = {"kernel": first.kernel_}
    if np.all(first.penalty_):  # Zero means that early stopping regularizes, and it must be done anew.
        choices["penalty"] = first.penalty_
    if is_auto(first.centers) and X.shape[1] < first.centers_.shape[0] < n_first:
        choices["centers"] = first.centers_.shape[0]
    final = clone(first).set_params(**choices).fit(X, y, weights)
    final.result_.path = final.result_.path or first.result_.path
    return final


def _put_held_out_last(target: Target, flags: Flags, rng: np.random.Generator) -> int:
    """Reorder the target's rows, and return how many are for training."""
    n_rows = len(target.rows)
    if flags.holdout is not None:
        n_held = min(int(np.ceil(flags.holdout * n_rows)), n_rows - 1)
    elif n_rows >= _LEAST_ROWS_TO_HOLD_OUT:
        n_held = min(int(_HOLDOUT_SHARE * n_rows), _MOST_HELD_OUT)
    else:
        n_held = 0
    is_held = np.zeros(n_rows, bool)
    is_held[np.arange(n_rows - n_held, n_rows) if flags.ordered else rng.choice(n_rows, n_held, False)] = True
    if target.task == "classification" and not flags.ordered:
        # Every class keeps a row to learn from.
        is_held[np.unique(target.y, return_index=True)[1]] = False
    order = np.argsort(is_held, kind="stable")
    target.rows, target.y = target.rows[order], target.y[order]
    return n_rows - int(is_held.sum())


def _encode(
    data: Data, target: Target, n_train: int, flags: Flags, rng: np.random.Generator
) -> tuple[Encoding, Any]:
    given = {
        "number": flags.numeric,
        "date": flags.dates,
        "category": flags.categorical,
        "ignored": flags.ignore,
    }
    if not isinstance(data, Table):
        if flags.weight or any(given.values()):
            raise InputError(f"{data.name} has no named columns to ignore, retype or take weights from")
        encoding = learn_array_encoding(data)
        return encoding, encoding.features(data, target)
    roles = {role: column_names(names, data.has) for role, names in given.items()}
    roles["weights"] = [flags.weight] if flags.weight else []
    return learn_table_encoding(data, target, n_train, roles, rng, flags.precision == "float64")


def _weights(data: Data, target: Target, name: str | None) -> np.ndarray | None:
    if not (name and isinstance(data, Table)):
        return None
    column = data.find(name)
    weights = read_numbers(data, column)[target.rows]
    if (bad := target.rows[~(weights >= 0)]).size:
        raise InputError(f"{data.place(int(bad.min()), column)}: a weight must be a number, zero or more")
    return weights
