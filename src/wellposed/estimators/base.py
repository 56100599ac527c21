"""What the regressor and the classifier share."""

import dataclasses
import os
import weakref
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Rows
from wellposed.engines.base import Engine
from wellposed.estimators.checkpoint import Checkpoint
from wellposed.estimators.placement import fitting_engine
from wellposed.estimators.precomputed import by_row_number
from wellposed.kernels import Precomputed
from wellposed.problems.model import Model
from wellposed.selection.fitting import fit_least_squares
from wellposed.selection.settings import Settings
from wellposed.selection.tuning import tune
from wellposed.selection.validation import check_validation
from wellposed.solvers import Result

# Each estimator's model with its prepared centres, kept outside it so that predicting changes no state.
_MODELS: "weakref.WeakKeyDictionary[Any, Model]" = weakref.WeakKeyDictionary()


class KernelEstimator(BaseEstimator):
    device: str
    precision: str
    warm_start: bool
    validation: Any
    scoring: Any
    kernel: Any
    checkpoint: Any
    random_state: Any

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        vars(self).update({name: value for name, value in arguments.items() if name != "self"})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file that `wellposed.load` opens."""
        from wellposed.model_file import save

        save(self, path)

    def _fit(self, data: Dataset, *, flat: bool, y: Any = None, groups: Any = None) -> None:
        """Fit and store. `flat` says that the one output has no axis of its own."""
        settings = Settings.from_params(self.get_params(deep=False), data.n_features, data.n_outputs)
        validation = self.validation
        if isinstance(validation, tuple | list) and len(validation) == 2:
            validation = self._validation_rows(*validation)
        validation = check_validation(validation, data.X, y, groups, settings.seed)
        settings = dataclasses.replace(settings, validation=validation)
        precomputed = isinstance(settings.kernel, Precomputed)
        engine = fitting_engine(self, data.X, settings.kernel, settings.centers)
        checkpoint = Checkpoint(self.checkpoint, settings, data, seeded=self.random_state is not None)
        settings = checkpoint.settings
        if precomputed:
            settings, data = by_row_number(settings, data)
        previous = self._model() if self.warm_start and self.__sklearn_is_fitted__() else None
        with engine.limits():
            settings = tune(settings, data, engine)
            journal = checkpoint.journal(settings)
            model, result = fit_least_squares(settings, data, engine, previous=previous, journal=journal)
        if precomputed:
            model = dataclasses.replace(model, kernel=Precomputed())
        self._store(model, settings.penalty, result, flat=flat)

    def _validation_rows(self, X: Any, y: Any) -> Dataset:
        raise NotImplementedError

    def _store(self, model: Model, penalty: Any, result: Result, *, flat: bool) -> None:
        self.kernel_, self.penalty_ = model.kernel, penalty
        self.centers_ = model.centers.astype(np.result_type(model.centers.dtype, np.float32))
        self.dual_coef_ = model.coefficients[:, 0] if flat else model.coefficients
        self.intercept_ = float(model.intercept[0]) if flat else model.intercept
        self.result_ = dataclasses.replace(result, solution=self.dual_coef_)
        self.n_iter_ = result.n_iter

    def _model(self) -> Model:
        model = _MODELS.get(self)
        if model is None or model.kernel is not self.kernel_ or model.centers is not self.centers_:
            model = _MODELS[self] = Model(self.kernel_, self.centers_, self.dual_coef_, np.empty(0))
        model.coefficients = self.dual_coef_.reshape(len(self.dual_coef_), -1)
        model.intercept = np.atleast_1d(self.intercept_)
        return model

    def _evaluate(self, rows: Rows, engine: Engine) -> Array:
        """f for some checked rows, shaped as the targets were."""
        values = self._model().predict(rows, engine, self.precision)
        return values[:, 0] if self.dual_coef_.ndim == 1 else values

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "dual_coef_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = isinstance(self.kernel, Precomputed) or self.kernel == "precomputed"
        return tags
