"""Inner products, column by column."""

import numpy as np

from wellposed.data.rows import Array


def dots(U: Array, V: Array) -> Array:
    """One for each column, or a number for two vectors."""
    if V.size > 8192:  # BLAS starts faster, but on a long column it would wake its threads.
        return np.einsum("i...,i...->...", U, V)
    return U.dot(V) if V.ndim == 1 else np.vecdot(U.T, V.T)


def squares(V: Array) -> Array:
    return dots(V, V)
