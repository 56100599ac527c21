"""Arrays that live elsewhere: on a card, in a store such as HDF5, or in Dask."""

from typing import Any

import numpy as np
from scipy import sparse

from wellposed.cluster import is_dask
from wellposed.data.rows import Rows
from wellposed.data.store import Store
from wellposed.engines.cuda.tensors import TensorRows, is_cuda_tensor


def is_remote(data: Any) -> bool:
    if is_dask(data) or is_cuda_tensor(data):
        return True
    if isinstance(data, np.ndarray | np.generic) or sparse.issparse(data) or hasattr(data, "to_numpy"):
        return False
    sliceable = hasattr(data, "shape") and hasattr(data, "__getitem__")
    return sliceable and isinstance(getattr(data, "dtype", None), np.dtype)


def remote_numbers(data: Any, name: str, dimensions: tuple[int, ...]) -> Rows:
    """A source of rows for a remote array, which must have one of these numbers of dimensions."""
    if is_dask(data):
        from wellposed.cluster.rows import ShardedRows, as_array

        array = as_array(data.astype(float) if _holds_nullable_numbers(data) else data, lengths=True)
        _check_shape(array, name, dimensions)
        _check_dtype(array, name)
        return ShardedRows(array)
    _check_shape(data, name, dimensions)
    if is_cuda_tensor(data):
        return TensorRows(data)
    _check_dtype(data, name)
    return Store(data)


def in_host_memory(y: Any) -> Any:
    """Targets, labels or weights, read whole if they are remote."""
    if is_dask(y):
        return y.compute()
    if not is_remote(y):
        return y
    _check_shape(y, "y", (1, 2))
    return TensorRows(y)[:] if is_cuda_tensor(y) else Store(y)[:]


def _holds_nullable_numbers(collection: Any) -> bool:
    """pandas's nullable numbers would become an array of objects."""
    dtype = getattr(collection, "dtype", None)
    return dtype is not None and not isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _check_shape(data: Any, name: str, dimensions: tuple[int, ...]) -> None:
    if len(data.shape) not in dimensions or 0 in data.shape:
        wanted = " or ".join(map(str, dimensions))
        raise ValueError(
            f"{name} has shape {tuple(data.shape)}, but must have {wanted} dimensions and some rows."
        )


def _check_dtype(data: Any, name: str) -> None:
    if data.dtype.kind not in "biuf":
        raise ValueError(f"{name} holds {data.dtype}, but must hold real numbers.")
