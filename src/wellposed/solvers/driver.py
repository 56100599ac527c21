"""The one iteration loop. It owns stopping, progress, checkpoints and the check for overflow."""

import dataclasses
import math
import time
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from wellposed.alerts import warn
from wellposed.parameters import given
from wellposed.solvers.base import Method, Posed, Step
from wellposed.solvers.progress import stage
from wellposed.solvers.result import Result, Status
from wellposed.solvers.stopping import Watch

P = TypeVar("P", bound=Posed)

DEFAULT_TOL = 1e-3

_REMEDIES = {
    Status.MAX_ITER: "Raise max_iter, or the penalty.",
    Status.TIME_BUDGET: "Raise time_budget, or use fewer centres.",
    Status.STALLED: "Rounding error stopped it. Raise tol or the penalty, and leave precision at 'auto'.",
}
# A solve that its time budget stops warns only if its error is above this.
_ROUGH_ANSWER = 0.3
_WATCH = "watch."


class Journal(Protocol):
    """Keeps the loop's state, so that a killed solve can go on."""

    def load(self) -> dict[str, np.ndarray] | None: ...

    def save(self, state: dict[str, np.ndarray]) -> None: ...


def run(solver: Method[P], problem: P, **options: Any) -> Result:
    """`iterate`, for a caller that needs only the result."""
    return iterate(solver, problem, **options)[1]


def iterate(
    solver: Method[P],
    problem: P,
    *,
    max_iter: int | None = None,
    tol: float | None = None,
    start: Step | None = None,
    watch: Watch | None = None,
    counted: bool = False,
    enough: float = 0.0,
    deadline: float = math.inf,
    journal: Journal | None = None,
    callback: Callable[[np.ndarray], None] | None = None,
    verbose: bool | int | None = None,
) -> tuple[P, Result]:
    """Iterate until the error is within `tol`, `watch` has finished or `deadline` has passed.

    `counted` says that iterate `max_iter` is the answer wanted, so that reaching it is no failure.
    Nor is a stall at an error below `enough`. `callback` sees each iterate.
    Returns the problem as the solver left it, and the result.
    """
    tol = DEFAULT_TOL if tol is None else tol
    max_iter = solver.default_max_iter if max_iter is None else max_iter
    n_iter, step, late = 0, start, False
    saved = {} if journal is None else dict(journal.load() or {})
    if "layout" in saved and np.array_equal(saved.pop("layout"), problem.layout):
        n_iter, step = _resume(saved, watch)
    iterates = solver.iterates(problem, step, tol)
    with stage(f"Solving by {type(solver).__name__}", verbose=verbose) as report:
        while step is None or (step.error > tol and n_iter < max_iter and not (watch and watch.finished)):
            if (following := next(iterates, None)) is None:
                break
            step, n_iter = following, n_iter + 1
            if np.count_nonzero(np.isfinite(step.solution)) < step.solution.size:
                raise FloatingPointError(
                    f"{solver} overflowed at iteration {n_iter}. Scale the features down."
                )
            if watch is not None:
                watch.observe(n_iter, step)
            if callback is not None:
                callback(step.solution)
            if journal is not None:
                journal.save(_snapshot(n_iter, step, watch) | {"layout": problem.layout})
            if report is not None:
                done = math.log(max(step.error, 1e-300)) / math.log(max(min(tol, 0.5), 1e-300))
                remark = f", error {step.error:.1e}" if step.error < math.inf else ""
                report(max(done, n_iter / max_iter), f"iteration {n_iter}{remark}")
            if late := time.monotonic() > deadline:
                break
    assert step is not None
    status = Status.MAX_ITER if n_iter >= max_iter else Status.TIME_BUDGET if late else Status.STALLED
    if step.error <= tol or (status == Status.STALLED and step.error < enough):
        status = Status.CONVERGED
    open_parameters = (name for name, value in solver.get_params().items() if given(value) is None)
    chosen = {name: step.state[name].item() for name in open_parameters if name in step.state}
    result = Result(step.solution, status, n_iter, step.error, dataclasses.replace(solver, **chosen))
    if watch is not None:
        watch.conclude(result)
    # Within a time budget, the user has asked for the best answer so far.
    good_enough = status == Status.TIME_BUDGET and (solver.iterative or step.error < _ROUGH_ANSWER)
    if not (result.converged or counted or good_enough):
        remedy = f"with an error of {step.error:.1e}, above tol={tol:g}. {_REMEDIES.get(status)}"
        warn(
            f"{type(solver).__name__} stopped after {n_iter} iterations {(watch and watch.unmet) or remedy}",
            ConvergenceWarning,
        )
    return step.problem or problem, result


def _snapshot(n_iter: int, step: Step, watch: Watch | None) -> dict[str, np.ndarray]:
    watched = {} if watch is None else {_WATCH + name: value for name, value in watch.save().items()}
    scalars = {"n_iter": np.array(n_iter), "error": np.array(step.error)}
    return {**step.state, **watched, **scalars, "solution": step.solution}


def _resume(saved: dict[str, np.ndarray], watch: Watch | None) -> tuple[int, Step]:
    watched = {name.removeprefix(_WATCH): saved.pop(name) for name in list(saved) if name.startswith(_WATCH)}
    if watch is not None:
        watch.restore(watched)
    return int(saved.pop("n_iter")), Step(saved.pop("solution"), float(saved.pop("error")), saved)
