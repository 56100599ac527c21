"""The covariance of the features φ(x) = L⁻¹ k(Z, x), where L is the Cholesky factor of K_MM."""

from collections.abc import Callable

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, slices
from wellposed.engines.cpu import lapack, triangles
from wellposed.engines.cpu.matrix import HostMatrix
from wellposed.engines.cpu.threads import Threads, add_up

# Rows of features that are held at once, between their computation and their use.
FEATURE_ROWS = 1536
# With up to this many sums, each task makes its own. With more, or with little memory, they share a set.
_FEW_SUMS = 2**19
_CACHED_ENTRIES = 2**18


def late_rounding(L: Array, variances: Array, threads: Threads) -> float:
    """The Frobenius norm of the error in L⁻¹ G L⁻ᵀ, if G has this diagonal and is rounded to float64."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(L), 4))
    errors = triangles.divide(L, np.sqrt(variances)[:, None] * signs, threads)
    return float(np.finfo(float).eps * np.sum(errors**2) / 4)


def whiten_both_sides(L: Array, G: Array, threads: Threads) -> None:
    """G ← L⁻¹ G L⁻ᵀ, in its lower triangle."""
    whole = triangles.mirrored(G, threads)
    for side in (whole, whole.T):
        triangles.divide_in_place(L, side, threads)
    triangles.assign(G, whole, threads)


def add_rows(
    gram: Array,
    scale: float,
    data: Dataset,
    K: HostMatrix,
    origin: Array,
    whiten: Callable[[Array], None],
    *,
    roomy: bool,
) -> Array:
    """With f = whiten(k − origin) for each row, add `scale` times the weighted mean of f fᵀ to `gram`.

    Gives the weighted means of f, and of f times each centred target.
    """
    (n, size), threads, (total_weight, target_mean, _) = K.shape, K.threads, data.moments

    def features(rows: slice) -> tuple[Array, Array]:
        F, U = K.compute_block(rows), np.empty((rows.stop - rows.start, 1 + data.n_outputs), gram.dtype)
        F -= origin
        U[:, 0] = 1
        np.subtract(data.Y[rows], target_mean, out=U[:, 1:], casting="unsafe")
        if data.weights is not None:
            roots = np.sqrt(data.row_weights(rows) / total_weight * n).astype(gram.dtype)[:, None]
            F *= roots
            U *= roots
        whiten(F.T)
        return F.T, U

    def own_sums(rows: slice) -> tuple[Array, Array]:
        F, U = features(rows)
        return F @ F.T, F @ U

    if size * (size + data.n_outputs) <= (_FEW_SUMS if roomy else _FEW_SUMS // 16):
        most = max(FEATURE_ROWS // 2, _CACHED_ENTRIES // (size + data.n_outputs + data.n_features))
        products, sums = add_up(threads.map(own_sums, threads.split(n, most, least=1 + 2**15 // size)))
        triangles.assign(gram, np.tril(gram) + scale / n * products, threads)
        return sums / n

    sums = np.zeros((size, 1 + data.n_outputs), gram.dtype)
    # Shorter tasks for many centres, so that none holds up Ctrl-C.
    most = max(64, min(FEATURE_ROWS // threads.count, 2**36 // size**2))
    tasks = threads.split(n, most, least=1 + 2**15 // size)
    for group in slices(len(tasks), threads.count):
        parts = list(threads.map(features, tasks[group]))
        triangles.add_gram(gram, [F for F, _ in parts], scale / n, threads)
        _add_products(sums, parts, threads)
        del parts
    return sums.astype(float, copy=False) / n


def _add_products(sums: Array, parts: list[tuple[Array, Array]], threads: Threads) -> None:
    def add(band: slice) -> None:
        for F, U in parts:
            lapack.gemm(sums[band], F[band], U, 1.0)

    threads.run(add, threads.split(len(sums), 4096))


def add_centers(gram: Array, scale: float, L: Array, threads: Threads, *, centered: bool) -> None:
    """Add `scale` times the covariance of φ over the centres, whose features are L's rows."""
    size, tiles = len(L), slices(len(L), 256)
    # The first features may be nearly constant. Their mean comes out before anything is rounded.
    origin, total = np.tril(L[:, tiles[0]]).mean(axis=0) * centered, np.zeros(size)

    def features(tile: slice) -> Array:
        F = L[tile, : tile.stop].astype(gram.dtype)
        F[:, tile] = np.tril(F[:, tile])
        F[:, tiles[0]] = np.tril(L[tile, tiles[0]], tile.start) - origin
        return F.T

    for group in slices(len(tiles), FEATURE_ROWS // 256):
        parts = list(threads.map(features, tiles[group]))
        triangles.add_gram(gram, parts, scale / size, threads)
        for F in parts:
            total[: len(F)] += F.sum(axis=1, dtype=float)
    if centered:
        triangles.add_gram(gram, [(total[:, None] / size).astype(gram.dtype)], -scale, threads)
