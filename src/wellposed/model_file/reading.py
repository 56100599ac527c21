"""From a file's JSON and arrays to a model, in memory that is bounded by the file's size."""

import json
import math
import re
from enum import Enum
from typing import Any

import numpy as np
from scipy import sparse

from wellposed.memory import format_size
from wellposed.model_file.schemas import FORMER_NAMES, SCHEMAS, Fields, is_fitted_name

# Values that take more room in memory than in the file may take this much in all.
_ALLOWANCE_BYTES, _ALLOWANCE_PER_FILE_BYTE = 2**26, 16
_CONTAINER_BYTES = 200  # A list or a dictionary, as parsed and as rebuilt.
_NUMBER_CHARACTERS = 32  # NumPy's width for a number in an array of strings.
_MOST_DEPTH = 100
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')


class Reader:
    """The inverse of `writing.flatten`. Classes check their own fields as they are built."""

    def __init__(self, text: str, arrays: dict[str, np.ndarray], version: int) -> None:
        self._text, self._arrays, self._version = text, arrays, version
        size = len(text) + sum(array.nbytes for array in arrays.values())
        self._allowance, self._spent = _ALLOWANCE_BYTES + _ALLOWANCE_PER_FILE_BYTE * size, 0

    def model(self) -> Any:
        structure = _JSON_STRING.sub("", self._text)
        self._spend(_CONTAINER_BYTES * (structure.count("[") + structure.count("{")), "lists")
        return self._value(json.loads(self._text), 0)

    def _spend(self, size: int, what: str) -> None:
        self._spent += size
        if self._spent > self._allowance:
            raise ValueError(
                f"its {what} would take more than {format_size(self._allowance)} of memory, "
                "the limit for a model file of this size"
            )

    def _value(self, node: Any, depth: int) -> Any:
        if depth > _MOST_DEPTH:
            raise ValueError(f"its values are nested more than {_MOST_DEPTH} deep, which is the limit")
        if isinstance(node, list):
            return [self._value(item, depth + 1) for item in node]
        value = self._typed(node, depth + 1) if isinstance(node, dict) else node
        if isinstance(value, np.ndarray) and value.size == 0:  # Its other axes cost the file nothing.
            self._spend(8 * math.prod(filter(None, value.shape)), "empty arrays")
        return value

    def _typed(self, node: Fields, depth: int) -> Any:
        def part(name: str, kind: type = list) -> Any:
            if not isinstance(value := self._value(node[name], depth), kind):
                raise TypeError(f"the {name!r} of a {node['type']} is no {kind.__name__}")
            return value

        match node["type"]:
            case "array":  # It is taken out, so that a second reference is refused.
                return np.asarray(self._arrays.pop(node["name"]), order=node.get("order", "C"))
            case "scalar":
                return part("value", np.ndarray)[()]
            case "float":
                return float(node["value"])
            case "bytes":
                return bytes.fromhex(node["value"])
            case "tuple":
                return tuple(part("items"))
            case "dict":
                return dict(zip(part("keys"), part("values"), strict=True))
            case "strings":
                items = part("items")
                if not (kinds := set(map(type, items))) <= {str, bytes}:
                    raise TypeError("an array of strings holds something else")
                self._spend(_padded_bytes(items), "strings")
                return np.array(items, bytes if bytes in kinds else str).reshape(node["shape"])
            case "objects":
                return np.fromiter(part("items"), dtype=object).reshape(node["shape"])
            case "times":
                if (unit := np.dtype(node["unit"])).kind not in "mM":
                    raise ValueError(f"{unit} is not a unit of time")
                return part("value", np.ndarray).view(unit)
            case "csr":
                parts = tuple(part(name, np.ndarray) for name in ("data", "indices", "indptr"))
                matrix = sparse.csr_array(parts, tuple(node["shape"]))
                matrix.check_format(full_check=True)  # Compiled loops trust these indices.
                return matrix
            case "random_state":
                generator, state = np.random.RandomState(), part("state", tuple)
                if not 0 <= state[2] <= len(state[1]):
                    raise ValueError("the random state is out of range")
                generator.set_state(state)
                return generator
        return self._instance(node, depth)

    def _instance(self, node: Fields, depth: int) -> Any:
        name: str = node["type"]
        if (schema := SCHEMAS.get(FORMER_NAMES.get(name, name))) is None:
            raise _unknown(f"a {node['type']!r}")
        kind, attributes = schema.kind, schema.attributes
        if isinstance(kind, type(Enum)):
            return kind(node["value"])
        is_estimator = hasattr(kind, "get_params") and hasattr(kind, "fit")
        saved = node["parameters"] | node["fitted"] if is_estimator else node["fields"]
        fields = {name: self._value(item, depth) for name, item in saved.items()}
        # A class may hand any of its fields to NumPy, which pads every string to the longest.
        self._spend(sum(_padded_bytes(fields[n]) for n in fields.keys() - schema.texts.split()), "strings")
        for version, upgrade in sorted(schema.upgrades.items()):
            if version >= self._version:
                fields = upgrade(fields)
        fitted = {name: fields.pop(name) for name in list(fields) if is_estimator and is_fitted_name(name)}
        if stray := fields.keys() - attributes:
            raise _unknown(f"a {node['type']} with a field {min(stray)!r}")
        for name, most in schema.most.items():
            if fields.get(name, 0) > most:
                raise ValueError(f"the {name} of its {node['type']} is above the limit of {most:,}")
        instance = kind(**{attributes[name]: value for name, value in fields.items()})
        if fitted:
            vars(instance).update(fitted)
        return instance


def _unknown(what: str) -> LookupError:
    return LookupError(f"it holds {what}, which this release does not know; upgrade wellposed")


def _padded_bytes(value: Any) -> int:
    """The size of nested lists as one array of strings, or 0 if they hold no string."""
    count = width = has_numbers = 0
    pending = list(value) if isinstance(value, list | tuple) else []
    while pending:
        item = pending.pop()
        if isinstance(item, list | tuple):
            pending.extend(item)
        elif isinstance(item, str | bytes):
            count, width = count + 1, max(width, len(item), 1)
        else:
            is_array = isinstance(item, np.ndarray)
            count, has_numbers = count + (item.size if is_array else 1), True
            width = max(width, item.itemsize if is_array and item.dtype.kind in "SU" else 0)
    return 4 * count * (width and max(width, has_numbers * _NUMBER_CHARACTERS))
