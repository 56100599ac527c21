"""The rows that a search sees, and the scale of their features."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Points, blocks, densify

# Up to this many features, a sparse sample is searched as a dense one.
_DENSE_ENOUGH = 1024
_SORTED_ENTRIES = 2**17


def first_copies(*parts: Points) -> Array:
    """For each row of some matrices side by side, the number of the first row that equals it."""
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


def read_sample(data: Dataset, count: int, rng: np.random.Generator) -> Dataset:
    """At most `count` rows in memory, with weights of mean 1."""
    if data.weights is None:
        sample = data.sample(count, rng).in_memory()
        sample = Dataset(sample.X, sample.Y)
    else:
        # Drawing by weight would repeat some rows and miss others, when nearly all are wanted.
        rows = np.flatnonzero(data.row_weights()) if data.n_rows <= 4 * count else None
        if rows is not None and len(rows) > count:
            rows = np.sort(rng.choice(rows, count, replace=False))
        sample = data.sample(count, rng).in_memory() if rows is None else data.take(rows)
    X = densify(sample.X) if data.n_features <= _DENSE_ENOUGH else sample.X
    return Dataset(X, sample.Y, sample.weights)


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
        copies = np.repeat(
            np.arange(len(Y)), np.ceil(weights * min(1, most_rows / weights.sum())).astype(int)
        )
        return Dataset(X[copies], Y[copies])
    return Dataset(X, Y, None if np.ptp(weights) == 0 else weights / weights.mean())


def _recur_by_chance(X: Points, counts: Array) -> bool:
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


def feature_scales(X: Array) -> tuple[Array, Array]:
    """Each feature's median, and a standard deviation that a few wild values cannot inflate.

    A feature that is nearly always the same is measured by the size of its exceptions, so that a rare
    category is no farther from the rest than a common one. A constant feature has a spread of zero.
    """
    median = np.median(X[:: 1 + len(X) // 4000].astype(float), axis=0)
    spreads = np.zeros(X.shape[1])
    for k, column in enumerate(X.T):
        deviations = column - median[k]
        if len(sizes := abs(deviations[deviations != 0])):
            typical = np.quantile(sizes[:: 1 + len(sizes) // 4000], 0.9, method="lower")
            clipped = (deviations / typical).clip(-5, 5)
            spreads[k] = typical * max(clipped.std(), 0.3)
    return median, spreads
