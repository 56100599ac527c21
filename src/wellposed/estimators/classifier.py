"""Kernel classification."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.metaestimators import available_if

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Rows
from wellposed.engines.base import Engine
from wellposed.estimators.docstrings import with_shared_text
from wellposed.estimators.inputs import check_inputs, check_labels, check_weights
from wellposed.estimators.labels import codes_of, find_classes, signed_targets, with_class_weights
from wellposed.estimators.online import OnlineEstimator, can_stream
from wellposed.estimators.placement import for_rows
from wellposed.estimators.unlabeled import fit_with_unlabeled, with_levels_of
from wellposed.losses.logistic import class_scores
from wellposed.parameters import on_host
from wellposed.problems.model import Model
from wellposed.selection.planning import Choice
from wellposed.selection.request import Request
from wellposed.uncertainty.calibration import Calibration


@with_shared_text
class KernelClassifier(ClassifierMixin, OnlineEstimator):
    """Kernel classification, which chooses whatever is left at "auto".

    It minimises Σ wᵢ loss(f(xᵢ), yᵢ) / Σ wᵢ + penalty · ‖f‖² over the span of the centres.

    Parameters
    ----------
    {kernel}
    loss : "squared" or "logistic", default="squared"
        "squared" fits ±1 for each class, and calibrates the probabilities on held-out rows. "logistic"
        is binary or multinomial logistic regression, solved by Newton steps.
    class_weight : None, "balanced" or dict, default=None
        A factor on the weight of each class's rows. "balanced" gives every class the same total.
    penalty : "auto", float or array of shape (n_outputs,), default="auto"
        The weight of ‖f‖². `LogisticRegression`'s `C` is 1 / (2 · penalty · number of rows).
        For a solver that regularizes by stopping early, "auto" is 0.
    {fitting}

    Attributes
    ----------
    {attributes}
    dual_coef_, intercept_
        `decision_function(X)` is `kernel_(X, centers_) @ dual_coef_ + intercept_`.
    validation_error_ : float or None
        The chosen trial's held-out loss, or minus its score.
    classes_ : array
        The labels, in order.
    calibration_ : Calibration
        The link from scores to probabilities.
    """

    class_weight: Any

    def __init__(
        self,
        kernel: Any = "auto",
        *,
        loss: str = "squared",
        class_weight: Any = None,
        penalty: Any = "auto",
        centers: Any = "auto",
        solver: Any = "auto",
        max_iter: int | str | None = None,
        tol: float | str | None = None,
        early_stopping: bool | str = "auto",
        validation: Any = "auto",
        scoring: Any = None,
        time_budget: float | None = None,
        fit_intercept: bool = True,
        warm_start: bool = False,
        checkpoint: Any = None,
        device: str = "auto",
        precision: str = "auto",
        max_memory: float | str | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool | int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, unlabeled: Any = None
    ) -> Self:
        """Fit to the rows of X. Rows that share a label in `groups` are held out together.

        `unlabeled` are more rows like X, without y. They help where y varies slowly along their clusters.
        """
        with self._all_or_nothing():
            X = check_inputs(self, with_levels_of(self, X, unlabeled), reset=True)
            self.classes_, codes = find_classes(check_labels(y, X.shape[0]))
            data = self._weighted_data(X, codes, sample_weight)
            fit_with_unlabeled(self, data, unlabeled, len(self.classes_) == 2, codes, groups)
        return self

    @available_if(can_stream)
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch of rows. The first call needs all `classes`, unless its y has them."""
        if isinstance(self.class_weight, str):
            raise ValueError("partial_fit cannot balance classes that it has yet to count. Give a dict.")
        with self._all_or_nothing():
            first = not self.__sklearn_is_fitted__()
            X = check_inputs(self, X, reset=first, streaming=True)
            labels, classes = check_labels(y, X.shape[0]), on_host(classes)
            if first:
                self.classes_ = find_classes(labels if classes is None else np.asarray(classes))[0]
            elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
                raise ValueError(f"classes is {classes!r}, but the first call had {self.classes_!r}.")
            codes = codes_of(labels, self.classes_, remedy="Name all `classes` in the first call.")
            data = self._weighted_data(X, codes, sample_weight)
            self._update_on_device(lambda: self._learn_batch(data, flat=len(self.classes_) == 2))
        return self

    def decision_function(self, X: Any) -> Array:
        """A score for each class. For two classes there is one score, which is positive for the second."""
        return for_rows(self, X, self._evaluate)

    def predict(self, X: Any) -> Array:
        """The class with the highest score."""
        return for_rows(self, X, self._labels)

    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`."""
        return for_rows(self, X, lambda rows, engine: np.exp(self._log_probabilities(rows, engine)))

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        return for_rows(self, X, self._log_probabilities)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of the predictions."""
        return self._score(_accuracy, X, y, sample_weight)

    def _weighted_data(self, X: Rows, codes: Array, sample_weight: Any) -> Dataset:
        weights = check_weights(sample_weight, X.shape[0])
        weights = with_class_weights(weights, self.class_weight, self.classes_, codes)
        return Dataset(X, signed_targets(codes, len(self.classes_)), weights)

    def _validation_rows(self, X: Any, y: Any) -> Dataset:
        X = check_inputs(self, X, reset=False)
        labels = check_labels(y, X.shape[0])
        codes = codes_of(labels, self.classes_, remedy="Validation rows must keep to the classes of the fit.")
        return Dataset(X, signed_targets(codes, len(self.classes_)))

    def _labels(self, rows: Rows, engine: Engine) -> Array:
        return self.classes_[class_scores(self._outputs(rows, engine)).argmax(axis=1)]

    def _log_probabilities(self, rows: Rows, engine: Engine) -> Array:
        return self.calibration_.log_probabilities(self._outputs(rows, engine))

    def _needs_held_out(self, request: Request) -> bool:
        return request.loss.quadratic

    def _calibrate(self, choice: Choice, model: Model, engine: Engine) -> None:
        if choice.plan.loss.classifies:
            self.calibration_ = Calibration.of_logits(choice.data.n_outputs)
        elif (trial := choice.findings.held_out) is None:
            self.calibration_ = Calibration.of_least_squares()
        else:
            self.calibration_ = Calibration.of_least_squares(trial.values, trial.rows)


def _accuracy(y: Any, predictions: Any, sample_weight: Any) -> float:
    """scikit-learn takes objects for labels only if they are text."""
    pair = [y, predictions]
    if predictions.dtype.kind == "O" and not isinstance(predictions[0], str):
        pair = [np.asarray(labels).tolist() for labels in pair]
    return accuracy_score(*pair, sample_weight=sample_weight)
