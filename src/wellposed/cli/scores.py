"""How good a model's predictions are, beside those of a trivial model."""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import starmap
from typing import Any, Self

import numpy as np
from sklearn.metrics import roc_auc_score

from wellposed.cli.target import Target
from wellposed.data.dataset import Dataset
from wellposed.estimators.placement import for_rows
from wellposed.tables.levels import label_texts, match_levels
from wellposed.tables.model import TableModel
from wellposed.tables.readers import Data


@dataclass
class Evaluation:
    """For a classifier, `actual` and `predicted` are positions in `labels`; otherwise a column a target."""

    model: TableModel
    data: Data
    rows: np.ndarray  # Positions in the file.
    X: Any
    source: str
    actual: np.ndarray
    predicted: np.ndarray
    labels: list[str]
    probabilities: np.ndarray | None = None
    outputs: np.ndarray | None = None  # The values of f, if the model is to be scored under its own loss.
    coverage: float | None = None  # Of the intervals to test, if any.

    @classmethod
    def of(cls, model: TableModel, data: Data, target: Target, X: Any, source: str) -> Self:
        estimator, y, build = model.estimator, target.y, partial(cls, model, data, target.rows, X, source)
        predicted = estimator.predict(X)
        if model.task == "regression":
            outputs = None if estimator.loss_.quadratic else for_rows(estimator, X, estimator._outputs)
            return build(
                y.reshape(len(y), -1), predicted.reshape(len(y), -1).astype(float), [], None, outputs
            )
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
        return build(actual, predicted, labels, probabilities)

    @property
    def unseen_labels(self) -> list[str]:
        return [] if self.model.classes is None else self.labels[len(self.model.classes) :]

    def bounds(self, coverage: float, rows: Any = slice(None)) -> np.ndarray:
        """The intervals of some rows: 2 × rows × targets."""
        bounds = self.model.estimator.predict_interval(self.X[rows], coverage)
        return np.reshape(bounds, (2, -1, self.actual.shape[1]))

    def scores(self) -> dict[str, Any]:
        """The baseline predicts the training mean or class shares; these rows' own, if the model has none."""
        known = self.model.training.get("baseline")
        facts: dict[str, Any] = {"rows": len(self.actual), "baseline": "training" if known else "tested"}
        if self.probabilities is None:
            columns = zip(self.actual.T, self.predicted.T, known or self.actual.mean(axis=0), strict=True)
            each = dict(zip(self.model.targets, starmap(_regression_scores, columns), strict=True))
            for own, under_loss in zip(each.values(), self._loss_scores(), strict=False):
                own |= under_loss
            for own, of_intervals in zip(each.values(), self._interval_scores, strict=False):
                own |= of_intervals
            return facts | (each[self.model.targets[0]] if len(each) == 1 else {"targets": each})
        counts = np.bincount(self.actual)
        shares = np.pad(known, (0, len(self.unseen_labels))) if known else counts / len(self.actual)
        facts |= {
            "accuracy": float(np.mean(self.actual == self.predicted)),
            "baseline_accuracy": float(np.mean(self.actual == shares.argmax())),
            "log_loss": _log_loss(self.probabilities[np.arange(len(self.actual)), self.actual]),
            "baseline_log_loss": _log_loss(shares[self.actual]),
        }
        if len(self.labels) == 2 == np.count_nonzero(counts):
            facts["auc"] = float(roc_auc_score(self.actual, self.probabilities[:, 1]))
        return facts

    @cached_property
    def _interval_scores(self) -> list[dict[str, float]]:
        if self.coverage is None:
            return []
        low, high = self.bounds(self.coverage)
        means = np.mean([(low <= self.actual) & (self.actual <= high), high - low], axis=1)
        return [
            {"interval": self.coverage, "coverage": held, "width": width} for held, width in means.T.tolist()
        ]

    def _loss_scores(self) -> list[dict[str, Any]]:
        """Each target's mean loss, beside that of the best constant."""
        if self.outputs is None:
            return []
        loss, rows = self.model.estimator.loss_, Dataset(self.actual, self.actual)
        constant = np.broadcast_to(
            self.model.training.get("constant") or loss.constant(rows), self.actual.shape
        )
        with np.errstate(invalid="ignore"):
            means = np.array([loss.errors(F, self.actual).mean(axis=0) for F in (self.outputs, constant)])
        if not np.isfinite(means).all():
            loss.check_targets(rows)
        return [
            {"loss_name": loss.error_name, "loss": own, "baseline_loss": base}
            for own, base in means.T.tolist()
        ]


def baseline_of(model: TableModel, y: np.ndarray) -> dict[str, Any]:
    """The trivial model of training targets: each one's mean and best constant, or each class's share."""
    if model.task == "regression":
        Y = y.reshape(len(y), -1)
        constant = model.estimator.loss_.constant(Dataset(Y, Y))
        return {"baseline": Y.mean(axis=0).tolist(), "constant": constant.tolist()}
    return {"baseline": (np.unique(y, return_counts=True)[1] / len(y)).tolist()}


def _regression_scores(actual: np.ndarray, predicted: np.ndarray, mean: float) -> dict[str, float | None]:
    rmse, spread = float(np.sqrt(np.mean((predicted - actual) ** 2))), float(actual.std())
    return {
        "rmse": rmse,
        "baseline_rmse": float(np.sqrt(np.mean((actual - mean) ** 2))),
        "mae": float(np.mean(np.abs(predicted - actual))),
        "baseline_mae": float(np.mean(np.abs(actual - mean))),
        "r2": 1 - (rmse / spread) ** 2 if spread else None,
    }


def _log_loss(probabilities: np.ndarray) -> float:
    """From each row's probability of its actual class."""
    return float(-np.mean(np.log(np.maximum(probabilities, 1e-15))))
