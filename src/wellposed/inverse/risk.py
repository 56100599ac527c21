"""Estimating the error of a fit with a prior from the data alone, for one column of g.

The score of a fit is Stein's unbiased estimate of the risk in A f, with a guard:

    ‖A f − g‖²/σ² + 2 df + (2 + √df / 8) log(1 + V),    where σ² is the noise's variance in one row.

df, the degrees of freedom, is the trace of ∂(A f)/∂g. V is ‖A‖² ‖∂f/∂g‖²: how much f amplifies the noise.
Both are measured by solving for nudged copies of g too (Ramani, Blu and Unser, 2008). Without the guard, a
few coefficients of noise that look like signal could ruin f. If σ is unknown, generalised cross-validation
replaces the first two terms. The constants are fitted to benchmarks/priors.py.
"""

import math
from typing import NamedTuple

import numpy as np

from wellposed.data.columns import squares
from wellposed.data.rows import Array
from wellposed.inverse.rules import cross_validation, trace_probes
from wellposed.problems.linear import LinearProblem
from wellposed.problems.penalized import PenalizedProblem

# A score that is this much above another is clearly worse.
RISE = 10.0
# The nudge, in standard deviations of the noise.
_NUDGE = 0.3
# With white noise the GCV score is above m σ². Under this share of it, the fit has absorbed correlated noise.
_ABSORBED = 0.6
# The noise is taken to be at least this share of g.
_LEAST_NOISE = 1e-5
# The prior has no more say once λ R(f) is below this share of df σ².
_FAINT_PRIOR = 0.05


class Fit(NamedTuple):
    solution: Array  # For g, and then for its nudged copies.
    misfit: float  # ‖A f − g‖²
    risk: float  # The expected misfit on new data.
    amplification: float  # V
    score: float
    variance: float  # σ², as given or as this fit estimates it.
    prior_is_faint: bool


class Scorer:
    """Poses a problem with nudged copies of g, and scores its solutions. `noise_level` may be unknown."""

    def __init__(self, problem: PenalizedProblem, noise_level: float | None, *, nudges: bool = True) -> None:
        energy, m = problem.data.energy[0], len(problem.data.g)
        self.problem, self.nudges, self._knows_noise = problem, nudges, noise_level is not None
        self._signs = trace_probes(problem.data) if nudges else np.empty((m, 0))
        self._least_variance = _LEAST_NOISE**2 * energy / m or 1.0
        # σ², or a first guess of it.
        self.variance = max(
            (1e-3 * energy if noise_level is None else noise_level**2) / m, self._least_variance
        )

    def pose(self, penalty: float, variance: float) -> PenalizedProblem:
        """The problem at this penalty, with nudges that suit noise of this variance."""
        data = self.problem.data
        copies = np.hstack([data.g, data.g + _NUDGE * math.sqrt(variance) * self._signs])
        return self.problem.replace(
            data=LinearProblem(data.operator, copies, penalty, data.seed), copies=True
        )

    def score(self, posed: PenalizedProblem, solution: Array) -> Fit:
        A, G, m = posed.data.operator, posed.data.g, len(self._signs)
        f, fits, nudges = solution[:, :1], A.forward(solution), G[:, 1:] - G[:, :1]
        misfit, scale = squares(fits[:, :1] - G[:, :1])[0], np.sum(nudges**2) / m or 1.0
        freedom = np.clip(np.sum(nudges * (fits[:, 1:] - fits[:, :1])) / scale, 0, m)
        amplification = A.gain * np.sum((solution[:, 1:] - f) ** 2) / scale
        risk = float(cross_validation(misfit, freedom, m))
        if self._knows_noise:
            variance, is_too_close = self.variance, risk < _ABSORBED * m * self.variance
            risk = misfit + 2 * variance * freedom
            score = math.inf if is_too_close and variance > self._least_variance else risk / variance
        else:
            variance = max(misfit / max(m - freedom, 1), self._least_variance)
            score = m * math.log(max(risk, m * self._least_variance))
        score += (2 + math.sqrt(freedom) / 8) * math.log1p(amplification)
        is_faint = posed.data.penalty[0] * posed.prior(f)[0] < _FAINT_PRIOR * max(freedom, 1) * variance
        return Fit(solution, misfit, risk, amplification, score, variance, is_faint)


class Guard:
    """Scores the iterates on the way from a rough solution to the exact one.

    They may get worse: the sparsest image that explains a blurred one is a scatter of bright points.
    """

    def __init__(self, scorer: Scorer, penalty: float, rough: Fit) -> None:
        self.problem, self.best = scorer.pose(penalty, rough.variance), rough
        self._scorer, self._check_at = scorer, 12

    def is_ruined(self, n_iter: int, x: Array) -> bool:
        """Whether this iterate scores clearly worse than the `best`, and has twice its noise."""
        if n_iter < self._check_at:
            return False
        fit, self._check_at = self._scorer.score(self.problem, x), n_iter + max(12, n_iter // 4)
        self.best = fit if fit.score <= self.best.score else self.best
        return fit.score > self.best.score + RISE and fit.amplification > 2 * self.best.amplification
