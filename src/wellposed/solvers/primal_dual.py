"""Chambolle and Pock's primal-dual iteration, for bounds and for priors that are not smooth.

The constants are fitted to benchmarks/priors.py.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from wellposed.data.columns import squares
from wellposed.data.rows import Array
from wellposed.problems.penalized import PenalizedProblem
from wellposed.solvers.base import Method, Step
from wellposed.solvers.lanczos import eigenvalue_bound

# Any relaxation below 2 converges (Condat, 2013). Near 2 it halves the number of iterations.
_RELAXATION = 1.9
# Measuring the error costs about an iteration. It is done after this many, or after a tenth of those so far.
_CHECK_EVERY = 12
# The step is balanced again each time that the iterations have grown by this factor.
_EPOCH = 1.3
# The step, over the ratio of the primal to the dual move.
_BALANCE = 1.4
# After a warm start, slow components take this share of τ/a iterations to show how far they have to go.
_TRUSTED_AFTER = 0.4
# After a warm start, the step is limited as if at most this many iterations had been done.
_MOST_CARRIED = 100
# A closer bound on the norm would cost more products than the longer steps save.
_NORM_ACCURACY = 0.03
# A fit that is nearly perfect is judged as if its objective were this share of ‖g‖².
_LEAST_OBJECTIVE = 1e-8
# It stands in for zero, so that nothing is divided by zero.
_LEAST_PENALTY = 1e-150


class _Point(NamedTuple):
    x: Array
    y: Array  # The dual of the data, which tends to A x − g.
    p: Array  # The dual of the prior, which tends to a slope of ½ λ φ at L x. With no L it has no rows.


@dataclass(eq=False, repr=False)
class PrimalDual(Method[PenalizedProblem]):
    """Minimises half the objective, with the primal step τ and the dual steps a/τ and b/τ:

        x̃ = prox(x − τ (A* y + L* p))
        ỹ = prox(y + (a/τ) A (2x̃ − x))
        p̃ = prox(p + (b/τ) L (2x̃ − x))

    Then (x, y, p) moves almost twice the way to (x̃, ỹ, p̃). Any τ converges if ‖a A*A + b L*L‖ ≤ 1.
    τ follows the ratio of the primal to the dual move, as in PDLP (Applegate et al., 2021).
    Bounds, and a prior with no L, act in the primal step, so that each x̃ is feasible and has exact zeros.
    """

    default_max_iter: ClassVar[int] = 20_000

    def iterates(self, problem: PenalizedProblem, start: Step | None, tol: float) -> Iterator[Step]:
        A, L, g = problem.data.operator, problem.transform, problem.data.g
        mu = np.maximum(problem.data.penalty / 2, _LEAST_PENALTY)[: 1 if problem.copies else None]
        if start is None:
            a, b = scales = _dual_scales(problem)
            x, y, p = (np.zeros((rows, g.shape[1])) for rows in (A.shape[1], len(g), L.shape[0] if L else 0))
            balanced, done = np.full(len(mu), np.inf), 0
        else:
            a, b = scales = start.state["scales"]
            x, y, p = start.solution.copy(), start.state["y"].copy(), start.state["p"].copy()
            # A new penalty sets off oscillations, which a long step would hardly damp.
            balanced, done = start.state["tau"], min(int(start.state["count"]), _MOST_CARRIED)

        def pull() -> Array:
            pulled = A.adjoint(y)
            return pulled if L is None else np.add(pulled, L.adjoint(p), out=pulled)

        pulled, error, check_at = pull(), math.inf, _CHECK_EVERY
        anchors, anchored_at = [_Point(x.copy(), y.copy(), p.copy())] * 3, 0
        for t in itertools.count(1):
            # A short step and little relaxation at first damp the large singular values quickly.
            count = done + t
            tau = np.minimum(balanced, a * (1 + count / 2 + (count / 60) ** 3))
            relaxation = min(_RELAXATION, 2 - 3 / (t + 2))
            new_x = pulled * -tau
            new_x += x
            if L is None:
                problem.norm.shrink(new_x, tau * mu)
            problem.clip(new_x)
            move = new_x - x
            ahead = new_x + move
            y_move, new_p = A.forward(ahead), p
            y_move -= g
            y_move -= y
            y_move *= relaxation * a / (a + tau)
            if L is not None:
                ahead *= b / tau
                new_p = L.forward(ahead)
                new_p += p
                problem.norm.shrink_dual(new_p, mu, b / tau)
                p -= new_p
                p *= 1 - relaxation
                p += new_p
            y += y_move
            x += np.multiply(move, relaxation, out=ahead)
            before, pulled = pulled, pull()
            if t == check_at:
                check_at += max(_CHECK_EVERY, t // 10)
                point = _Point(new_x, y + (1 / relaxation - 1) * y_move, new_p)
                if t >= _TRUSTED_AFTER * min(tau.max() / a, count / 2):
                    error = _error(problem, point, (pulled - before) / relaxation - move / tau, anchors[0].x)
                if t >= _EPOCH * anchored_at:
                    balanced = _balanced(tau, point, anchors[-1], a, b)
                    anchors, anchored_at = [*anchors[1:], point], t
            state = {"y": y, "p": new_p, "tau": tau, "scales": scales, "count": np.array(count)}
            yield Step(new_x, error, state)


def _dual_scales(problem: PenalizedProblem) -> Array:
    """a and b. Where A smooths and L differentiates, each can be nearly as large as if it were alone."""
    data, L = problem.data, problem.transform
    rng, n = data.rng("lanczos"), len(data.rhs)
    if L is None:
        return np.array([1 / (eigenvalue_bound(data.apply, n, rng, _NORM_ACCURACY) or 1.0), 1.0])
    a, b = 1 / data.operator.gain, 1 / L.gain
    both = eigenvalue_bound(lambda V: a * data.apply(V) + b * L.adjoint(L.forward(V)), n, rng, _NORM_ACCURACY)
    return np.array([a, b]) / (both or 1.0)


def _balanced(tau: Array, point: _Point, anchor: _Point, a: float, b: float) -> Array:
    """A step between the last one and that which makes the primal and dual moves equally long."""
    primal, y, p = (squares(now - then)[: len(tau)] for now, then in zip(point, anchor, strict=True))
    dual = y / a + p / b
    moved = (primal > 0) & (dual > 0)
    wanted = _BALANCE * np.sqrt(primal / np.where(moved, dual, 1.0))
    return np.where(moved, np.sqrt(tau * wanted), tau)


def _error(problem: PenalizedProblem, point: _Point, slope: Array, earlier: Array) -> float:
    """√(excess objective / objective) in the worst column.

    The excess is at most the duals' gaps plus ‖slope‖ ‖x − solution‖, where `slope` is the Lagrangian's in x.
    The distance from an `earlier` x, of about half the iterations, stands in for that from the solution.
    """
    (x, y, p), data = point, problem.data
    errors, mu = data.operator.forward(x) - data.g, np.maximum(data.penalty / 2, _LEAST_PENALTY)
    z = x if problem.transform is None else problem.transform.forward(x)
    excess = squares(errors - y) / 2 + np.sqrt(squares(slope) * squares(x - earlier))
    if len(p):
        excess += problem.norm.gap(z, p, mu)
    objective = squares(errors) / 2 + mu * problem.norm.value(z)
    least = _LEAST_OBJECTIVE * data.energy + np.finfo(float).tiny
    return math.sqrt(max(0.0, np.max(excess / np.maximum(objective, least))))
