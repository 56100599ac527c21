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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        with keeping_state(self):
            X = check_inputs(self, X, reset=True)
            y = check_targets(y, X.shape[0])
            self._fit(
                Dataset(X, as_columns(y), check_weights(sample_weight, X.shape[0])), flat=len(y.shape) == 1
            )
        return self

    def predict(self, X: Any) -> Array:
        return for_rows(self, X, self._evaluate)
