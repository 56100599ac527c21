"""Choosing the penalty or the iteration from the data alone."""

from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from wellposed.alerts import warn
from wellposed.data.columns import dots, squares
from wellposed.data.rows import Array
from wellposed.inverse.filters import fitted_shares
from wellposed.inverse.reference import Reference, by_svd
from wellposed.problems.linear import LinearProblem
from wellposed.solvers import Path, Solver, Status
from wellposed.solvers.driver import run
from wellposed.solvers.stopping import BestIterate, Watch

RULES = ("discrepancy", "gcv", "lcurve")
# A rule is overruled if its expected squared error is this many times the least on the path.
# benchmarks/ill_posed.py checks it.
TOLERATED_RISK = 2.0
NOISE_OUT_OF_REACH = "No penalty brings the residual down to the noise. Check that noise_level is ‖noise‖."
_PER_DECADE = 20
_LEAST_GAIN = 1e-3


class Choice(NamedTuple):
    penalty: Array
    status: Status
    path: Path


def cross_validation(misfit: Array, freedom: Array, n_rows: int) -> Array:
    """Generalised cross-validation's estimate of the misfit on new data."""
    # It is erratic for a fit that nearly interpolates, where both the misfit and its divisor vanish.
    spare = 1 - freedom / n_rows
    return np.where(spare > 0.02, misfit / np.maximum(spare, 0.02) ** 2, np.inf)


def trace_probes(problem: LinearProblem) -> Array:
    """Columns z of random signs, for which zᵀ H z estimates the trace of H. Few rows need several."""
    m = len(problem.g)
    return problem.rng("trace").choice([-1.0, 1.0], (m, int(np.clip(4096 // m, 1, 8))))


def choose_penalty(problem: LinearProblem, solver: Solver, n_iter: int, rule: str, target: Array) -> Choice:
    """Scan the penalties through the SVD. With no rule, take the one of least risk.

    `target` is the misfit that the discrepancy principle allows.
    """
    (U, s, V), (m, k) = problem.operator.svd, problem.g.shape
    if len(s) == 0:
        raise ValueError("A is zero, so that no penalty is better than another.")
    along = U.T @ problem.g
    outside = np.sum((problem.g - U @ along) ** 2, axis=0)

    def scan(penalties: Array) -> tuple[Array, Array, Array]:
        """The misfit, ‖f‖² and the degrees of freedom, with a row for each penalty."""
        shares = fitted_shares(solver, s**2, penalties, n_iter).T
        return (1 - shares) ** 2 @ along**2 + outside, (shares / s) ** 2 @ along**2, shares.sum(1)[:, None]

    if solver.truncates:
        penalties = np.append(2 * s[0] ** 2, np.unique(s)[::-1] ** 2 * (1 - 1e-9))
    else:
        high, low = 2 * np.log10(s[0]) + 4, 2 * np.log10(s[-1]) - 10
        penalties = np.logspace(high, low, int(_PER_DECADE * (high - low)))
    misfit, norms, freedom = scan(penalties)
    scores, status = cross_validation(misfit, freedom, m), Status.CONVERGED
    if rule in ("gcv", ""):
        chosen = penalties[scores.argmin(axis=0)]
    elif rule == "lcurve":
        chosen = penalties[[_corner(products) for products in (misfit * norms).T]]
    else:
        chosen, status = np.full(k, penalties[-1]), Status.DISCREPANCY
        for j in range(k):
            if misfit[-1, j] > target[j]:
                status = Status.STALLED
                continue
            first = int(np.argmax(misfit[:, j] <= target[j]))
            finer = np.geomspace(penalties[max(first - 1, 0)], penalties[first], 200)
            chosen[j] = finer[:-1][scan(finer[:-1])[0][:, j] <= target[j]].max(initial=penalties[first])
    truth = by_svd(problem.with_penalty(0.0), for_rule=True)
    shares, own = (fitted_shares(solver, s**2, values, n_iter) for values in (penalties, chosen))
    for j, (exact, mean) in enumerate(zip(along.T / s, truth.solution.T @ V, strict=True)):
        risks = (
            squares(np.column_stack([shares, own[:, j]]) * exact[:, None] - mean[:, None]) + truth.variance[j]
        )
        safest = penalties[risks[:-1].argmin()]
        # A generous noise level is the caller's own wish for a smoother answer.
        if risks[-1] > (TOLERATED_RISK if rule else 1) * risks.min() and (
            rule != "discrepancy" or safest > chosen[j]
        ):
            chosen[j] = safest
    if status == Status.STALLED:
        warn(NOISE_OUT_OF_REACH, ConvergenceWarning)
    path = Path("penalty", penalties, misfit.mean(1) / m, scores.mean(1) / m, np.sqrt(norms.sum(1)))
    return Choice(chosen, status, path)


def _corner(products: Array) -> int:
    """Where the L-curve has a slope of −1 and bends the right way: the lowest dip of ‖A f − g‖ ‖f‖."""
    dips = 1 + np.flatnonzero((products[1:-1] < products[:-2]) & (products[1:-1] <= products[2:]))
    return int(dips[products[dips].argmin()]) if len(dips) else len(products) - 1


class Nearest(Watch):
    """Keeps the iterate of least risk, which is the one nearest to the reference."""

    status = Status.EARLY_STOPPED
    unmet = BestIterate.unmet

    def __init__(self, problem: LinearProblem, truth: Reference, patience: int) -> None:
        super().__init__(problem, problem.units, norms=True)
        self._truth, self._patience, self._least = truth, patience, np.full(len(truth.variance), np.inf)

    def judge(self, n_iter: int, x: Array, misfit: Array) -> float:
        risk, variance, stopped = self._truth.risk(x), self._truth.variance, self.memory["stopped"]
        self.keep(better := ~stopped & (risk < self._least), n_iter, x)
        self._least[better] = risk[better]
        # A path may cross a long plateau, so a lack of gains ends it only near the reference.
        idle = n_iter > 1.5 * self.memory["kept_at"] + self._patience
        passed = (risk > 2 * self._least) | (self._least <= TOLERATED_RISK * variance)
        stopped |= (idle & passed) | (risk <= (1 + _LEAST_GAIN) * variance)
        return np.nan


def corner_watch(problem: LinearProblem, patience: int) -> Watch:
    """Keeps the iterate at the corner of the L-curve."""
    units = problem.units
    highest, falling = np.zeros(len(units)), np.zeros(len(units), dtype=bool)

    def score(x: Array, misfit: Array) -> Array:
        # The product first rises from zero with ‖f‖, which is no corner.
        product = misfit * dots(x, x)
        falling[:] |= product <= highest
        np.maximum(highest, product, out=highest)
        return np.where(falling, product, np.inf)

    return BestIterate(problem, units, score, patience, _LEAST_GAIN, norms=True, validates=False)


def cross_validation_watch(problem: LinearProblem, solver: Solver, max_iter: int | None) -> Watch:
    """Keeps the iterate with the least GCV score. Its problem has nudged copies of g after g's columns.

    The degrees of freedom are the trace of ∂(A f)/∂g, which random nudges estimate even for CG.
    """
    (m, k), operator = problem.g.shape, problem.operator
    signs, scales = trace_probes(problem), problem.energy
    count = signs.shape[1]
    if adaptive := not solver.is_linear:
        # CG is not linear in g. Smaller nudges than the noise measure its rounding, larger ones another run.
        pilot = corner_watch(problem, solver.patience)
        scales = problem.exact_misfit(
            run(solver, problem, max_iter=max_iter, tol=0.0, watch=pilot, counted=True).solution
        )
    sizes = np.sqrt(np.where(problem.energy > 0, np.maximum(scales, 1e-24 * problem.energy), 1.0) / m)
    nudged = [problem.g + sizes * sign[:, None] for sign in signs.T]
    wide = LinearProblem(
        operator, np.hstack([problem.g, *nudged]), np.tile(problem.penalty, 1 + count), problem.seed
    )
    pulled, most = operator.adjoint(signs), np.zeros(k)

    def score(x: Array, misfit: Array) -> Array:
        moves = x[:, k:].reshape(-1, count, k) - x[:, None, :k]
        freedom = np.einsum("ip,ipk->k", pulled, moves) / (count * sizes)
        # Each step of CG fits at least one more direction.
        np.maximum(most + adaptive, freedom, out=most)
        return np.tile(cross_validation(misfit[:k], most, m), 1 + count)

    units = np.pad(np.full(k, 1 / (m * k)), (0, count * k))
    return BestIterate(wide, units, score, solver.patience, _LEAST_GAIN, norms=True)
