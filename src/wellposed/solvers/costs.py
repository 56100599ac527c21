"""The cost model: the time and memory of a direct solve, and of FALKON with each preconditioner.

Its constants are fitted to the cases of `python -m benchmarks.survey choice`.
"""

import bisect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import row_width
from wellposed.engines.base import ENTRY_FLOPS, Engine, Precision
from wellposed.engines.neighborhoods import formula_width, has_neighborhoods, tree_width
from wellposed.problems.exact import ExactProblem
from wellposed.problems.learning import LearningProblem
from wellposed.problems.nystrom import PRECONDITIONER_ALLOWANCE, NystromProblem, shrinkage
from wellposed.solvers.probe import Probe

# Blocks of M × t numbers that an iterative solve holds at once.
_WORKING_VECTORS = 16
# The sparse inverse factors that are compared. Each is within this many bytes in all, or else for each row.
_RANKS, _NEIGHBORS = (0, 64, 256, 512, 1024), (16, 32, 48, 72)
_FACTOR_BYTES, _FACTOR_ROW_BYTES = 2**30, 1300
# A solve of fewer operations than this does not repay a probe.
_FLOPS_WORTH_A_PROBE = 5e10
# Where a factor is expected to gain less than this over landmarks, the kernel is smooth and it often loses.
_CLEAR_GAIN = 1.3


class Sizes(NamedTuple):
    """Of FALKON's preconditioner. With neighbours, it is a sparse inverse factor and `rows` is its rank."""

    rows: int
    neighbors: int = 0


def vector_bytes(n_centers: int, data: Dataset, copies: int = 4) -> int:
    """The memory of a solve's vectors, and of some copies of the centres."""
    return 8 * n_centers * (_WORKING_VECTORS * data.n_outputs + copies * row_width(data.X))


def nystrom_bytes(n_centers: int, data: Dataset, engine: Engine) -> int:
    return engine.basis_bytes(n_centers, np.float32) + vector_bytes(n_centers, data)


def factor_bytes(n_rows: int, sizes: Sizes) -> int:
    """The peak memory of a sparse inverse factor."""
    return n_rows * (24 * sizes.neighbors + 16 * sizes.rows + 128)


def most_centers(needed: Callable[[int], float], limit: float) -> int:
    return bisect.bisect_right(range(1, 2**31), limit, key=needed)


def costs_of(problem: LearningProblem, tol: float) -> "Costs":
    return _NystromCosts(problem, tol) if isinstance(problem, NystromProblem) else _ExactCosts(problem, tol)


def newton_refresh_steps(problem: NystromProblem, rows: int) -> int:
    """The number of Hessian products that repay a new preconditioner from this many rows."""
    data, engine, size = problem.data, problem.engine, problem.features.size
    setup = (2.3 * rows + size / 3) * size**2 * engine.flop_seconds(problem.precision)
    entry = engine.entry_seconds(row_width(data.X), data.n_outputs, np.float32)
    product = min(2, data.n_outputs) * data.n_rows * size * entry
    return int(2 * setup / (product + costs_of(problem, 1.0).triangular_solves(size))) if size > 500 else 0


class Costs(ABC):
    """Estimated seconds."""

    def __init__(self, problem: LearningProblem, tol: float) -> None:
        self.problem, self.data, self.engine = problem, problem.data, problem.engine
        self.n, self.digits = problem.data.n_rows, math.log(2 / min(max(tol, 1e-12), 0.1))

    @abstractmethod
    def direct(self) -> float: ...

    @abstractmethod
    def falkon(self, sizes: Sizes) -> float: ...

    @abstractmethod
    def best_sizes(self, neighbors: int | None = None, rival: float = math.inf) -> Sizes:
        """Those of the fastest preconditioner, with this many neighbours if they are given.

        No time is spent on probing sizes that could not beat a `rival` that takes so many seconds.
        """

    @abstractmethod
    def held_bytes(self, sizes: Sizes) -> int: ...

    @property
    def takes_neighbors(self) -> bool:
        return False

    @cached_property
    def width(self) -> int:
        """The features in each entry of K."""
        return row_width(self.data.X)

    def flops(self, count: float, precision: Precision = np.float64) -> float:
        return count * self.engine.flop_seconds(precision)

    def passes(self, count: float, entries: float, precision: Precision) -> float:
        """The time of some products with K, which is cached after the first if that is faster and fits."""
        computed, cached = (
            entries * self.engine.entry_seconds(d, self.data.n_outputs, precision) for d in (self.width, 0)
        )
        fits = self.engine.holds(2 * entries * np.dtype(precision).itemsize)
        return computed + (count - 1) * (min(computed, cached) if fits and count > 1 else computed)

    def triangular_solves(self, size: int) -> float:
        """The four in one iteration, which memory bounds unless there are many outputs."""
        return self.flops(4 * size**2 * (20 + self.data.n_outputs))


class _NystromCosts(Costs):
    problem: NystromProblem

    def __init__(self, problem: NystromProblem, tol: float) -> None:
        super().__init__(problem, tol)
        pivots = problem.basis.pivots
        self.size = len(pivots)
        # Rows with much leverage slow the iteration, and a sample must be large to meet them. They show in
        # a few late pivots that stand far above the rest, and matter more with a small penalty.
        late = pivots[self.size // 2 :] + problem.typical_penalty * self.size
        ridge = max(problem.typical_penalty * self.n / np.median(pivots[:8]), 1e-7)
        self.tails = math.sqrt(late.mean() / np.median(late)) * ridge**-0.08
        # A penalty too small to tame the centres' weakest directions leaves each rare row an eigenvalue.
        weakest = max(problem.typical_penalty, pivots.min()) / pivots.max()
        self.rare_row_slowdown = 1 + max(0.0, -math.log10(weakest) - 8) ** 2

    def direct(self) -> float:
        probe = np.ones((self.size, 1))
        if self.problem.basis.metric(probe) is not probe:
            return math.inf  # A direct solve needs an exact basis.
        return self._covariance(self.n, np.float64, self.problem.allowance)

    def _covariance(self, rows: int, precision: Precision, allowance: float) -> float:
        flops = self.problem.basis.covariance_flops(rows, precision, allowance * self.problem.penalty.min())
        return self.flops(flops, precision) + self.passes(0.8, rows * self.size, precision)

    def best_sizes(self, neighbors: int | None = None, rival: float = math.inf) -> Sizes:
        # Short of all the rows, those left out cost more iterations than they save in time.
        sizes = np.geomspace(self.size / 2, max(self.size, self.n) / 2, 24).astype(int)
        return min(map(Sizes, [0, *np.unique(sizes[sizes <= self.n / 2]).tolist(), self.n]), key=self.falkon)

    def falkon(self, sizes: Sizes) -> float:
        rows, size, precision = sizes.rows, self.size, self.problem.precision
        per_digit = (0.5 + 2.6 * self.tails * shrinkage(size, rows, self.n)) * self.rare_row_slowdown
        iterations = self.digits * per_digit if rows < self.n else 1
        if rows == 0:  # Centres that were given or selected may be nothing like the rows.
            iterations *= 1.5
        setup = self._covariance(rows, precision, PRECONDITIONER_ALLOWANCE)
        setup += self.flops(size**3 / 2 * (rows > 0))  # Converting or inverting the factor.
        return (
            setup
            + self.passes(iterations + 1.5, self.n * size, precision)
            + iterations * self.triangular_solves(size)
        )

    def held_bytes(self, sizes: Sizes) -> int:
        return nystrom_bytes(self.size, self.data, self.engine)


class _ExactCosts(Costs):
    problem: ExactProblem
    _probe: Probe | None = None  # Made by `best_sizes`, if the solve is long enough.

    def direct(self) -> float:
        if not self.engine.holds(2 * vector_bytes(self.n, self.data) + 16 * self.n**2):
            return math.inf
        flops = self.n**3 / 3 + 2 * self.n**2 * self.data.n_outputs
        return self.flops(1.2 * flops) + self.passes(1, self.n**2, np.float64)

    @property
    def takes_neighbors(self) -> bool:
        return has_neighborhoods(self.problem.kernel, self.data.X)

    @cached_property
    def width(self) -> int:
        is_composite = len(self.problem.kernel.leaves) > 1 and self.takes_neighbors
        return formula_width(self.problem.kernel, self.data.X) if is_composite else row_width(self.data.X)

    def best_sizes(self, neighbors: int | None = None, rival: float = math.inf) -> Sizes:
        free = (self.engine.memory - vector_bytes(self.n, self.data)) / 2
        most = most_centers(lambda size: self.engine.basis_bytes(size, np.float64), free)
        landmarks = [
            Sizes(rows) for rows in np.geomspace(1, max(1, min(most, self.n)), 60, dtype=int).tolist()
        ]
        best = min(landmarks, key=self.falkon)
        is_quick = min(rival, self.falkon(best)) < self._on_host(_FLOPS_WORTH_A_PROBE)
        if neighbors == 0 or not self.takes_neighbors or (is_quick and neighbors is None):
            return best
        self._probe = Probe(self.problem)
        best = Sizes(0, neighbors) if neighbors else min(landmarks, key=self.falkon)
        least = self.falkon(best) / (1.0 if neighbors else _CLEAR_GAIN)
        room = (self.engine.host.memory - vector_bytes(self.n, self.data)) / 2
        room = min(room, max(_FACTOR_BYTES, _FACTOR_ROW_BYTES * self.n))
        for sizes in [Sizes(rank, m) for rank in _RANKS for m in ([neighbors] if neighbors else _NEIGHBORS)]:
            # Probing takes time too, so sizes that would lose even with few iterations are passed over.
            may_win = self._factor(sizes, 0.75 * self.digits) < min(rival, least)
            if may_win and factor_bytes(self.n, sizes) <= room and self.falkon(sizes) < least:
                best, least = sizes, self.falkon(sizes)
        return best

    def falkon(self, sizes: Sizes) -> float:
        rows, neighbors = sizes
        if neighbors:
            assert self._probe is not None
            return self._factor(sizes, self.digits * self._probe.with_neighbors(rows, neighbors))
        # Unprobed, eigenvalues are taken to fall as 1/j², which leaves a condition number of 1/(λ rows²).
        guess = math.sqrt(1 + 50 / (rows**2 * max(self.problem.typical_penalty, 1e-12)))
        iterations = min(self.n, self.digits * (self._probe.with_landmarks(rows) if self._probe else guess))
        setup = self.flops(self.n * rows * (1.5 * rows + ENTRY_FLOPS) + 4 * rows**3)
        products = self._products(iterations) + self.passes(2 * iterations, self.n * rows, np.float64)
        return setup + products + iterations * self.triangular_solves(rows)

    def _factor(self, sizes: Sizes, iterations: float) -> float:
        """With a sparse inverse factor. The counts are operations of a matrix product, for each row."""
        (rank, m), width, outputs = sizes, self.width, self.data.n_outputs
        if (dimension := tree_width(self.problem.kernel, self.data.X)) is None:
            search = self.n / 2 * (80 + width) + 20_000 * m
        else:
            search = 9000 * m * 1.5 ** max(0, dimension - 3)
        regression = 4 * m**3 + m**2 * (80 + 4 * width) + rank * (3 * m**2 + 150 * m + 3 * rank)
        application = 100 * m * (1 + outputs) + rank * (80 + 4 * outputs)
        flops = self.n * (search + regression + iterations * application)
        return self._on_host(flops) + self._products(iterations)

    def _products(self, count: float) -> float:
        dense = self.passes(count, self.n**2 / 2, self.problem.precision)
        return min(dense, count * self._product_seconds) if self._has_fast_sums else dense

    @cached_property
    def _has_fast_sums(self) -> bool:
        entry = self.engine.entry_seconds(row_width(self.data.X), self.data.n_outputs, self.problem.precision)
        return self._product_seconds < self.n**2 / 3 * entry

    @cached_property
    def _product_seconds(self) -> float:
        return self.problem.product_seconds(self.problem.precision)

    def _on_host(self, flops: float) -> float:
        return flops * self.engine.host.flop_seconds(np.float64)

    def held_bytes(self, sizes: Sizes) -> int:
        held = self.engine.basis_bytes(sizes.rows, np.float64)
        if sizes.neighbors:
            held = factor_bytes(self.n, sizes) if self.engine.host is self.engine else 0
        return vector_bytes(self.n, self.data) + held
