"""Broken lines that transform each column: an array with axes for the columns, knot or value, and knots."""

import numpy as np
from numpy.typing import ArrayLike

from wellposed.data.rows import Array


def apply(warp: ArrayLike, X: Array) -> Array:
    warped = np.empty(X.shape)
    for column, (knots, values) in enumerate(np.asarray(warp, dtype=float)):
        warped[:, column] = np.interp(X[:, column], knots, values)
    return warped


def slopes(warp: ArrayLike, X: Array) -> Array:
    """At a knot, the mean of the slopes on its two sides."""
    result = np.zeros(X.shape)
    for column, line in enumerate(np.asarray(warp, dtype=float)):
        widths, rises = np.diff(line)
        by_segment = np.pad(np.divide(rises, widths, out=np.zeros(len(widths)), where=widths > 0), 1)
        for side in ("left", "right"):
            result[:, column] += by_segment[np.searchsorted(line[0], X[:, column], side)] / 2
    return result


def check(warp: ArrayLike) -> None:
    lines = np.asarray(warp)
    shaped = lines.dtype.kind in "iuf" and lines.ndim == 3 and lines.shape[1] == 2 and lines.size > 0
    if not (shaped and np.isfinite(lines).all() and np.all(lines[:, 0, 1:] >= lines[:, 0, :-1])):
        raise ValueError(
            "warp must be a finite array of shape (n_columns, 2, n_knots), with ascending knots."
        )
