"""The logistic loss, for two classes or more."""

import numpy as np

from wellposed.data.rows import Array


def class_scores(F: Array) -> Array:
    """A column for every class. The one column of a binary problem is the second's lead over the first."""
    return F if F.shape[1] > 1 else np.hstack([-F, F]) / 2


def log_softmax(scores: Array) -> Array:
    shifted = np.array(scores, dtype=float, order="F")  # NumPy is slow along short rows.
    shifted -= shifted.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def log_losses(F: Array, Y: Array) -> Array:
    """Each row's loss, for targets that are 1 in the column of its class and −1 elsewhere."""
    if F.shape[1] == 1:
        margins = np.where(Y > 0, F, -F)[:, 0]
        return np.log1p(np.exp(-abs(margins))) - np.minimum(margins, 0)
    return -log_softmax(F)[np.arange(len(F)), Y.argmax(axis=1)]
