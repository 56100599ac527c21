"""The logistic loss, for two classes or more."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array
from wellposed.losses.base import Loss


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


@dataclass(eq=False, repr=False)
class Logistic(Loss):
    """−log p for the probability p of a row's class, where the probabilities are the softmax of the scores.

    Targets are 1 in the column of the class and −1 elsewhere. Two classes have one column, for the second.
    With n rows, `LogisticRegression`'s `C` is 1 / (2 · penalty · n).
    """

    classifies = True
    error_name = "Log loss"

    def value(self, F: Array, Y: Array) -> Array:
        return log_losses(F, Y)[:, None]

    def slope(self, F: Array, Y: Array) -> Array:
        return self.predictions(F) - (Y > 0)

    def curvature(self, F: Array, Y: Array) -> Array:
        P = self.predictions(F)
        return P * (1 - P)

    def hessians(self, F: Array, curvatures: Array) -> Array:
        """The probabilities p, since a row's Hessian is diag(p) − p pᵀ."""
        return self.predictions(F)

    def hessians_times(self, hessians: Array, V: Array) -> Array:
        return hessians * (V - np.einsum("ij,ij->i", hessians, V)[:, None])

    def predictions(self, F: Array) -> Array:
        if F.shape[1] == 1:
            return expit(F)
        odds = np.array(F, dtype=float, order="F")  # NumPy is slow along short rows.
        odds = np.exp(odds - odds.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def constant(self, data: Dataset) -> Array:
        shares = np.clip((1 + data.moments.mean) / 2, 1e-6, 1 - 1e-6)
        return np.log(shares if len(shares) > 1 else shares / (1 - shares))

    def penalty_unit(self, data: Dataset) -> Array:
        return np.full(data.n_outputs, 1 / 16)
