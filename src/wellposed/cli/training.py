"""From a data file and flags to a fitted model and its held-out score."""

import time
from pathlib import Path
from types import SimpleNamespace as Flags
from typing import Any

import numpy as np
from sklearn.base import clone

import wellposed
from wellposed.cli.scores import Evaluation
from wellposed.kernels.builtin import BY_NAME
from wellposed.parameters import check_choice, is_auto
from wellposed.tables.encoding import Encoding, TableEncoding
from wellposed.tables.learning import learn_array_encoding, learn_table_encoding
from wellposed.tables.model import TableModel
from wellposed.tables.names import column_names, counted, listing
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
    target = read_target(data, list(flags.target or []), flags.task)
    n_rows = len(target.rows)
    if target.task == "classification" and np.all(target.y == target.y[0]):
        raise InputError(f"{data.name}: {listing(target.names)} is {str(target.y[0])!r} in every row")
    estimator = _estimator(target.task, flags).set_params(**resources)
    n_train = _put_held_out_last(target, flags, rng)
    encoding, X = _encode(data, target, n_train, flags, rng)
    y, weights = target.y, _weights(data, target, flags.weight)
    model = TableModel(estimator, encoding, target.names)
    how = "" if flags.task else " (inferred; --task overrides)"
    tell(f"Fitting {listing(target.names)} by {target.task}{how}, on {counted(n_train, 'row')}.")
    estimator.fit(X[:n_train], y[:n_train], None if weights is None else weights[:n_train])

    held_out, n_fitted = None, n_train
    if n_train < n_rows:
        held_out = Evaluation.of(model, X[n_train:], y[n_train:], f"held out from {Path(data.name).name}")
        if flags.ordered or n_rows - n_train > _SHARE_WORTH_A_REFIT * n_rows:
            tell(f"Fitting again on all {n_rows:,} rows.")
            if isinstance(encoding, TableEncoding) and encoding.uses_targets:
                encoding, X = _encode(data, target, n_rows, flags, rng)
            model, n_fitted = (
                TableModel(_refit(estimator, X, y, weights, n_train), encoding, target.names),
                n_rows,
            )
    model.training = {
        "rows": n_fitted,
        "rows_without_target": data.n_rows - n_rows,
        "seconds": round(time.perf_counter() - start, 2),
        "held_out": held_out and held_out.scores(),
    }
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


def _estimator(task: str, flags: Flags) -> Any:
    check_choice("--kernel", flags.kernel, ["auto", *BY_NAME])
    if flags.length_scale is not None and flags.kernel == "auto":
        raise ValueError("--length-scale needs a --kernel, such as gaussian")
    if task == "regression" and (flags.loss or flags.balanced):
        raise ValueError("--loss and --balanced are for classification; the task is regression")
    given = {
        "kernel": flags.kernel,
        "penalty": _number_or_word(flags.penalty),
        "centers": _number_or_word(flags.centers),
        "solver": flags.solver,
        "max_iter": flags.max_iter,
        "tol": flags.tol,
        "loss": flags.loss,
        "class_weight": "balanced" if flags.balanced else None,
        "time_budget": flags.time_budget,
        "precision": flags.precision,
        "random_state": flags.seed,
        "verbose": False if flags.quiet else None,
    }
    if flags.length_scale is not None:
        given["kernel"] = BY_NAME[flags.kernel](length_scale=flags.length_scale)
    if task == "regression":
        given["calibrate_std"] = True
    if flags.ordered:
        given["validation"] = _LastRows()
    kind = wellposed.KernelRegressor if task == "regression" else wellposed.KernelClassifier
    return kind(**{name: value for name, value in given.items() if value is not None})


class _LastRows:
    """A splitter that validates on the latest rows."""

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Any:
        yield np.split(np.arange(X.shape[0]), [int(X.shape[0] * (1 - _HOLDOUT_SHARE))])

    def get_n_splits(self, *data: Any) -> int:
        return 1


def _number_or_word(text: str) -> float | str:
    try:
        value = float(text)
    except ValueError:
        return text
    return int(value) if value.is_integer() else value


def _put_held_out_last(target: Target, flags: Flags, rng: np.random.Generator) -> int:
    """Reorder the target's rows, and return how many are for training."""
    n_rows = len(target.rows)
    if flags.holdout is not None:
        n_held = min(int(np.ceil(flags.holdout * n_rows)), n_rows - 1)
    else:
        n_held = min(int(_HOLDOUT_SHARE * n_rows), _MOST_HELD_OUT) * (n_rows >= _LEAST_ROWS_TO_HOLD_OUT)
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
    weights = data.numbers(column := data.find(name))[target.rows]
    if (bad := target.rows[~(weights >= 0)]).size:
        raise InputError(f"{data.place(int(bad.min()), column)}: a weight must be a number, zero or more")
    return weights
