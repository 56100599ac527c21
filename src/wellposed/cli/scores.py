"""How good a model's predictions are, beside those of a trivial model."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.metrics import roc_auc_score

from wellposed.tables.levels import label_texts, match_levels
from wellposed.tables.model import TableModel


@dataclass
class Evaluation:
    """For a classifier, `actual` and `predicted` are positions in `labels`; otherwise a column a target."""

    model: TableModel
    source: str
    actual: np.ndarray
    predicted: np.ndarray
    labels: list[str]
    probabilities: np.ndarray | None = None

    @classmethod
    def of(cls, model: TableModel, X: Any, y: np.ndarray, source: str) -> Self:
        predicted = model.estimator.predict(X)
        if model.task == "regression":
            return cls(model, source, y.reshape(len(y), -1), predicted.reshape(len(y), -1).astype(float), [])
        classes = label_texts(model.estimator.classes_)
        distinct, codes = np.unique(y, return_inverse=True)
        texts = label_texts(distinct)
        # Labels that the model never saw come last, with a probability of zero.
        places = match_levels(texts, classes)
        unseen = [text for text, place in zip(texts, places, strict=True) if place == len(classes)]
        labels = classes + unseen
        actual = match_levels(texts, labels)[codes].astype(np.intp)
        probabilities = np.pad(model.estimator.predict_proba(X).astype(float), [(0, 0), (0, len(unseen))])
        predicted = np.searchsorted(model.estimator.classes_, predicted)
        return cls(model, source, actual, predicted, labels, probabilities)

    @property
    def unseen_labels(self) -> list[str]:
        return [] if self.model.classes is None else self.labels[len(self.model.classes) :]

    def scores(self) -> dict[str, Any]:
        """The baseline predicts these rows' own mean, or their class frequencies."""
        facts: dict[str, Any] = {"rows": len(self.actual)}
        if self.probabilities is None:
            pairs = zip(self.model.targets, self.actual.T, self.predicted.T, strict=True)
            each = {name: _regression_scores(actual, predicted) for name, actual, predicted in pairs}
            return facts | (each[self.model.targets[0]] if len(each) == 1 else {"targets": each})
        shares = np.bincount(self.actual) / len(self.actual)
        facts |= {
            "accuracy": float(np.mean(self.actual == self.predicted)),
            "baseline_accuracy": float(shares.max()),
            "log_loss": _log_loss(self.probabilities, self.actual),
            "baseline_log_loss": float(np.mean(np.log(1 / shares[self.actual]))),
        }
        if len(self.labels) == 2 == np.count_nonzero(shares):
            facts["auc"] = float(roc_auc_score(self.actual, self.probabilities[:, 1]))
        return facts


def _regression_scores(actual: np.ndarray, predicted: np.ndarray) -> dict[str, float | None]:
    rmse, spread = float(np.sqrt(np.mean((predicted - actual) ** 2))), float(actual.std())
    return {
        "rmse": rmse,
        "baseline_rmse": spread,
        "mae": float(np.mean(np.abs(predicted - actual))),
        "baseline_mae": float(np.mean(np.abs(actual - actual.mean()))),
        "r2": 1 - (rmse / spread) ** 2 if spread else None,
    }


def _log_loss(probabilities: np.ndarray, actual: np.ndarray) -> float:
    return float(-np.mean(np.log(np.maximum(probabilities[np.arange(len(actual)), actual], 1e-15))))
