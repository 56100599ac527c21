"""The compiled loops of a sparse inverse Cholesky factor."""

import numpy as np

from wellposed.data.rows import Array
from wellposed.engines.cpu.compiling import specialized
from wellposed.engines.cpu.threads import Threads
from wellposed.engines.neighborhoods import SparseFactor

_FAST = frozenset({"contract", "reassoc"})


class HostFactor(SparseFactor):
    def __init__(self, neighbors: Array, weights: Array, variances: Array, threads: Threads) -> None:
        self.neighbors, self.weights, self.variances, self._threads = neighbors, weights, variances, threads

    def precision(self, V: Array) -> Array:
        multiply, columns = specialized(_precision, "factor", fastmath=_FAST), np.array(V.T, float, order="C")
        # Two parts of the rows, whatever the threads, so that the sums never depend on their number.
        parts, middle = np.zeros((2, *columns.shape)), len(V) // 2

        def task(number: int) -> None:
            column, part = divmod(number, 2)
            rows = (middle, len(V)) if part else (0, middle)
            multiply(
                self.neighbors, self.weights, self.variances, *rows, columns[column], parts[part, column]
            )

        self._threads.run(task, range(2 * len(columns)))
        return (parts[0] + parts[1]).T

    def covariance(self, V: Array) -> Array:
        return self._substitute(V, self.variances)

    def propagate(self, E: Array) -> Array:
        return self._substitute(E, self.variances[:0])

    def _substitute(self, V: Array, variances: Array) -> Array:
        solve, columns = specialized(_substitute, "factor", fastmath=_FAST), np.array(V.T, float, order="C")
        tasks = self._threads.split(len(columns), 1 + 2**22 // self.weights.size)
        self._threads.run(lambda some: solve(self.neighbors, self.weights, variances, columns[some]), tasks)
        return columns.T

    def conditioned(self, noise: Array) -> "HostFactor":
        weights, variances = np.zeros(self.weights.shape), 1 / noise
        places = np.full(len(noise), -1, np.int16)
        eliminate = specialized(_eliminate, "factor", fastmath=_FAST)
        eliminate(self.neighbors, self.weights, self.variances, noise, weights, variances, places)
        return HostFactor(self.neighbors, weights, variances, self._threads)


def _precision(
    neighbors: Array, weights: Array, variances: Array, first: int, last: int, v: Array, out: Array
) -> None:
    for i in range(first, last):
        innovation = v[i]
        for a in range(neighbors.shape[1]):
            innovation -= weights[i, a] * v[np.uint32(neighbors[i, a])]
        innovation /= variances[i]
        out[i] += innovation
        for a in range(neighbors.shape[1]):
            out[np.uint32(neighbors[i, a])] -= weights[i, a] * innovation


def _substitute(neighbors: Array, weights: Array, variances: Array, columns: Array) -> None:
    """Multiply by (I − B)⁻¹, and before that by D (I − B)⁻ᵀ if there are any variances."""
    for column in range(len(columns)):
        v = columns[column]
        for i in range(len(variances) - 1, -1, -1):
            value = v[i]
            for a in range(neighbors.shape[1]):
                v[np.uint32(neighbors[i, a])] += weights[i, a] * value
            v[i] = value * variances[i]
        for i in range(len(v)):
            value = v[i]
            for a in range(neighbors.shape[1]):
                value += weights[i, a] * v[np.uint32(neighbors[i, a])]
            v[i] = value


def _eliminate(
    neighbors: Array, weights: Array, variances: Array, noise: Array, M: Array, diagonal: Array, places: Array
) -> None:
    """Incomplete Cholesky, from the last row to the first.

    `M` and `diagonal` gather the precision that the observations add, and end as the new weights and
    variances. The prior's own precision, which may be far larger, is never added and then taken away.
    """
    count = neighbors.shape[1]
    for i in range(len(neighbors) - 1, -1, -1):
        b, m, d, own = weights[i], M[i], variances[i], max(diagonal[i], 1 / noise[i])
        gain, present = 1 / (1 + d * own), min(i, count)
        for a in range(present):
            places[neighbors[i, a]] = a
        for a in range(present):
            j, with_b, with_m = neighbors[i, a], gain * (own * b[a] + m[a]), gain * (b[a] - d * m[a])
            diagonal[j] += with_b * b[a] + with_m * m[a]
            for c in range(min(j, count)):
                place = places[np.uint32(neighbors[j, c])]
                at = np.uint32(max(place, 0))
                M[j, c] += (place >= 0) * (with_b * b[at] + with_m * m[at])
        for a in range(present):
            places[neighbors[i, a]], m[a] = -1, gain * (b[a] - d * m[a])
        diagonal[i] = gain * d
