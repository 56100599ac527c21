"""Kernel regression."""

from typing import Any, Self

from sklearn.base import MultiOutputMixin, RegressorMixin

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array
from wellposed.estimators.base import KernelEstimator
from wellposed.estimators.inputs import as_columns, check_inputs, check_targets, check_weights, keeping_state
from wellposed.estimators.placement import for_rows


class KernelRegressor(MultiOutputMixin, RegressorMixin, KernelEstimator):
    """Minimise Σ wᵢ (f(xᵢ) − yᵢ)² / Σ wᵢ + penalty · ‖f‖² over a kernel's function space."""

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

    def predict(self, X: Any) -> Array:
        return for_rows(self, X, self._evaluate)
