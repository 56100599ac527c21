"""Where the arithmetic for some rows runs, and in what kind of array its results come back."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from sklearn.utils.validation import check_is_fitted

from wellposed.cluster import is_dask
from wellposed.data.dataset import Dataset
from wellposed.data.functionals import are_functionals
from wellposed.data.rows import Array, Rows, row_width
from wellposed.engines import select_engine
from wellposed.engines.base import Engine
from wellposed.engines.cuda.tensors import TensorRows, like
from wellposed.engines.failures import with_fallback
from wellposed.estimators.columns import encode_numbers
from wellposed.estimators.inputs import check_block, check_inputs, check_lazy_inputs
from wellposed.kernels import Kernel
from wellposed.memory import NotEnoughMemory
from wellposed.parameters import is_auto, is_count
from wellposed.selection.request import ALL_ROWS, Request
from wellposed.selection.sizes import affordable_count, given_count

Value = TypeVar("Value")

_USUAL_CENTERS = 10_000


def on_device(estimator: Any, job: Callable[[str], Value]) -> Value:
    """`job(estimator.device)`. If that is "auto" and a GPU fails in it, `job("cpu")`."""
    device = estimator.device
    return with_fallback(partial(job, device), partial(job, "cpu") if is_auto(device) else None)


def fitting_engine(estimator: Any, X: Rows, kernel: Any, centers: Any, device: str | None = None) -> Engine:
    """The engine for fitting on `device`, by default the estimator's own."""
    device = device or estimator.device
    options = _options(estimator, device, X, kernel, centers)
    work = _work(X, centers)
    if not hasattr(X, "shards"):
        return select_engine(work=work, **options)
    from wellposed.cluster.engine import ClusterEngine
    from wellposed.cluster.rows import ShardedRows

    assert isinstance(X, ShardedRows)
    if X.client is None:
        return ClusterEngine(select_engine(work=work, **options), X, options)
    # The client needs no card of its own. A worker runs a task on each of its threads.
    own = {**options, "device": "auto"} if _names_card(options["device"]) else options
    local = select_engine(work=work, **own)
    return ClusterEngine(local, X, options | {"n_jobs": 1})


def check_card_holds_enough(request: Request, data: Dataset, engine: Engine) -> None:
    """Refuse a card that is too small for the number of centres that the CPU would choose."""
    if engine.host is engine or given_count(request, data.n_rows) is not None:
        return
    on_card, on_cpu = (
        affordable_count(request, data, data.n_rows, e, math.inf) for e in (engine, engine.host)
    )
    if on_card < on_cpu:
        raise NotEnoughMemory(f"The {engine.memory_name} holds {on_card:,} centres, and the host {on_cpu:,}.")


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
    values = _predict(estimator, function, rows)
    return tuple(like(part, X) for part in values) if isinstance(values, tuple) else like(values, X)


def _for_block(
    estimator: Any, function: Callable[[Rows, Engine], Any], block: Array, first: int | None
) -> Any:
    if getattr(estimator, "encoder_", None) is not None:
        block = encode_numbers(estimator, block, reset=False)[:]
    check_block(block, first, "X", getattr(estimator, "feature_names_in_", None))
    return _predict(estimator, function, block, n_jobs=1)


def _predict(estimator: Any, function: Callable[[Rows, Engine], Any], X: Rows, **overrides: Any) -> Any:
    def job(device: str) -> Any:
        # A model fitted on a card must still predict where that card is missing.
        options = _options(estimator, device, X, estimator.kernel_, estimator.centers_)
        options.update(overrides, required=False)
        return function(X, select_engine(work=_work(X, estimator.centers_), **options))

    return on_device(estimator, job)


def _names_card(device: Any) -> bool:
    return str(device).startswith("cuda")


def _options(estimator: Any, device: str, X: Rows, kernel: Any, centers: Any) -> dict[str, Any]:
    """The arguments of `select_engine`."""
    required = _names_card(device)
    on_host_only = are_functionals(X, centers) or (isinstance(kernel, Kernel) and not kernel.has_formula)
    if (required or is_auto(device)) and on_host_only:
        device = "cpu"
    elif is_auto(device) and isinstance(X, TensorRows):
        device = str(X.tensor.device)
    limits = {"n_jobs": estimator.n_jobs, "max_memory": estimator.max_memory}
    return {"device": device, "required": required, **limits}


def _work(X: Rows, centers: Any) -> int:
    """About the multiply-adds in one product with K."""
    if is_count(centers) and centers != ALL_ROWS:
        n_centers = int(centers)
    elif hasattr(centers, "shape"):
        n_centers = centers.shape[0]
    else:
        n_centers = min(X.shape[0], _USUAL_CENTERS)
    return X.shape[0] * n_centers * (10 + row_width(X))
