"""Stochastic gradient descent. One iteration is one pass over the rows."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wellposed.data.rows import Array
from wellposed.parameters import check_choice, check_count, check_positive, given
from wellposed.problems.base import Problem
from wellposed.problems.batches import Batches, batches_of
from wellposed.solvers.base import Diverged, Solver, Step
from wellposed.solvers.lanczos import eigenvalue_bound, least_curvature

PROBE_ROWS = 2048
# A pass whose errors add up to this many times those of f = 0 has diverged.
_BLOW_UP = 10
_MOST_HALVINGS = 4


class Schedule(NamedTuple):
    """The batches and the step for passes over one problem."""

    batches: Batches
    n_batches: int
    step_size: float
    # Changes a batch's direction in place, given its rows.
    precondition: Callable[[Array, Array], None] = lambda rows, direction: None


@dataclass(eq=False, repr=False)
class SGD(Solver):
    """For each batch B of b rows, c_B ← c_B + (γ/b)(y_B − K_B c). A batch of all rows is Landweber.

    `shuffle=False` takes the same batches in the same order on every pass: the incremental gradient.
    `average=True` answers with the mean iterate of the last pass, so that one pass can be enough.
    """

    step_size: float | str = "auto"
    batch_size: int | str = "auto"
    shuffle: bool = True
    average: bool = False

    needs_penalty = False
    iterative = True
    converges = has_filter = False
    patience = 10

    def check(self) -> None:
        check_positive("step_size", given(self.step_size, 1.0))
        check_count("batch_size", given(self.batch_size, 1))
        check_choice("shuffle", self.shuffle, (True, False))
        check_choice("average", self.average, (True, False))

    def resolution(self, n_iter: int) -> float:
        return 1e-4  # The noise of the batches hides that of rounding.

    def iterates(self, problem: Problem, start: Step | None, tol: float) -> Iterator[Step]:
        return self.passes(self.schedule(problem), problem, start)

    def passes(self, schedule: Schedule, problem: Problem, start: Step | None) -> Iterator[Step]:
        passes, halvings = 0, 0
        x = np.zeros_like(problem.rhs) if start is None else start.solution
        if start is not None and start.state:
            x, (passes, halvings) = start.state["last"], start.state["counts"].tolist()
        while True:
            step_size = schedule.step_size / 2**halvings
            outcome = self.sweep(
                schedule._replace(step_size=step_size), problem, x, problem.rng(f"pass {passes}")
            )
            if outcome is None:
                x, halvings = np.zeros_like(x), self.halve(halvings)
                continue
            (x, answer, misfit), passes = outcome, passes + 1
            state = {"last": x, "misfit": misfit, "counts": np.array([passes, halvings])}
            size = -(-schedule.batches.n_rows // schedule.n_batches)
            yield Step(answer, state=state | {"step_size": np.array(step_size), "batch_size": np.array(size)})

    def schedule(self, problem: Problem) -> Schedule:
        batches = batches_of(problem)
        n = batches.n_rows
        n_batches = -(-n // int(given(self.batch_size, math.isqrt(n))))
        if step_size := given(self.step_size):
            return Schedule(batches, n_batches, float(step_size))
        if n_batches <= 4:
            top = eigenvalue_bound(problem.apply, len(problem.rhs), problem.rng("lanczos"))
        else:
            rows = draw(n, min(PROBE_ROWS, max(512, n // n_batches)), problem.rng("probe"))
            top = (
                eigenvalue_bound(batches.gram(rows, rows).dot, len(rows), problem.rng("lanczos"))
                * n
                / len(rows)
            )
        # A batch's curvature is the whole problem's, plus that of single rows as the batch gets small.
        alone = (n_batches - 1) / max(n - 1, 1)
        row = n * (batches.largest_row() + problem.dual * problem.penalty.max())
        # The iterates' noise grows with γ/b. Without averaging it must fall with n, as the error does.
        caution = 2.0 if self.average else max(2.0, math.sqrt(n))
        curvature = caution * alone * row + (1 - alone) * top + problem.penalty.max()
        curvature = max(curvature, least_curvature(problem))
        return Schedule(batches, n_batches, 1 / curvature if curvature > 0 else 1.0)

    def sweep(
        self, schedule: Schedule, problem: Problem, x: Array, rng: np.random.Generator
    ) -> tuple[Array, Array, Array] | None:
        """One pass: the last iterate, the answer, and the misfit met on the way. None if it diverged."""
        n, count = schedule.batches.n_rows, schedule.n_batches
        order = rng.permutation(n) if self.shuffle else np.arange(n)
        x, total, misfit = x.copy(), np.zeros_like(x), np.zeros(x.shape[1])
        # Dealing the rows out like cards keeps a batch of sorted data representative.
        for rows in schedule.batches.fetching([np.sort(order[first::count]) for first in range(count)]):
            direction, errors = schedule.batches.descent(rows, x)
            misfit += errors
            if not np.all(misfit <= _BLOW_UP * problem.energy):
                return None
            schedule.precondition(rows, direction)
            x += schedule.step_size * count * direction
            if self.average:
                total += x
        return x, total / count if self.average else x, misfit

    def halve(self, halvings: int) -> int:
        """Count one more halving of the step after a divergence, if the step is ours to change."""
        if given(self.step_size):
            raise Diverged(
                f"{self} diverges: step_size is too large for this data. Lower it, or leave it at 'auto'."
            )
        if halvings == _MOST_HALVINGS:
            raise Diverged(f"{self} diverges at every step size: the kernel is not positive semi-definite.")
        return halvings + 1


def draw(n_rows: int, count: int, rng: np.random.Generator) -> Array:
    return np.sort(rng.choice(n_rows, min(count, n_rows), replace=False))
