"""Gradient descent and its accelerations: one recurrence with three schedules."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from wellposed.data.columns import squares
from wellposed.data.rows import Array
from wellposed.parameters import check_positive, given
from wellposed.problems.base import Problem
from wellposed.solvers.base import Diverged, Solver, Step, begin, distance
from wellposed.solvers.krylov import ratio
from wellposed.solvers.lanczos import eigenvalue_bound, least_curvature


@dataclass(eq=False, repr=False)
class _Gradient(Solver):
    """x ← x + u (x − x₋₁) + γ (ω r + v (r − r₋₁)), where r is the residual and γ is `step_size`."""

    step_size: float | str = "auto"

    needs_penalty = False
    iterative = True
    patience = 25
    # It converges if γ times the largest eigenvalue is below this.
    stable_below: ClassVar[float]

    @abstractmethod
    def schedule(self, t: int) -> tuple[float, float, float]:
        """u, ω and v for iterate t."""

    def check(self) -> None:
        check_positive("step_size", given(self.step_size, 1.0))

    def resolution(self, n_iter: int) -> float:
        return 1 / n_iter**2

    def iterates(self, problem: Problem, start: Step | None, tol: float) -> Iterator[Step]:
        fixed = given(self.step_size) is not None
        if start is not None and start.state:
            x, t, step_size = start.solution, int(start.state["t"]), float(start.state["step_size"])
            residual, move, change, first = (start.state[k] for k in ("residual", "move", "change", "first"))
        else:
            (x, residual), t, step_size = begin(problem, start), 0, self._step_size(problem)
            move = change = np.zeros_like(x)
            first = np.maximum(squares(residual), problem.rhs_squares)
        while True:
            t += 1
            u, omega, v = self.schedule(t)
            move = u * move + step_size * omega * residual + step_size * v * change
            x = x + move
            following = problem.rhs - problem.regularized(x)
            residual, change = following, following - residual
            eigenvalue = _eigenvalue_met(move, change, first)
            if step_size * eigenvalue > (1.01 if fixed else 1.001) * self.stable_below:
                if fixed:
                    raise Diverged(
                        f"{self} diverges: the operator has an eigenvalue of at least {eigenvalue:.3g}, so "
                        f"step_size must be below {self.stable_below / eigenvalue:.3g}. Or use 'auto'."
                    )
                t, step_size = 0, 0.8 / eigenvalue
            # No stable schedule ever makes the residual larger than it began.
            if np.any(squares(residual) > 100 * first):
                raise Diverged(f"{self} diverges: the kernel is not positive semi-definite.")
            state = {"residual": residual, "move": move, "change": change, "first": first}
            scalars = {"t": np.array(t), "step_size": np.array(step_size)}
            yield Step(x, float(distance(problem, x, residual).max()), state | scalars)

    def _step_size(self, problem: Problem) -> float:
        if step_size := given(self.step_size):
            return float(step_size)
        bound = (
            eigenvalue_bound(problem.apply, len(problem.rhs), problem.rng("lanczos")) + problem.penalty.max()
        )
        bound = max(bound, problem.least_eigenvalue_bound, least_curvature(problem))
        # Among close eigenvalues, the estimate may settle on one a little below the largest.
        return min(1.0, 0.95 * self.stable_below) / bound if bound > 0 else 1.0


def _eigenvalue_met(move: Array, change: Array, first: Array) -> float:
    """A lower bound on the largest eigenvalue, for free: the residual changed by −(G + λ) · move."""
    changed = squares(change)
    beyond_rounding = changed > 1e-6 * first
    return float(np.sqrt(np.max(ratio(changed, squares(move)) * beyond_rounding)))


@dataclass(eq=False, repr=False)
class Landweber(_Gradient):
    """Gradient descent. Iterate t leaves (1 − γσ)ᵗ of each eigenvector, much as a penalty of 1/(γt) does."""

    patience = 100
    default_max_iter = 20_000
    stable_below = 2.0

    def schedule(self, t: int) -> tuple[float, float, float]:
        return 0.0, 1.0, 0.0

    def resolution(self, n_iter: int) -> float:
        return 1 / n_iter


@dataclass(eq=False, repr=False)
class Chebyshev(_Gradient):
    """Brakhage's ν-method, which needs about the square root of Landweber's iterations.

    A larger `nu` suits a smoother solution, and takes more iterations.
    """

    nu: float = 1.0

    default_max_iter = 5000
    stable_below = 1.0

    def check(self) -> None:
        super().check()
        check_positive("nu", self.nu)

    def schedule(self, t: int) -> tuple[float, float, float]:
        nu = self.nu
        shared = (2 * t + 2 * nu - 1) / ((t + 2 * nu - 1) * (2 * t + 4 * nu - 1))
        u = 0.0 if t == 1 else shared * (t - 1) * (2 * t - 3) / (2 * t + 2 * nu - 3)
        return u, 4 * shared * (t + nu - 1), 0.0


@dataclass(eq=False, repr=False)
class Nesterov(_Gradient):
    """A gradient step from a point extrapolated by (t − 1)/(t + beta) of the last move."""

    beta: float = 2.0

    default_max_iter = 5000
    stable_below = 4 / 3

    def check(self) -> None:
        super().check()
        check_positive("beta", self.beta, or_zero=True)

    def schedule(self, t: int) -> tuple[float, float, float]:
        # The residual is affine in x, so that of the extrapolated point needs no product of its own.
        momentum = 0.0 if t == 1 else (t - 2) / (t - 1 + self.beta)
        return momentum, 1.0, momentum
