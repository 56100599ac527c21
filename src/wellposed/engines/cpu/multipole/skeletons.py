"""For boxes of one width, a few nodes whose charges can stand for any charges inside, seen from afar.

With nodes N in the box and check points F far from it, k(x, z) ≈ k(x, N) k(F, N)⁻¹ k(F, z) for any far x and
any z inside. "Far" is at least one width from the box. N and F are the pivots of Gaussian elimination on
random samples of both regions (cross approximation), which goes on until a fresh sample needs no more.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, solve_triangular

from wellposed.data.rows import Array
from wellposed.engines.cpu.multipole.accuracy import Accuracy
from wellposed.engines.cpu.multipole.stationary import Stationary

# Offsets are multiples of this share of the width, so that adding them to a box's corner does not round.
GRID = 2.0**-11
# The points in a sample, by dimension.
_SAMPLE = {1: 128, 2: 256, 3: 512}
# The rounding error of the approximation is about this, times the square root of the number of nodes.
_ROUNDING = 3e-16
# A sample gives pivots until they have fallen by this factor. Smaller ones could be poor choices.
_FALL = 1e-3
# A box gains by up to this many nodes for each of its points, since BLAS multiplies between nodes.
NODES_PER_POINT = 4
# By dimension: a box with fewer points than this is never divided, which would leave the tiles ragged,
_LEAST_LEAF = {1: 64, 2: 128, 3: 256}
# nor is one with fewer than this for each node.
_LEAF_POINTS_PER_NODE = 1.7
_MOST_NODES = 2560


class Skeleton(NamedTuple):
    nodes: Array  # rank × dimension, from the box's lowest corner
    checks: Array  # The same for the check points.
    factors: Array  # L and U of k(F, N). It is ill-conditioned: solving is accurate, and an inverse is not.

    @property
    def rank(self) -> int:
        return len(self.nodes)

    def charges_on_nodes(self, at_checks: Array) -> Array:
        """k(F, N)⁻¹ times each row."""
        return self._solve(self._solve(at_checks.T, lower=True), lower=False).T

    def charges_on_checks(self, at_nodes: Array) -> Array:
        """k(F, N)⁻ᵀ times each row."""
        return self._solve(self._solve(at_nodes.T, lower=False, trans=1), lower=True, trans=1).T

    def _solve(self, B: Array, lower: bool, trans: int = 0) -> Array:
        if not self.rank:
            return B
        return solve_triangular(self.factors, B, trans, lower, unit_diagonal=lower, check_finite=False)


class Skeletons:
    """Those of one tree, each found as the tree reaches its width."""

    def __init__(self, kernel: Stationary, accuracy: Accuracy, n: int, diameter: float, memory: int) -> None:
        self._kernel, self._accuracy, self._n = kernel, accuracy, n
        self._diameter, self._spare_bytes = diameter, memory
        self.reach = kernel.reach(accuracy.among(n))
        self.by_width: dict[float, Skeleton] = {}

    def leaf_size(self, width: float, counts: Array) -> float:
        """The most points that a box keeps undivided, given the counts of all boxes of its width."""
        d, fullest = self._kernel.dimension, int(counts.max())
        most_nodes = min(NODES_PER_POINT * fullest, _MOST_NODES, math.isqrt(max(0, self._spare_bytes) // 24))
        if width >= min(self.reach, self._diameter) or fullest < _LEAST_LEAF[d] // 8:
            return _LEAST_LEAF[d]

        def tolerance(distances: Array) -> Array:
            """Few of a row's entries are near, so that those may be less accurate."""
            return self._accuracy.among(np.minimum(self._n, fullest * (4 * distances.clip(max=1e9)) ** d))

        # This covers every point that is in reach, and the check points of every larger box.
        farthest = min(self.reach + width, 2 * self._diameter - width / 2)
        if (skeleton := _find_skeleton(self._kernel, width, farthest, tolerance, most_nodes)) is None:
            return _LEAST_LEAF[d]
        self.by_width[width] = skeleton
        self._spare_bytes -= skeleton.factors.nbytes
        return max(_LEAST_LEAF[d], _LEAF_POINTS_PER_NODE * skeleton.rank)


def _find_skeleton(
    kernel: Stationary, width: float, farthest: float, tolerance: Callable[[Array], Array], most_nodes: int
) -> Skeleton | None:
    """A skeleton that holds up to `farthest` from the box's centre, or None if it needs too many nodes.

    `tolerance` gives the relative error that is allowed at some distances from the centre, in widths.
    """
    rng, none = np.random.default_rng(0), np.empty((0, kernel.dimension))
    skeleton = Skeleton(none, none, np.empty((0, 0)))
    while skeleton.rank <= most_nodes:
        far, inside = (width * each for each in _sample(rng, kernel.dimension, farthest / width))
        values = kernel(far, inside)
        L = skeleton._solve(kernel(skeleton.nodes, far), lower=False, trans=1).T
        U = skeleton._solve(kernel(skeleton.checks, inside), lower=True)
        relative = tolerance(abs(far / width - 0.5).max(axis=1)).clip(_ROUNDING * np.sqrt(skeleton.rank))
        allowed = relative * max(kernel.size, abs(values).max())
        errors = np.asfortranarray((values - L @ U) / allowed[:, None])
        if skeleton.rank and np.mean(errors**2) <= 1:
            return skeleton
        rows, columns, lower, upper = _eliminate(errors)
        if not rows:
            return None
        corner = allowed[rows, None] * (lower / allowed[rows] + upper)
        skeleton = Skeleton(
            np.vstack([skeleton.nodes, inside[columns]]),
            np.vstack([skeleton.checks, far[rows]]),
            np.block([[skeleton.factors, U[:, columns]], [L[rows], corner]]),
        )
    return None


def _sample(rng: np.random.Generator, dimension: int, farthest: float) -> tuple[Array, Array]:
    """Points far from the unit box, and in it. Both crowd at their boundaries, where errors are largest."""
    count = _SAMPLE[dimension]
    inside = np.clip(1.1 * np.cos(np.pi * rng.random((count, dimension))), -1, 1) / 2
    directions = rng.uniform(-1, 1, (count, dimension)) * rng.uniform(0.4, 1, (count, 1))
    directions[np.arange(count), rng.integers(dimension, size=count)] = rng.choice([-1, 1], count)
    far = directions * 1.5 * (farthest / 1.5) ** (rng.uniform(-0.2, 1.05, (count, 1)).clip(0, 1) ** 2)
    return np.round((far + 0.5) / GRID) * GRID, np.round((inside + 0.5) / GRID) * GRID


def _eliminate(errors: Array) -> tuple[list[int], list[int], Array, Array]:
    """Complete pivoting, in place: the pivots' rows and columns, and the LU factors where those cross."""
    rows: list[int] = []
    columns: list[int] = []
    L, U = np.zeros((2, len(errors) // 4, len(errors)))
    largest = abs(errors).max()
    least = min(largest, max(_FALL * largest, 4))
    for step in range(len(L)):
        j, i = divmod(blas.idamax(errors.T.ravel()), len(errors))
        if abs(errors[i, j]) < least or not errors[i, j]:
            break
        L[step], U[step] = errors[:, j] / errors[i, j], errors[i]
        blas.dger(-1.0, L[step], U[step], a=errors, overwrite_a=True)
        rows.append(i)
        columns.append(j)
    return rows, columns, np.tril(L[: len(rows), rows].T, -1), np.triu(U[: len(rows), columns])
