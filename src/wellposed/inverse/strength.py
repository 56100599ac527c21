"""Choosing the penalty of a prior, for one column of g, by solving at a ladder of penalties.

The score of a penalty is Stein's unbiased estimate of the risk in A f, with a guard:

    ‖A f − g‖²/σ² + 2 df + (2 + √df / 5) log(1 + V),    where σ² is the noise's variance in one row.

df, the degrees of freedom, is the trace of ∂(A f)/∂g. V is ‖A‖² ‖∂f/∂g‖²: how much f amplifies the noise.
Both are measured by solving for nudged copies of g too (Ramani, Blu and Unser, 2008). Without the guard, a
few coefficients of noise that look like signal could ruin f. If σ is unknown, generalised cross-validation
replaces the first two terms. The constants are fitted to benchmarks/priors.py.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from wellposed.alerts import warn
from wellposed.data.columns import squares
from wellposed.inverse.rules import NOISE_OUT_OF_REACH, cross_validation, trace_probes
from wellposed.problems.linear import LinearProblem
from wellposed.problems.penalized import PenalizedProblem
from wellposed.solvers import Path, Status
from wellposed.solvers.base import Step

# Rung r has 2ʳ times the first penalty.
_MOST_RUNGS = 64
# A walk has passed the best rung once its score is this far above the least.
_RISE = 10.0
# It takes two rungs at a time while a rung gains this share of the rows.
_STEEP = 0.02
# The prior has no more say once λ R(f) is below this share of df σ².
_FAINT_PRIOR = 0.05
# The nudge, in standard deviations of the noise.
_NUDGE = 0.3
# With white noise the GCV score is above m σ². Under this share of it, the fit has absorbed correlated noise.
_ABSORBED = 0.6
# The noise is taken to be at least this share of g.
_LEAST_NOISE = 1e-5


class _Trial(NamedTuple):
    step: Step  # Of g, and then of its nudged copies.
    misfit: float  # ‖A f − g‖²
    risk: float  # The expected misfit on new data.
    score: float
    variance: float  # σ², as given or as this fit estimates it.
    prior_is_faint: bool


class Ladder:
    """`minimise(problem, start)` solves at one penalty. `noise_level` is None if it is unknown."""

    def __init__(
        self,
        problem: PenalizedProblem,
        minimise: Callable[[PenalizedProblem, Step | None], Step],
        noise_level: float | None,
    ) -> None:
        data, self._problem, self._minimise = problem.data, problem, minimise
        self._trials: dict[float, _Trial] = {}
        self._signs, self._knows_noise = np.empty((len(data.g), 0)), noise_level is not None
        self._least_variance = _LEAST_NOISE**2 * data.energy[0] / len(data.g) or 1.0
        energy, m = data.energy[0], len(data.g)
        self._variance = max(
            (1e-3 * energy if noise_level is None else noise_level**2) / m, self._least_variance
        )
        # The first penalty makes both terms equal for a random f that A could map to the size of the noise.
        # That size is at least 1% of g, because a small penalty is reached soonest by way of larger ones.
        size = math.sqrt(max(self._variance, 1e-4 * energy / m) / data.operator.gain)
        f = size * data.rng("probe").standard_normal(data.rhs.shape)
        self._first_penalty = data.operator.gain * squares(f)[0] / (problem.prior(f)[0] or squares(f)[0])

    def least_risk(self) -> tuple[float, Step]:
        """The penalty with the least score, and a solution from which to start there."""
        self._signs = trace_probes(self._problem.data)
        self._walk(-1)
        if self._best() == 0:
            self._walk(+1)
        best = self._best()
        for rung in (best + 1, best - 1):
            if min(self._trials) < rung < max(self._trials):
                self._try(rung)
        best = self._best()
        return self._penalty(best + self._to_vertex(best)), self._start(best)

    def discrepancy(self, target: float) -> tuple[float, Step, Status]:
        """The largest penalty whose misfit is at most `target`, a solution there, and whether it is so."""
        fits_at_first = self._try(0).misfit <= target
        stride = 2 if fits_at_first else -2
        for rung in range(stride, stride * _MOST_RUNGS // 2, stride):
            trial, before = self._try(rung), self._trials[rung - stride]
            if (trial.misfit <= target) != fits_at_first:
                break
            if trial.prior_is_faint and abs(trial.misfit - before.misfit) < 1e-3 * trial.variance:
                break
        if (trial.misfit <= target) != fits_at_first:
            low, high = sorted([float(rung), float(rung - stride)])
            for _ in range(7):
                middle = (low + high) / 2
                low, high = (middle, high) if self._try(middle).misfit <= target else (low, middle)
            return self._penalty(low), self._start(low), Status.DISCREPANCY
        if fits_at_first:
            return self._penalty(rung), self._start(rung), Status.DISCREPANCY
        warn(NOISE_OUT_OF_REACH, ConvergenceWarning)
        return *Ladder(self._problem, self._minimise, None).least_risk(), Status.STALLED

    @property
    def path(self) -> Path:
        rungs, m = sorted(self._trials, reverse=True), len(self._signs)
        trials = [self._trials[rung] for rung in rungs]
        return Path(
            "penalty",
            np.array([self._penalty(rung) for rung in rungs]),
            training_error=np.array([trial.misfit / m for trial in trials]),
            validation_error=np.array([trial.risk / m for trial in trials if self._signs.size]),
            solution_norm=np.array([np.linalg.norm(trial.step.solution[:, 0]) for trial in trials]),
        )

    def _penalty(self, rung: float) -> float:
        return self._first_penalty * 2.0**rung

    def _best(self) -> float:
        """The highest rung with the least score."""
        return min(self._trials, key=lambda rung: (self._trials[rung].score, -rung))

    def _walk(self, direction: int) -> None:
        """Go down or up from rung 0, until no better score is to be expected."""
        rung, stride, trial = 0, 2, self._try(0)
        while abs(rung) < _MOST_RUNGS:
            rung, before = rung + direction * stride, trial
            trial, least = self._try(rung), self._trials[self._best()].score
            if least == math.inf:  # Every fit so far is too close, which only a larger penalty can mend.
                if direction < 0 or trial.prior_is_faint:
                    return
                continue
            gain = (before.score - trial.score) / stride
            if trial.score > least + _RISE or (trial.prior_is_faint and gain < 1):
                return
            # Small penalties are slow to solve, so a large problem must not overshoot by much.
            stride = 1 if direction < 0 and 1 < abs(gain) < _STEEP * len(self._signs) else 2

    def _to_vertex(self, rung: float) -> float:
        """The way from a rung to the lowest point of the parabola through it and its neighbours."""
        below, middle, above = (
            self._trials[near].score if near in self._trials else math.inf
            for near in (rung - 1, rung, rung + 1)
        )
        curvature = below + above - 2 * middle
        return (below - above) / (2 * curvature) if 0 < curvature < math.inf else 0.0

    def _try(self, rung: float) -> _Trial:
        """Solve at a rung, starting from the nearest one that has been solved."""
        if rung in self._trials:
            return self._trials[rung]
        closest = min(self._trials, key=lambda other: (abs(other - rung), -other), default=None)
        nearest = None if closest is None else self._trials[closest]
        data, (m, count) = self._problem.data, self._signs.shape
        nudge = _NUDGE * math.sqrt(nearest.variance if nearest else self._variance)
        copies = np.hstack([data.g, data.g + nudge * self._signs])
        problem = self._problem.replace(
            data=LinearProblem(data.operator, copies, self._penalty(rung), data.seed), copies=True
        )
        step = self._minimise(problem, nearest.step if nearest else None)
        f, fits = step.solution[:, :1], data.operator.forward(step.solution)
        misfit, scale = squares(fits[:, :1] - data.g)[0], max(count, 1) * nudge
        freedom = np.clip(np.sum(self._signs * (fits[:, 1:] - fits[:, :1])) / scale, 0, m)
        amplification = data.operator.gain * np.sum((step.solution[:, 1:] - f) ** 2) / (scale * nudge)
        risk = float(cross_validation(misfit, freedom, m))
        if self._knows_noise:
            variance, is_too_close = self._variance, risk < _ABSORBED * m * self._variance
            risk = misfit + 2 * variance * freedom
            score = math.inf if is_too_close and variance > self._least_variance else risk / variance
        else:
            variance = max(misfit / max(m - freedom, 1), self._least_variance)
            score = m * math.log(max(risk, m * self._least_variance))
        prior = self._penalty(rung) * problem.prior(f)[0]
        is_faint = prior < _FAINT_PRIOR * max(freedom, 1) * variance
        score += (2 + math.sqrt(freedom) / 5) * math.log1p(amplification)
        self._trials[rung] = _Trial(step, misfit, risk, score, variance, is_faint)
        return self._trials[rung]

    def _start(self, rung: float) -> Step:
        """The solution at a rung, without the nudged copies."""
        step = self._trials[rung].step
        state = {name: value[:, :1] if value.ndim == 2 else value for name, value in step.state.items()}
        return Step(step.solution[:, :1], state=state)
