"""An estimate of the true f and of its error, against which the points of any path are judged.

It comes from the SVD if that is cheap. Otherwise conjugate gradients give Gauss quadratures for the spectrum:
one from g, for the data's energy at each singular value, and one from random signs, for their number.
"""

from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from wellposed.data.columns import squares
from wellposed.data.rows import Array
from wellposed.inverse.least_squares import CHEAP_SVD, Recurrence
from wellposed.inverse.noise import Counts, Measure, separate
from wellposed.problems.linear import LinearProblem
from wellposed.solvers import ConjugateGradient, Direct, Result, Status
from wellposed.solvers.driver import run
from wellposed.solvers.stopping import Watch

# Noise is first weighed after this many iterations.
_FIRST_WEIGHING = 32
# An A that does not smooth has few small singular values, and only a long run tells noise along them.
_LONG_RUN = 256
# CG has found all the singular values after this many iterations for each unit of the condition number.
_RESOLVED = 4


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


def by_svd(problem: LinearProblem, *, for_rule: bool) -> Reference:
    (U, s, V), g = problem.operator.svd, problem.g
    along, live = U.T @ g, int(_live_rows(problem).sum())
    values, spare = np.append(s, 0.0), max(live - len(s), 0)
    counts = Counts(Measure(values, np.append(np.ones_like(s), spare)[:, None]), min(live, len(V)))
    outside = squares(g - U @ along) * (spare > 0)
    energies = [Measure(values, np.vstack([along**2, outside]))]
    posterior = separate(counts, energies, is_residual=problem.is_residual, for_rule=for_rule)
    solution = V @ (posterior.shares(s) * along / s[:, None])
    swamped = posterior.swamped & (posterior.swamped.any() and not _is_well_posed_kind(problem, counts))
    return Reference(solution, posterior.variance, swamped, run(Direct(), problem))


def estimate(problem: LinearProblem, tol: float | None, verbose: bool | None, *, for_rule: bool) -> Reference:
    """The problem has no penalty. Unless it is `for_rule`, a well-posed one costs only its solution."""
    if for_rule and problem.operator.svd_cost <= CHEAP_SVD and problem.rhs.any():
        return by_svd(problem, for_rule=for_rule)
    watch = _Quadratures(problem, tol, for_rule)
    result = watch.run(verbose=verbose)
    if not watch.settled.all() and watch.needs_svd(result):
        return by_svd(problem, for_rule=for_rule)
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


class _Quadratures(Recurrence):
    """Weighs the noise each time that the iterations double, and stops once it has swamped every column."""

    def __init__(self, problem: LinearProblem, tol: float | None, for_rule: bool) -> None:
        super().__init__(problem, tol)
        k = len(problem.penalty)
        self.swamped, self.settled = np.zeros(k, dtype=bool), np.zeros(k, dtype=bool)
        self.variance, self.best = np.zeros(k), np.ones(k, dtype=int)
        self._probe: Recurrence | None = None
        self._weighed_at, self._for_rule, self._is_harmless = 0, for_rule, False

    @property
    def finished(self) -> bool:
        return super().finished or (self._weighed_at > 0 and bool(self.settled.all()))

    def check(self) -> None:
        if self.ill_conditioned and len(self.states) >= _FIRST_WEIGHING and not self.prefers_svd:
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
        posterior = separate(
            counts,
            energies,
            is_residual=self.problem.is_residual,
            for_rule=self._for_rule,
            resolution=resolution,
        )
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
            self._probe = Recurrence(LinearProblem(self.problem.operator, signs[:, None], 0.0), None)
            self._steps = ConjugateGradient().iterates(self._probe.problem, None, 0.0)
        states = self._probe.states
        # Once so little is left of the signs, every singular value has been found.
        if not states or states[-1]["misfit"][0] > 1e-3:
            wanted = min(n_iter, _FIRST_WEIGHING + round(_RESOLVED * self.condition))
            states += (step.state for step in islice(self._steps, max(wanted - len(states), 0)))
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
