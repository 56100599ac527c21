"""From a data file and flags to a fitted model and its held-out score."""

import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace as Flags
from typing import Any

import numpy as np
from sklearn.base import clone

from wellposed.cli.columns import choose_columns, roles_in
from wellposed.cli.estimator import check_target, estimator_for, loss_for, task_for
from wellposed.cli.outliers import leave_out_outliers
from wellposed.cli.scores import Evaluation, baseline_of
from wellposed.cli.target import Target, read_target
from wellposed.encoding.cells import Cells
from wellposed.estimators.columns import fills_gaps, has_gaps
from wellposed.parameters import is_auto
from wellposed.solvers.driver import DEFAULT_TOL
from wellposed.solvers.progress import stage
from wellposed.tables.arrays import Arrays
from wellposed.tables.cells import in_rows, learn_features
from wellposed.tables.model import TableModel
from wellposed.tables.names import counted, listing
from wellposed.tables.parsing import read_numbers
from wellposed.tables.readers import Data
from wellposed.tables.table import Table
from wellposed.tables.workspace import InputError

_HOLDOUT_SHARE = 0.2
_MOST_HELD_OUT = 5_000
_LEAST_ROWS_TO_HOLD_OUT = 10
_SHARE_WORTH_A_REFIT = 0.02

# The features of the target's rows, how many are for training, and what a model needs to read more.
Prepared = tuple[Any, int, dict[str, Any]]


def train(data: Data, flags: Flags, resources: dict[str, object]) -> tuple[TableModel, Evaluation | None]:
    start, tell = time.perf_counter(), data.workspace.tell
    target = read_target(data, list(flags.target or []), task := task_for(flags), training=True)
    n_without_target = data.n_rows - len(target.rows)
    check_target(data, target, loss_for(flags))
    estimator = estimator_for(target.task, flags).set_params(**resources)
    if isinstance(data, Table):
        X, n_train, reading = _from_table(data, target, estimator, flags)
    else:
        X, n_train, reading = _from_arrays(data, target, estimator, flags)
    n_rows, y, weights = len(target.rows), target.y, _weights(data, target, flags.weight)
    if target.task == "classification" and np.all(y[:n_train] == y[0]):
        rows = "every row" if np.all(y == y[0]) else "every row that is not held out"
        raise InputError(f"{data.name}: {listing(target.names)} is {str(y[0])!r} in {rows}")
    how = "" if task else " (inferred; --task overrides)"
    tell(f"Fitting {listing(target.names)} by {target.task}{how}, on {counted(n_train, 'row')}.")
    refits = n_train < n_rows and (flags.ordered or n_rows - n_train > _SHARE_WORTH_A_REFIT * n_rows)
    with stage("Fitting", 0.65 if refits else 0.97):
        estimator.fit(X[:n_train], y[:n_train], None if weights is None else weights[:n_train])
    model = TableModel(estimator, target.names, **reading)

    model.training = baseline_of(model, y[:n_train])
    held_out, n_fitted = None, n_train
    if n_train < n_rows:
        rest = replace(target, y=y[n_train:], rows=target.rows[n_train:])
        with stage("Testing", 0.05):
            held_out = Evaluation.of(model, data, rest, X[n_train:], f"held out from {Path(data.name).name}")
        if refits:
            tell(f"Fitting again on all {n_rows:,} rows.")
            model, n_fitted = replace(model, estimator=_refit(estimator, X, y, weights, n_train)), n_rows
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
        if first.tol is None and first.result_.converged and first.result_.error > DEFAULT_TOL:
            choices["tol"] = (
                first.result_.error
            )  # The first fit found this to be within the statistical error.
    if is_auto(first.centers) and X.shape[1] < first.centers_.shape[0] < n_first:
        choices["centers"] = first.centers_.shape[0]
    final = clone(first).set_params(**choices).fit(X, y, weights)
    final.result_.path = final.result_.path or first.result_.path
    final.medians_ = first.medians_
    # With the parameters that were asked for, a clone of the model makes its own choices.
    return final.set_params(**{name: getattr(first, name) for name in choices})


def _put_held_out_last(target: Target, flags: Flags) -> int:
    """Reorder the target's rows, and return how many are for training."""
    n_rows, rng = len(target.rows), np.random.default_rng(flags.seed)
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


def _from_table(table: Table, target: Target, estimator: Any, flags: Flags) -> Prepared:
    columns, left_out = choose_columns(table, target, roles_in(flags))
    leave_out_outliers(table, target, columns)
    n_train = _put_held_out_last(target, flags)
    columns = {name: in_rows(cells, target.rows) for name, cells in columns.items()}
    return learn_features(columns, estimator.kernel, table), n_train, {"left_out": left_out}


def _from_arrays(data: Arrays, target: Target, estimator: Any, flags: Flags) -> Prepared:
    if any(roles_in(flags).values()):
        raise InputError(f"{data.name} has no named columns to ignore, retype or take weights from")
    data.check_finite(gaps=fills_gaps(estimator))
    width = data.X.shape[1] - (data.first_index or 0)
    # Dense products are faster until fewer than about one cell in twenty is filled.
    is_sparse = data.is_svmlight and 20 * data.X.nnz < data.n_rows * width
    leave_out_outliers(data, target, data.matrix(width, data.first_index, is_sparse, None))
    n_train = _put_held_out_last(target, flags)
    X = data.matrix(width, data.first_index, is_sparse, target.rows)
    if not is_sparse and has_gaps(X):
        columns: dict[Any, Cells] = {n: Cells("number", values) for n, values in enumerate(X.T)}
        X = learn_features(columns, estimator.kernel, data)
    return X, n_train, {"first_index": data.first_index, "is_sparse": is_sparse}


def _weights(data: Data, target: Target, name: str | None) -> np.ndarray | None:
    if not (name and isinstance(data, Table)):
        return None
    column = data.find(name)
    weights = read_numbers(data, column)[target.rows]
    if (bad := target.rows[~(weights >= 0)]).size:
        raise InputError(f"{data.place(int(bad.min()), column)}: a weight must be a number, zero or more")
    return weights
