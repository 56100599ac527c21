"""The cost model: which solver is fastest, with how large a preconditioner, and whether it fits."""

import bisect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import row_width
from wellposed.engines.base import ENTRY_FLOPS, Engine, Precision
from wellposed.memory import NotEnoughMemory, format_size
from wellposed.parameters import is_auto, is_count
from wellposed.problems.learning import LearningProblem, direct_allowance
from wellposed.problems.nystrom import PRECONDITIONER_ALLOWANCE, NystromProblem
from wellposed.selection.settings import needs_factor
from wellposed.solvers import Direct, Falkon, IteratedTikhonov, Solver, SpectralCutoff

# A direct solve that takes less than this is chosen for its exactness, even if it is not the fastest.
_NEGLIGIBLE_SECONDS = 0.05
# Blocks of M × t numbers that an iterative solve holds at once.
_WORKING_VECTORS = 16


def nystrom_bytes(n_centers: int, data: Dataset, engine: Engine, precision: Precision = np.float32) -> int:
    per_center = 8 * (_WORKING_VECTORS * data.n_outputs + 4 * row_width(data.X))
    return engine.basis_bytes(n_centers, precision) + n_centers * per_center


def exact_bytes(n_rows: int, data: Dataset, *, direct: bool) -> int:
    return 8 * n_rows * (_WORKING_VECTORS * data.n_outputs + 4 * row_width(data.X) + direct * n_rows)


def most_centers(needed: Callable[[int], int], memory: float) -> int:
    return bisect.bisect_right(range(1, 2**31), memory, key=needed)


def check_centers_fit(centers: Any, solver: Any, data: Dataset, engine: Engine) -> None:
    """Refuse centres, given as "all", a count or points, that the solver could not hold."""
    exact = isinstance(centers, str)
    count = data.n_rows if exact else centers if is_count(centers) else centers.shape[0]

    # An eigendecomposition runs on the host. It holds the matrix, and twice as much to work in.
    spectral_bytes = 24 * isinstance(solver, IteratedTikhonov | SpectralCutoff)

    def in_all(size: int, exact: bool = exact) -> int:
        if exact or not needs_factor(solver):
            return exact_bytes(size, data, direct=isinstance(solver, Direct)) + spectral_bytes * size**2
        return nystrom_bytes(size, data, engine) + spectral_bytes * size**2

    def in_any_form(size: int) -> int:
        return max(in_all(size), in_all(size, exact=False), nystrom_bytes(size, data, engine))

    def on_host(size: int) -> int:
        return 8 * size * (_WORKING_VECTORS * data.n_outputs + row_width(data.X)) + spectral_bytes * size**2

    for holder, needed in ((engine, in_all(count)), (engine.host, on_host(count))):
        if not holder.holds(needed):
            fitting = min(most_centers(in_any_form, engine.memory), most_centers(on_host, engine.host.memory))
            raise NotEnoughMemory(
                f"{count:,} centres need {format_size(needed)} of {holder.memory_name}, but "
                f"{format_size(holder.memory)} is available. Use centers={fitting} or fewer."
            )


def choose_solver(solver: Any, problem: LearningProblem, tol: float) -> Solver:
    """Fill in "auto", as the solver or as FALKON's preconditioner rows."""
    if is_auto(solver) or solver.needs_penalty:
        problem.raise_negligible_penalty()
    if not (is_auto(solver) or isinstance(solver, Falkon)):
        return solver
    problem.direct_allowance = direct_allowance(tol)
    costs = _NystromCosts(problem, tol) if isinstance(problem, NystromProblem) else _ExactCosts(problem, tol)
    if is_auto(solver) and costs.direct() < _NEGLIGIBLE_SECONDS:
        return Direct()
    if is_auto(solver) or is_auto(solver.preconditioner_rows):
        rows = min(costs.candidates(), key=costs.falkon)
        if is_auto(solver) and costs.direct() < 1.1 * costs.falkon(rows):
            return Direct()
        solver = Falkon(rows)
    problem.reserved_bytes = costs.held_bytes(solver.preconditioner_rows)
    return solver


class _Costs:
    def __init__(self, problem: Any, tol: float) -> None:
        self.problem, self.data, self.engine = problem, problem.data, problem.engine
        self.n, self.digits = problem.data.n_rows, math.log(2 / min(max(tol, 1e-12), 0.1))

    def flops(self, count: float, precision: Precision = np.float64) -> float:
        return count * self.engine.flop_seconds(precision)

    def passes(self, count: float, entries: float, precision: Precision) -> float:
        """The time of some products with K, which is cached after the first if that is faster and fits."""
        computed, cached = (
            entries * self.engine.entry_seconds(d, self.data.n_outputs, precision)
            for d in (row_width(self.data.X), 0)
        )
        fits = self.engine.holds(2 * entries * np.dtype(precision).itemsize)
        return computed + (count - 1) * (min(computed, cached) if fits and count > 1 else computed)

    def triangular_solves(self, size: int) -> float:
        """The four in one iteration, which memory bounds unless there are many outputs."""
        return self.flops(4 * size**2 * (20 + self.data.n_outputs))


class _NystromCosts(_Costs):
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
        return self._covariance(self.n, np.float64, self.problem.direct_allowance)

    def _covariance(self, rows: int, precision: Precision, allowance: float) -> float:
        flops = self.problem.basis.covariance_flops(rows, precision, allowance * self.problem.penalty.min())
        return self.flops(flops, precision) + self.passes(0.8, rows * self.size, precision)

    def candidates(self) -> list[int]:
        # Short of all the rows, those left out cost more iterations than they save in time.
        sizes = np.geomspace(self.size / 2, max(self.size, self.n) / 2, 24).astype(int)
        return [0, *np.unique(sizes[sizes <= self.n / 2]).tolist(), self.n]

    def falkon(self, rows: int) -> float:
        size, precision = self.size, self.problem.precision
        # The constants are fitted to iteration counts on synthetic data of many kinds, with many kernels.
        shrinkage = size / (size + rows) * (1 - rows / self.n)  # The centres' weight in the preconditioner.
        per_digit = (0.5 + 2.6 * self.tails * shrinkage) * self.rare_row_slowdown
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

    def held_bytes(self, rows: int) -> int:
        return nystrom_bytes(self.size, self.data, self.engine)


class _ExactCosts(_Costs):
    def direct(self) -> float:
        if not self.engine.holds(2 * exact_bytes(self.n, self.data, direct=True)):
            return math.inf
        flops = self.n**3 / 3 + 2 * self.n**2 * self.data.n_outputs
        return self.flops(1.2 * flops) + self.passes(1, self.n**2, np.float64)

    def candidates(self) -> list[int]:
        free = self.engine.memory - exact_bytes(self.n, self.data, direct=False)
        most = most_centers(lambda size: self.engine.basis_bytes(size, np.float64), free / 2)
        return np.unique(np.geomspace(1, max(1, min(most, self.n)), 60).astype(int)).tolist()

    def falkon(self, rows: int) -> float:
        precision = self.problem.precision
        # With eigenvalues that fall as 1/j², the landmarks leave a condition number of 1/(λ rows²).
        condition = 1 + 50 / (rows**2 * max(self.problem.typical_penalty, 1e-12))
        iterations = min(self.n, self.digits * math.sqrt(condition))
        setup = self.flops(self.n * rows * (1.5 * rows + ENTRY_FLOPS) + 4 * rows**3)
        products = self.passes(iterations, self.n**2 / 2, precision) + self.passes(
            2 * iterations, self.n * rows, np.float64
        )
        return setup + products + iterations * self.triangular_solves(rows)

    def held_bytes(self, rows: int) -> int:
        return exact_bytes(self.n, self.data, direct=False) + self.engine.basis_bytes(rows, np.float64)
