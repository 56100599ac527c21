"""A model as a tree of JSON values, with its numeric arrays set aside."""

import dataclasses
import math
import os
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from wellposed.model_file.registry import class_named, name_of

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
    if type(value) in (list, tuple):
        items = list(each(enumerate(value)).values())
        return items if isinstance(value, list) else {"type": "tuple", "items": items}
    if isinstance(value, dict):
        return {"type": "dict", **each([("keys", list(value)), ("values", list(value.values()))])}
    if sparse.issparse(value):
        matrix = sparse.csr_array(value)
        parts = [(name, getattr(matrix, name)) for name in ("data", "indices", "indptr")]
        return {"type": "csr", "shape": list(map(int, matrix.shape)), **each(parts)}
    if hasattr(value, "__array__"):
        return _flatten_array(np.asarray(value), arrays, place)
    if isinstance(value, np.random.RandomState):
        return {"type": "random_state", **each([("state", value.get_state())])}
    return _flatten_instance(value, arrays, place)


def _flatten_instance(value: Any, arrays: Tensors, place: str) -> dict[str, Any]:
    """An object of one of the registry's classes."""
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
    if isinstance(value, BaseEstimator):
        fitted = [(key, item) for key, item in vars(value).items() if _is_fitted(key)]
        parameters = _flatten_each(_savable_parameters(value), arrays, place)
        return {"type": name, "parameters": parameters, "fitted": _flatten_each(fitted, arrays, place)}
    fields = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value) if field.init]
    return {"type": name, "fields": _flatten_each(fields, arrays, place)}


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


def _savable_parameters(model: Any) -> Iterator[tuple[str, Any]]:
    for name, value in model.get_params(deep=False).items():
        if name in _FIT_ONLY and not (value is None or np.isscalar(value)):
            continue
        if name == "random_state" and isinstance(value, np.random.Generator):
            continue
        yield name, value.to_numpy() if hasattr(value, "to_numpy") else value  # Centres may be a data frame.


def _is_fitted(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def rebuild(node: Any, arrays: Tensors) -> Any:
    """The inverse of `flatten`. Classes check their own fields as they are built."""

    def part(name: str) -> Any:
        return rebuild(node[name], arrays)

    if isinstance(node, list):
        return [rebuild(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    match node["type"]:
        case "array":
            return np.asarray(arrays[node["name"]], order=node.get("order", "C"))
        case "scalar":
            return part("value")[()]
        case "float":
            return float(node["value"])
        case "tuple":
            return tuple(part("items"))
        case "dict":
            return dict(zip(part("keys"), part("values"), strict=True))
        case "strings":
            items = part("items")
            return np.array(items, bytes if items and type(items[0]) is bytes else str).reshape(node["shape"])
        case "bytes":
            return bytes.fromhex(node["value"])
        case "objects":
            return np.fromiter(part("items"), dtype=object).reshape(node["shape"])
        case "times":
            if (unit := np.dtype(node["unit"])).kind not in "mM":
                raise ValueError(f"{unit} is not a unit of time")
            return part("value").view(unit)
        case "csr":
            matrix = sparse.csr_array((part("data"), part("indices"), part("indptr")), tuple(node["shape"]))
            matrix.check_format(full_check=True)  # Compiled loops trust these indices.
            return matrix
        case "random_state":
            generator = np.random.RandomState()
            state = part("state")
            if not 0 <= state[2] <= len(state[1]):
                raise ValueError("the random state is out of range")
            generator.set_state(state)
            return generator
    return _rebuild_instance(node, arrays)


def _rebuild_instance(node: dict[str, Any], arrays: Tensors) -> Any:
    """An object of one of the registry's classes."""

    def named(name: str) -> dict[str, Any]:
        return {key: rebuild(item, arrays) for key, item in node[name].items()}

    kind = class_named(node["type"])
    if issubclass(kind, Enum):
        return kind(node["value"])
    if not issubclass(kind, BaseEstimator):
        return kind(**named("fields"))
    model = kind(**named("parameters"))
    if stray := [name for name in node["fitted"] if not _is_fitted(name)]:
        raise ValueError(f"{stray[0]!r} is not a fitted attribute")
    vars(model).update(named("fitted"))
    return model
