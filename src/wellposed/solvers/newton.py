"""Newton's method for any smooth loss, with each step solved as FALKON solves least squares."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from wellposed.data.rows import Array
from wellposed.engines.base import LinearMap
from wellposed.problems.smooth import SmoothProblem
from wellposed.solvers.base import Method, Step
from wellposed.solvers.krylov import Krylov, ratio

# The steps that one pass of the line search tries. None is more than twice the one before, which
# guarantees that a step interpolated between two of them lowers a convex objective.
_STEPS = 2.0 ** np.array([-5, -4, -3, -2, -1, -0.5, 0, 0.5, 1, 2])
_MOST_LINE_PASSES = 12
# Farther than this from the solution, float32 is good enough for everything. If the steps gain
# slowly, the solution is still several steps away at the first figure.
_NEAR, _NEAR_IF_SLOW = 0.03, 0.002
# It bounds the time between iterates, and so how far a fit can overrun its time budget.
_MOST_INNER_STEPS = 40
# The most that conjugate gradients leave of the residual.
_LOOSE = 0.2
_EXACT = 1e-13


@dataclass(eq=False, repr=False)
class Newton(Method[SmoothProblem]):
    """Newton steps with a line search. `preconditioner_rows` rows estimate the Hessian, and do so
    afresh once conjugate gradients have taken `refresh_after` steps with the last estimate.

    Every step lowers the objective. A narrow corner needs no continuation: see `Loss.step_curvature`.
    """

    preconditioner_rows: int = 4096
    refresh_after: int = 0

    default_max_iter: ClassVar[int] = 100

    def iterates(self, problem: SmoothProblem, start: Step | None, tol: float) -> Iterator[Step]:
        x = problem.constant() if start is None else start.solution
        hessian, rough, used = problem.hessian(x, warm=start is not None), problem.squares.refines, math.inf
        accuracy, last_error, last_value, least_size = _LOOSE, math.inf, np.array(math.inf), None
        while True:
            gradient, value, size = problem.slope(x, rough=rough)
            least_size = 1e-8 * size if least_size is None else least_size
            if used >= self.refresh_after:
                precondition: LinearMap = np.copy  # Frees the last one's memory for the next.
                precondition, used = hessian.preconditioner(self.preconditioner_rows), 0
            cg = _solve(hessian.multiply, -gradient, precondition, problem.n_parts, accuracy)
            direction, used = cg.x.reshape(x.shape), used + len(cg.alphas)
            descent = -problem.dots(gradient, direction)
            # Half of Newton's decrement is the excess objective before the step, and so bounds it after.
            error = math.sqrt(ratio(abs(descent) + cg.rho, 2 * np.maximum(size, least_size)).max())
            step = np.ones(1) if error < min(tol, 1e-4) else _line_search(problem, x, direction, descent)
            x = x + step * direction
            # Only a float64 gradient can say that the solution has been reached.
            yield Step(x, max(error, 2 * tol, _EXACT) if rough else error, problem=problem)
            stalled = not step.any() or (error > 1e-4 and np.all(value > last_value * (1 + _EXACT)))
            if not rough and (error < _EXACT or (stalled and not problem.squares.refines)):
                return
            if stalled and not rough:
                problem = problem.in_float64()
            # A step far from 1 shows a poor quadratic model, which is not worth solving accurately.
            accuracy = _LOOSE if abs(1 - step).max() > 0.15 else min(_LOOSE, error)
            accuracy = max(accuracy, min(_LOOSE, 0.02 * tol / max(error, _EXACT)))  # Nor far beyond `tol`.
            near = _NEAR_IF_SLOW if accuracy == _LOOSE and error < last_error else _NEAR
            last_error, last_value = error, np.where(rough, math.inf, value)
            rough = rough and error > max(near, tol) and not stalled
            hessian = problem.hessian(x, last=hessian, step=step)


def _solve(apply: LinearMap, rhs: Array, precondition: LinearMap, n_parts: int, tol: float) -> Krylov:
    """Conjugate gradients, with all the columns of a part as one vector, since the Hessian couples them."""

    def by_part(function: LinearMap) -> LinearMap:
        return lambda v: function(v.reshape(rhs.shape)).reshape(-1, n_parts)

    residual = rhs.reshape(-1, n_parts)
    cg = Krylov.begin(np.zeros_like(residual), residual, by_part(precondition))
    goal = max(tol, 1e-3) ** 2 * cg.rho
    while np.any(cg.rho > goal) and len(cg.alphas) < _MOST_INNER_STEPS:
        cg = cg.advance(by_part(apply), by_part(precondition))
    return cg


def _line_search(problem: SmoothProblem, x: Array, direction: Array, descent: Array) -> Array:
    """Each part's step to where the derivative along `direction`, which starts at −`descent`, is zero.

    Unlike values, derivatives keep their digits next to the solution and beside wild targets.
    """
    steps, parts = np.outer(_STEPS, descent > 0), np.arange(len(descent))
    for _ in range(_MOST_LINE_PASSES):
        slopes = problem.slope_changes(x, direction, steps) - descent
        too_long = (slopes[0] > 0) & (descent > 0)
        if not too_long.any():
            break
        steps = steps * np.where(too_long, _STEPS[0] / _STEPS[-1], 1.0)
    last = np.logical_and.accumulate(slopes <= 0).sum(axis=0).clip(1) - 1
    following = np.minimum(last + 1, len(steps) - 1)
    share = ratio(-slopes[last, parts], slopes[following, parts] - slopes[last, parts])
    return (steps[last, parts] + share * (steps[following, parts] - steps[last, parts])) * ~too_long
