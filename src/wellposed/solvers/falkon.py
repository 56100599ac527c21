"""Tikhonov regularization by preconditioned conjugate gradients."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields

import numpy as np

from wellposed.data.columns import squares
from wellposed.data.rows import Array
from wellposed.engines.base import LinearMap
from wellposed.parameters import check_count, given
from wellposed.problems.base import Problem
from wellposed.problems.exact import ExactProblem
from wellposed.problems.learning import LearningProblem, direct_allowance
from wellposed.solvers.base import Solver, Step, begin
from wellposed.solvers.costs import Costs, Sizes, costs_of
from wellposed.solvers.direct import Direct
from wellposed.solvers.krylov import Krylov
from wellposed.solvers.sparse_inverse import sparse_inverse

# Steps without a new least error, after which the recurrence is no longer trusted.
_PATIENCE = 60
# A direct solve that takes less than this is chosen for its exactness, even if it is not the fastest.
_NEGLIGIBLE_SECONDS = 0.05
# The error estimate. With these, under 1% of the trials in tests/solvers/test_tolerance.py end above `tol`.
# A few steps do not reveal the preconditioned operator's least eigenvalue, so it is taken to be at most:
_FIRST_FLOOR = 0.55
# Dividing by that eigenvalue gives a bound, and so does the estimate of rounding. Both are a little high.
_FLOOR_GAIN, _ROUNDING_GAIN = 1.1, 0.85
# With a sparse factor a restart costs few iterations, so float32 may err by this many more times as much.
_FACTOR_SLACK = 4


@dataclass
class _History:
    """What a run remembers, besides the recurrence."""

    rows: float  # Those in the preconditioner,
    near_rows: float = 0  # and the neighbours of each.
    floor: float = _FIRST_FLOOR  # The least eigenvalue met in the preconditioned operator.
    checked: float = np.inf  # The error at the last true residual.
    least: float = np.inf  # The least error since then,
    waited: float = 0  # and the steps since that.
    raised: float = False  # Whether it has left float32.

    def errors(self, problem: Problem, cg: Krylov) -> Array:
        """For each column, √(excess objective / objective), if the recurrence's residual is the true one."""
        objective = problem.objective(cg.x, cg.residual)
        if problem.dual:  # The residual's squared norm is the duality gap.
            return np.sqrt(squares(cg.residual) / objective)
        shares = abs(cg.rho) / objective
        self.floor = min(self.floor, max(cg.least_eigenvalue(int(shares.argmax())), 1e-12))
        return np.sqrt(shares / (_FLOOR_GAIN * self.floor))


@dataclass(eq=False, repr=False)
class Falkon(Solver):
    """FALKON (Rudi, Carratino and Rosasco, 2017), run until it reaches the Tikhonov solution.

    The preconditioner is built from `preconditioner_rows` rows: beside the centres for a Nyström
    problem, where 0 is the published method, and as landmarks for the exact one.

    The exact problem can also regress each row on its `neighbors` nearest rows, which makes a sparse inverse
    Cholesky factor of what the landmarks miss. That needs a built-in or composite kernel and dense rows.
    With "auto", a probe decides, unless `preconditioner_rows` is given.
    """

    preconditioner_rows: int | str = "auto"
    neighbors: int | str = "auto"

    preconditioned = needs_kernel = True
    is_linear = has_filter = False

    def check(self) -> None:
        check_count("preconditioner_rows", given(self.preconditioner_rows, 0), least=0)
        check_count("neighbors", given(self.neighbors, 0), least=0)

    def prepare(self, problem: LearningProblem, tol: float) -> tuple[Solver, LearningProblem]:
        problem = problem.with_resolvable_penalty().replace(allowance=direct_allowance(tol))
        costs = costs_of(problem.in_fastest_precision(), tol)
        rows, neighbors = (
            given(self.preconditioner_rows),
            given(self.neighbors) if costs.takes_neighbors else 0,
        )
        return _sized(costs, costs.best_sizes(neighbors) if rows is None else Sizes(rows, neighbors or 0))

    def iterates(self, problem: Problem, start: Step | None, tol: float) -> Iterator[Step]:
        state = start.state if start is not None and "direction" in start.state else {}
        history = _History(given(self.preconditioner_rows, 0), given(self.neighbors, 0))
        if state:
            history = _History(*(float(state[field.name]) for field in fields(_History)))
        ahead = start is None or bool(state)
        if history.near_rows and isinstance(problem, ExactProblem):
            sizes, rng = (int(history.rows), int(history.near_rows)), problem.rng("preconditioner")
            X, noise = problem.centers, problem.row_noise
            inverse = sparse_inverse(problem.kernel, X, noise, *sizes, problem.engine, rng)
            precondition = problem.preconditioner_from(inverse)
        else:
            problem, precondition = problem.preconditioned(int(history.rows), head_start=ahead)
        if history.raised:
            problem = problem.in_float64()
        if state:
            cg = Krylov(*(state[name] for name in Krylov._fields))
        else:
            cg = Krylov.begin(*begin(problem, start), precondition)

        stalled, best = False, Step(cg.x)
        while not stalled:
            cg = cg.advance(problem.regularized, precondition)
            errors = history.errors(problem, cg)
            error = float(errors.max())
            history.waited = 0 if error < history.least else history.waited + 1
            history.least = min(history.least, error)
            verifies = history.waited >= (_PATIENCE if problem.refines else 5 * _PATIENCE)
            # A small correction to a checked iterate brings next to no rounding error of its own.
            if error <= tol and not (verifies or (problem.refines and history.checked <= 10 * tol)):
                rounding = _rounding_errors(problem, cg, precondition)
                verifies, error = bool(rounding.max() > 0.8 * tol), float(np.hypot(errors, rounding).max())
            if verifies:
                lost = history.waited >= _PATIENCE
                problem, residual = problem.refined(cg.x)
                cg = Krylov.begin(cg.x, residual, precondition)
                error = float(history.errors(problem, cg).max())
                gained = error <= max(tol, history.checked / 2)
                if (lost or not gained) and problem.refines:
                    problem, history.raised = problem.in_float64(), True
                else:
                    stalled = not gained
                history.checked, history.least, history.waited = error, error, 0
            scalars = {name: np.array(value, dtype=float) for name, value in asdict(history).items()}
            step = Step(cg.x, error, cg._asdict() | scalars, problem)
            best = step if error < best.error else best
            # An iteration that rounding has led astray can end far from where it was nearest.
            if stalled and error > 1:
                step = Step(best.solution, max(best.error, 2 * tol), step.state, problem)
            yield step


@dataclass(eq=False, repr=False)
class Fastest(Falkon):
    """FALKON or a direct solve, whichever the cost model expects to be faster."""

    def decomposes(self, penalty: Array) -> bool:
        return Direct().decomposes(penalty)

    def prepare(self, problem: LearningProblem, tol: float) -> tuple[Solver, LearningProblem]:
        problem = problem.with_resolvable_penalty().replace(allowance=direct_allowance(tol))
        if (direct := costs_of(problem, tol).direct()) < _NEGLIGIBLE_SECONDS:
            return Direct(), problem
        costs = costs_of(problem.in_fastest_precision(), tol)
        sizes = costs.best_sizes(rival=direct)
        return (Direct(), problem) if direct < 1.1 * costs.falkon(sizes) else _sized(costs, sizes)


def _sized(costs: Costs, sizes: Sizes) -> tuple[Falkon, LearningProblem]:
    problem = costs.problem
    if sizes.neighbors and problem.precision is np.float64 and not problem.policy.insists_on_float32:
        problem = problem.in_fastest_precision(ignored=_FACTOR_SLACK * problem.penalty.min())
    return Falkon(*sizes), problem.replace(reserved_bytes=costs.held_bytes(sizes))


def _rounding_errors(problem: Problem, cg: Krylov, precondition: LinearMap) -> Array:
    """What rounding adds to each column's error, unseen by the recurrence. Infinite if it is not known."""
    excess = problem.rounding_excess(cg.x, precondition)
    return _ROUNDING_GAIN * np.sqrt(excess / problem.objective(cg.x, cg.residual))
