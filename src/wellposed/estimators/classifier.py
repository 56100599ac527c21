"""Kernel classification."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Rows
from wellposed.engines.base import Engine
from wellposed.estimators.inputs import check_inputs, check_labels, check_weights, keeping_state
from wellposed.estimators.labels import class_factors, codes_of, encode, find_classes
from wellposed.estimators.online import OnlineClassifier
from wellposed.estimators.placement import for_rows
from wellposed.problems.logistic import class_scores
from wellposed.selection.calibration import Calibration
from wellposed.selection.tuning import Tuned


class KernelClassifier(ClassifierMixin, OnlineClassifier):
    """Kernel classification, which chooses whatever is left at "auto".

    It minimises Σ wᵢ loss(f(xᵢ), yᵢ) / Σ wᵢ + penalty · ‖f‖² over the span of the centres.

    Parameters
    ----------
    kernel : "auto", str, Kernel or callable, default="auto"
        "auto" chooses the family, the scaling of the features, and a length for each or a linear map
        where held-out rows say that it helps. A name ("gaussian", "matern", "laplacian", "polynomial",
        "linear") fixes the family. An object from `wellposed.kernels`, a function `(A, B) -> block` or
        "precomputed" is used as given.
    loss : "squared" or "logistic", default="squared"
        "squared" fits ±1 for each class, and calibrates the probabilities on held-out rows. "logistic"
        is binary or multinomial logistic regression, solved by Newton steps.
    class_weight : None, "balanced" or dict, default=None
        A factor on the weight of each class's rows. "balanced" gives every class the same total.
    penalty : "auto", float or array of shape (n_outputs,), default="auto"
        The weight of ‖f‖². `LogisticRegression`'s `C` is 1 / (2 · penalty · number of rows).
        For a solver that regularizes by stopping early, "auto" is 0.
    centers : "auto", "all", int, array or selector, default="auto"
        The points whose kernel functions span the model: every row, so many different rows drawn
        uniformly, the points given, or those of a selector from `wellposed.centers`.
    solver : "auto", str or Solver, default="auto"
        A name such as "direct", "falkon" or "cg", or an object from `wellposed.solvers`. "auto" takes
        the faster of the first two.
    max_iter : int, default=None
        The most iterations. With `early_stopping=False`, an iterative regularizer gives that iterate.
    tol : float, default=None
        The distance to the exact solution at which to stop, as √(excess objective / objective).
        None is 1e-3.
    early_stopping : "auto" or bool, default="auto"
        Whether held-out rows choose the iterate. "auto" says yes for an iterative solver with no penalty.
    validation : "auto", float, int, splitter or (X, y), default="auto"
        The rows that judge the search and early stopping: a random share of the rows, a number of folds
        in order, a scikit-learn splitter, or rows of your own. After a search, the fit uses all rows.
    scoring : str or scorer, default=None
        A scikit-learn scorer to choose by, in place of the loss. It sees predictions for the held-out
        rows, and no fitted model.
    time_budget : float, default=None
        Seconds to aim for, by cutting the search short and using fewer centres. The model then depends
        on the machine's speed.
    fit_intercept : bool, default=True
        Whether to add an offset, which is not penalised.
    warm_start : bool, default=False
        Whether an iterative solve starts from the last fit, if that had the same kernel.
    checkpoint : path, default=None
        A file from which a killed fit goes on.
    device : "auto", "cpu", "cuda" or "cuda:<number>", default="auto"
        "auto" takes a GPU if there is one and the problem is large.
    precision : "auto", "float32" or "float64", default="auto"
        "auto" is the fastest arithmetic that gives the right answer.
    max_memory : float or str, default=None
        The most working memory, in bytes or as in "2GB". None is what is free.
    n_jobs : int, default=None
        The number of threads. None is every core.
    random_state : int, RandomState or Generator, default=None
        Decides the centres, the held-out rows and the search.
    verbose : bool, default=None
        True reports each candidate and iteration. None shows a bar for long solves on a terminal.

    Attributes
    ----------
    kernel_, penalty_, centers_
        The choices. Given back as parameters, they refit without a search.
    dual_coef_, intercept_
        `decision_function(X)` is `kernel_(X, centers_) @ dual_coef_ + intercept_`.
    result_ : Result
        How the solve ended. Its `path` has the errors along the iterations, or else the penalties tried.
    n_iter_ : int
        The iterations taken.
    validation_error_ : float or None
        The chosen trial's held-out loss, or minus its score.
    feature_importances_ : array of shape (n_features,)
        Computed from the gradients when it is read.
    classes_ : array
        The labels, in order.
    calibration_ : Calibration
        The link from scores to probabilities.
    """

    loss: str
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to the rows of X. Rows that share a label in `groups` are held out together."""
        with keeping_state(self):
            X = check_inputs(self, X, reset=True)
            self.classes_, codes = find_classes(check_labels(y, X.shape[0]))
            weights = check_weights(sample_weight, X.shape[0])
            factors = class_factors(self.class_weight, self.classes_, codes, weights)
            data = encode(X, codes, len(self.classes_), weights, factors)
            self._fit(data, flat=len(self.classes_) == 2, y=codes, groups=groups)
        return self

    def _validation_rows(self, X: Any, y: Any) -> Dataset:
        X = check_inputs(self, X, reset=False)
        return encode(X, codes_of(check_labels(y, X.shape[0]), self.classes_), len(self.classes_), None, None)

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
        return self._score(accuracy_score, X, y, sample_weight)

    def _labels(self, rows: Rows, engine: Engine) -> Array:
        return self.classes_[class_scores(self._model().predict(rows, engine, self.precision)).argmax(axis=1)]

    def _log_probabilities(self, rows: Rows, engine: Engine) -> Array:
        return self.calibration_.log_probabilities(self._model().predict(rows, engine, self.precision))

    def _rehearses(self) -> bool:
        return self.loss == "squared"

    def _calibrate(self, tuned: Tuned, data: Dataset, engine: Engine) -> None:
        if self.loss == "logistic":
            self.calibration_ = Calibration.of_logits(data.n_outputs)
        else:
            self.calibration_ = Calibration.of_least_squares(tuned.predictions, tuned.held_out)
