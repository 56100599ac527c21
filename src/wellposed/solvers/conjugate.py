"""Conjugate gradients as a regularizer, with no preconditioner."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from wellposed.data.columns import dots, squares
from wellposed.data.rows import Array
from wellposed.parameters import check_choice
from wellposed.problems.base import Problem
from wellposed.problems.linear import LinearProblem
from wellposed.solvers.base import Solver, Step, begin, distance
from wellposed.solvers.krylov import Krylov, ratio

# A squared norm, as a share of its first size, that is all rounding error.
_NEGLIGIBLE = 1e-29


@dataclass(eq=False, repr=False)
class ConjugateGradient(Solver):
    """Iterate t has the least residual among all functions that t gradient steps could reach.

    With `norm="euclidean"` that is ‖A f − g‖: kernel partial least squares, or CGLS and LSQR. With
    `norm="kernel"` it is ‖A*(A f − g)‖: Blanchard and Krämer's method, or LSMR.
    """

    norm: str = "euclidean"

    needs_penalty = False
    iterative = True
    is_linear = has_filter = False
    patience = 12

    @property
    def is_lsqr(self) -> bool:
        return self.norm == "euclidean"

    def check(self) -> None:
        check_choice("norm", self.norm, ("euclidean", "kernel"))

    def iterates(self, problem: Problem, start: Step | None, tol: float) -> Iterator[Step]:
        power = problem.dual + (self.norm == "kernel")
        if power == 0 and isinstance(problem, LinearProblem) and start is None:
            return _least_squares(problem)
        return _in_power(problem, start, power)


def _in_power(problem: Problem, start: Step | None, power: int) -> Iterator[Step]:
    """CG for H = G + λ in the inner product of H to this power, with one product an iteration.

    Above power 0 it is plain CG for H x: with H as the preconditioner of the identity, or as the operator.
    """
    H = problem.regularized
    apply, precondition = (np.asarray, H) if power == 1 else (H, np.asarray)
    none = np.empty((0, len(problem.penalty)))
    if start is not None and start.state:
        x, state = start.solution, start.state
        cg = Krylov(*(state[f"krylov.{name}"] for name in Krylov._fields))
        residual, direction, first, largest = (
            state[k] for k in ("residual", "direction", "first", "largest")
        )
    else:
        x, residual = begin(problem, start)
        cg = Krylov.begin(np.zeros_like(x), H(residual) if power == 2 else residual, precondition)
        direction, first, largest = residual, cg.rho, np.zeros_like(cg.rho)
    while True:
        cg = cg._replace(x=np.zeros_like(x), alphas=none, betas=none).advance(apply, precondition)
        rounding = np.where(problem.penalty > 0, np.finfo(float).eps, problem.rounding(largest))
        # 1/α is the curvature along the step, which must stand above rounding.
        floor = np.maximum(rounding * largest, problem.noise * (problem.penalty == 0))
        alpha, beta = cg.alphas[0] * (floor * cg.alphas[0] < 1), cg.betas[0]
        x = x + alpha * direction
        residual = np.where(alpha > 0, residual - cg.x if power == 2 else cg.residual, residual)
        direction = residual + beta * direction
        largest = np.maximum(largest, ratio(np.ones_like(alpha), alpha))
        # Steps beyond these sizes would fit rounding error in the null space.
        null = (rounding * largest) ** power * squares(residual) if power and problem.dual else 0.0
        going = (alpha > 0) & (cg.rho > np.maximum(rounding**2 * first, null))
        cg = cg._replace(rho=cg.rho * going)
        state = {"residual": residual, "direction": direction, "first": first, "largest": largest}
        state |= {f"krylov.{name}": value for name, value in cg._asdict().items()}
        yield Step(x, _error(problem, x, residual, going), state)
        if not going.any():
            return


def _least_squares(problem: LinearProblem) -> Iterator[Step]:
    """CGLS. Updating g − A x, and not A* of it, keeps the digits that forming A*A would lose."""
    # With one column, arithmetic on vectors and plain numbers has a fraction of the overhead.
    shape, columns = problem.rhs.shape, 0 if len(problem.penalty) == 1 else slice(None)
    errors, direction = problem.g[:, columns].copy(), problem.rhs[:, columns].copy()
    penalty, rho, energy = (part[columns] for part in (problem.penalty, problem.rhs_squares, problem.energy))
    larger, worst = (max, float) if columns == 0 else (np.maximum, np.max)
    x, largest, damped = np.zeros_like(direction), 0 * rho, penalty.any()
    # Adding `tiny` to a divisor makes a column that has stopped take steps of zero. `going` holds 0 or 1.
    tiny = np.finfo(float).tiny
    going, first = np.sign(rho), rho + tiny

    def step_for(image: Array) -> Any:
        nonlocal largest
        curvature = squares(image) + penalty * squares(direction) if damped else squares(image)
        largest = larger(largest, curvature / (rho + tiny))
        return going * rho / (curvature + tiny)

    while True:
        alpha, residual = problem.operator.descend(direction, errors, step_for)
        x = x + alpha * direction
        if damped:
            residual = residual - penalty * x
        before, rho, misfit = rho + tiny, squares(residual), squares(errors)
        # The new residual is orthogonal to the last direction, until it is all the operator's rounding.
        orthogonal = abs(dots(direction, residual)) < before / 4
        going = going * (
            orthogonal & (rho > _NEGLIGIBLE * largest * misfit) & (misfit > _NEGLIGIBLE * energy)
        )
        direction *= going * rho / before
        direction += residual
        if damped:
            error = _error(problem, x.reshape(shape), residual.reshape(shape), going > 0)
        else:
            error = math.sqrt(worst(going * rho / first))
        yield Step(x.reshape(shape), error, {"misfit": np.array(misfit, ndmin=1), "alpha": alpha, "rho": rho})
        if not worst(going):
            return


def _error(problem: Problem, x: Array, residual: Array, going: Array) -> float:
    """A column that has no penalty and cannot go on has reached the least-squares solution."""
    return float(np.max(distance(problem, x, residual) * (going | (problem.penalty > 0))))
