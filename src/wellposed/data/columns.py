"""Inner products, column by column."""

import numpy as np

from wellposed.data.rows import Array

# BLAS is fastest, but on a longer column than this it would wake its threads.
_PIECE = 8192


def dots(U: Array, V: Array) -> Array:
    """One for each column, or a number for two vectors."""
    if V.size <= _PIECE:
        return U.dot(V) if V.ndim == 1 else np.vecdot(U.T, V.T)
    if not (U.shape == V.shape and V.size == len(V) and U.dtype == V.dtype == float):
        return np.einsum("i...,i...->...", U, V)
    u, v, whole = U.reshape(-1), V.reshape(-1), len(V) - len(V) % _PIECE
    pieces = np.vecdot(u[:whole].reshape(-1, _PIECE), v[:whole].reshape(-1, _PIECE))
    total = pieces.sum() + u[whole:].dot(v[whole:])
    return total if V.ndim == 1 else np.array([total])


def squares(V: Array) -> Array:
    return dots(V, V)
