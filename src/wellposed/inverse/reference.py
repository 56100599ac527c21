"""An estimate of the true f and of its error, against which the points of any path are judged.

It comes from the SVD if that is cheap. Otherwise conjugate gradients give Gauss quadratures for the spectrum:
one from g, for the data's energy at each singular value, and one from random signs, for their number.
"""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from wellposed.data.columns import squares
from wellposed.data.rows import Array
from wellposed.inverse.noise import Counts, Measure, separate
from wellposed.inverse.quadrature import Bidiagonal
from wellposed.problems.linear import LinearProblem
from wellposed.solvers import ConjugateGradient, Direct, Result, Status
from wellposed.solvers.base import Step
from wellposed.solvers.driver import run
from wellposed.solvers.stopping import Watch

# Up to this condition number a problem is well posed, whatever its noise.
_WELL_POSED = 10.0
# In m n min(m, n): an SVD that costs less than the quadratures, and one that is worth a wait if CG fails.
_CHEAP_SVD, _DEAR_SVD = 2**28, 2**34
# So is any SVD that costs this much for each stored entry, which is about what the failed CG did.
_SVD_PER_ENTRY = 2**13
# An A that does not smooth has few small singular values, and only a long run tells noise along them.
_FIRST_CHECK, _LONG_RUN = 32, 256
_TOL = 1e-12


class Reference(NamedTuple):
    solution: Array  # (n, k)
    variance: Array  # (k,): the expected ‖solution − true f‖².
    swamped: Array  # (k,): whether noise swamps the least-squares solution.
    least_squares: Result  # Complete for the columns that are not swamped.

    def risk(self, x: Array) -> Array:
        """The expected ‖x − true f‖² for each column."""
        return squares(x - self.solution) + self.variance

    def columns(self, which: Array) -> "Reference":
        return Reference(
            self.solution[:, which], self.variance[which], self.swamped[which], self.least_squares
        )


def by_svd(problem: LinearProblem) -> Reference:
    (U, s, V), g = problem.operator.svd, problem.g
    along, live = U.T @ g, int(_live_rows(problem).sum())
    values, spare = np.append(s, 0.0), max(live - len(s), 0)
    counts = Counts(Measure(values, np.append(np.ones_like(s), spare)[:, None]), min(live, len(V)))
    outside = squares(g - U @ along) * (spare > 0)
    posterior = separate(
        counts, [Measure(values, np.vstack([along**2, outside]))], is_residual=problem.is_residual
    )
    solution = V @ (posterior.shares(s) * along / s[:, None])
    swamped = posterior.swamped & (not _is_well_posed_kind(problem, counts))
    return Reference(solution, posterior.variance, swamped, run(Direct(), problem))


def estimate(problem: LinearProblem, tol: float | None, verbose: bool | None, *, for_rule: bool) -> Reference:
    """The problem has no penalty. Unless it is `for_rule`, a well-posed one costs only its solution."""
    if for_rule and problem.operator.svd_cost <= _CHEAP_SVD and problem.rhs.any():
        return by_svd(problem)
    watch = _Quadratures(problem, tol, for_rule)
    result = watch.run(verbose=verbose)
    if not watch.settled.all() and watch.needs_svd(result):
        return by_svd(problem)
    if for_rule or watch.ill_conditioned:
        watch.weigh(finished=result.converged)
    solution = result.solution
    if watch.swamped.any():
        again = _KeepAt(problem, watch.best)
        kept = run(
            ConjugateGradient(), problem, max_iter=watch.best.max(), tol=0.0, watch=again, counted=True
        )
        solution = np.where(watch.swamped, kept.solution, solution)
    return Reference(solution, watch.variance, watch.swamped, result)


def least_squares(problem: LinearProblem, verbose: bool | None, callback: Callable[[Array], None]) -> Result:
    """By conjugate gradients, or by the SVD where they are slow to reach its accuracy."""
    watch = _Recurrence(problem, None)
    result = watch.run(verbose=verbose, callback=callback)
    return run(Direct(), problem, callback=callback) if watch.needs_svd(result) else result


def _is_well_posed_kind(problem: LinearProblem, counts: Counts) -> bool:
    """Whether A is of the second kind, or differentiates: it shrinks a constant, but little else.

    Either has much of f along its small singular values, where it could be taken for noise.
    """
    if counts.is_second_kind:
        return True
    zigzag = (-1.0) ** (np.arange(len(problem.rhs)) // (1 + problem.operator.complex_sides[1]))
    images = problem.operator.forward(np.column_stack([np.ones_like(zigzag), zigzag]))
    flat, rough = np.sqrt(squares(images) / len(zigzag))
    return not counts.smooths and bool(rough > max(2 * flat, counts.measure.values.max() / 20))


def _live_rows(problem: LinearProblem) -> Array:
    """A row of zeros in both A and g was not measured, and so says nothing about the noise."""
    image = problem.operator.forward(problem.rng("probe").standard_normal((len(problem.rhs), 1)))
    return problem.g.any(axis=1) | (image[:, 0] != 0)


class _Recurrence(Watch):
    """Runs CG to the least-squares solution, and keeps the coefficients of its recurrence."""

    problem: LinearProblem

    def __init__(self, problem: LinearProblem, tol: float | None) -> None:
        super().__init__(problem, problem.units, norms=True)
        self.states: list[dict[str, Array]] = []
        self.ill_conditioned, self._solved = False, False
        self._tol, self._check_at = tol, _FIRST_CHECK

    def run(self, **options: Any) -> Result:
        result = run(ConjugateGradient(), self.problem, tol=0.0, watch=self, counted=True, **options)
        if result.error <= (_TOL if self._tol is None else self._tol):
            result.status = Status.CONVERGED
        return result

    @property
    def finished(self) -> bool:
        return self._solved or self._prefers_svd

    @property
    def _prefers_svd(self) -> bool:
        """Whether the SVD is cheap, or would cost no more than CG and its quadratures have so far."""
        operator, products = self.problem.operator, len(self.states) * len(self.problem.penalty)
        cheap = operator.svd_cost <= max(_CHEAP_SVD, 2 * products * operator.entries)
        return self.ill_conditioned and cheap and operator.svd_fits()

    def needs_svd(self, result: Result) -> bool:
        operator = self.problem.operator
        affordable = operator.svd_cost <= max(_DEAR_SVD, _SVD_PER_ENTRY * operator.entries)
        return self._prefers_svd or (not result.converged and affordable and operator.svd_fits())

    def observe(self, n_iter: int, step: Step) -> None:
        super().observe(n_iter, step)
        self.states.append(step.state)
        small = step.error <= (_TOL if self._tol is None else self._tol)
        if (small or n_iter == self._check_at) and not self.ill_conditioned:
            longest = max(self.bidiagonals(), key=lambda matrix: len(matrix.phi))
            self.ill_conditioned = longest.condition() > _WELL_POSED
        if n_iter == self._check_at:
            self._check_at *= 2
            self.check()
        if small:
            # The error is A* of the residual, which hides what lies along a small singular value. Where there
            # is one, or a misfit that might be one's, CG goes on until rounding stops it.
            misfit, energy = step.state["misfit"], self.problem.energy
            doubtful = self.ill_conditioned or np.any((misfit > 1e-20 * energy) & (misfit < 1e-10 * energy))
            self._solved = self._tol is not None or not doubtful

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


class _Quadratures(_Recurrence):
    """Weighs the noise each time that the iterations double, and stops once it has swamped every column."""

    def __init__(self, problem: LinearProblem, tol: float | None, for_rule: bool) -> None:
        super().__init__(problem, tol)
        k = len(problem.penalty)
        self.swamped, self.settled = np.zeros(k, dtype=bool), np.zeros(k, dtype=bool)
        self.variance, self.best = np.zeros(k), np.ones(k, dtype=int)
        self._probe: _Recurrence | None = None
        self._weighed_at, self._for_rule, self._is_harmless = 0, for_rule, False

    @property
    def finished(self) -> bool:
        return super().finished or (self._weighed_at > 0 and bool(self.settled.all()))

    def check(self) -> None:
        if self.ill_conditioned and not self._prefers_svd:
            self.weigh(finished=False)

    def weigh(self, *, finished: bool) -> None:
        n_iter = len(self.states)
        self.settled |= self.problem.rhs_squares == 0
        if (n_iter == self._weighed_at and not finished) or self._is_harmless or self.settled.all():
            return
        self._weighed_at, counts = n_iter, self._counts(n_iter)
        self._is_harmless = not self._for_rule and _is_well_posed_kind(self.problem, counts)
        if self._is_harmless:
            self.swamped &= self.settled
            return
        columns, matrices = np.flatnonzero(~self.settled), self.bidiagonals()
        energies, before = [matrices[j].quadrature()[0] for j in columns], self.swamped.copy()
        # An unfinished run has put all the energy below its least singular value at zero.
        going = [
            energy for j, energy in zip(columns, energies, strict=True) if len(matrices[j].phi) == n_iter
        ]
        resolution = 0.0 if finished else max((2 * energy.values[:-1].min() for energy in going), default=0.0)
        posterior = separate(counts, energies, is_residual=self.problem.is_residual, resolution=resolution)
        self.variance[columns], self.swamped[columns] = posterior.variance, posterior.swamped
        for i in np.flatnonzero(posterior.swamped).tolist():
            self.best[columns[i]] = matrices[columns[i]].nearest_iterate(partial(posterior.shares, columns=i))
        if counts.smooths or n_iter >= _LONG_RUN:
            self.settled |= self.swamped & before & (n_iter >= 3 * self.best)

    def _counts(self, n_iter: int) -> Counts:
        """Random signs have an energy of 1 along each singular vector, on average."""
        if self._probe is None:
            live = _live_rows(self.problem)
            signs = live * self.problem.rng("noise").choice([-1.0, 1.0], len(live))
            self._probe = _Recurrence(LinearProblem(self.problem.operator, signs[:, None], 0.0), None)
            self._steps = ConjugateGradient().iterates(self._probe.problem, None, 0.0)
        states = self._probe.states
        # Once so little is left of the signs, every singular value has been found.
        if not states or states[-1]["misfit"][0] > 1e-3:
            states += (step.state for step in islice(self._steps, n_iter - len(states)))
        dimension = min(round(self._probe.problem.energy[0]), len(self.problem.rhs))
        return Counts(self._probe.bidiagonals()[0].quadrature()[0], dimension)


class _KeepAt(Watch):
    """Keeps a given iterate of each column."""

    status = Status.EARLY_STOPPED

    def __init__(self, problem: LinearProblem, iterations: Array) -> None:
        super().__init__(problem, problem.units)
        self._iterations = iterations

    def judge(self, n_iter: int, x: Array, misfit: Array) -> float:
        self.keep(n_iter <= self._iterations, n_iter, x)
        return np.nan
