"""Checking what users pass, and turning it into sources of rows without copying it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from wellposed.data.rows import Array, Mapped, Rows, Store, as_points, blocks


@contextmanager
def keeping_state(estimator: Any) -> Iterator[None]:
    """Leave the estimator as it was if a fit fails or is interrupted."""
    before = vars(estimator).copy()
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise


def check_inputs(estimator: Any, X: Any, *, reset: bool) -> Rows:
    """X as rows of finite numbers. `reset` records its columns; otherwise they must be those recorded."""
    if not reset and _is_plain(estimator, X):
        rows = X
    elif _is_store(X):
        rows = _store(X, "X", dimensions=(2,))
        validate_data(estimator, rows[:1], reset=reset, ensure_all_finite=False)
    else:
        if sparse.issparse(X):
            X = as_points(X) if X.ndim == 2 else X
        rows = validate_data(estimator, X, reset=reset, accept_sparse=True, ensure_all_finite=False)
    check_finite(rows, "X", getattr(estimator, "feature_names_in_", None))
    return rows


def check_targets(y: Any, n_rows: int) -> Rows:
    """y as rows of finite numbers, with one or two dimensions."""
    _require(y)
    if _is_store(y):
        rows = _store(y, "y", dimensions=(1, 2))
    else:
        y = y if hasattr(y, "shape") else np.asarray(y)
        rows = check_array(y, ensure_2d=False, ensure_all_finite=False, input_name="y")
    check_length(rows, "y", n_rows)
    check_finite(rows, "y")
    return rows


def check_labels(y: Any, n_rows: int) -> Array:
    """Labels of any type, in memory."""
    _require(y)
    labels = np.asarray(_store(y, "y", dimensions=(1, 2), kinds=None)[:] if _is_store(y) else y)
    check_length(labels, "y", n_rows)
    check_finite(labels, "y")
    return labels


def check_weights(sample_weight: Any, n_rows: int) -> Rows | None:
    if sample_weight is None:
        return None
    if _is_store(sample_weight):
        weights = _store(sample_weight, "sample_weight", dimensions=(1,))
    else:
        weights = np.broadcast_to(sample_weight, n_rows) if np.isscalar(sample_weight) else sample_weight
        weights = check_array(weights, ensure_2d=False, ensure_all_finite=False, input_name="sample_weight")
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    check_finite(weights, "sample_weight")
    positive = False
    for rows in blocks(weights):
        block = weights[rows]
        if block.min() < 0:
            raise ValueError(f"sample_weight is negative at row {rows.start + block.argmin()}.")
        positive |= block.any()
    if not positive:
        raise ValueError("sample_weight is zero for every row: at least one weight must be above zero.")
    return weights


def as_columns(y: Rows) -> Rows:
    if len(y.shape) == 2:
        return y
    return y[:, None] if isinstance(y, np.ndarray) else Mapped(lambda block: block[:, None], y)


def check_length(values: Rows, name: str, n_rows: int) -> None:
    if values.shape[:1] != (n_rows,):
        raise ValueError(f"{name} has shape {values.shape}, but X has {n_rows} rows.")


def check_finite(source: Rows, name: str, columns: Array | None = None) -> None:
    for rows in blocks(source):
        block = source[rows]
        values = block.data if sparse.issparse(block) else block
        if values.dtype.kind != "f":
            return
        if not (finite := np.isfinite(values)).all():
            first = int(finite.argmin())
            if sparse.issparse(block):
                row, *column = np.searchsorted(block.indptr, first, side="right") - 1, block.indices[first]
            else:
                row, *column = np.unravel_index(first, block.shape)
            where = "".join(f", column {c if columns is None else repr(columns[c])}" for c in column)
            what = "NaN" if np.isnan(values.flat[first]) else "infinity"
            raise ValueError(f"{name} contains {what} at row {rows.start + row}{where}.")


def _require(y: Any) -> None:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")


def _is_plain(estimator: Any, X: Any) -> bool:
    """Whether scikit-learn's checks, which take longer than predicting a row, would let X through as it is."""
    return (
        type(X) is np.ndarray
        and X.dtype.kind == "f"
        and X.shape[1:] == (estimator.n_features_in_,)
        and len(X) > 0
        and not hasattr(estimator, "feature_names_in_")
    )


def _is_store(data: Any) -> bool:
    """Whether this is an array that lives elsewhere, as HDF5's and Zarr's do."""
    in_memory = (
        isinstance(data, np.ndarray | np.generic) or sparse.issparse(data) or hasattr(data, "to_numpy")
    )
    sliceable = hasattr(data, "shape") and hasattr(data, "__getitem__")
    return sliceable and not in_memory and isinstance(getattr(data, "dtype", None), np.dtype)


def _store(data: Any, name: str, dimensions: tuple[int, ...], kinds: str | None = "biuf") -> Rows:
    if len(data.shape) not in dimensions or 0 in data.shape:
        wanted = " or ".join(map(str, dimensions))
        raise ValueError(f"{name} has shape {data.shape}, but must have {wanted} dimensions and some rows.")
    if kinds is not None and data.dtype.kind not in kinds:
        raise ValueError(f"{name} holds {data.dtype}, but must hold real numbers.")
    return Store(data)
