"""The base classes of the estimators."""

import dataclasses
import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from wellposed.data.dataset import Dataset
from wellposed.data.functionals import are_functionals
from wellposed.data.rows import Array, Rows
from wellposed.encoding.encoder import Encoder
from wellposed.engines import select_engine
from wellposed.engines.base import Engine
from wellposed.engines.cpu.threads import blas_threads
from wellposed.estimators.checkpoint import Checkpoint
from wellposed.estimators.columns import fills_gaps
from wellposed.estimators.inputs import check_centers
from wellposed.estimators.placement import check_card_holds_enough, fitting_engine, for_rows, on_device
from wellposed.estimators.precomputed import by_row_number
from wellposed.estimators.remote import in_host_memory
from wellposed.estimators.scoring import as_error
from wellposed.fitting import fit
from wellposed.kernels import Precomputed
from wellposed.losses import Loss
from wellposed.parameters import is_auto, on_host
from wellposed.problems import precision
from wellposed.problems.gradients import has_gradients, input_gradients
from wellposed.problems.importances import importances
from wellposed.problems.model import Model
from wellposed.selection.functionals.planning import choose_for_functionals
from wellposed.selection.planning import Choice, choose
from wellposed.selection.request import Request, rewinder
from wellposed.selection.shortfall import warn_of_shortfall
from wellposed.selection.validation import check_validation, is_index_pairs
from wellposed.solvers import Result
from wellposed.solvers.progress import stage

# Each estimator's model with its prepared centres, kept outside it so that predicting changes no state.
_MODELS: "weakref.WeakKeyDictionary[Any, Model]" = weakref.WeakKeyDictionary()
_MOST_DENSE_ENTRIES = 2**26
_SEARCH_SHARE = 0.5  # Of a default fit's time, for the progress display.


class Estimator(BaseEstimator):
    """Parameters, failed fits, devices and files, which every estimator treats alike."""

    n_jobs: int | None
    max_memory: float | str | None
    device: str
    kernel: Any
    random_state: Any
    encoder_: Encoder | None = None
    medians_: Array | None = None

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        for name in arguments.keys() - {"self"}:
            setattr(self, name, arguments[name])

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Leave the estimator as it was if a fit fails or is interrupted."""
        before = vars(self).copy()
        try:
            yield
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def _update_on_device(self, update: Callable[[], None]) -> None:
        """Run `update`, which reads `device` and draws from `random_state`. A second try draws the same."""
        asked, rewind = self.device, rewinder(self.random_state)

        def attempt(device: str) -> None:
            if device is not asked:
                rewind()
            with self._all_or_nothing():
                self.device = device
                update()
                self.device = asked

        on_device(self, attempt)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file that `wellposed.load` opens."""
        from wellposed.model_file import save

        save(self, path)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = fills_gaps(self)
        return tags


class KernelEstimator(Estimator, ABC):
    """What the regressor and the classifier share."""

    precision: str
    warm_start: bool
    validation: Any
    scoring: Any
    loss: Any
    loss_: Loss
    checkpoint: Any

    def _score(self, metric: Callable[..., Any], X: Any, y: Any, sample_weight: Any) -> float:
        parts = (y, self.predict(X), sample_weight)
        y, predictions, sample_weight = map(in_host_memory, parts)
        return float(metric(y, predictions, sample_weight=sample_weight))

    def predict_gradient(self, X: Any) -> Array:
        """The derivatives of `predict`, or of a classifier's `decision_function`, in each feature.

        The shape is that of the predictions, with one more axis for the features.
        """

        def gradients(rows: Rows, engine: Engine) -> Array:
            by_feature = input_gradients(self._model(), rows, engine)
            if not self.loss_.quadratic:
                by_feature *= self.loss_.link_slope(self._outputs(rows, engine))[..., None]
            if self.encoder_ is not None:
                by_feature = self.encoder_.pull_back(rows[:], by_feature)
            return self._shaped_as_targets(by_feature)

        return for_rows(self, X, gradients)

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the root mean square gradient at the centres, per standard deviation.

        For a table it is each column's share of the change in the predictions when that column is shuffled.
        """
        check_is_fitted(self)
        if not has_gradients(self.kernel_):
            raise AttributeError("feature_importances_ needs a built-in kernel.")
        if self.centers_.shape[0] * self.n_features_in_ > _MOST_DENSE_ENTRIES:
            raise AttributeError("feature_importances_ needs dense centres, and these are too many to hold.")
        engine = select_engine("cpu", n_jobs=self.n_jobs, max_memory=self.max_memory)
        points = getattr(self.centers_, "points", self.centers_)
        return importances(self._model(), points, engine, self.encoder_.places if self.encoder_ else None)

    def _fit(self, data: Dataset, *, flat: bool, y: Any = None, groups: Any = None) -> None:
        """Fit and store. `flat` says that the one output has no axis of its own."""
        request = self._request(data, flat, y, on_host(groups))
        checkpoint = Checkpoint(self.checkpoint, request, data, seeded=self.random_state is not None)
        with stage("Fitting", verbose=request.verbose):
            on_device(self, partial(self._fit_on, checkpoint, data, flat))

    def _fit_on(self, checkpoint: Checkpoint, data: Dataset, flat: bool, device: str) -> None:
        """The part of a fit that may be run again on the CPU. Its seed and its folds are already drawn."""
        request = checkpoint.request
        engine = fitting_engine(self, data.X, request.kernel, request.centers, device)
        if precomputed := isinstance(request.kernel, Precomputed):
            request, data = by_row_number(request, data)
        if is_auto(device):
            check_card_holds_enough(request, data, engine)
        previous = self._model() if self.warm_start and self.__sklearn_is_fitted__() else None
        if are_functionals(data.X, previous and previous.centers):
            previous = None  # Functionals cannot be matched with the centres of an earlier fit.
        chooser = choose_for_functionals if are_functionals(data.X) else choose
        with engine.limits():
            with stage("Choosing the model", _SEARCH_SHARE if request.needs_search else 0.05):
                choice = chooser(request, data, engine, validate=self._needs_held_out(request))
            with stage(f"Preparing to solve for {data.n_rows:,} rows", 0.98):
                model, result = fit(
                    choice.plan, choice.data, engine, previous, checkpoint.journal(choice.plan)
                )
        with stage("Calibrating"), blas_threads(1):  # BLAS's threads slow small factorizations down.
            self._calibrate(choice, model, engine)
            if choice.limit is not None:
                warn_of_shortfall(choice.limit, model, float(np.mean(choice.plan.penalty)), data, engine)
        if precomputed:
            model = dataclasses.replace(model, kernel=Precomputed())
        result.path = result.path or choice.findings.path
        self.loss_, self.validation_error_ = choice.plan.loss, choice.findings.error
        self._store(model, choice.penalty, result, flat=flat)

    def _request(self, data: Dataset, flat: bool, y: Any, groups: Any) -> Request:
        params = vars(self) | {"centers": check_centers(self)}
        request = Request.from_params(params, data.n_features, data.n_outputs)
        validation, classes = self.validation, getattr(self, "classes_", None)
        if not (request.loss.quadratic or request.loss.classifies == (classes is not None)):
            raise ValueError(f"loss={self.loss!r} is not for {type(self).__name__}.")
        if isinstance(validation, tuple | list) and len(validation) == 2 and not is_index_pairs(validation):
            validation = self._validation_rows(*validation).in_memory()
            if validation.n_outputs != data.n_outputs:
                raise ValueError(
                    f"validation has {validation.n_outputs} outputs, but y has {data.n_outputs}."
                )
        return dataclasses.replace(
            request,
            validation=check_validation(validation, data.X, y, groups, request.seed, classes is not None),
            scoring=as_error(self.scoring, flat, classes, request.loss),
            classifies=classes is not None,
            categorical=self.encoder_.categorical if self.encoder_ else (),
            periods=self.encoder_.periods if self.encoder_ else {},
            times=self.encoder_.times if self.encoder_ else (),
        )

    @abstractmethod
    def _validation_rows(self, X: Any, y: Any) -> Dataset: ...

    @abstractmethod
    def _needs_held_out(self, request: Request) -> bool:
        """Whether calibration needs held-out predictions even if there is nothing to search for."""

    @abstractmethod
    def _calibrate(self, choice: Choice, model: Model, engine: Engine) -> None: ...

    def _store(self, model: Model, penalty: Any, result: Result, *, flat: bool) -> None:
        self.kernel_, self.penalty_ = model.kernel, penalty
        if are_functionals(centers := model.centers):
            self.centers_ = centers.merged()
        else:
            self.centers_ = centers.astype(np.result_type(centers.dtype, np.float32))
        self.dual_coef_ = model.coefficients[:, 0] if flat else model.coefficients
        self.intercept_ = float(model.intercept[0]) if flat else model.intercept
        self.result_ = dataclasses.replace(result, solution=self.dual_coef_, penalty=penalty)
        self.n_iter_ = result.n_iter

    def _model(self) -> Model:
        model = _MODELS.get(self)
        if model is None or model.kernel is not self.kernel_ or model.centers is not self.centers_:
            model = _MODELS[self] = Model(self.kernel_, self.centers_, self.dual_coef_, np.empty(0))
        model.coefficients = self.dual_coef_.reshape(len(self.dual_coef_), -1)
        model.intercept = np.atleast_1d(self.intercept_)
        return model

    def _outputs(self, rows: Rows, engine: Engine) -> Array:
        """f for some checked rows, with a column for each output."""
        return self._model().predict(rows, engine, precision.BY_NAME[self.precision])

    def _evaluate(self, rows: Rows, engine: Engine) -> Array:
        return self._shaped_as_targets(self._outputs(rows, engine))

    def _shaped_as_targets(self, values: Array) -> Array:
        return values[:, 0] if self.dual_coef_.ndim == 1 else values

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "dual_coef_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = isinstance(self.kernel, Precomputed) or self.kernel == "precomputed"
        return tags
