"""A scikit-learn scorer, applied to predictions that a search has already made."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array
from wellposed.problems.logistic import class_scores
from wellposed.selection.calibration import Calibration


class _Regression(RegressorMixin, BaseEstimator):
    """Stands in for a fitted estimator, and answers with its predictions for the held-out rows."""

    def __init__(self, values: Array) -> None:
        self.values = values

    def predict(self, X: Any) -> Array:
        return self.values


class _Classification(ClassifierMixin, BaseEstimator):
    def __init__(self, values: Array, classes: Array, calibrate: Callable[[], Calibration]) -> None:
        self.values, self.classes, self.calibrate = values, classes, calibrate
        self.classes_ = classes

    def decision_function(self, X: Any) -> Array:
        return self.values[:, 0] if self.values.shape[1] == 1 else self.values

    def predict(self, X: Any) -> Array:
        return self.classes[class_scores(self.values).argmax(axis=1)]

    def predict_proba(self, X: Any) -> Array:
        return np.exp(self.calibrate().log_probabilities(self.values))


def as_error(
    scoring: Any, flat: bool, classes: Array | None, logistic: bool
) -> Callable[[Array, Dataset], float] | None:
    """From predictions and their rows to minus the score, for a scorer or its name."""
    if scoring is None:
        return None
    if not (isinstance(scoring, str) or callable(scoring)):
        raise ValueError(f"scoring must be None, a scorer's name or a scorer, not {scoring!r}.")
    scorer = get_scorer(scoring)

    def error(predictions: Array, rows: Dataset) -> float:
        def calibrate() -> Calibration:
            if logistic:
                return Calibration.of_logits(predictions.shape[1])
            return Calibration.of_least_squares(predictions, rows)

        model: BaseEstimator
        if classes is None:
            columns = 0 if flat else slice(None)
            model, y = _Regression(predictions[:, columns]), rows.targets()[:, columns]
        else:
            model = _Classification(predictions, classes, calibrate)
            y = classes[class_scores(rows.targets()).argmax(axis=1)]
        weights = {"sample_weight": rows.row_weights()} if np.ptp(rows.row_weights()) else {}
        takes_weights = (
            not inspect.isfunction(scorer) or "sample_weight" in inspect.signature(scorer).parameters
        )
        return -float(scorer(model, rows.X, y, **(weights if takes_weights else {})))

    return error
