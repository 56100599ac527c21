"""Batches that wait until the model is used, so that one solve serves many of them."""

import copy
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from wellposed.data.dataset import Dataset
from wellposed.data.rows import row_width
from wellposed.estimators.base import Estimator

# The most that may wait. With this many rows, the solve is a small part of the work.
_MOST_ROWS, _MOST_ENTRIES, _MOST_BATCHES = 2**15, 2**20, 2**11
# The attributes that describe the input. They are always up to date.
_OF_THE_INPUT = ("n_features_in_", "feature_names_in_", "encoder_", "medians_", "classes_", "target_shape_")


class Backlog(NamedTuple):
    model: Any  # The estimator as it was before these batches.
    batches: tuple[Dataset, ...] = ()
    n_rows: int = 0
    entries: int = 0


class DeferringEstimator(Estimator, ABC):
    """While batches wait, the fitted attributes are absent. Reading one learns the batches first."""

    @abstractmethod
    def _learn_now(self, data: Dataset) -> None:
        """Update a fitted model with these rows."""

    @property
    def _settled(self) -> Any:
        """The model without the batches that wait. Reading its attributes costs nothing."""
        return vars(self)["_backlog"].model if "_backlog" in vars(self) else self

    def _learn_later(self, data: Dataset) -> None:
        """Keep a copy of the batch. A large one is learned at once."""
        entries = data.n_rows * (row_width(data.X) + data.n_outputs)
        if (backlog := vars(self).get("_backlog")) and not self._has_room(backlog, data, entries):
            self._settle()
        if data.n_rows > _MOST_ROWS or entries > _MOST_ENTRIES:
            return self._learn_now(data)
        backlog = vars(self).get("_backlog") or Backlog(copy.copy(self))
        if backlog.model.encoder_ is not self.encoder_:  # It has learned new levels.
            backlog = backlog._replace(model=copy.copy(backlog.model))
            backlog.model.encoder_ = self.encoder_
        batch = Dataset(data.X[:].copy(), data.targets().copy(), data.row_weights().copy())
        self._backlog = Backlog(
            backlog.model, (*backlog.batches, batch), backlog.n_rows + data.n_rows, backlog.entries + entries
        )
        for name in _results(self):
            if not hasattr(type(self), name):  # A class's default would be read in its place.
                delattr(self, name)
        return None

    def _has_room(self, backlog: Backlog, data: Dataset, entries: int) -> bool:
        parameters = (name for name in vars(backlog.model) if "_" not in (name[0], name[-1]))
        return (
            backlog.n_rows + data.n_rows <= _MOST_ROWS
            and backlog.entries + entries <= _MOST_ENTRIES
            and len(backlog.batches) < _MOST_BATCHES
            and sparse.issparse(data.X) == sparse.issparse(backlog.batches[0].X)
            and all(vars(self).get(name) is vars(backlog.model)[name] for name in parameters)
        )

    def _settle(self) -> None:
        """Learn the batches that wait. It works on a copy, so threads that predict may do so at once."""
        if (backlog := vars(self).get("_backlog")) is None:
            return
        model, data = copy.copy(backlog.model), _joined(backlog.batches)
        model._update_on_device(lambda: model._learn_now(data))
        self.__dict__.update({name: vars(model)[name] for name in _results(model)})
        self._drop_backlog()

    def _drop_backlog(self) -> None:
        self.__dict__.pop("_backlog", None)

    if not TYPE_CHECKING:  # A type checker would accept any attribute.

        def __getattr__(self, name: str) -> Any:
            if "_backlog" in vars(self) and name in _results(self._settled):
                self._settle()
            return object.__getattribute__(self, name)

    def __getstate__(self) -> dict[str, Any]:
        self._settle()
        return super().__getstate__()

    def __sklearn_is_fitted__(self) -> bool:
        return "_backlog" in vars(self) or "kernel_" in vars(self)


def _results(estimator: Any) -> list[str]:
    names = (name for name in list(vars(estimator)) if name.endswith("_") and not name.startswith("_"))
    return [name for name in names if name not in _OF_THE_INPUT]


def _joined(batches: tuple[Dataset, ...]) -> Dataset:
    stack: Any = sparse.vstack if sparse.issparse(batches[0].X) else np.vstack
    weights = np.concatenate([batch.row_weights() for batch in batches])
    X, Y = stack([batch.X for batch in batches]), np.vstack([batch.targets() for batch in batches])
    return Dataset(X, Y, None if np.all(weights == 1) else weights)
