"""Solving with a prior or bounds, at a penalty that is given or chosen."""

import dataclasses
import math
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from wellposed.alerts import warn
from wellposed.data.rows import Array
from wellposed.inverse import reference
from wellposed.inverse.options import Options, checked, join
from wellposed.inverse.regularizing import regularize
from wellposed.inverse.risk import Guard, Scorer
from wellposed.inverse.rules import NOISE_OUT_OF_REACH
from wellposed.inverse.strength import Ladder
from wellposed.problems.linear import LinearProblem
from wellposed.problems.penalized import PenalizedProblem, Squares
from wellposed.solvers import ConjugateGradient, Result, Status
from wellposed.solvers.base import Step
from wellposed.solvers.driver import run
from wellposed.solvers.primal_dual import PrimalDual
from wellposed.solvers.stopping import Watch


class _Goal(NamedTuple):
    """A run goes on to the `rough` error, and then towards the `fine` one for as long as that is cheap.

    An error is √(excess objective / objective).
    """

    rough: float
    fine: float
    cheap_work: float = 0.0  # Iterations times the cost of one. 2e7 is about half a second.


# The defaults, which are fitted to benchmarks/priors.py. A chosen penalty is itself rough, and needs less.
_AT_GIVEN_PENALTY, _AT_CHOSEN_PENALTY = _Goal(1e-2, 1e-7, 2e7), _Goal(1e-2, 1e-4, 1e7)
_TRIAL = _Goal(2e-2, 2e-3, 2e6)
# A trial begins where its neighbour ended, so that one which is cut short does little harm.
_TRIAL_ITERATIONS = 180
_NOT_SOLVED = "short of the solution. Set max_iter or tol higher."


def regularize_with_prior(problem: PenalizedProblem, options: Options) -> Result:
    penalty = problem.data.penalty
    if options.has_penalty and not penalty.any():
        problem = problem.replace(norm=Squares(), transform=None)
    if problem.is_plain:
        return regularize(problem.data, options)
    # A least-squares problem has its penalty inside the operator, which all its columns share.
    if options.has_penalty and not (problem.is_least_squares and np.ptp(penalty) > 0):
        return _finish(problem, None, options)[0]
    alone = _at_chosen_penalty if not options.has_penalty else regularize_with_prior
    columns = np.arange(len(penalty))[:, None]
    return join([(j, alone(problem.columns(j), options.columns(j))) for j in columns])


def _at_chosen_penalty(problem: PenalizedProblem, options: Options) -> Result:
    """For one column."""
    only_bounds = problem.transform is None and problem.norm.is_quadratic
    if only_bounds and not options.rule:
        # As with no bounds, least squares is the answer unless noise swamps it.
        truth = reference.estimate(problem.data, None, options.verbose, for_rule=False)
        if not truth.swamped.any():
            return _finish(problem, None, options)[0]
    if options.rule == "discrepancy":
        return _at_discrepancy(problem, options)
    scorer = Scorer(problem, options.noise_level[0] if options.rule == "risk" else None)
    ladder = Ladder(scorer, partial(_try, options=options))
    penalty, rung = ladder.least_risk()
    if problem.norm.is_quadratic or options.tol is not None:
        result = _finish(problem.with_penalty(penalty), ladder.start(rung), options)[0]
    else:
        guard = Guard(scorer, penalty, ladder.fits[rung])
        result = _finish(guard.problem, ladder.steps[rung], options, guard)[0]
    return dataclasses.replace(
        result, solution=result.solution[:, :1].copy(), penalty=penalty, path=ladder.path
    )


def _at_discrepancy(problem: PenalizedProblem, options: Options) -> Result:
    quiet, scorer = (
        dataclasses.replace(options, callback=None),
        Scorer(problem, options.noise_level[0], nudges=False),
    )
    ladder = Ladder(scorer, lambda trial, start: _finish(trial, start, quiet)[1])
    if (found := ladder.discrepancy(options.target[0])) is None:
        warn(NOISE_OUT_OF_REACH, ConvergenceWarning)
        result = _at_chosen_penalty(problem, dataclasses.replace(options, rule="gcv"))
        return dataclasses.replace(result, status=Status.STALLED)
    penalty, rung = found
    result = _finish(problem.with_penalty(penalty), ladder.start(rung), options)[0]
    status = Status.DISCREPANCY if result.converged else result.status
    return dataclasses.replace(result, status=status, path=ladder.path)


def _try(problem: PenalizedProblem, start: Step | None, options: Options) -> Step:
    """A rough solution."""
    most = max(_TRIAL_ITERATIONS, round(_TRIAL.cheap_work / _cost(problem.data)))
    max_iter = min(most, options.max_iter or most)
    rough = dataclasses.replace(options, solver=ConjugateGradient(), max_iter=max_iter, callback=None)
    return _minimise(problem, start, rough, _Accuracy(problem.data, _TRIAL))[1]


def _finish(
    problem: PenalizedProblem, start: Step | None, options: Options, guard: Guard | None = None
) -> tuple[Result, Step]:
    """The solution to the accuracy that the caller asked for, or else to the default."""
    goal = _AT_CHOSEN_PENALTY if problem.data.penalty.any() and not options.has_penalty else _AT_GIVEN_PENALTY
    if options.tol is not None:
        goal = _Goal(options.tol, options.tol)
    elif options.max_iter is not None:
        goal = goal._replace(cheap_work=math.inf)
    result, step = _minimise(problem, start, options, _Accuracy(problem.data, goal, guard))
    result.penalty = problem.data.penalty
    return result if options.max_iter is not None else checked(result, _NOT_SOLVED), step


def _minimise(
    problem: PenalizedProblem, start: Step | None, options: Options, watch: "_Accuracy"
) -> tuple[Result, Step]:
    max_iter = options.max_iter or PrimalDual.default_max_iter
    iterate = partial(run, max_iter=max_iter, tol=0.0, watch=watch, counted=True, verbose=options.verbose)
    if not problem.is_least_squares:
        # A start from another penalty has yet to be measured at this one.
        start = start and dataclasses.replace(start, error=math.inf)
        return iterate(PrimalDual(), problem, start=start, callback=options.report), watch.last
    stacked, unknowns = problem.stacked(start.solution if start else None)
    if (callback := options.callback) is not None:
        options = dataclasses.replace(options, callback=lambda indices, x: callback(indices, unknowns(x)))
    if options.solver.is_lsqr:
        result = iterate(ConjugateGradient(), stacked, callback=options.report)
    else:
        result = regularize(stacked, dataclasses.replace(options, rule="", has_penalty=True))
    result.solution, result.path = unknowns(result.solution), None
    return result, Step(result.solution)


def _cost(problem: LinearProblem) -> float:
    """Of an iteration, in entries of a vector. The constant is Python's overhead."""
    return 2000 + len(problem.penalty) * (sum(problem.operator.shape) + problem.operator.entries / 20)


class _Accuracy(Watch):
    """Ends a run at its goal, or where a guard finds it ruined. It keeps the last step, and no path."""

    def __init__(self, problem: LinearProblem, goal: _Goal, guard: Guard | None = None) -> None:
        super().__init__(problem, problem.units)
        self._goal, self._cheap_iterations = goal, goal.cheap_work / _cost(problem)
        self._objectives: list[Array] = []
        self._error, self._n_iter, self._guard, self._is_ruined = math.inf, 0, guard, False

    @property
    def finished(self) -> bool:
        wanted = self._goal.fine if self._n_iter < self._cheap_iterations else self._goal.rough
        return self._is_ruined or self._error <= wanted

    def observe(self, n_iter: int, step: Step) -> None:
        self.last, self._n_iter, self._error = step, n_iter, step.error
        self._is_ruined = self._guard is not None and self._guard.is_ruined(n_iter, step.solution)
        if "misfit" in step.state and step.error > 0:
            # CG has no bound on its excess. What it gained in the last third of its steps stands in for it.
            self._objectives.append(latest := step.state["misfit"])
            gained = self._objectives[max(2 * n_iter // 3 - 4, 0)] - latest if n_iter > 8 else np.inf
            self._error = math.sqrt(max(np.max(gained / (latest + 1e-300)), 1e-16))

    def conclude(self, result: Result) -> None:
        result.error = self._error
        if self._guard is not None and self._is_ruined:
            result.solution, result.status, result.error = (
                self._guard.best.solution,
                Status.EARLY_STOPPED,
                math.inf,
            )
        elif self._error <= self._goal.rough:
            result.status = Status.CONVERGED
