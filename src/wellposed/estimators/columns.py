"""An estimator's `encoder_`: learned from a table, or from numbers with gaps, and applied to later rows.

Numbers with no gaps need none. Their `medians_` fill any gap that comes later.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from wellposed.alerts import warn
from wellposed.data.rows import Array, Mapped, Rows, densify, scan
from wellposed.encoding.cells import Cells
from wellposed.encoding.columns import Number
from wellposed.encoding.encoder import Encoded, Encoder
from wellposed.encoding.frames import holds_only_numbers, is_frame, read_frame
from wellposed.encoding.learning import learn_encoder

_MEDIAN_ROWS = 500


def fills_gaps(estimator: Any) -> bool:
    """A kernel object on plain numbers states a problem, and nothing is made up for that."""
    return isinstance(estimator.kernel, str) and estimator.kernel != "precomputed"


def takes_gaps(estimator: Any) -> bool:
    """Whether a fitted estimator has values to put in them."""
    return estimator.encoder_ is not None or estimator.medians_ is not None


def encoder_of(estimator: Any) -> Encoder:
    """A fitted estimator's encoder, or one that leaves its numbers as they are and fills their gaps."""
    if estimator.encoder_ is not None:
        return estimator.encoder_
    fills = np.zeros(estimator.n_features_in_) if estimator.medians_ is None else estimator.medians_
    pairs = zip(_names(estimator), fills.tolist(), strict=True)
    return Encoder.of([Number(name, fill=fill) for name, fill in pairs], aligned=True)


def is_table(estimator: Any, X: Any, reset: bool) -> bool:
    """Whether X is to be read by the names and types of its columns."""
    if isinstance(X, Encoded):
        return True
    if reset:
        return is_frame(X) and not holds_only_numbers(X)
    if (encoder := estimator.encoder_) is None:
        return False
    by_name = is_frame(X) and hasattr(estimator, "feature_names_in_")
    return by_name or any(column.kind != "number" for column in encoder.columns)


def encode_table(estimator: Any, X: Any, reset: bool, streaming: bool) -> Rows:
    if isinstance(X, Encoded):
        if reset:
            _adopt(estimator, X.encoder)
        width = estimator.n_features_in_ if estimator.encoder_ is None else estimator.encoder_.width
        if X.shape[1:] != (width,):
            raise ValueError(f"X has shape {X.shape}, but the model's encoder makes {width} features.")
        return np.asarray(X)
    if not is_frame(X):
        raise ValueError(
            "The model was fitted on dates or categories, so X must be a pandas, Polars or Arrow frame, "
            f"not {type(X).__name__}."
        )
    if reset and estimator.__sklearn_tags__().input_tags.pairwise:
        raise ValueError("A precomputed kernel's X must hold only numbers.")
    table = read_frame(X, None if reset else set(estimator.encoder_.names))
    if reset:
        _adopt(estimator, learn_encoder(table, estimator.kernel, open_ended=streaming))
    elif streaming:
        estimator.encoder_ = estimator.encoder_.with_levels_of(table)
    return estimator.encoder_.encode(*estimator.encoder_.read(table, _warn))


def encode_numbers(estimator: Any, rows: Rows, reset: bool, on_disk: bool = False) -> Rows:
    """Rows with their gaps filled and flagged. If no encoder takes them, they come back as they are."""
    is_dense = isinstance(rows, np.ndarray)
    if reset:
        estimator.encoder_ = estimator.medians_ = None
        if is_dense and fills_gaps(estimator):
            if has_gaps(rows):
                estimator.encoder_ = learn_encoder(_columns(estimator, rows), estimator.kernel)
            else:
                estimator.medians_ = np.median(rows[:: 1 + rows.shape[0] // _MEDIAN_ROWS].astype(float), 0)
    encoder = estimator.encoder_
    if encoder is None and not reset and estimator.medians_ is not None and is_dense and has_gaps(rows):
        encoder = encoder_of(estimator)
    if encoder is None:
        return rows
    if not is_dense:
        return Mapped(lambda block: encode_numbers(estimator, densify(block), False)[:], rows)
    values = encoder.read(_columns(estimator, rows), _warn)
    return Mapped(encoder.encode, *values) if on_disk else encoder.encode(*values)


def _adopt(estimator: Any, encoder: Encoder) -> None:
    estimator.encoder_, estimator.medians_ = encoder, None
    if isinstance(encoder.names[0], str):
        estimator.feature_names_in_ = np.array(encoder.names, object)
    estimator.n_features_in_ = len(encoder.columns)


def has_gaps(rows: Any) -> bool:
    return rows.dtype.kind == "f" and any(scan(rows, lambda block, _: np.isnan(block.min())))


def _names(estimator: Any) -> list[Any]:
    """The columns of an array go by their numbers."""
    return list(getattr(estimator, "feature_names_in_", range(estimator.n_features_in_)))


def _columns(estimator: Any, rows: Any) -> Mapping[str, Cells]:
    values: Array = rows if rows.dtype.kind == "f" else rows.astype(float)
    return {name: Cells("number", column) for name, column in zip(_names(estimator), values.T, strict=True)}


def _warn(note: str) -> None:
    warn(f"X: {note}", UserWarning)
