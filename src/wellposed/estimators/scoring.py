"""A scikit-learn scorer, applied to predictions that a search has already made."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array
from wellposed.losses import Loss
from wellposed.losses.logistic import class_scores
from wellposed.uncertainty.calibration import Calibration


class _Regression(RegressorMixin, BaseEstimator):
    """Stands in for a fitted estimator, and answers with its predictions for the held-out rows."""

    def __init__(self, values: Array) -> None:
        self.values = values

    def predict(self, X: Any) -> Array:
        return self.values


class _Classification(ClassifierMixin, BaseEstimator):
    def __init__(self, values: Array, classes: Array, calibrate: Callable[[], Calibration]) -> None:
        self.values, self.classes, self.calibrate = values, classes, calibrate
        self.classes_ = classes  # Scorers read this one, and scikit-learn's `repr` the other.

    def decision_function(self, X: Any) -> Array:
        return self.values[:, 0] if self.values.shape[1] == 1 else self.values

    def predict(self, X: Any) -> Array:
        return self.classes[class_scores(self.values).argmax(axis=1)]

    def predict_proba(self, X: Any) -> Array:
        return np.exp(self.calibrate().log_probabilities(self.values))


def as_error(
    scoring: Any, flat: bool, classes: Array | None, loss: Loss
) -> Callable[[Array, Dataset], float] | None:
    """From a model's values f at some rows to minus the score, for a scorer or its name."""
    if scoring is None:
        return None
    if not (isinstance(scoring, str) or callable(scoring)):
        raise ValueError(f"scoring must be None, a scorer's name or a scorer, not {scoring!r}.")
    scorer = get_scorer(scoring)
    if inspect.isfunction(scorer) and next(iter(inspect.signature(scorer).parameters), "") == "y_true":
        raise ValueError(f"scoring={scorer.__name__} is a metric. Wrap it in sklearn.metrics.make_scorer.")
    takes_weights = not inspect.isfunction(scorer) or "sample_weight" in inspect.signature(scorer).parameters

    def score(model: BaseEstimator, X: Any, y: Array, weights: Array) -> float:
        options = {"sample_weight": weights} if takes_weights and np.ptp(weights) else {}
        return float(scorer(model, X, y, **options))

    def regression_error(predictions: Array, rows: Dataset) -> float:
        columns = 0 if flat else slice(None)
        y, weights = rows.targets()[:, columns], rows.row_weights()
        try:
            return -score(_Regression(loss.predictions(predictions)[:, columns]), rows.X, y, weights)
        except ValueError:
            # If it can score the mean, it is this candidate that is out of bounds, as a negative count is.
            score(_Regression(np.full_like(y, y.mean(axis=0))), rows.X, y, weights)
            return math.inf

    def classification_error(predictions: Array, rows: Dataset) -> float:
        def calibrate() -> Calibration:
            if loss.classifies:
                return Calibration.of_logits(predictions.shape[1])
            return Calibration.of_least_squares(predictions, rows)

        assert classes is not None
        codes = class_scores(rows.targets()).argmax(axis=1)
        # Scorers expect to meet every class, so one that was not held out gets row 0 again, with no weight.
        absent = np.setdiff1d(np.arange(len(classes)), codes) if takes_weights else codes[:0]
        padded, weights = (np.pad(a, (0, len(absent))) for a in (np.arange(len(codes)), rows.row_weights()))
        model = _Classification(predictions[padded], classes, calibrate)
        return -score(model, rows.X[:][padded], classes[np.append(codes, absent)], weights)

    return regression_error if classes is None else classification_error
