"""Choosing the penalty of a prior, for one column of g, by solving at a ladder of penalties."""

import math
from collections.abc import Callable

import numpy as np

from wellposed.data.columns import squares
from wellposed.inverse.risk import RISE, Fit, Scorer
from wellposed.problems.penalized import PenalizedProblem
from wellposed.solvers import Path
from wellposed.solvers.base import Step

_MOST_RUNGS = 64
# A walk down takes two rungs at a time while a rung lowers the score by this share of the rows.
_STEEP = 0.02


class Ladder:
    """Rung r has 2ʳ times the first penalty. `minimise(problem, start)` solves at one of them."""

    def __init__(self, scorer: Scorer, minimise: Callable[[PenalizedProblem, Step | None], Step]) -> None:
        self.scorer, self._minimise = scorer, minimise
        self.fits: dict[float, Fit] = {}
        self.steps: dict[float, Step] = {}
        # The first penalty makes both terms equal for a random f that A could map to the size of the noise.
        # That size is at least 1% of g, because a small penalty is reached soonest by way of larger ones.
        data = scorer.problem.data
        self._n_rows, gain = len(data.g), data.operator.gain
        size = math.sqrt(max(scorer.variance, 1e-4 * data.energy[0] / self._n_rows) / gain)
        f = size * data.rng("probe").standard_normal(data.rhs.shape)
        self._first_penalty = gain * squares(f)[0] / (scorer.problem.prior(f)[0] or squares(f)[0])

    def least_risk(self) -> tuple[float, float]:
        """The penalty with the least score, and the rung that is nearest to it."""
        self._walk(-1)
        if self._best() == 0:
            self._walk(+1)
        best = self._best()
        for rung in (best + 1, best - 1):
            if min(self.fits) < rung < max(self.fits):
                self._try(rung)
        best = self._best()
        return self._penalty(best + self._to_vertex(best)), best

    def discrepancy(self, target: float) -> tuple[float, float] | None:
        """The largest penalty whose misfit is at most `target`, and its rung, if there is one."""
        fits_at_first = self._try(0).misfit <= target
        stride = 2 if fits_at_first else -2
        for rung in range(stride, stride * _MOST_RUNGS // 2, stride):
            fit, before = self._try(rung), self.fits[rung - stride]
            if (fit.misfit <= target) != fits_at_first:
                low, high = sorted([float(rung), float(rung - stride)])
                for _ in range(7):
                    middle = (low + high) / 2
                    low, high = (middle, high) if self._try(middle).misfit <= target else (low, middle)
                return self._penalty(low), low
            if fit.prior_is_faint and abs(fit.misfit - before.misfit) < 1e-3 * fit.variance:
                break
        return (self._penalty(rung), rung) if fits_at_first else None

    def start(self, rung: float) -> Step:
        """The solution at a rung, without the nudged copies."""
        step = self.steps[rung]
        state = {name: value[:, :1] if value.ndim == 2 else value for name, value in step.state.items()}
        return Step(step.solution[:, :1], state=state)

    @property
    def path(self) -> Path:
        rungs = sorted(self.fits, reverse=True)
        fits = [self.fits[rung] for rung in rungs]
        return Path(
            "penalty",
            np.array([self._penalty(rung) for rung in rungs]),
            training_error=np.array([fit.misfit / self._n_rows for fit in fits]),
            validation_error=np.array([fit.risk / self._n_rows for fit in fits if self.scorer.nudges]),
            solution_norm=np.array([np.linalg.norm(fit.solution[:, 0]) for fit in fits]),
        )

    def _penalty(self, rung: float) -> float:
        return self._first_penalty * 2.0**rung

    def _best(self) -> float:
        """The highest rung with the least score."""
        return min(self.fits, key=lambda rung: (self.fits[rung].score, -rung))

    def _walk(self, direction: int) -> None:
        """Go down or up from rung 0, until no better score is to be expected."""
        rung, stride, fit = 0, 2, self._try(0)
        while abs(rung) < _MOST_RUNGS:
            rung, before = rung + direction * stride, fit
            fit, least = self._try(rung), self.fits[self._best()].score
            if least == math.inf:  # Every fit so far is too close, which only a larger penalty can mend.
                if direction < 0 or fit.prior_is_faint:
                    return
                continue
            gain = (before.score - fit.score) / stride
            if fit.score > least + RISE or (fit.prior_is_faint and gain < 1):
                return
            # Small penalties are slow to solve, so a large problem must not overshoot by much.
            stride = 1 if direction < 0 and 1 < abs(gain) < _STEEP * self._n_rows else 2

    def _to_vertex(self, rung: float) -> float:
        """The way from a rung to the lowest point of the parabola through it and its neighbours."""
        if not {rung - 1, rung + 1} <= self.fits.keys():
            return 0.0
        below, middle, above = (self.fits[rung + offset].score for offset in (-1, 0, 1))
        curvature = below + above - 2 * middle
        return (below - above) / (2 * curvature) if 0 < curvature < math.inf else 0.0

    def _try(self, rung: float) -> Fit:
        """Solve at a rung, starting from the nearest one that has been solved."""
        if rung not in self.fits:
            nearest = min(self.fits, key=lambda other: (abs(other - rung), -other), default=rung)
            variance = self.fits[nearest].variance if self.fits else self.scorer.variance
            posed = self.scorer.pose(self._penalty(rung), variance)
            self.steps[rung] = self._minimise(posed, self.steps.get(nearest))
            self.fits[rung] = self.scorer.score(posed, self.steps[rung].solution)
        return self.fits[rung]
