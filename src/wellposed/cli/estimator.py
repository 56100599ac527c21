"""The estimator that the flags of `fit` ask for."""

from types import SimpleNamespace as Flags
from typing import Any

import numpy as np

import wellposed
from wellposed import losses
from wellposed.cli.target import Target
from wellposed.data.dataset import Dataset
from wellposed.estimators.labels import check_class_count
from wellposed.kernels.builtin import BY_NAME
from wellposed.parameters import check_choice
from wellposed.tables.names import listing
from wellposed.tables.readers import Data
from wellposed.tables.workspace import InputError

_VALIDATION_SHARE = 0.2


def task_for(flags: Flags) -> str | None:
    """The task that was named, or that the loss implies. None leaves it to the target."""
    loss = loss_for(flags)
    implied = None if loss.quadratic else "classification" if loss.classifies else "regression"
    if flags.task and implied not in (None, flags.task):
        raise ValueError(f"the {loss.error_name.lower()} is for {implied}, but --task is {flags.task}")
    return flags.task or implied


def estimator_for(task: str, flags: Flags) -> Any:
    check_choice("--kernel", flags.kernel, ["auto", *BY_NAME])
    if flags.length_scale is not None and flags.kernel == "auto":
        raise ValueError("--length-scale needs a --kernel, such as gaussian")
    if task == "regression" and flags.balanced:
        raise ValueError("--balanced is for classification; the task is regression")
    given = {
        "kernel": flags.kernel,
        "penalty": _number_or_word(flags.penalty),
        "centers": _number_or_word(flags.centers),
        "solver": flags.solver,
        "max_iter": flags.max_iter,
        "tol": flags.tol,
        "loss": _loss_name(flags),
        "quantile": flags.quantile,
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


def check_target(data: Data, target: Target, loss: losses.Loss) -> None:
    """Refuse a target that the loss cannot take."""
    name = f"{data.name}: {listing(target.names)}"
    if target.task == "classification":
        check_class_count(len(np.unique(target.y)), name)
        return
    Y = target.y.reshape(len(target.y), -1)
    try:
        loss.check_targets(Dataset(Y, Y))
    except ValueError as error:
        raise InputError(f"{name} does not suit the loss. {error}") from None


def _loss_name(flags: Flags) -> str:
    return flags.loss or ("squared" if flags.quantile is None else "quantile")


def loss_for(flags: Flags) -> losses.Loss:
    check_choice("--loss", name := _loss_name(flags), losses.BY_NAME)
    loss = losses.as_loss(name)
    if flags.quantile is not None and "quantile" not in loss.get_params():
        raise ValueError(f"--loss {name} has no --quantile")
    return loss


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
