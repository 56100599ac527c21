"""An estimator together with the encoding of its input."""

import os
import warnings
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier

from wellposed.memory import available_memory
from wellposed.model_file import save
from wellposed.tables.encoding import ArrayEncoding, Encoding, TableEncoding
from wellposed.tables.readers import read
from wellposed.tables.workspace import Workspace


@dataclass
class TableModel:
    """What `wellposed fit` saves. Its methods take a data file's path, a data frame or an array."""

    estimator: Any
    encoding: Encoding
    targets: list[str]
    training: dict[str, Any] = field(default_factory=dict)  # Row counts, time, baseline and held-out scores.

    @classmethod
    def around(cls, estimator: Any) -> Self:
        """Feed an estimator that was fitted in Python with the numbers of a file, as they are."""
        if not hasattr(estimator, "feature_names_in_"):
            return cls(estimator, ArrayEncoding(estimator.n_features_in_, is_sparse=True), [])
        encoding = TableEncoding.of_plain_numbers(estimator.feature_names_in_)
        # The columns are matched here, and the estimator would warn of a matrix without names.
        del estimator.feature_names_in_
        return cls(estimator, encoding, [])

    @property
    def task(self) -> str:
        return "classification" if is_classifier(self.estimator) else "regression"

    @property
    def classes(self) -> np.ndarray | None:
        return getattr(self.estimator, "classes_", None)

    @property
    def n_outputs(self) -> int:
        return int(np.prod(self.estimator.dual_coef_.shape[1:]))

    def importances(self) -> dict[str, float]:
        """The estimator's `feature_importances_`, summed for each input column. Empty if it has none."""
        shares: dict[str, float] = {}
        features = getattr(self.estimator, "feature_importances_", [])
        for name, share in zip(self.encoding.owners(), features, strict=False):
            shares[name] = shares.get(name, 0.0) + float(share)
        return shares

    def check(self) -> None:
        if self.encoding.width != self.estimator.n_features_in_:
            raise ValueError("the encoding does not give the number of features that the estimator takes")

    def transform(self, data: Any) -> Any:
        """The features that `estimator` takes. Unseen levels and filled cells give warnings."""
        notes: list[str] = []
        # The result outlives the workspace, so it must not be put on disk.
        with Workspace(memory=2 * available_memory(), tell=notes.append) as workspace:
            X = self.encoding.features(read(data, workspace, self.encoding.names))
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return X

    def predict(self, data: Any, **options: Any) -> Any:
        return self.estimator.predict(self.transform(data), **options)

    def predict_interval(self, data: Any, coverage: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        return self.estimator.predict_interval(self.transform(data), coverage)

    def predict_proba(self, data: Any) -> np.ndarray:
        return self.estimator.predict_proba(self.transform(data))

    def save(self, path: str | os.PathLike[str]) -> None:
        save(self, path)
