"""From labels of any type to targets of ±1, which are built as they are read."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from wellposed.data.rows import Array, Mapped, Rows
from wellposed.selection.validation import refuse_missing

MOST_CLASSES = 25_000  # Each class is a column of targets and of coefficients.


def check_class_count(count: int, name: str = "y") -> None:
    if count > MOST_CLASSES:
        raise ValueError(f"{name} has {count:,} classes, and the limit is {MOST_CLASSES:,}.")


def find_classes(labels: Array) -> tuple[Array, Array]:
    """The classes in order, and each row's place among them."""
    labels = column_or_1d(labels, warn=True)
    refuse_missing(labels, "y")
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
    check_class_count(len(classes))
    if len(classes) < 2:
        raise ValueError(
            f"A classifier needs at least two classes, but y has 1 class: {classes.tolist()[0]!r}."
        )
    return classes, codes.astype(np.min_scalar_type(len(classes)))


def codes_of(labels: Array, classes: Array, remedy: str) -> Array:
    """Each label's place among classes that are already known."""
    places = {label: place for place, label in enumerate(classes.tolist())}
    try:
        return np.array([places[label] for label in column_or_1d(labels).tolist()])
    except KeyError as error:
        raise ValueError(f"y has the label {error.args[0]!r}. {remedy}") from None


def signed_targets(codes: Array, n_classes: int) -> Rows:
    """Two classes make one column, which is 1 for the second. More make a column each."""
    return Mapped(partial(_signs, n_classes=n_classes), codes)


def with_class_weights(weights: Rows | None, class_weight: Any, classes: Array, codes: Array) -> Rows | None:
    """Each row's weight times that of its class."""
    if class_weight is None:
        return weights
    by_class = Mapped(_class_factors(class_weight, classes, codes, weights).__getitem__, codes)
    return by_class if weights is None else Mapped(np.multiply, weights, by_class)


def _class_factors(class_weight: Any, classes: Array, codes: Array, weights: Rows | None) -> Array:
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


def _signs(codes: Array, n_classes: int) -> Array:
    columns = [1] if n_classes == 2 else np.arange(n_classes)
    return np.where(codes[:, None] == columns, 1.0, -1.0)
