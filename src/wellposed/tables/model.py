"""An estimator that reads its rows from files."""

import copy
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial, update_wrapper
from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import check_is_fitted

from wellposed.alerts import warn
from wellposed.encoding.encoder import Encoder
from wellposed.estimators.columns import encoder_of, takes_gaps
from wellposed.memory import available_memory
from wellposed.model_file import save
from wellposed.tables.cells import features, in_rows, learn_features, read_cells
from wellposed.tables.readers import Data, read
from wellposed.tables.table import Table
from wellposed.tables.workspace import InputError, Workspace

_TAKE_ROWS = ("predict", "decision_function", "sample_y", "score")  # How the names of such methods start.


@dataclass(eq=False)
class TableModel:
    """What `wellposed fit` saves: a fitted `estimator`, and what is needed to read files for it.

    It has the estimator's methods and attributes, and so works with scikit-learn's tools. The methods take
    a data file's path as well as a data frame, and read text as the command does.
    """

    estimator: Any
    targets: list[str] = field(default_factory=list)
    training: dict[str, Any] = field(default_factory=dict)  # Row counts, time, baseline and held-out scores.
    left_out: dict[str, str] = field(default_factory=dict)  # Columns of the training file, and why.
    first_index: int | None = None  # The number that svmlight files give to the first feature.
    is_sparse: bool = True  # Whether a sparse file's features stay sparse.

    def __post_init__(self) -> None:
        is_named = hasattr(self.estimator, "feature_names_in_")
        self.kinds = {it.name: it.kind for it in encoder_of(self.estimator).columns} if is_named else {}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "estimator":
            raise AttributeError(name)
        value = getattr(self.estimator, name)
        if not (name.startswith(_TAKE_ROWS) and callable(value)):
            return value
        return update_wrapper(partial(self._on_features, value), value)

    def _on_features(self, method: Any, X: Any, *arguments: Any, **options: Any) -> Any:
        return method(self.transform(X), *arguments, **options)

    def fit(self, X: Any, y: Any, **options: Any) -> Self:
        """Fit the estimator again, to the same columns of other rows."""
        with self._open(X) as data:
            if self.kinds and isinstance(data, Table):
                columns = {name: read_cells(data, name, kind) for name, kind in self.kinds.items()}
                X = learn_features(columns, self.estimator.kernel, data)
        self.estimator.fit(X if isinstance(data, Table) else data.X, y, **options)
        self.training = {}
        return self

    def transform(self, data: Any) -> Any:
        """The features that `estimator` takes. Unseen levels and filled cells give warnings."""
        check_is_fitted(self.estimator)
        with self._open(data) as opened:
            return self.features(opened)

    def features(self, data: Data, rows: np.ndarray | None = None, targets: Sequence[str] = ()) -> Any:
        """The features of an open file's rows, or of some of them."""
        fills = takes_gaps(self.estimator)
        if not isinstance(data, Table):
            if self.kinds:
                raise InputError(f"{data.name} has no named columns, but the model was fitted on a table")
            data.check_finite(gaps=fills)
            return data.matrix(self.estimator.n_features_in_, self.first_index, self.is_sparse, rows)
        encoder, columns = self.encoder_for(data, targets), {}
        for column in encoder.columns:
            cells = read_cells(data, column.name, column.kind, column)
            for row in [] if fills else np.flatnonzero(np.isnan(cells.values)).tolist():
                place = data.place(row, data.find(column.name))
                raise InputError(f"{place}: this model cannot fill a missing cell")
            columns[column.name] = cells if rows is None else in_rows(cells, rows)
        return features(encoder, columns, data)

    def encoder_for(self, table: Table, targets: Sequence[str]) -> Encoder:
        """The estimator's encoder. If its columns have no names, they take the table's in order."""
        encoder = encoder_of(self.estimator)
        names = list(self.kinds) or [name for name in table.names if name not in targets]
        if len(names) != len(encoder.columns):
            raise InputError(
                f"{table.name} has {len(names)} columns, but the model was fitted on features without "
                f"names, and needs exactly its {len(encoder.columns)}, in order"
            )
        for name in names:
            table.find(name)  # Names a missing column before any is read.
        return replace(encoder, columns=[replace(it, name=names[n]) for n, it in enumerate(encoder.columns)])

    @contextmanager
    def _open(self, source: Any) -> Iterator[Data]:
        notes: list[str] = []
        # Features outlive the workspace, so they must not be put on disk.
        with Workspace(memory=2 * available_memory(), tell=notes.append) as workspace:
            yield read(source, workspace, list(self.kinds))
        for note in notes:
            warn(note, UserWarning)

    @property
    def task(self) -> str:
        return "classification" if is_classifier(self.estimator) else "regression"

    @property
    def classes(self) -> np.ndarray | None:
        return getattr(self.estimator, "classes_", None)

    @property
    def n_outputs(self) -> int:
        return int(np.size(self.estimator.intercept_))

    def set_params(self, **parameters: Any) -> Self:
        self.estimator.set_params(**parameters)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        save(self, path)

    def __sklearn_clone__(self) -> Self:
        twin = copy.copy(self)
        twin.estimator = clone(self.estimator)
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return self.estimator.__sklearn_is_fitted__()

    def __sklearn_tags__(self) -> Any:
        return self.estimator.__sklearn_tags__()
