"""Tikhonov regularization by preconditioned conjugate gradients."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields

import numpy as np

from wellposed.data.columns import squares
from wellposed.parameters import check_count, is_auto
from wellposed.problems.base import Problem
from wellposed.solvers.base import Solver, Step, begin
from wellposed.solvers.krylov import Krylov

# Steps without a new least error, after which the recurrence is no longer trusted.
_PATIENCE = 60


@dataclass
class _Watch:
    """What a run remembers, besides the recurrence."""

    rows: float
    floor: float = 1.0  # The least eigenvalue met in the preconditioned operator.
    checked: float = np.inf  # The error at the last true residual.
    least: float = np.inf
    waited: float = 0
    raised: float = False  # Whether it has left float32.

    def error(self, problem: Problem, cg: Krylov) -> float:
        objective = problem.objective(cg.x, cg.residual)
        if problem.dual:  # The residual's squared norm is the duality gap.
            return float(np.sqrt(np.max(squares(cg.residual) / objective)))
        shares = abs(cg.rho) / objective
        self.floor = min(self.floor, max(cg.least_eigenvalue(int(shares.argmax())), 1e-12))
        # Dividing by the floor would give a bound, which is typically twice too high or more.
        return float(np.sqrt(shares.max() / min(1.0, 2 * self.floor)))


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
        state = start.state if start is not None and "direction" in start.state else {}
        watch = _Watch(0 if is_auto(self.preconditioner_rows) else int(self.preconditioner_rows))
        if state:
            watch = _Watch(*(float(state[field.name]) for field in fields(_Watch)))
        precondition = problem.preconditioner(int(watch.rows), head_start=start is None or bool(state))
        if watch.raised:
            problem.raise_precision()
        if state:
            cg = Krylov(*(state[name] for name in Krylov._fields))
        else:
            cg = Krylov.begin(*begin(problem, start), precondition)

        def trusted() -> bool:
            """The recurrence's residual falls even when rounding has parted it from the true one."""
            if watch.checked <= 10 * tol and problem.refines:
                return True  # So small a correction brings next to no rounding error of its own.
            # The estimate is from a sample, and errs on the high side by about a factor of two.
            excess = problem.rounding_excess(cg.x, precondition)
            return bool(np.all(excess <= (2 * tol) ** 2 * problem.objective(cg.x, cg.residual)))

        stalled, best = False, Step(cg.x)
        while not stalled:
            cg = cg.advance(problem.regularized, precondition)
            error = watch.error(problem, cg)
            watch.least, watch.waited = (error, 0) if error < watch.least else (watch.least, watch.waited + 1)
            lost = watch.waited >= (_PATIENCE if problem.refines else 5 * _PATIENCE)
            if lost or (error <= tol and not trusted()):
                cg = Krylov.begin(cg.x, problem.residual(cg.x), precondition)
                error = watch.error(problem, cg)
                gained = error <= max(tol, watch.checked / 2)
                if (lost or not gained) and problem.raise_precision():
                    watch.raised = True
                else:
                    stalled = not gained
                watch.checked, watch.least, watch.waited = error, error, 0
            scalars = {name: np.array(value, dtype=float) for name, value in asdict(watch).items()}
            step = Step(cg.x, error, cg._asdict() | scalars)
            best = step if error < best.error else best
            # An iteration that rounding has led astray can end far from where it was nearest.
            yield Step(best.solution, max(best.error, 2 * tol), step.state) if stalled and error > 1 else step
