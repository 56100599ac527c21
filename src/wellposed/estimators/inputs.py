"""Checking what users pass, and turning it into sources of rows without copying it."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from wellposed.cluster import is_dask
from wellposed.data.functionals import Functionals
from wellposed.data.rows import Array, Mapped, Points, Rows, as_points, scan
from wellposed.engines.cuda.tensors import TensorRows
from wellposed.estimators.columns import encode_numbers, encode_table, is_table
from wellposed.estimators.functionals import check_functionals
from wellposed.estimators.remote import in_host_memory, is_remote, remote_numbers
from wellposed.selection.validation import refuse_missing


def check_inputs(estimator: Any, X: Any, *, reset: bool, streaming: bool = False) -> Rows:
    """X as rows of finite numbers. `reset` records its columns; otherwise they must be those recorded.

    An estimator that has an `encoder_` also takes tables and gaps. If `streaming`, it learns new levels.
    """
    if isinstance(X, Functionals):
        return check_functionals(estimator, X, reset=reset)
    encodes = hasattr(estimator, "encoder_")
    if encodes and is_table(estimator, X, reset):
        return encode_table(estimator, X, reset, streaming)
    rows = _as_rows(estimator, X, reset)
    if encodes:
        rows = encode_numbers(estimator, rows, reset, on_disk=isinstance(X, np.memmap))
    _check_finite(rows, "X", getattr(estimator, "feature_names_in_", None))
    return rows


def _as_rows(estimator: Any, X: Any, reset: bool) -> Rows:
    unnamed = not hasattr(estimator, "feature_names_in_")
    if _is_plain(X, (2,)) and unnamed and (reset or X.shape[1] == estimator.n_features_in_):
        rows = X
        if reset:
            estimator.n_features_in_ = X.shape[1]
    elif is_dask(X):
        rows = remote_numbers(check_lazy_inputs(estimator, X, reset=reset), "X", (2,))
    elif is_remote(X):
        rows = remote_numbers(X, "X", (2,))
        validate_data(estimator, rows[:1], reset=reset, ensure_all_finite=False)
    else:
        _check_columns(X)
        X = as_points(X) if sparse.issparse(X) and X.ndim == 2 else _unmasked(X)
        X = validate_data(estimator, X, reset=reset, accept_sparse=True, ensure_all_finite=False)
        rows = _numbers(X, "X")
    return rows


def check_lazy_inputs(estimator: Any, X: Any, *, reset: bool) -> Any:
    """A Dask collection as a Dask array, with its columns checked and nothing computed."""
    from wellposed.cluster.rows import as_array

    if hasattr(X, "columns"):
        _check_columns(X)
        validate_data(estimator, X._meta, reset=reset, skip_check_array=True)
        plain = all(isinstance(dtype, np.dtype) and dtype.kind == "f" for dtype in X.dtypes)
        return as_array(X if plain else X.astype(float), lengths=False)
    if X.ndim != 2 or np.isnan(X.shape[1]):
        raise ValueError(
            f"X has shape {X.shape}, but must have two dimensions and a known number of columns."
        )
    if not isinstance(X._meta, np.ndarray):
        raise ValueError(f"X has blocks of {type(X._meta).__name__}, but Dask arrays must have NumPy blocks.")
    validate_data(estimator, np.zeros((1, X.shape[1])), reset=reset)
    return as_array(X, lengths=False)


def check_centers(estimator: Any) -> Any:
    """The parameter `centers`. Rows of a table become features, as those of X do."""
    names, given = getattr(estimator, "feature_names_in_", None), getattr(estimator.centers, "columns", None)
    if names is not None and given is not None and list(given) != list(names):
        raise ValueError(
            f"centers must have X's columns in the same order: {list(names)}, not {list(given)}."
        )
    if given is not None and estimator.encoder_ is not None:
        return check_inputs(estimator, estimator.centers, reset=False)
    return estimator.centers


def check_targets(y: Any, n_rows: int) -> Rows:
    """y as rows of finite numbers, with one or two dimensions."""
    _require(y)
    rows = _column_source(y, "y", (1, 2))
    _check_length(rows, "y", n_rows)
    largest = max(scan(rows, _largest_target))
    if largest and not 1e-140 < largest < 1e140:
        raise ValueError(f"y reaches {largest:g}, whose square float64 cannot hold. Change its unit.")
    return rows


def check_labels(y: Any, n_rows: int) -> Array:
    """Labels of any type, in memory."""
    _require(y)
    labels = np.asarray(in_host_memory(y))
    _check_length(labels, "y", n_rows)
    # As an array, a NaN among words is the word "nan", and a masked label is whatever lay under the mask.
    if isinstance(y, list | tuple) and labels.dtype.kind in "SU":
        refuse_missing(np.array(y, dtype=object), "y")
    elif np.ma.isMaskedArray(y) and np.ma.is_masked(y):
        refuse_missing(np.where(y.mask, np.array(None), labels), "y")
    _check_finite(labels, "y")
    return labels


def check_weights(sample_weight: Any, n_rows: int) -> Rows | None:
    if sample_weight is None:
        return None
    weights = np.broadcast_to(sample_weight, n_rows) if np.isscalar(sample_weight) else sample_weight
    weights = _column_source(weights, "sample_weight", (1,))
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    if not any(scan(weights, _check_weight_block)):
        raise ValueError("sample_weight is zero for every row: at least one weight must be above zero.")
    return weights


def as_columns(y: Rows) -> Rows:
    if len(y.shape) == 2:
        return y
    return y[:, None] if isinstance(y, np.ndarray) else Mapped(lambda block: block[:, None], y)


def check_block(block: Points, first_row: int | None, name: str, columns: Array | None = None) -> None:
    """Name the first NaN or infinity. `first_row` is the block's place in the whole, if that is known."""
    values = block.data if sparse.issparse(block) else block
    if values.dtype.kind != "f" or (finite := np.isfinite(values)).all():
        return
    first = int(finite.argmin())
    if sparse.issparse(block):
        row, *column = np.searchsorted(block.indptr, first, side="right") - 1, block.indices[first]
    else:
        row, *column = np.unravel_index(first, block.shape)
    where = f"row {row} of a partition" if first_row is None else f"row {first_row + row}"
    where += "".join(f", column {c if columns is None else repr(columns[c])}" for c in column)
    raise ValueError(f"{name} contains {'NaN' if np.isnan(values.flat[first]) else 'infinity'} at {where}.")


def _check_length(values: Rows, name: str, n_rows: int) -> None:
    if values.shape[:1] != (n_rows,):
        raise ValueError(f"{name} has shape {values.shape}, but X has {n_rows} rows.")


def _check_finite(source: Rows, name: str, columns: Array | None = None) -> None:
    if not (isinstance(source, TensorRows) and source.is_finite()):
        scan(source, partial(check_block, name=name, columns=columns))


def _largest_target(block: Array, first_row: int) -> float:
    check_block(block, first_row, "y")
    return max(float(block.max()), -float(block.min()))


def _check_weight_block(block: Array, first_row: int) -> bool:
    check_block(block, first_row, "sample_weight")
    if block.min() < 0:
        raise ValueError(f"sample_weight is negative at row {first_row + block.argmin()}.")
    return bool(block.any())


def _require(y: Any) -> None:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")


def _column_source(values: Any, name: str, dimensions: tuple[int, ...]) -> Rows:
    if _is_plain(values, dimensions):
        return values
    if is_remote(values):
        return remote_numbers(values, name, dimensions)
    values = _unmasked(values) if hasattr(values, "shape") else np.asarray(values)
    return _numbers(check_array(values, ensure_2d=False, ensure_all_finite=False, input_name=name), name)


def _check_columns(X: Any) -> None:
    """Name a data frame's first column of dates, words or categories. Their labels are no magnitudes."""
    if not (hasattr(X, "columns") and hasattr(X, "dtypes")):
        return
    if not len(X.columns):
        raise ValueError("X has no columns. An index is not read, but reset_index() makes a column of it.")
    for name, dtype in zip(X.columns, X.dtypes, strict=True):
        refusal = ValueError(f"X's column {name!r} holds {dtype}, but must hold numbers.")
        if str(dtype).lower().startswith(("categor", "enum", "dictionary")):
            raise refusal
        if getattr(dtype, "kind", "f") not in "biufc":
            try:
                (X._meta_nonempty if is_dask(X) else X)[name].to_numpy(object).astype(float)
            except (TypeError, ValueError):
                raise refusal from None


def _unmasked(values: Any) -> Any:
    """A masked cell is a missing one, whatever value lies under the mask."""
    masked = isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values)
    return np.ma.filled(values.astype(float), np.nan) if masked else values


def _numbers(values: Any, name: str) -> Any:
    """scikit-learn lets dates through, and lists that hold None."""
    if values.dtype.kind in "mM":
        remedy = " The regressor and the classifier take dates in a data frame." * (name == "X")
        raise ValueError(f"{name} holds {values.dtype}, but must hold real numbers.{remedy}")
    return values.astype(float) if values.dtype.kind == "O" else values


def _is_plain(data: Any, dimensions: tuple[int, ...]) -> bool:
    """Whether scikit-learn's checks, which take longer than a small job, would let this through."""
    return type(data) is np.ndarray and data.dtype.kind == "f" and data.ndim in dimensions and data.size > 0
