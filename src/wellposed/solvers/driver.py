"""The one iteration loop. It owns stopping, progress, checkpoints and the check for overflow."""

import math
import warnings
from typing import Protocol

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from wellposed.problems.base import Problem
from wellposed.solvers.base import Solver, Step
from wellposed.solvers.progress import progress_bar
from wellposed.solvers.result import Result, Status

DEFAULT_TOL = 1e-3
DEFAULT_MAX_ITER = 2000

_REMEDIES = {
    Status.MAX_ITER: "Raise max_iter, or the penalty.",
    Status.STALLED: "Rounding error stopped it. Raise tol or the penalty, and leave precision at 'auto'.",
}


class Journal(Protocol):
    """Keeps the loop's state, so that a killed solve can go on."""

    def load(self) -> dict[str, np.ndarray] | None: ...

    def save(self, state: dict[str, np.ndarray]) -> None: ...


def run(
    solver: Solver,
    problem: Problem,
    *,
    max_iter: int | None = None,
    tol: float | None = None,
    start: Step | None = None,
    journal: Journal | None = None,
    verbose: bool | int | None = None,
) -> Result:
    tol = DEFAULT_TOL if tol is None else tol
    max_iter = DEFAULT_MAX_ITER if max_iter is None else max_iter
    n_iter, step = 0, start
    if journal is not None and (saved := journal.load()) is not None:
        n_iter = int(saved.pop("n_iter"))
        step = Step(saved.pop("solution"), float(saved.pop("error")), saved)
    iterates = solver.iterates(problem, step, tol)
    with progress_bar(type(solver).__name__, verbose) as report:
        while step is None or (step.error > tol and n_iter < max_iter):
            if (following := next(iterates, None)) is None:
                break
            step, n_iter = following, n_iter + 1
            if not np.isfinite(step.solution).all():
                raise FloatingPointError(
                    f"{solver} overflowed at iteration {n_iter}. Scale the features down."
                )
            if journal is not None:
                scalars = {"n_iter": np.array(n_iter), "error": np.array(step.error)}
                journal.save({**step.state, **scalars, "solution": step.solution})
            done = math.log(max(step.error, 1e-300)) / math.log(max(min(tol, 0.5), 1e-300))
            report(max(done, n_iter / max_iter), f"iteration {n_iter}, error {step.error:.1e}")
    assert step is not None
    status = (
        Status.CONVERGED if step.error <= tol else Status.MAX_ITER if n_iter >= max_iter else Status.STALLED
    )
    if status != Status.CONVERGED:
        warnings.warn(
            f"{type(solver).__name__} stopped after {n_iter} iterations with an error of {step.error:.1e}, "
            f"above tol={tol:g}. {_REMEDIES[status]}",
            ConvergenceWarning,
            stacklevel=2,
        )
    return Result(step.solution, status, n_iter, step.error, solver)
