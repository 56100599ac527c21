"""Pairwise statistics in float64 NumPy: the path for small problems, which compiles nothing."""

from collections.abc import Callable
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from wellposed.data.rows import Array, Points, densify, slices
from wellposed.kernels.formulas import Formula

Statistic = Literal["sqeuclidean", "cityblock", "dot"]

# ‖x‖² + ‖z‖² − 2 x·z is recomputed from differences where it cancels to less than this share.
CANCELLATION = 1e-3
# Coordinates are cut here, so that squares stay finite. Nothing so far away is near a centre.
_FARTHEST = 1e150
_CACHED_ENTRIES = 2**15
_FEW_FEATURES = 64


class Anchors:
    """Fixed points, embedded once, to measure other points against."""

    def __init__(
        self, Z: Points, embed: Callable[[Points], Points], statistic: Statistic, affine: bool
    ) -> None:
        self.statistic = statistic
        self._embed = embed
        self._given_sparse, self.n_features = sparse.issparse(Z), Z.shape[1]
        # Distances ignore a shift, and keep their digits when it is removed before anything is scaled.
        # The median is not dragged away by an outlier.
        shifts = affine and statistic != "dot" and not self._given_sparse
        self.origin = rough_median(Z) if shifts else None
        self.points = self.embed(Z)
        self.norms = self_statistic(self.points, statistic)

    @property
    def suit_float32(self) -> bool:
        """Whether float32 can place points near these well within a length scale."""
        return bool(self.norms.max() < (1e3 if self.statistic == "cityblock" else 1e6))

    def embed(self, X: Points) -> Points:
        """X in the anchors' coordinates, and sparse if they are."""
        X = sparse.csr_array(X) if self._given_sparse else densify(X)
        if self.origin is None:
            return self._embed(X)
        with np.errstate(over="ignore"):
            points = self._embed(X - self.origin)
        return points.clip(-_FARTHEST, _FARTHEST, out=points) if X.dtype.itemsize > 4 else points

    def evaluate(self, formula: Formula, X: Points) -> Array:
        values = self.measure(self.embed(X))
        for rows in slices(len(values), 1 + _CACHED_ENTRIES // values.shape[1]):
            values[rows] = formula(values[rows], np)
        return values

    def measure(self, points: Points) -> Array:
        """The statistic of each embedded point with each anchor."""
        if self.statistic == "cityblock":
            return self._cityblock(points)
        if self.statistic == "dot":
            return self._products(points)
        norms = self_statistic(points, self.statistic)[:, None]
        squares = self._expanded(points, norms)
        for rows in slices(len(norms), 1 + _CACHED_ENTRIES // len(self.norms)):
            # Close points have about the same norm, so the row's alone sets the scale.
            cancelled = np.flatnonzero(squares[rows] < CANCELLATION * norms[rows])
            self._mend(squares[rows], points[rows], cancelled)
        return squares

    def _expanded(self, points: Points, norms: Array) -> Array:
        """‖x‖² + ‖z‖² − 2 x·z."""
        if not sparse.issparse(points) and points.shape[1] < _FEW_FEATURES:
            return np.concatenate([points, norms, np.ones_like(norms)], axis=1) @ self._extended
        squares = self._products(points)
        squares *= -2
        squares += self.norms
        squares += norms
        return squares

    def _mend(self, squares: Array, points: Points, cancelled: Array) -> None:
        if not sparse.issparse(points) and 8 * len(cancelled) > squares.size:
            cdist(points, self.points, "sqeuclidean", out=squares)
            return
        width = 1 + self.points.size // len(self.norms)
        for part in slices(len(cancelled), 1 + 2**20 // width):
            i, j = np.divmod(cancelled[part], len(self.norms))
            squares[i, j] = self_statistic(points[i] - self.points[j], "sqeuclidean")

    def _products(self, points: Points) -> Array:
        if sparse.issparse(points):
            return (self.used_features.select(points) @ self.postings).toarray()
        return points @ self.points.T

    def _cityblock(self, points: Points) -> Array:
        if not sparse.issparse(points):
            return cdist(points, self.points, "cityblock")
        # Only features that both points have make the distance differ from the sum of their norms.
        distances = np.add.outer(self_statistic(points, "cityblock"), self.norms)
        shared = self.used_features.select(points)
        for i, row in enumerate(distances):
            entries = slice(shared.indptr[i], shared.indptr[i + 1])
            z = self.postings[shared.indices[entries]]
            x = np.repeat(shared.data[entries], np.diff(z.indptr))
            row += np.bincount(z.indices, abs(x - z.data) - abs(x) - abs(z.data), len(row))
        return distances.clip(0, out=distances)

    @cached_property
    def _extended(self) -> Array:
        """A column (−2z, 1, ‖z‖²) for each anchor, so that one product gives whole distances."""
        columns = np.ones((self.points.shape[1] + 2, len(self.norms)))
        np.multiply(self.points.T, -2, out=columns[:-2])
        columns[-1] = self.norms
        return columns

    @cached_property
    def used_features(self) -> "Columns":
        return Columns(self.points)

    @cached_property
    def postings(self) -> sparse.csr_array:
        """For each feature that the sparse anchors use, the anchors that have it."""
        return self.used_features.select(self.points).T.tocsr()


class Columns:
    """The columns that a sparse matrix uses, numbered from zero."""

    def __init__(self, Z: sparse.csr_array) -> None:
        ordered = np.sort(Z.indices)
        self.indices = ordered[np.diff(ordered, prepend=-1) > 0]
        # A table is ten times faster than a search, but only worth its size for many entries.
        self._table = None
        if Z.shape[1] <= 64 * Z.nnz:
            self._table = np.full(Z.shape[1], -1, np.int32)
            self._table[self.indices] = np.arange(len(self.indices))

    def places(self, X: sparse.csr_array) -> Array:
        """The number of each entry's column, or −1 if it is not one of these."""
        if self._table is not None:
            return self._table.take(X.indices)
        places = np.searchsorted(self.indices, X.indices)
        return np.where(np.append(self.indices, -1)[places] == X.indices, places, -1)

    def select(self, X: sparse.csr_array) -> sparse.csr_array:
        places = self.places(X)
        found = np.flatnonzero(places >= 0)
        starts = np.searchsorted(found, X.indptr)
        return sparse.csr_array((X.data[found], places[found], starts), (X.shape[0], len(self.indices)))


def rough_median(points: Array) -> Array:
    """Of each feature, from a few rows."""
    few = np.sort(points[:: 1 + len(points) // 64], axis=0)
    return few[len(few) // 2].astype(float)


def self_statistic(points: Points, statistic: Statistic) -> Array:
    """Each row's L1 norm for the cityblock statistic, and otherwise its squared norm."""
    if sparse.issparse(points):
        terms = abs(points.data) if statistic == "cityblock" else points.data**2
        return sparse.csr_array((terms, points.indices, points.indptr), points.shape).sum(axis=1)
    return abs(points).sum(axis=1) if statistic == "cityblock" else np.einsum("ij,ij->i", points, points)
