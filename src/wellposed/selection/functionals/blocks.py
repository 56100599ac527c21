"""The sizes of blocks of functionals, and samples that do justice to every block."""

from itertools import pairwise

import numpy as np
from scipy import linalg

from wellposed.data.dataset import Dataset
from wellposed.data.functionals import Functionals
from wellposed.data.rows import Array
from wellposed.kernels import Kernel
from wellposed.selection.scales import feature_scales

# A block's mean diagonal is measured on this many of its rows. With very many blocks, each has fewer.
_MEASURED_ROWS, _MEASURED_IN_ALL, _LEAST_MEASURED = 256, 4096, 16
# Half of a sample's points are neighbours, among this many times as many as it has.
_DENSER = 10
# A row is implied by others if they leave less than this share of it.
_IMPLIED = 1e-5


def block_means(values: Array, blocks: Array) -> Array:
    """For each row, the mean over its block."""
    return np.bincount(blocks, values)[blocks] / np.bincount(blocks)[blocks]


def block_sizes(kernel: Kernel, X: Functionals) -> Array:
    """For each row, its block's mean Lᵢ Lᵢ′ k over the mean k(x, x) there. That is 1 for plain values."""
    order, counts = np.argsort(X.blocks, kind="stable"), np.bincount(X.blocks)
    most = np.clip(_MEASURED_IN_ALL // len(counts), _LEAST_MEASURED, _MEASURED_ROWS)
    by_block = (order[start:stop] for start, stop in pairwise([0, *np.cumsum(counts)]))
    rng = np.random.default_rng(0)
    some = X[np.sort(np.concatenate([rng.permutation(rows)[:most] for rows in by_block]))]
    sums = np.bincount(some.blocks, kernel.diagonal(some), len(counts))
    plain = np.bincount(some.blocks, kernel.diagonal(X.points[some.sites]), len(counts))
    return np.divide(sums, plain, out=np.ones(len(counts)), where=(sums > 0) & (plain > 0))[X.blocks]


def without_implied_rows(sample: Dataset, kernel: Kernel) -> Dataset:
    """The sample without rows that others at the same point determine, targets included.

    The forces on a molecule add up to zero. The likelihood would take that for a sign of noise-free data,
    though it holds for any kernel. Under `kernel`, different points must be unrelated.
    """
    X: Functionals = sample.X[:]
    if X.directions.shape[0] <= X.shape[1]:
        return sample
    K = kernel(X)
    roots = np.sqrt(K.diagonal()).clip(np.finfo(float).tiny)[:, None]
    factor, pivots, rank, _ = linalg.lapack.dpstrf(K / roots / roots.T, _IMPLIED**2, lower=True)
    Y = (sample.targets() / roots)[pivots - 1]
    implied = factor[rank:, :rank] @ linalg.solve_triangular(factor[:rank, :rank], Y[:rank], lower=True)
    is_consistent = np.linalg.norm(Y[rank:] - implied) < 100 * _IMPLIED * np.linalg.norm(Y)
    return sample.take(np.sort(pivots[:rank] - 1)) if is_consistent else sample


def sample_rows(data: Dataset, most_rows: int, most_points: int, seed: int) -> Array:
    """The numbers of some rows. Those at one point stay together, and a small block gets more than its share.

    Points drawn from anywhere show the long lengths. Neighbours show the short ones, and the noise.
    """
    X: Functionals = data.X[:]
    rng, sites, counts = np.random.default_rng(seed), X.sites, np.bincount(X.blocks)
    most_rows = min(
        most_rows, len(X) if len(X.points) <= most_points else max(8, most_points * len(X) // len(X.points))
    )
    if most_rows >= len(X):
        return np.arange(len(X))
    drawn, places = rng.permutation(np.unique(sites)), np.empty(len(X.points))
    places[drawn] = np.arange(len(drawn))
    pool = drawn[: 1 + _DENSER * len(drawn) * most_rows // len(X)]
    spreads = feature_scales(points := X.points[pool])
    distances = np.linalg.norm((points - points[0]) / np.where(spreads > 0, spreads, 1.0), axis=1)
    places[pool] = np.minimum(places[pool], np.argsort(np.argsort(distances)) + 0.5)
    order = np.lexsort((rng.random(len(X)), places[sites], X.blocks))
    ranks = np.arange(len(X)) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.sort(
        order[np.argsort((ranks + 0.5) / np.sqrt(counts[X.blocks[order]]), kind="stable")[:most_rows]]
    )
