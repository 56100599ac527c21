"""Tikhonov regularization by preconditioned conjugate gradients."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wellposed.parameters import check_count, is_auto
from wellposed.problems.base import Problem
from wellposed.solvers.base import Solver, Step
from wellposed.solvers.krylov import Krylov, column_dots

# Steps without a new least error, after which the recurrence is no longer trusted.
_PATIENCE = 60


@dataclass(eq=False, repr=False)
class Falkon(Solver):
    """FALKON (Rudi, Carratino and Rosasco, 2017), run until it reaches the Tikhonov solution.

    The preconditioner is built from `preconditioner_rows` rows: beside the centres for a Nyström
    problem, where 0 is the published method, and as landmarks for the exact one.
    """

    preconditioner_rows: int | str = "auto"

    def check(self) -> None:
        if not is_auto(self.preconditioner_rows):
            check_count("preconditioner_rows", self.preconditioner_rows, least=0)

    def iterates(self, problem: Problem, start: Step | None, tol: float) -> Iterator[Step]:
        precondition = problem.preconditioner(
            0 if is_auto(self.preconditioner_rows) else int(self.preconditioner_rows)
        )
        # `floor` bounds the spectrum of the preconditioned operator; `checked` is the last true error.
        floor, checked, least, waited, raised = 1.0, np.inf, np.inf, 0.0, False
        if start is None:
            cg = Krylov.begin(np.zeros_like(problem.rhs), problem.rhs, precondition)
        elif not start.state:
            cg = Krylov.begin(start.solution, problem.residual(start.solution), precondition)
        else:
            cg = Krylov(*(start.state[name] for name in Krylov._fields))
            floor, checked, least, waited, raised = start.state["progress"]
            if raised:
                problem.raise_precision()

        while True:
            cg = cg.advance(problem.regularized, precondition)
            objective = problem.objective(cg.x, cg.residual)
            floor = min(floor, max(cg.least_eigenvalue(int(np.argmax(cg.rho / objective))), 1e-12))
            error, stalled = _error(problem, cg, floor), False
            least, waited = (error, 0) if error < least else (least, waited + 1)
            # The recurrence's residual falls even when rounding has parted it from the true one.
            if waited >= _PATIENCE or (
                error <= tol and not np.all(problem.rounding_excess(cg.x, precondition) <= tol**2 * objective)
            ):
                cg = Krylov.begin(cg.x, problem.residual(cg.x), precondition)
                error = _error(problem, cg, floor)
                if error > tol and (error > checked / 2 or waited):
                    improved = problem.raise_precision()
                    stalled, raised = not improved and error > checked / 2, raised or improved
                checked, least, waited = error, error, 0
            progress = np.array([floor, checked, least, waited, raised], dtype=float)
            yield Step(cg.x, error, {**cg._asdict(), "progress": progress})
            if stalled:
                return


def _error(problem: Problem, cg: Krylov, floor: float) -> float:
    # In dual form the residual's squared norm is the duality gap.
    excess = column_dots(cg.residual, cg.residual) if problem.dual else abs(cg.rho) / floor
    return float(np.sqrt(np.max(excess / problem.objective(cg.x, cg.residual))))
