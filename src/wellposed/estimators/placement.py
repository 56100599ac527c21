"""Where the arithmetic for some rows runs, and in what kind of array its results come back."""

from collections.abc import Callable
from typing import Any

from sklearn.utils.validation import check_is_fitted

from wellposed.data.rows import Rows, row_width
from wellposed.engines import select_engine
from wellposed.engines.base import Engine
from wellposed.engines.cuda.tensors import TensorRows, like
from wellposed.estimators.inputs import check_inputs
from wellposed.kernels import Custom, Precomputed
from wellposed.parameters import is_count


def fitting_engine(estimator: Any, X: Rows, kernel: Any, centers: Any) -> Engine:
    return _engine(estimator, estimator.device, X, kernel, centers)


def for_rows(estimator: Any, X: Any, function: Callable[[Rows, Engine], Any]) -> Any:
    """Check X against a fitted estimator, and give `function(rows, engine)` in X's own kind of array.

    The function works row by row, and returns an array or a tuple of them.
    """
    if not estimator.__sklearn_is_fitted__():
        check_is_fitted(estimator)
    rows = check_inputs(estimator, X, reset=False)
    # A model fitted on a GPU must still predict where there is none.
    device = "cpu" if estimator.device == "cpu" else "auto"
    values = function(rows, _engine(estimator, device, rows, estimator.kernel_, estimator.centers_))
    return tuple(like(part, X) for part in values) if isinstance(values, tuple) else like(values, X)


def _engine(estimator: Any, device: str, X: Rows, kernel: Any, centers: Any) -> Engine:
    n_rows = X.shape[0]
    n_centers = (
        centers
        if is_count(centers)
        else centers.shape[0]
        if hasattr(centers, "shape")
        else min(n_rows, 10_000)
    )
    work = n_rows * int(n_centers) * (10 + row_width(X))
    if device == "auto" and isinstance(kernel, Custom | Precomputed):
        device = "cpu"
    elif device == "auto" and isinstance(X, TensorRows):
        device = str(X.tensor.device)
    return select_engine(device, work=work, n_jobs=estimator.n_jobs, max_memory=estimator.max_memory)
