"""The estimator that the flags of `fit` ask for."""

from types import SimpleNamespace as Flags
from typing import Any

import numpy as np

import wellposed
from wellposed.kernels.builtin import BY_NAME
from wellposed.parameters import check_choice

_VALIDATION_SHARE = 0.2


def estimator_for(task: str, flags: Flags) -> Any:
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
        yield np.split(np.arange(X.shape[0]), [int(X.shape[0] * (1 - _VALIDATION_SHARE))])

    def get_n_splits(self, *data: Any) -> int:
        return 1


def _number_or_word(text: str) -> float | str:
    try:
        value = float(text)
    except ValueError:
        return text
    return int(value) if value.is_integer() else value
