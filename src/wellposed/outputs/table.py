"""Any loss, from its table over the training outputs, which are also the candidates."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist

from wellposed.data.rows import Array, slices
from wellposed.outputs.base import Code
from wellposed.outputs.labels import label_sets

# Up to this many distinct outputs the code is exact. Beyond, it has fewer of them, and a bounded rank.
_MOST_EXACT, _DRAWN, _DRAWN_RANK = 2500, 1024, 128
_ROUNDING = 1e-11


def _zero_one(A: Array, B: Array) -> Array:
    differs = (A[:, None] != B[None] for A, B in zip(_columns(A), _columns(B), strict=True))
    return np.asarray(sum(differs)) > 0


def _squared(A: Array, B: Array) -> Array:
    return cdist(_columns(A).T, _columns(B).T, "sqeuclidean")


def _jaccard(A: Array, B: Array) -> Array:
    A, B = label_sets(A), label_sets(B)
    shared = A @ B.T
    either = A.sum(axis=1)[:, None] + B.sum(axis=1) - shared
    return (either - shared) / either.clip(1)


def _columns(outputs: Array) -> Array:
    return outputs.reshape(len(outputs), -1).T


NAMED = {"jaccard": _jaccard, "squared": _squared, "zero_one": _zero_one}


@dataclass(eq=False, repr=False)
class Table(Code):
    """With the singular values of loss(outputs, outputs) = U Σ Vᵀ, y has the coordinates Uᵀ loss(outputs, y).

    A new candidate c has the weights loss(c, outputs) V Σ⁻¹.
    """

    loss: Any  # A function, or the name of one.
    outputs: Array
    axes: Array  # U, whose rows are the outputs' own weights.
    inverse: Array  # V Σ⁻¹

    @classmethod
    def of(cls, loss: Any, outputs: Array, weights: Array, rng: np.random.Generator) -> "Table":
        if drawn := len(outputs) > _MOST_EXACT:
            outputs = outputs[np.argsort(rng.exponential(size=len(outputs)) / weights)[:_DRAWN]]
        U, values, V = linalg.svd(_block(loss, outputs, outputs))
        rank = max(1, np.count_nonzero(values[: _DRAWN_RANK if drawn else None] > _ROUNDING * values[0]))
        return cls(loss, outputs, U[:, :rank].copy(), V[:rank].T / (values[:rank] if values[0] else 1.0))

    def encode(self, outputs: Array) -> Array:
        parts = slices(len(outputs), _MOST_EXACT)
        return np.vstack([_block(self.loss, self.outputs, outputs[part]).T @ self.axes for part in parts])

    def weights(self, candidates: Array) -> Array:
        parts = slices(len(candidates), _MOST_EXACT)
        return np.vstack([_block(self.loss, candidates[part], self.outputs) @ self.inverse for part in parts])

    def decode(self, values: Array) -> Array:
        return self.outputs[np.argmin(values @ self.axes.T, axis=1)]

    def paired(self, candidates: Array, outputs: Array) -> Array:
        parts = slices(len(outputs), 64)
        return np.concatenate([_block(self.loss, candidates[p], outputs[p]).diagonal() for p in parts])

    def losses(self, values: Array, targets: Array) -> Array:
        return np.einsum("ij,ij->i", self.axes[np.argmin(values @ self.axes.T, axis=1)], targets)


def _block(loss: Any, A: Array, B: Array) -> Array:
    block = np.asarray((NAMED[loss] if isinstance(loss, str) else loss)(A, B), dtype=float)
    if block.shape != (len(A), len(B)):
        raise ValueError(
            "loss(A, B) must give the loss of each candidate in A against each true output in B: "
            f"the shape {(len(A), len(B))}, not {block.shape}."
        )
    if not np.isfinite(block).all():
        i, j = np.argwhere(~np.isfinite(block))[0]
        raise ValueError(f"loss gives {block[i, j]} for the outputs {A[i]!r} and {B[j]!r}.")
    return block
