"""The least-squares solution by conjugate gradients, or by the SVD where they are slow to reach it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from wellposed.data.rows import Array
from wellposed.inverse.quadrature import Bidiagonal
from wellposed.problems.linear import LinearProblem
from wellposed.solvers import ConjugateGradient, Direct, Result, Status
from wellposed.solvers.base import Step
from wellposed.solvers.driver import run
from wellposed.solvers.stopping import Watch

# Up to this condition number a problem is well posed, whatever its noise.
_WELL_POSED = 10.0
# In m n min(m, n): an SVD that costs less than the quadratures, and one that is worth a wait if CG fails.
CHEAP_SVD, _DEAR_SVD = 2**28, 2**34
# So is any SVD that costs this much for each stored entry, which is about what the failed CG did.
_SVD_PER_ENTRY = 2**13
# The condition number is first estimated after this many iterations, and again each time that they double.
_FIRST_CHECK = 16
_TOL = 1e-12


def least_squares(problem: LinearProblem, verbose: bool | None, callback: Callable[[Array], None]) -> Result:
    watch = Recurrence(problem, None)
    result = watch.run(verbose=verbose, callback=callback)
    return run(Direct(), problem, callback=callback) if watch.needs_svd(result) else result


class Recurrence(Watch):
    """Runs CG to the least-squares solution, and keeps the coefficients of its recurrence."""

    problem: LinearProblem

    def __init__(self, problem: LinearProblem, tol: float | None) -> None:
        super().__init__(problem, problem.units, norms=True)
        self.states: list[dict[str, Array]] = []
        self.condition = 0.0  # A lower bound on A's condition number.
        self._tol, self._has_tol = _TOL if tol is None else tol, tol is not None
        self._check_at, self._solved = _FIRST_CHECK, False

    @property
    def ill_conditioned(self) -> bool:
        return self.condition > _WELL_POSED

    def run(self, **options: Any) -> Result:
        result = run(ConjugateGradient(), self.problem, tol=0.0, watch=self, counted=True, **options)
        if result.error <= self._tol:
            result.status = Status.CONVERGED
        return result

    @property
    def finished(self) -> bool:
        return self._solved or self.prefers_svd

    @property
    def prefers_svd(self) -> bool:
        """Whether the SVD is cheap, or would cost no more than CG and its quadratures have so far."""
        operator, products = self.problem.operator, len(self.states) * len(self.problem.penalty)
        cheap = operator.svd_cost <= max(CHEAP_SVD, 2 * products * operator.entries)
        return self.ill_conditioned and cheap and operator.svd_fits()

    def needs_svd(self, result: Result) -> bool:
        operator = self.problem.operator
        affordable = operator.svd_cost <= max(_DEAR_SVD, _SVD_PER_ENTRY * operator.entries)
        return self.prefers_svd or (not result.converged and affordable and operator.svd_fits())

    def observe(self, n_iter: int, step: Step) -> None:
        super().observe(n_iter, step)
        self.states.append(step.state)
        small = step.error <= self._tol
        if n_iter == self._check_at or (small and not self.ill_conditioned):
            self.condition = max(self.bidiagonals(), key=lambda matrix: len(matrix.phi)).condition()
        if n_iter == self._check_at:
            self._check_at *= 2
            self.check()
        if small:
            # The error is A* of the residual, which hides what lies along a small singular value. Where there
            # is one, or a misfit that might be one's, CG goes on until rounding stops it.
            misfit, energy = step.state["misfit"], self.problem.energy
            doubtful = self.ill_conditioned or np.any((misfit > 1e-20 * energy) & (misfit < 1e-10 * energy))
            self._solved = self._has_tol or not doubtful

    def check(self) -> None:
        """Called each time that the iterations double."""

    def bidiagonals(self) -> list[Bidiagonal]:
        """One for each column."""
        alphas, rhos = (
            np.array([state[name] for state in self.states]).reshape(len(self.states), -1)
            for name in ("alpha", "rho")
        )
        rhos = np.vstack([self.problem.rhs_squares, rhos])
        return list(map(Bidiagonal.of, alphas.T, rhos.T, self.states[-1]["misfit"]))
