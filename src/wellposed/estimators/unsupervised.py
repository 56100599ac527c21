"""What the estimators that need no target share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Points, Rows
from wellposed.encoding.learning import learn_encoder
from wellposed.engines.base import Engine
from wellposed.estimators.base import Estimator
from wellposed.estimators.inputs import check_centers, check_inputs
from wellposed.estimators.placement import fitting_engine, for_rows
from wellposed.estimators.regressor import KernelRegressor
from wellposed.estimators.tables import encoded_if_table
from wellposed.kernels import Kernel
from wellposed.parameters import check_count
from wellposed.problems.model import Model
from wellposed.selection.request import Request


class UnsupervisedEstimator(Estimator):
    """An estimator whose `kernel`, `centers` and `random_state` mean what a regressor's do."""

    centers: Any
    kernel_: Kernel
    centers_: Points

    def _rows(self, X: Any, *, streaming: bool = False, others: Any = None) -> Rows:
        """X checked, against the columns of earlier rows if there were any. `others` are rows to come."""
        if first := not hasattr(self, "n_features_in_"):
            # A named kernel is one function of distances, so categories become indicators, as for "linear".
            named = isinstance(self.kernel, str)
            kernel = "linear" if named else self.kernel
            learn = partial(learn_encoder, kernel=kernel, open_ended=streaming, standardize=named)
            X = encoded_if_table(X, learn, others)
        return check_inputs(self, X, reset=first, streaming=streaming)

    def _forget(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_") or name == "_backlog"]:
            delattr(self, name)

    def _run(self, job: Callable[[Request, Dataset, Engine], None], data: Dataset) -> None:
        """Check the parameters, and run `job` on the device that suits these rows."""

        def attempt() -> None:
            params = vars(KernelRegressor()) | vars(self) | {"centers": check_centers(self)}
            request = Request.from_params(params, data.n_features, 1)
            engine = fitting_engine(self, data.X, request.kernel, request.centers)
            with engine.limits():
                job(request, data, engine)

        self._update_on_device(attempt)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "kernel_")


class Embedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, UnsupervisedEstimator, ABC):
    """A transformer. Unless it says otherwise, it gives `kernel_(X, centers_) @ dual_coef_ + intercept_`."""

    n_components: int

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to the rows of X. y is ignored."""
        with self._all_or_nothing():
            self._forget()
            check_count("n_components", self.n_components)
            self._run(self._fit, Dataset.unlabeled(self._rows(X)))
        return self

    def transform(self, X: Any) -> Any:
        """The coordinates of these rows, rows × components."""
        return for_rows(self, X, self._transform)

    @abstractmethod
    def _fit(self, request: Request, data: Dataset, engine: Engine) -> None: ...

    def _transform(self, rows: Rows, engine: Engine) -> Array:
        return Model(self.kernel_, self.centers_, self.dual_coef_, self.intercept_).predict(rows, engine)

    def _store(self, model: Model) -> None:
        self.kernel_, self.centers_ = model.kernel, model.centers
        self.dual_coef_, self.intercept_ = model.coefficients, model.intercept

    def _store_eigenfunctions(
        self, eigenvalues: Array, model: Model, engine: Engine, values: Array | None = None
    ) -> None:
        """An eigenfunction has either sign. Its largest value at the centres is made positive."""
        if values is None:
            values = model.predict(model.centers[:: 1 + model.centers.shape[0] // 256], engine)
        signs = np.where(values.max(axis=0) < -values.min(axis=0), -1.0, 1.0)
        self._store(Model(model.kernel, model.centers, model.coefficients * signs, model.intercept * signs))
        self.eigenvalues_ = eigenvalues

    @property
    def _n_features_out(self) -> int:
        return self.dual_coef_.shape[1]
