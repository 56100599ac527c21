"""A model as a tree of JSON values, with its numeric arrays set aside."""

import math
import os
from collections.abc import Iterable
from enum import Enum
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from wellposed.data.functionals import Functionals
from wellposed.kernels import as_kernel
from wellposed.model_file.schemas import SCHEMAS, is_fitted_name, name_of
from wellposed.parameters import on_host

# These only steer a fit. One that is code or data, such as a scoring function, is stored as its default.
_FIT_ONLY = ("validation", "scoring", "checkpoint")

Tensors = dict[str, np.ndarray]


class Unsavable(TypeError):
    """A model holds something that is not plain data."""


def flatten(value: Any, arrays: Tensors, place: str = "model") -> Any:
    """JSON for `value`, adding its arrays to `arrays`. Every JSON object has a "type"."""
    each = partial(_flatten_each, arrays=arrays, place=place)
    if isinstance(value, np.generic):
        return {"type": "scalar", **each([("value", np.asarray(value))])}
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "value": str(value)}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) is bytes:
        return {"type": "bytes", "value": value.hex()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if type(value) in (list, tuple, range):
        items = list(each(enumerate(value)).values())
        return items if isinstance(value, list) else {"type": "tuple", "items": items}
    if isinstance(value, dict):
        return {"type": "dict", **each([("keys", list(value)), ("values", list(value.values()))])}
    if sparse.issparse(value):
        matrix = sparse.csr_array(value)
        parts = [(name, getattr(matrix, name)) for name in ("data", "indices", "indptr")]
        return {"type": "csr", "shape": list(map(int, matrix.shape)), **each(parts)}
    if hasattr(value, "to_numpy"):  # Centres may be a data frame.
        value = value.to_numpy()
    if hasattr(value, "__array__") and not isinstance(value, Functionals):
        return _flatten_array(np.asarray(on_host(value)), arrays, place)
    if isinstance(value, np.random.RandomState):
        return {"type": "random_state", **each([("state", value.get_state())])}
    return _flatten_instance(value, arrays, place)


def _flatten_instance(value: Any, arrays: Tensors, place: str) -> dict[str, Any]:
    """An object that has a schema."""
    if (name := name_of(type(value))) is None:
        if callable(value):
            raise Unsavable(
                f"{place} is code, and a model file holds only data. Use a built-in kernel, "
                "or pickle the model if you trust whoever can change the file."
            )
        raise Unsavable(
            f"{place} is a {type(value).__name__}, which is not among the classes of model files."
        )
    if isinstance(value, Enum):
        return {"type": name, "value": value.value}
    fields = [(saved, getattr(value, attribute)) for saved, attribute in SCHEMAS[name].attributes.items()]
    if not isinstance(value, BaseEstimator):
        return {"type": name, "fields": _flatten_each(fields, arrays, place)}
    if callable(kernel := value.kernel):  # A scikit-learn kernel is saved as the one that equals it.
        fields = list((dict(fields) | {"kernel": as_kernel(kernel, value.n_features_in_)}).items())
    parameters = _flatten_each(filter(_is_savable_parameter, fields), arrays, place)
    fitted = [(key, item) for key, item in vars(value).items() if is_fitted_name(key)]
    return {"type": name, "parameters": parameters, "fitted": _flatten_each(fitted, arrays, place)}


def _flatten_each(items: Iterable[tuple[Any, Any]], arrays: Tensors, place: str) -> dict[str, Any]:
    return {name: flatten(item, arrays, f"{place}.{name}") for name, item in items}


def _flatten_array(array: np.ndarray, arrays: Tensors, place: str) -> dict[str, Any]:
    if array.dtype.kind in "OSU":
        kind = "objects" if array.dtype.kind == "O" else "strings"
        items = flatten(array.ravel().tolist(), arrays, place)
        return {"type": kind, "shape": list(array.shape), "items": items}
    if array.dtype.kind in "mM":
        counts = flatten(array.view(np.int64), arrays, place)
        return {"type": "times", "unit": array.dtype.name, "value": counts}
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        raise Unsavable(f"{place} is an array of {array.dtype}, which a model file cannot hold.")
    arrays[place] = np.asarray(array, array.dtype.newbyteorder("="), order="C")
    # The memory order decides the order of sums in a product, and so the last bits of a prediction.
    order = {"order": "F"} if np.isfortran(array) else {}
    return {"type": "array", "name": place, **order}


def _is_savable_parameter(parameter: tuple[str, Any]) -> bool:
    name, value = parameter
    if name in _FIT_ONLY:
        return value is None or np.isscalar(value)
    return not isinstance(value, np.random.Generator)
