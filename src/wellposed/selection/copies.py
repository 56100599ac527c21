"""Rows that are copies of each other, and must not validate each other."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Points, blocks

# A sample this small is sorted, so that the order of the rows cannot change the search.
_SORTED_ENTRIES = 2**17
# Rows with up to this many cells are compared faster by sorting than by hashing.
_NARROW = 32


def first_copies(*parts: Points) -> Array:
    """For each row of some matrices side by side, the number of the first row that equals it."""
    if not any(map(sparse.issparse, parts)) and sum(part.shape[1] for part in parts) <= _NARROW:
        cells = np.hstack([np.ascontiguousarray(part).view(np.uint8) for part in parts])
        _, firsts, places = np.unique(cells.view(f"V{cells.shape[1]}")[:, 0], True, True)
        return firsts[places]
    seen: dict[tuple[bytes, ...], int] = {}
    return np.array([seen.setdefault(key, i) for i, key in enumerate(_keys(*parts))])


def _keys(*parts: Points) -> Iterator[tuple[bytes, ...]]:
    def keys(part: Points) -> list[bytes]:
        if not sparse.issparse(part):
            return [row.tobytes() for row in part]
        spans = map(slice, part.indptr[:-1], part.indptr[1:])
        return [part.indices[span].astype(np.int64).tobytes() + part.data[span].tobytes() for span in spans]

    return zip(*map(keys, parts), strict=True)


def with_copies(data: Dataset, rows: Array, rng: np.random.Generator) -> Array:
    """About as many rows as these, but with all the copies of each, so that none validates its twin."""
    places = {key: i for i, key in enumerate(_keys(data.X[rows], data.targets(rows)))}
    parts = (_keys(data.X[block], data.targets(block)) for block in blocks(data.X, data.Y))
    twins = np.array([places.get(key, -1) for part in parts for key in part])
    different, counts = np.unique(twins[twins >= 0], return_counts=True)
    if counts.sum() == len(rows) or len(different) < 2 or _recur_by_chance(data.X[rows[different]], counts):
        return rows
    order = rng.permutation(len(different))
    enough = min(1 + np.searchsorted(np.cumsum(counts[order]), len(rows)), len(different) - 1)
    return np.flatnonzero(np.isin(twins, different[order[:enough]]))


def merge_copies(sample: Dataset, most_rows: int) -> Dataset:
    """The same sample, whether a row came twice or with twice the weight, with weights of mean 1.

    A row and its copy must not validate each other. But where the features take so few values that rows
    recur by chance, new rows will too, and each copy is an observation of its own.
    """
    rows, places = np.unique(first_copies(sample.X, sample.Y), return_inverse=True)
    weights = np.bincount(places, sample.row_weights())
    X, Y = sample.X[rows if len(rows) < sample.n_rows else slice(None)], sample.targets(rows)
    if not sparse.issparse(X) and X.size + Y.size <= _SORTED_ENTRIES:
        order = np.lexsort(np.hstack([Y, X]).T)
        X, Y, weights = X[order], Y[order], weights[order]
    if weights.max() > 1 and np.all(weights == weights.round()) and _recur_by_chance(X, weights):
        counts = np.ceil(weights * min(1, most_rows / weights.sum())).astype(int)
        copies = np.repeat(np.arange(len(Y)), counts)
        return Dataset(X[copies], Y[copies])
    return Dataset(X, Y, None if np.ptp(weights) == 0 else weights / weights.mean())


def _recur_by_chance(X: Points, counts: Array) -> bool:
    """Whether these different rows, seen `counts` times, would recur if their features were independent."""
    if len(counts) <= 32 and counts.mean() >= 8:
        return True
    if sparse.issparse(X) or len(counts) < 2:
        return False
    agreement, pairs = 1.0, len(X) * (len(X) - 1)
    for column in X.T:
        sizes = np.unique(column, return_counts=True)[1]
        agreement *= float(sizes @ (sizes - 1)) / pairs
        if agreement * counts.sum() < 0.5:
            return False
    return True
