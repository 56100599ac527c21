"""Where the arithmetic for some rows runs, and in what kind of array its results come back."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sklearn.utils.validation import check_is_fitted

from wellposed.cluster import is_dask
from wellposed.data.rows import Array, Rows, row_width
from wellposed.engines import cuda, select_engine
from wellposed.engines.base import Engine
from wellposed.engines.cuda.tensors import TensorRows, like
from wellposed.estimators.inputs import check_block, check_inputs, check_lazy_inputs
from wellposed.kernels import Custom, Precomputed
from wellposed.parameters import is_count

_USUAL_CENTERS = 10_000


def fitting_engine(estimator: Any, X: Rows, kernel: Any, centers: Any) -> Engine:
    options = _options(estimator, estimator.device, X, kernel)
    work = _work(X, centers)
    if not hasattr(X, "shards"):
        return select_engine(work=work, **options)
    from wellposed.cluster.engine import ClusterEngine
    from wellposed.cluster.rows import ShardedRows

    assert isinstance(X, ShardedRows)
    if X.client is None:
        return ClusterEngine(select_engine(work=work, **options), X, options)
    # The client needs no card of its own. A worker runs a task on each of its threads.
    own = {**options, "device": "auto"} if _wants_gpu(estimator) else options
    local = select_engine(work=work, **own)
    return ClusterEngine(local, X, options | {"n_jobs": 1})


def for_rows(estimator: Any, X: Any, function: Callable[[Rows, Engine], Any]) -> Any:
    """Check X against a fitted estimator, and give `function(rows, engine)` in X's own kind of array.

    The function works row by row, and returns an array or a tuple of them.
    """
    if not estimator.__sklearn_is_fitted__():  # Much quicker than the check that words the error.
        check_is_fitted(estimator)
    if is_dask(X):
        from wellposed.cluster.lazy import map_rows

        array = check_lazy_inputs(estimator, X, reset=False)
        return map_rows(array, partial(_for_block, estimator, function))
    rows = check_inputs(estimator, X, reset=False)
    values = function(rows, _predicting_engine(estimator, rows))
    return tuple(like(part, X) for part in values) if isinstance(values, tuple) else like(values, X)


def _for_block(
    estimator: Any, function: Callable[[Rows, Engine], Any], block: Array, first: int | None
) -> Any:
    check_block(block, first, "X", getattr(estimator, "feature_names_in_", None))
    return function(block, _predicting_engine(estimator, block, n_jobs=1))


def _predicting_engine(estimator: Any, X: Rows, **overrides: Any) -> Engine:
    # A model fitted on a GPU must still predict where there is none.
    device = "auto" if _wants_gpu(estimator) and not cuda.is_available() else estimator.device
    options = _options(estimator, device, X, estimator.kernel_)
    return select_engine(work=_work(X, estimator.centers_), **options | overrides)


def _wants_gpu(estimator: Any) -> bool:
    return str(estimator.device).startswith("cuda")


def _options(estimator: Any, device: str, X: Rows, kernel: Any) -> dict[str, Any]:
    if device == "auto" and isinstance(kernel, Custom | Precomputed):
        device = "cpu"
    elif device == "auto" and isinstance(X, TensorRows):
        device = str(X.tensor.device)
    return {"device": device, "n_jobs": estimator.n_jobs, "max_memory": estimator.max_memory}


def _work(X: Rows, centers: Any) -> int:
    """About the multiply-adds in one product with K."""
    if is_count(centers):
        n_centers = int(centers)
    elif hasattr(centers, "shape"):
        n_centers = centers.shape[0]
    else:
        n_centers = min(X.shape[0], _USUAL_CENTERS)
    return X.shape[0] * n_centers * (10 + row_width(X))
