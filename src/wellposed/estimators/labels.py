"""From labels of any type to targets of ±1, which are built as they are read."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Mapped, Rows


def find_classes(labels: Array) -> tuple[Array, Array]:
    """The classes in order, and each row's place among them."""
    labels = column_or_1d(labels, warn=True)
    if labels.dtype.kind == "O":
        _refuse_missing(labels)
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError:
        raise ValueError(
            "y mixes labels of types that cannot be ordered, such as text and numbers."
        ) from None
    # Labels that are all text, or all whole numbers, are classes whatever array holds them.
    kinds = np.array(classes.tolist()) if classes.dtype.kind == "O" else classes
    if kinds.dtype.kind in "fc":
        check_classification_targets(kinds[codes[:1000]] if np.all(kinds == kinds.round()) else kinds)
    if len(classes) < 2:
        raise ValueError(
            f"A classifier needs at least two classes, but y has 1 class: {classes.tolist()[0]!r}."
        )
    return classes, codes.astype(np.min_scalar_type(len(classes)))


def codes_of(labels: Array, classes: Array) -> Array:
    """Each label's place among classes that are already known."""
    places = {label: place for place, label in enumerate(classes.tolist())}
    try:
        return np.array([places[label] for label in column_or_1d(labels).tolist()])
    except KeyError as error:
        raise ValueError(f"The validation rows have the label {error.args[0]!r}, which y lacks.") from None


def class_factors(class_weight: Any, classes: Array, codes: Array, weights: Rows | None) -> Array | None:
    """What each class's rows have their weight multiplied by."""
    if class_weight is None:
        return None
    totals = np.bincount(codes, None if weights is None else weights[:], len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        return totals.sum() / len(classes) / np.where(totals > 0, totals, np.inf)
    if not isinstance(class_weight, dict):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}.")
    factors = compute_class_weight(class_weight, classes=classes, y=classes)
    if not (np.isfinite(factors).all() and factors.min() >= 0 and factors @ totals > 0):
        raise ValueError(
            "class_weight must hold finite weights of zero or more, and leave some row a weight."
        )
    return factors


def encode(X: Rows, codes: Array, n_classes: int, weights: Rows | None, factors: Array | None) -> Dataset:
    """Two classes make one column, which is 1 for the second. More make a column each."""
    if factors is not None:
        by_class = Mapped(factors.__getitem__, codes)
        weights = by_class if weights is None else Mapped(np.multiply, weights, by_class)
    return Dataset(X, Mapped(partial(_signs, n_classes=n_classes), codes), weights)


def _signs(codes: Array, n_classes: int) -> Array:
    return np.where(codes[:, None] == np.arange(n_classes == 2, n_classes), 1.0, -1.0)


def _refuse_missing(labels: Array) -> None:
    for row, label in enumerate(labels):
        if label is None or type(label).__name__ in ("NAType", "NaTType") or label != label:
            raise ValueError(f"y has no label at row {row}: it holds {label!r}.")
