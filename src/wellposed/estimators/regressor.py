"""Kernel regression."""

import dataclasses
import weakref
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Rows
from wellposed.engines.base import Engine
from wellposed.estimators.inputs import as_columns, check_inputs, check_targets, check_weights, keeping_state
from wellposed.estimators.online import OnlineRegressor
from wellposed.estimators.placement import for_rows
from wellposed.kernels import Precomputed
from wellposed.parameters import check_choice, is_auto
from wellposed.problems.model import Model
from wellposed.problems.posterior import Posterior, Variance
from wellposed.selection.calibration import posterior_for
from wellposed.selection.tuning import Tuned
from wellposed.solvers import Result

# Each estimator's factorization for `return_std`, made when it is first asked for.
_VARIANCES: "weakref.WeakKeyDictionary[Any, Variance]" = weakref.WeakKeyDictionary()


class KernelRegressor(MultiOutputMixin, RegressorMixin, OnlineRegressor):
    """Kernel ridge regression, which chooses whatever is left at "auto".

    It minimises Σ wᵢ (f(xᵢ) − yᵢ)² / Σ wᵢ + penalty · ‖f‖² over the span of the centres.

    Parameters
    ----------
    kernel : "auto", str, Kernel or callable, default="auto"
        "auto" chooses the family, the scaling of the features, and a length for each or a linear map
        where held-out rows say that it helps. A name ("gaussian", "matern", "laplacian", "polynomial",
        "linear") fixes the family. An object from `wellposed.kernels`, a function `(A, B) -> block` or
        "precomputed" is used as given.
    penalty : "auto", float or array of shape (n_outputs,), default="auto"
        The weight of ‖f‖². scikit-learn's `alpha` is this times the number of rows.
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
    calibrate_std : "auto" or bool, default="auto"
        What `return_std` gives. True: the spread of a new y, with the signal and the noise estimated on
        held-out rows. False: that of f in the plain Gaussian process, as `GaussianProcessRegressor` gives
        with `alpha=n * penalty` and `normalize_y=fit_intercept`. "auto" is True after a search.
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
        `predict(X)` is `kernel_(X, centers_) @ dual_coef_ + intercept_`.
    result_ : Result
        How the solve ended. Its `path` has the errors along the iterations, or else the penalties tried.
    n_iter_ : int
        The iterations taken.
    validation_error_ : float or None
        The chosen trial's held-out mean squared error over the variance of y, or minus its score.
    feature_importances_ : array of shape (n_features,)
        Computed from the gradients when it is read.
    posterior_ : Posterior
        The `signal` and `noise` variances behind `return_std`.
    """

    calibrate_std: bool | str
    posterior_: Posterior

    def __init__(
        self,
        kernel: Any = "auto",
        *,
        penalty: Any = "auto",
        centers: Any = "auto",
        solver: Any = "auto",
        max_iter: int | str | None = None,
        tol: float | str | None = None,
        early_stopping: bool | str = "auto",
        validation: Any = "auto",
        scoring: Any = None,
        time_budget: float | None = None,
        calibrate_std: bool | str = "auto",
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
            y = check_targets(y, X.shape[0])
            self._fit(
                Dataset(X, as_columns(y), check_weights(sample_weight, X.shape[0])),
                flat=len(y.shape) == 1,
                y=y if hasattr(y, "dtype") else None,
                groups=groups,
            )
        return self

    def _validation_rows(self, X: Any, y: Any) -> Dataset:
        X = check_inputs(self, X, reset=False)
        return Dataset(X, as_columns(check_targets(y, X.shape[0])))

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictions, and with `return_std` their standard deviations (see `calibrate_std`)."""
        return for_rows(self, X, self._evaluate_with_std if return_std else self._evaluate)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions."""
        return self._score(r2_score, X, y, sample_weight)

    def _evaluate_with_std(self, rows: Rows, engine: Engine) -> tuple[Array, Array]:
        if isinstance(self.kernel_, Precomputed):
            raise ValueError("return_std needs k(x, x) for the new rows, which a precomputed kernel lacks.")
        variance = _VARIANCES.get(self)
        if variance is None or variance.posterior is not self.posterior_:
            variance = _VARIANCES[self] = Variance(self.posterior_, self.kernel_, self.centers_)
        mean = self._evaluate(rows, engine)
        with engine.limits():
            return mean, variance.std(rows, engine).reshape(mean.shape)

    def _store(self, model: Model, penalty: Any, result: Result, *, flat: bool) -> None:
        super()._store(model, penalty, result, flat=flat)
        if np.all(penalty):  # It falls as `partial_fit` adds rows.
            self.posterior_ = dataclasses.replace(
                self.posterior_, penalty=np.full(len(model.intercept), penalty)
            )

    def _rehearses(self) -> bool:
        check_choice("calibrate_std", self.calibrate_std, ("auto", True, False))
        return not is_auto(self.calibrate_std) and bool(self.calibrate_std)

    def _calibrate(self, tuned: Tuned, data: Dataset, engine: Engine) -> None:
        self.posterior_ = posterior_for(tuned, data, engine, calibrated=bool(self.calibrate_std))
