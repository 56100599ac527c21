"""Pairwise statistics in float64 NumPy: the path for small problems, which compiles nothing."""

from functools import cached_property
from typing import Literal, Protocol

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist, pdist, squareform

from wellposed.data.rows import Array, Points, as_points, densify, slices

# Σ (xⱼ − zⱼ)², Σ |xⱼ − zⱼ|, Σ xⱼ zⱼ and Σ wⱼ [xⱼ ≠ zⱼ]. For the last, a point is its levels and then the wⱼ.
Statistic = Literal["sqeuclidean", "cityblock", "dot", "mismatch"]
DISTANCES = ("sqeuclidean", "cityblock")  # These ignore a shift of both points.

# ‖x‖² + ‖z‖² − 2 x·z is recomputed from differences where it cancels to less than this share.
CANCELLATION = 1e-3
# Coordinates are cut here, so that squares stay finite. Nothing so far away is near a centre.
FARTHEST = 1e150
# Temporaries of this size stay in the cache.
CACHED_ENTRIES = 2**15
_FEW_FEATURES = 64


class Term(Protocol):
    """What the engines ask of a `FormulaKernel`, which describes each member."""

    @property
    def statistic(self) -> Statistic: ...

    @property
    def scaling(self) -> Array | None: ...

    @property
    def column_index(self) -> Array | slice: ...

    @property
    def has_cusp(self) -> bool: ...

    def select_columns(self, X: Points) -> Points: ...

    def embed(self, X: Points) -> Points: ...


class Anchors:
    """Fixed points, embedded once for one term, to measure other points against."""

    def __init__(self, term: Term, Z: Points) -> None:
        self.term, self.statistic = term, term.statistic
        self._given_sparse, Z = sparse.issparse(Z), term.select_columns(Z)
        # Distances ignore a shift, and keep their digits when it is removed: before a linear embedding,
        # and after any other. The median is not dragged away by an outlier.
        self.is_distance, self.scaling = self.statistic in DISTANCES, term.scaling
        linear = self.is_distance and not self._given_sparse and self.scaling is not None
        self.origin = rough_median(Z) if linear else None
        points = self._embed(Z)
        shifts = self.is_distance and not linear and not sparse.issparse(points)
        self._embedded_origin = rough_median(points) if shifts else None
        self._levels = []
        if self.statistic == "mismatch":
            self._levels = [np.unique(column) for column in np.hsplit(points, 2)[0].T]
        self.points = self._place(points)
        self.norms = self_statistic(self.points, self.statistic)

    @property
    def suit_float32(self) -> bool:
        """Whether float32 can place points near these well within a length scale."""
        return bool(self._levels or self.norms.max() < (1e3 if self.statistic == "cityblock" else 1e6))

    def embed(self, X: Points) -> Points:
        """X in the anchors' coordinates, and sparse if they are."""
        X = self.term.select_columns(X)
        return self._place(self._embed(sparse.csr_array(X) if self._given_sparse else densify(X)))

    def _embed(self, X: Points) -> Points:
        if self.scaling is None:
            return as_points(self.term.embed(X)).astype(float, copy=False)
        if self.origin is None:
            return self.term.embed(X)
        with np.errstate(over="ignore"):
            points = (np.matmul if self.scaling.ndim == 2 else np.multiply)(X - self.origin, self.scaling)
        return points.clip(-FARTHEST, FARTHEST, out=points) if X.dtype.itemsize > 4 else points

    def _place(self, points: Points) -> Points:
        """Shift embedded points, or number their levels, so that float32 can tell them apart."""
        for column, levels in enumerate(self._levels):
            places = np.searchsorted(levels[:-1], points[:, column])
            points[:, column] = np.where(levels[places] == points[:, column], places, -1)
        return points if self._embedded_origin is None else points - self._embedded_origin

    def measure(self, points: Points) -> Array:
        """The statistic of each embedded point with each anchor."""
        if self.statistic == "mismatch":
            (levels, _), (own_levels, weights) = np.hsplit(points, 2), np.hsplit(self.points, 2)
            return cdist(levels, own_levels, "hamming", w=weights[0]) * weights[0].sum()
        if self.statistic == "cityblock":
            return self._cityblock(points)
        if self.statistic == "dot":
            return self._products(points)
        norms = self_statistic(points, self.statistic)[:, None]
        squares = self._expanded(points, norms)
        for rows in slices(len(norms), 1 + CACHED_ENTRIES // len(self.norms)):
            # Close points have about the same norm, so the row's alone sets the scale.
            (cancelled,) = (squares[rows] < CANCELLATION * norms[rows]).ravel().nonzero()
            if len(cancelled):
                self._mend(squares[rows], points[rows], cancelled)
        return squares

    def measure_own(self) -> Array:
        """The statistic of each pair of anchors."""
        if self.statistic == "cityblock" and not sparse.issparse(self.points):
            return squareform(pdist(self.points, "cityblock"))
        return self.measure(self.points)

    def _expanded(self, points: Points, norms: Array) -> Array:
        """‖x‖² + ‖z‖² − 2 x·z."""
        if isinstance(points, np.ndarray) and points.shape[1] < _FEW_FEATURES:
            return np.concatenate([points, norms, np.ones(norms.shape)], axis=1) @ self._extended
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
