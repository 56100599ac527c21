"""The logistic loss by Newton's method, with each step solved as FALKON solves least squares."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from wellposed.data.rows import Array
from wellposed.engines.base import LinearMap
from wellposed.solvers.base import Solver, Step
from wellposed.solvers.krylov import Krylov

_STEPS = np.append(0, 2.0 ** np.array([2, 1.5, 1, 0.5, 0, -0.5, -1, -2, -3, -5, -8, -12]))
# Farther than this from the solution, float32 is good enough for everything.
_NEAR = 0.03
_MOST_INNER_STEPS = 100


@dataclass(eq=False, repr=False)
class Newton(Solver):
    """Newton steps with a line search. `preconditioner_rows` rows estimate the Hessian, and do so
    afresh once conjugate gradients have taken `refresh_after` steps with the last estimate.
    """

    preconditioner_rows: int = 4096
    refresh_after: int = 0

    default_max_iter: ClassVar[int] = 100

    def iterates(self, problem: Any, start: Step | None, tol: float) -> Iterator[Step]:
        x = np.zeros(problem.shape) if start is None else start.solution
        error, used, rough = 1.0, math.inf, problem.squares.refines
        while True:
            value, gradient = problem.slope(x, rough=rough)
            if used >= self.refresh_after:
                precondition, used = problem.preconditioner(x, self.preconditioner_rows), 0
            direction, count = _solve(problem.curvature(x), -gradient, precondition, min(0.2, error))
            used += count
            # Half of Newton's decrement is the excess objective before the step, and so bounds it after.
            error = math.sqrt(abs(np.vdot(gradient, direction)) / 2 / max(value, 1e-8))
            step = 1.0  # Next to the solution, rounding hides the gain of a step that is surely right.
            if error >= 1e-4:
                step = _STEPS[problem.along(x, direction, _STEPS, rough=rough and error > _NEAR).argmin()]
            x = x + step * direction
            # Only a float64 gradient can say that the solution has been reached.
            yield Step(x, max(error, 2 * tol) if rough else error)
            if not rough and ((step == 0 and not problem.raise_precision()) or error < 1e-13):
                return
            rough = rough and error > max(_NEAR, tol) and step >= 0.5


def _solve(apply: LinearMap, rhs: Array, precondition: LinearMap, tol: float) -> tuple[Array, int]:
    """Conjugate gradients on all the classes' columns as one vector, since the Hessian couples them."""

    def flat(function: LinearMap) -> LinearMap:
        return lambda v: function(v.reshape(rhs.shape)).reshape(-1, 1)

    cg = Krylov.begin(np.zeros((rhs.size, 1)), rhs.reshape(-1, 1), flat(precondition))
    goal = max(tol, 1e-3) ** 2 * cg.rho[0]
    while cg.rho[0] > goal and len(cg.alphas) < _MOST_INNER_STEPS:
        cg = cg.advance(flat(apply), flat(precondition))
    return cg.x.reshape(rhs.shape), len(cg.alphas)
