"""Sets of labels, as rows of zeros and ones."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from wellposed.data.rows import Array
from wellposed.outputs.base import Code

_F1_ERROR = 1e-4  # The relative error that the code may leave in F1.


def is_label_sets(outputs: Array) -> bool:
    return outputs.ndim == 2 and outputs.dtype.kind in "biuf" and bool(np.isin(outputs, (0, 1)).all())


def label_sets(outputs: Array) -> Array:
    if not is_label_sets(outputs):
        raise ValueError(
            "This loss needs sets of labels: rows of zeros and ones, with a column for each label. "
            "scikit-learn's MultiLabelBinarizer makes them."
        )
    return outputs.astype(float)


@dataclass(eq=False, repr=False)
class Hamming(Code):
    """The share of the labels on which two sets differ."""

    @classmethod
    def of(cls, outputs: Array) -> "Hamming":
        return cls()

    def encode(self, outputs: Array) -> Array:
        return 2 * label_sets(outputs) - 1

    def weights(self, candidates: Array) -> Array:
        return -self.encode(candidates) / (2 * candidates.shape[1])

    def decode(self, values: Array) -> Array:
        return values > 0

    def paired(self, candidates: Array, outputs: Array) -> Array:
        return np.mean(candidates != label_sets(outputs), axis=1)


@dataclass(eq=False, repr=False)
class F1(Code):
    """1 − 2 |c ∩ y| / (|c| + |y|), which is 0 for two empty sets.

    The factor 2 / (s + t) is nearly `by_size[s] · by_count[t]`, for vectors of a few entries. The coordinates
    are those entries for each label in y, and a last one that says whether y is empty.
    """

    by_size: Array  # A row for each size of a true set.
    by_count: Array  # A row for each size of a candidate.

    @classmethod
    def of(cls, outputs: Array) -> "F1":
        sizes = np.unique(label_sets(outputs).sum(axis=1).clip(1)).astype(int)
        U, values, V = linalg.svd(2 / np.add.outer(sizes, np.arange(1, outputs.shape[1] + 1)), False)
        rank = np.count_nonzero(values > _F1_ERROR * values[0])
        by_size = np.zeros((sizes[-1] + 1, rank))
        by_size[sizes] = U[:, :rank] * values[:rank]
        return cls(by_size, np.pad(V[:rank].T, ((1, 0), (0, 0))))

    def encode(self, outputs: Array) -> Array:
        return _spread(outputs, self.by_size)

    def weights(self, candidates: Array) -> Array:
        return -_spread(candidates, self.by_count)

    def decode(self, values: Array) -> Array:
        """The best set of each size has the labels that gain most at that size (Dembczyński et al., 2011)."""
        by_label = values[:, :-1].reshape(len(values), self.by_count.shape[1], -1)
        sets, best = np.zeros(by_label[:, 0].shape, bool), np.full(len(values), -np.inf)
        rows, misses = np.arange(len(values)), np.zeros(len(values), int)
        for count, factors in enumerate(self.by_count[1:], 1):
            gains = factors @ by_label[rows]
            top = np.argpartition(gains, -count, axis=1)[:, -count:]
            totals = np.take_along_axis(gains, top, axis=1).sum(axis=1)
            better = rows[wins := totals > best[rows]]
            best[better], sets[better], misses[better] = totals[wins], False, 0
            sets[better[:, None], top[wins]] = True
            # Beyond the usual sizes, expected F1 that has begun to fall does not recover.
            misses[rows[~wins]] += 1
            if not len(rows := rows[(misses[rows] < 3) | (count < min(len(self.by_size), 16))]):
                break
        return sets & (best > values[:, -1])[:, None]

    def paired(self, candidates: Array, outputs: Array) -> Array:
        sets = label_sets(outputs)
        return np.sum(candidates != sets, axis=1) / np.sum(candidates + sets, axis=1).clip(1)


def _spread(outputs: Array, factors: Array) -> Array:
    sets = label_sets(outputs)
    sizes = sets.sum(axis=1).astype(int)
    return np.column_stack([(factors[sizes, :, None] * sets[:, None]).reshape(len(sets), -1), sizes == 0])
