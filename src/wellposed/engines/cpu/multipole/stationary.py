"""A kernel as a function of x − z, in at most three coordinates whose unit is about its shortest length."""

from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from wellposed.data.rows import Array, Points, densify
from wellposed.kernels.forms import Form
from wellposed.kernels.pairwise import FARTHEST, rough_median

# A term that is this much longer in one direction than in another, beside the other terms, makes ridges
# in k so thin that the samples of `skeletons.py` could miss them.
_MOST_ELONGATION = 30
_DISTANCES = np.geomspace(2**-4, FARTHEST, 4096)


class Stationary:
    """Term t's statistic is ‖metrics[t] (u − v)‖², for points u and v from `place`."""

    def __init__(self, form: Form, Z: Array, columns: Array) -> None:
        self.form, self._columns = form, columns
        axes = np.equal.outer(columns, np.arange(Z.shape[1])).astype(float)
        maps = [term.embed(term.select_columns(axes)).T for term in form.terms]
        orthonormal, self._map = np.linalg.qr(np.vstack(maps))
        self._map *= (signs := np.where(np.diag(self._map) < 0, -1.0, 1.0))[:, None]
        self.dimension = len(self._map)
        parts = np.split(orthonormal * signs, np.cumsum([len(each) for each in maps])[:-1])
        padding = np.zeros((self.dimension, self.dimension))
        self.metrics = np.array([np.linalg.qr(np.vstack([part, padding]), "r") for part in parts])
        self._stretches = np.linalg.svd(self.metrics, compute_uv=False)
        # Points keep their digits near the origin. Boxes are cut there, so it is put at the data's corner.
        few = Z[:: 1 + len(Z) // 4096]
        self._origin, self._corner = rough_median(few[:, columns]), np.zeros((self.dimension, 1))
        placed = self.place(few)
        corner, spread = placed.min(axis=1), np.median(abs(placed), axis=1)
        self._corner[:, 0] = np.where(-corner <= 16 * spread, corner - spread / 64, 0.0)

    @classmethod
    def of(cls, form: Form, Z: Points) -> Self | None:
        """None unless every term is a function of a Euclidean distance over the same one to three columns."""
        if sparse.issparse(Z) or any(t.statistic != "sqeuclidean" or t.scaling is None for t in form.terms):
            return None
        columns = np.unique(np.concatenate([np.arange(Z.shape[1])[t.column_index] for t in form.terms]))
        if len(columns) > 3:
            return None
        kernel = cls(form, Z, columns)
        most, least = kernel._stretches[:, 0], kernel._stretches[:, -1]
        return kernel if np.all(most < _MOST_ELONGATION * least) else None

    def place(self, X: Points) -> Array:
        """The coordinates of X's rows: dimension × rows."""
        with np.errstate(over="ignore"):
            shifted = (densify(X[:, self._columns]) - self._origin).clip(-FARTHEST, FARTHEST)
            return (np.einsum("kj,ij->ki", self._map, shifted) - self._corner).clip(-FARTHEST, FARTHEST)

    def __call__(self, A: Array, B: Array) -> Array:
        """The matrix of k(a, b), for placed points in rows."""
        return self.form.value([cdist(A @ metric.T, B @ metric.T, "sqeuclidean") for metric in self.metrics])

    @cached_property
    def _profile(self) -> Array:
        """|k| at each of the distances, with every term in its longest direction."""
        with np.errstate(all="ignore"):
            values = self.form.value([(least * _DISTANCES) ** 2 for least in self._stretches[:, -1]])
        return np.nan_to_num(abs(values) * np.ones(len(_DISTANCES)))

    @property
    def size(self) -> float:
        """The size of k's large values, which tolerances are relative to."""
        return float(self._profile[(_DISTANCES > 0.25) & (_DISTANCES < 4)].max())

    def reach(self, tolerance: float) -> float:
        """The distance beyond which k is negligible. Many such values add up, so each must be far smaller."""
        last = np.flatnonzero(self._profile >= tolerance / 30 * self.size)[-1]
        return float(np.append(_DISTANCES, np.inf)[last + 1])
