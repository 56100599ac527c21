"""Watching the iterates: recording the path, and choosing which one to keep."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from wellposed.data.columns import squares
from wellposed.data.rows import Array
from wellposed.problems.base import Problem
from wellposed.solvers.base import Step
from wellposed.solvers.result import Path, Result, Status

# After this many times the patience, an improvement smaller than `tol` no longer counts as one.
_LATE = 8
# A misfit has levelled off if doubling the iterations leaves this share of it. See benchmarks/ill_posed.py.
_LEVELLED = 0.8


class Watch:
    """Records the path and keeps the last iterate. Each column stops on its own in the subclasses.

    `units @ misfit` is the mean squared error that the path shows.
    """

    status: Status | None = None  # What it means when every column has stopped.
    unmet = ""  # The warning for a run that ends before that.

    def __init__(self, problem: Problem, units: Array, *, norms: bool = False) -> None:
        self.problem, self.units, self._norms = problem, units, norms
        self._shown = slice(np.count_nonzero(units))  # Any columns that only serve a rule come last.
        self.measure: Callable[[Array], Array] | None = None  # Gives the misfit in place of the solver.
        self._records: list[tuple[Any, ...]] = []
        # All that a resumed run needs, beside the records.
        self.memory = {
            "stopped": np.zeros(len(units), dtype=bool),
            "kept_at": np.zeros(len(units), dtype=int),
        }

    @property
    def finished(self) -> bool:
        return self.status is not None and bool(self.memory["stopped"].all())

    def observe(self, n_iter: int, step: Step) -> None:
        x = step.solution
        misfit = self.misfit(step)
        norm = math.sqrt(squares(x[:, self._shown].ravel())) if self._norms else np.nan
        self._records.append((self.units.dot(misfit), self.judge(n_iter, x, misfit), norm))

    def misfit(self, step: Step) -> Array:
        if self.measure is not None:
            return self.measure(step.solution)
        if "misfit" in step.state:
            return step.state["misfit"]
        return self.problem.misfit(step.solution, step.state["residual"])

    def judge(self, n_iter: int, x: Array, misfit: Array) -> float:
        """Keep what is worth keeping, and give the validation error for the path, if there is one."""
        return np.nan

    def keep(self, columns: Array, n_iter: int, x: Array) -> None:
        self.memory["kept"] = x if columns.all() else np.where(columns, x, self.memory.get("kept", 0.0))
        self.memory["kept_at"][columns] = n_iter

    def conclude(self, result: Result) -> None:
        """Put the path, and any iterate that was kept, in the result of the last step."""
        columns = np.reshape(self._records, (-1, 3)).T
        measured = (np.empty(0) if np.isnan(column).all() else column.copy() for column in columns)
        result.path = Path("iteration", np.arange(1, len(self._records) + 1), *measured)
        if self.status is None:
            return
        kept_at = self.memory["kept_at"]
        earlier = bool(np.any(kept_at < result.n_iter))
        if self.finished or (earlier and result.converged):
            result.status = self.status
        result.solution, result.n_iter = self.memory["kept"], int(kept_at.max())
        result.error = np.inf if earlier else result.error

    def save(self) -> dict[str, Array]:
        return {**self.memory, "records": np.array(self._records)}

    def restore(self, state: dict[str, Array]) -> None:
        self._records = [tuple(row) for row in state.pop("records")]
        self.memory = {name: np.array(value) for name, value in state.items()}


class BestIterate(Watch):
    """Keeps the iterate with the least `score(x, misfit)`, which is a validation misfit if it `validates`.

    A column stops after max(patience, t/2) iterations without improvement, where t is the last that improved.
    """

    status = Status.EARLY_STOPPED
    unmet = "while its error may still have been falling. Raise max_iter."

    def __init__(
        self,
        problem: Problem,
        units: Array,
        score: Callable[[Array, Array], Array],
        patience: int,
        tol: float,
        *,
        norms: bool = False,
        validates: bool = True,
    ) -> None:
        super().__init__(problem, units, norms=norms)
        self._score, self._patience, self._tol, self._validates = score, patience, tol, validates
        self.memory |= {name: np.full(len(units), np.inf) for name in ("best", "mark")}
        self.memory["marked_at"] = np.zeros(len(units), dtype=int)

    def judge(self, n_iter: int, x: Array, misfit: Array) -> float:
        memory, score = self.memory, self._score(x, misfit)
        better = ~memory["stopped"] & ((score < memory["best"]) | (memory["best"] == np.inf))
        self.keep(better, n_iter, x)
        memory["best"][better] = score[better]
        # Early on, a slow method may cross a plateau before it reaches the eigenvalues that matter.
        least_gain = self._tol if n_iter > _LATE * self._patience else 0.0
        gained = better & (score * (1 + least_gain * np.sign(score)) < memory["mark"]) | (
            memory["mark"] == np.inf
        )
        memory["mark"][gained], memory["marked_at"][gained] = score[gained], n_iter
        memory["stopped"] |= n_iter - memory["marked_at"] >= np.maximum(
            self._patience, memory["marked_at"] // 2
        )
        return float(self.units @ np.where(self.units > 0, score, 0)) if self._validates else np.nan


class Discrepancy(Watch):
    """Morozov's principle: keeps the first iterate whose misfit is at most `target`."""

    status = Status.DISCREPANCY
    unmet = "with the residual above the noise. Check that noise_level is ‖noise‖, or raise max_iter."

    def __init__(self, problem: Problem, units: Array, target: Array) -> None:
        super().__init__(problem, units, norms=True)
        self._target, self._misfits = target, [problem.energy]
        self.memory["stopped"] = problem.energy <= target
        self.memory["kept"] = np.zeros_like(problem.rhs)

    def judge(self, n_iter: int, x: Array, misfit: Array) -> float:
        self.keep(~self.memory["stopped"], n_iter, x)
        self.memory["stopped"] |= misfit <= self._target
        self._misfits.append(misfit)
        return np.nan

    @property
    def clear_cut(self) -> bool:
        """Whether each misfit was still falling at its target. One that has levelled off fits noise."""
        kept_at, misfits = self.memory["kept_at"], np.array(self._misfits)
        last, halfway = misfits[[kept_at, kept_at // 2], np.arange(len(kept_at))]
        return self.finished and bool(np.all((last < _LEVELLED * halfway) | (kept_at == 0)))

    def conclude(self, result: Result) -> None:
        if result.converged and not self.finished:
            result.status = Status.STALLED
        super().conclude(result)
