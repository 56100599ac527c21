"""Derivatives of a ridge fit in its rows, targets and kernel, by implicit differentiation.

Each is a sum of gradients of bilinear forms tr(Aᵀ K B), so K is never needed whole.
"""

import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, slices
from wellposed.engines.base import Engine
from wellposed.kernels import Constant, Kernel
from wellposed.problems.features import FeatureMap
from wellposed.problems.gradients import Slope

_BLOCK_ENTRIES = 2**20


class Gradients(NamedTuple):
    rows: Array
    centers: Array
    leaves: list[Array]  # For each of the kernel's leaves, in the logarithm of its lengths or its amplitude.


def form_gradients(kernel: Kernel, X: Array, Z: Array, A: Array, B: Array, engine: Engine) -> Gradients:
    """Of Σᵢⱼ (Aᵢ · Bⱼ) k(xᵢ, zⱼ)."""
    kernel = kernel.map_leaves(copy.copy)  # One object may have served in several places.
    gradients, number = Gradients(np.zeros(X.shape), np.zeros(Z.shape), []), 0
    leaf: Any
    for leaf in kernel.leaves:
        if isinstance(leaf, Constant):  # The kernel is linear in it.
            more, now = (
                np.sum(A * engine.matrix(k, X, Z).product(B)) for k in (_doubled(kernel, leaf), kernel)
            )
            gradients.leaves.append(np.array(more - now))
            continue
        slope, anchors, number = Slope(kernel, number), leaf.anchor(Z), number + 1
        x, z = anchors.embed(X), anchors.points
        by_x, by_z = np.empty(x.shape), np.zeros(z.shape)
        for rows in slices(len(X), 64 + _BLOCK_ENTRIES // len(Z)):
            W = engine.matrix(slope, X[rows], Z).dense() * (A[rows] @ B.T)
            by_x[rows], part = _statistic_gradients(leaf.statistic, W, x[rows], z)
            by_z += part
        scaled, by_length = leaf.replace(linear_map=None).anchor(Z), 0.0
        for points, by_point, total in ((X, by_x, gradients.rows), (Z, by_z, gradients.centers)):
            own = leaf.select_columns(points)
            total[:, leaf.column_index] += leaf.pull_back(own, by_point[:, None])[:, 0]
            by_scaled = by_point if leaf.linear_map is None else by_point @ np.transpose(leaf.linear_map)
            by_length -= (by_scaled * scaled.embed(points)).reshape(-1, own.shape[1]).sum(axis=0)
        gradients.leaves.append(np.asarray(by_length if np.ndim(leaf.length_scale) else np.sum(by_length)))
    return gradients


def _doubled(kernel: Kernel, constant: Constant) -> Kernel:
    return kernel.map_leaves(lambda leaf: Constant(2 * leaf.amplitude) if leaf is constant else leaf)


def _statistic_gradients(statistic: str, W: Array, x: Array, z: Array) -> tuple[Array, Array]:
    """Of Σᵢⱼ Wᵢⱼ statistic(xᵢ, zⱼ), in x and in z."""
    if statistic == "dot":
        return W @ z, W.T @ x
    if statistic == "sqeuclidean":
        return 2 * (W.sum(axis=1)[:, None] * x - W @ z), 2 * (W.sum(axis=0)[:, None] * z - W.T @ x)
    by_x, by_z = np.empty(x.shape), np.empty(z.shape)
    for column in range(x.shape[1]):
        signed = W * np.sign(x[:, column, None] - z[:, column])
        by_x[:, column], by_z[:, column] = signed.sum(axis=1), -signed.sum(axis=0)
    return by_x, by_z


@dataclass(eq=False, repr=False)
class RidgeFit:
    """The `coefficients` c of a fit without an intercept. It keeps one factor of the size of k(Z, Z).

    With every row as a centre, Z is None and (K + λ n I) c = Y. Otherwise (Kᵀ K / n + λ K_ZZ) c = Kᵀ Y / n.
    """

    kernel: Kernel
    X: Array
    Y: Array
    Z: Array | None
    penalty: float
    engine: Engine

    def __post_init__(self) -> None:
        n = len(self.X)
        if self.Z is None:
            self._inverse = self.engine.gram(self.kernel, self.X, np.ones(n))[0].inverse(n * self.penalty)
            self.coefficients = self._inverse(self.Y)
            return
        self._features = FeatureMap(self.kernel, self.Z, self.engine)
        matrix, _, cross = self._features.moments(Dataset(self.X, self.Y), np.float64, centered=False)
        self._inverse = matrix.inverse(self.penalty)
        self.coefficients = self._features.coefficients(self._inverse(cross))

    def pull_back(self, G: Array) -> tuple[Gradients, Array, float]:
        """From a gradient G in the coefficients to those in the points and the kernel, in Y, and in log λ."""
        kernel, X, Z, c, engine, n = self.kernel, self.X, self.Z, self.coefficients, self.engine, len(self.X)
        if Z is None:
            v = self._inverse(G)
            return form_gradients(kernel, X, X, -v, c, engine), v, -n * self.penalty * float(np.vdot(v, c))
        basis = self._features.basis
        v = self._features.coefficients(self._inverse(basis.whiten(G[basis.kept])))
        fitted, by_targets = np.hsplit(engine.matrix(kernel, X, Z).product(np.hstack([c, v / n])), 2)
        misfit = form_gradients(
            kernel, X, Z, np.hstack([(self.Y - fitted) / n, -by_targets]), np.hstack([v, c]), engine
        )
        norm = form_gradients(kernel, Z, Z, -self.penalty * v, c, engine)
        leaves = [first + second for first, second in zip(misfit.leaves, norm.leaves, strict=True)]
        by_penalty = -self.penalty * float(np.vdot(v, engine.matrix(kernel, Z, Z).product(c)))
        return (
            Gradients(misfit.rows, misfit.centers + norm.rows + norm.centers, leaves),
            by_targets,
            by_penalty,
        )
