"""Kernel regression."""

import dataclasses
import weakref
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.special import ndtri
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if

from wellposed.alerts import warn
from wellposed.cluster import is_dask
from wellposed.data.dataset import Dataset
from wellposed.data.functionals import Functionals, are_functionals
from wellposed.data.rows import Array, Rows
from wellposed.engines.base import Engine
from wellposed.estimators.docstrings import with_shared_text
from wellposed.estimators.functionals import with_gradients
from wellposed.estimators.inputs import as_columns, check_inputs, check_targets, check_weights
from wellposed.estimators.online import OnlineEstimator, can_stream
from wellposed.estimators.placement import for_rows
from wellposed.estimators.unlabeled import fit_with_unlabeled, with_levels_of
from wellposed.kernels import Precomputed
from wellposed.parameters import check_choice, check_count, given, is_auto
from wellposed.problems.gradients import first_order_functionals
from wellposed.problems.model import Model
from wellposed.selection.planning import Choice
from wellposed.selection.request import Request, as_seed
from wellposed.solvers import Result
from wellposed.uncertainty import joint
from wellposed.uncertainty.error_bars import error_bars
from wellposed.uncertainty.posterior import Posterior, Variance
from wellposed.uncertainty.spread import Spread

# Each estimator's factorization for `return_std`, made when it is first asked for.
_VARIANCES: "weakref.WeakKeyDictionary[Any, Variance]" = weakref.WeakKeyDictionary()


@with_shared_text
class KernelRegressor(MultiOutputMixin, RegressorMixin, OnlineEstimator):
    """Kernel ridge regression, which chooses whatever is left at "auto".

    It minimises Σ wᵢ loss(f(xᵢ), yᵢ) / Σ wᵢ + penalty · ‖f‖² over the span of the centres.

    Parameters
    ----------
    {kernel}
    loss : "squared", "huber", "poisson", "quantile" or Loss, default="squared"
        "squared" is (f − y)². "huber" grows only linearly for outliers. "poisson" is for counts, and
        predicts exp(f). "quantile" predicts a quantile of y. `wellposed.losses` has the formulas.
    quantile : float, default=0.5
        With loss="quantile", the share of the targets that should lie below the prediction.
    penalty : "auto", float or array of shape (n_outputs,), default="auto"
        The weight of ‖f‖². scikit-learn's `alpha` is this times the number of rows.
        For a solver that regularizes by stopping early, "auto" is 0.
    calibrate_std : "auto" or bool, default="auto"
        What `return_std` gives. True: the spread of a new y, with the signal and the noise estimated on
        held-out rows. False: that of f in the plain Gaussian process, as `GaussianProcessRegressor` gives
        with `alpha=n * penalty` and `normalize_y=fit_intercept`. "auto" is True after a search.
    {fitting}

    Attributes
    ----------
    {attributes}
    dual_coef_, intercept_
        f(X) is `kernel_(X, centers_) @ dual_coef_ + intercept_`.
    validation_error_ : float or None
        The chosen trial's held-out loss, or minus its score. A squared loss is over the variance of y.
    posterior_ : Posterior
        The `signal` and `noise` variances behind `return_std`.
    spreads_ : list of Spread, or None
        For each output, how the size and the shape of held-out errors change from place to place.
    """

    takes_functionals = True
    calibrate_std: bool | str
    posterior_: Posterior
    spreads_: list[Spread] | None = None

    def __init__(
        self,
        kernel: Any = "auto",
        *,
        loss: Any = "squared",
        quantile: float = 0.5,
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

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        unlabeled: Any = None,
        gradients: Any = None,
    ) -> Self:
        """Fit to the rows of X, which are points or `wellposed.functionals`.

        Rows that share a label in `groups` are held out together. `unlabeled` are more rows like X, without
        y. They help where y varies slowly along their clusters. `gradients` has the derivatives of y in each
        feature, in the shape that `predict_gradient` gives, with NaN for those that were not observed.
        """
        with self._all_or_nothing():
            if (gradients is not None or are_functionals(X)) and not (groups is None and unlabeled is None):
                raise ValueError("Functionals and gradients cannot be fitted with groups or unlabeled rows.")
            data, y = self._check_data(with_levels_of(self, X, unlabeled), y, sample_weight, reset=True)
            flat, y = len(y.shape) == 1, y if hasattr(y, "dtype") else None
            if gradients is not None:
                data, y = with_gradients(self, data, gradients, flat=flat), None
            fit_with_unlabeled(self, data, unlabeled, flat, y, groups)
        return self

    @available_if(can_stream)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from one more batch of rows, in memory that does not grow with their number."""
        with self._all_or_nothing():
            data, y = self._check_data(
                X, y, sample_weight, reset=not self.__sklearn_is_fitted__(), streaming=True
            )
            if are_functionals(data.X, getattr(self._settled, "centers_", None)):
                raise ValueError("partial_fit takes only points, and cannot go on from a fit to functionals.")
            self._update_on_device(lambda: self._learn_batch(data, flat=len(y.shape) == 1))
        return self

    def predict(self, X: Any, return_std: bool = False, return_cov: bool = False) -> Any:
        """The predictions, and their standard deviations or their covariance (see `calibrate_std`).

        The covariance is rows × rows, with a last axis for any outputs. Its diagonal is the variance.
        """
        if not return_cov:
            return for_rows(self, X, self._predictions_with_std if return_std else self._predictions)
        if return_std:
            raise ValueError("Ask for return_std or for return_cov, not both.")
        return for_rows(self, X.compute() if is_dask(X) else X, self._predictions_with_covariance)

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = 0) -> Array:
        """Draws from the normal distribution that `predict(X, return_cov=True)` gives.

        The shape is that of the predictions, with one more axis for the samples. For many rows the
        covariance is never formed, and time and memory grow with the rows.
        """
        check_count("n_samples", n_samples)
        rng = np.random.default_rng(as_seed(random_state))
        return for_rows(self, X.compute() if is_dask(X) else X, partial(self._draws, n_samples, rng))

    def predict_interval(self, X: Any, coverage: float = 0.95) -> tuple[Array, Array]:
        """Lower and upper bounds, each in the shape of the predictions, that hold this share of new targets.

        As many targets lie below the interval as above it, so it is lopsided where the errors are.
        """
        if not (isinstance(coverage, Real) and 0 < coverage < 1):
            raise ValueError(f"coverage must be a number between 0 and 1, such as 0.95, not {coverage!r}.")
        if self.__sklearn_is_fitted__() and not (self.spreads_ or self.posterior_.noise.any()):
            warn(
                "These bounds were not checked on held-out rows. That takes calibrate_std=True, "
                "and at least four rows whose targets are not all equal.",
                UserWarning,
            )
        return for_rows(self, X, partial(self._bounds, coverage))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions."""
        return self._score(r2_score, X, y, sample_weight)

    def _check_data(
        self, X: Any, y: Any, sample_weight: Any, *, reset: bool, streaming: bool = False
    ) -> tuple[Dataset, Rows]:
        """The checked rows, and their targets in the shape that was given."""
        X = check_inputs(self, X, reset=reset, streaming=streaming)
        y = check_targets(y, X.shape[0])
        return Dataset(X, as_columns(y), check_weights(sample_weight, X.shape[0])), y

    def _validation_rows(self, X: Any, y: Any) -> Dataset:
        return self._check_data(X, y, None, reset=False)[0]

    def _outputs(self, rows: Rows, engine: Engine) -> Array:
        # A user who left the kernel to the search did not ask for a rough one, and still gets its slopes.
        is_plain = is_auto(self.kernel) and not are_functionals(self.centers_)
        if isinstance(rows, Functionals) and is_plain and rows.order == 1:
            return first_order_functionals(self._model(), rows, engine)
        return super()._outputs(rows, engine)

    def _predictions(self, rows: Rows, engine: Engine) -> Array:
        return self.loss_.predictions(self._evaluate(rows, engine))

    def _variance(self) -> Variance:
        if isinstance(self.kernel_, Precomputed):
            raise ValueError("return_std needs k(x, x) for the new rows, which a precomputed kernel lacks.")
        variance = _VARIANCES.get(self)
        if variance is None or variance.posterior is not self.posterior_:
            variance = _VARIANCES[self] = Variance(self.posterior_, self.kernel_, self.centers_)
        return variance

    def _predictions_with_covariance(self, rows: Rows, engine: Engine) -> tuple[Array, Array]:
        joint.check_covariance_fits(rows.shape[0], np.size(self.intercept_), engine.host)
        mean, std = self._predictions_with_std(rows, engine)
        with engine.limits():
            covariances = joint.covariances(self._variance(), rows[:], std.reshape(len(std), -1), engine)
        return mean, covariances[..., 0] if std.ndim == 1 else covariances

    def _draws(self, n_samples: int, rng: np.random.Generator, rows: Rows, engine: Engine) -> Array:
        joint.check_draws_fit(rows.shape[0], np.size(self.intercept_), n_samples, engine.host)
        mean, std = self._predictions_with_std(rows, engine)
        with engine.limits():
            draws = self._shaped_as_targets(joint.draws(self._variance(), rows[:], n_samples, rng, engine))
        return mean[..., None] + std[..., None] * draws

    def _predictions_with_std(self, rows: Rows, engine: Engine) -> tuple[Array, Array]:
        variance, values = self._variance(), self._evaluate(rows, engine)
        with engine.limits():
            std = variance.std(rows, engine).reshape(values.shape)
        return self.loss_.predictions(values), std * self._std_factors(rows, values, std)

    def _std_factors(self, rows: Rows, values: Array, std: Array) -> Array:
        """What turns the posterior's `std`, where f has these `values`, into that of y."""
        factors = self.loss_.noise_scale(values)
        if self.spreads_ is None or are_functionals(rows):
            return factors
        by_output = (part.reshape(len(std), -1).T for part in (self.loss_.predictions(values), std))
        local = [spread.factors(rows, *own) for spread, *own in zip(self.spreads_, *by_output, strict=True)]
        return factors * np.column_stack(local).reshape(std.shape)

    def _bounds(self, coverage: float, rows: Rows, engine: Engine) -> tuple[Array, ...]:
        mean, std = (part.reshape(rows.shape[0], -1) for part in self._predictions_with_std(rows, engine))
        if are_functionals(rows):  # Held-out errors and the noise say nothing of a derivative or an integral.
            half_width = std * ndtri((1 + coverage) / 2)
            return self._shaped_as_targets(mean - half_width), self._shaped_as_targets(mean + half_width)
        if self.loss_.quadratic and not self.posterior_.noise.any():  # It is that of f, without the noise.
            std = np.sqrt(std**2 + self.posterior_.signal * self.posterior_.penalty * self.stream_.weight)
        pairs = list(zip(self.spreads_ or [Spread()] * mean.shape[1], mean.T, strict=True))
        errors = (
            np.column_stack([spread.quantile(share, predictions) for spread, predictions in pairs])
            for share in ((1 - coverage) / 2, (1 + coverage) / 2)
        )
        least = self.loss_.predictions(np.array(-np.inf))  # No count is below zero.
        return tuple(self._shaped_as_targets(np.maximum(mean + std * error, least)) for error in errors)

    def _needs_held_out(self, request: Request) -> bool:
        check_choice("calibrate_std", self.calibrate_std, ("auto", True, False))
        return bool(given(self.calibrate_std, False))

    def _calibrate(self, choice: Choice, model: Model, engine: Engine) -> None:
        trial = choice.findings.held_out if self.calibrate_std else None
        codes = self.encoder_.categorical if self.encoder_ else ()
        tuned = self.n_features_in_ if self.kernel == "auto" else 0
        own = choice.leaves_one_out and bool(given(self.calibrate_std, trial is not None))
        self.posterior_, self.spreads_ = error_bars(
            choice.plan, model, choice.data, trial, engine, codes, leaves_one_out=own, tuned_columns=tuned
        )
        if self.calibrate_std and choice.findings.variances:
            self.posterior_.signal, self.posterior_.noise = choice.findings.variances

    def _store(self, model: Model, penalty: Any, result: Result, *, flat: bool) -> None:
        super()._store(model, penalty, result, flat=flat)
        if self.loss_.quadratic and np.all(penalty):  # It falls as `partial_fit` adds rows.
            self.posterior_ = dataclasses.replace(
                self.posterior_, penalty=np.full(len(model.intercept), penalty)
            )
