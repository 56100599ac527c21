"""Running a solver as far as the noise allows, with a rule or without one. The penalty is on ‖f‖²."""

import dataclasses

import numpy as np

from wellposed.data.rows import Array
from wellposed.inverse import reference, rules
from wellposed.inverse.least_squares import least_squares
from wellposed.inverse.options import Options, checked, join
from wellposed.inverse.reference import Reference
from wellposed.problems.linear import LinearProblem
from wellposed.solvers import Direct, Result, Status
from wellposed.solvers.driver import run
from wellposed.solvers.stopping import Discrepancy, Watch

_NOT_SOLVED = "short of the least-squares solution. Set max_iter higher, or give a penalty or a noise_level."
# With the default `tol`, an iteration that rounding stops below this error has converged.
_ENOUGH = 1e-3


def regularize(problem: LinearProblem, options: Options) -> Result:
    solver = options.solver
    if solver.needs_penalty and not options.has_penalty:
        return _at_chosen_penalty(problem, options)
    if not solver.iterative:
        result = run(solver, problem, callback=options.report)
    elif options.rule:
        result = _by_rule(problem, options)
    elif options.max_iter is not None:
        result = _walk(_plain_watch(problem), options)
    elif not solver.converges:
        raise ValueError(f"Nothing would stop {type(solver).__name__}. Set max_iter, noise_level or rule.")
    elif options.has_penalty:
        result = _converge(problem, options)
    else:
        return _automatic(problem, options)
    return dataclasses.replace(result, penalty=problem.penalty)


def _converge(problem: LinearProblem, options: Options) -> Result:
    """Iterate to the least-squares or the Tikhonov solution."""
    solver, tol, undamped = options.solver, options.tol, not problem.penalty.any()
    if solver.is_lsqr and undamped and tol is None:
        return checked(least_squares(problem, options.verbose, options.report), _NOT_SOLVED)
    # A linear iteration is too slow to be asked for every digit.
    default_tol = 1e-12 if undamped and not solver.is_linear else 1e-8
    return run(
        solver,
        problem,
        tol=default_tol if tol is None else tol,
        enough=_ENOUGH if tol is None else 0.0,
        watch=_plain_watch(problem),
        callback=options.report,
        verbose=options.verbose,
    )


def _automatic(problem: LinearProblem, options: Options) -> Result:
    """Least squares, except in the columns where noise swamps it."""
    truth = reference.estimate(problem, options.tol, options.verbose, for_rule=False)
    noisy, exact, parts = np.flatnonzero(truth.swamped), np.flatnonzero(~truth.swamped), []
    if len(noisy):
        parts.append(
            (noisy, _least_risk(problem.columns(noisy), truth.columns(noisy), options.columns(noisy)))
        )
    if len(exact) and options.solver.is_lsqr and options.callback is None:
        solved = checked(truth.least_squares, _NOT_SOLVED)
        parts.append((exact, dataclasses.replace(solved, solution=solved.solution[:, exact])))
    elif len(exact):
        parts.append((exact, _converge(problem.columns(exact), options.columns(exact))))
    return join(parts)


def _least_risk(problem: LinearProblem, truth: Reference, options: Options) -> Result:
    """The iterate with the least expected error."""
    result = _walk(rules.Nearest(problem, truth, options.solver.patience), options)
    risk = truth.risk(result.solution)
    short = risk > rules.TOLERATED_RISK**2 * truth.variance
    if options.solver.is_lsqr and short.any() and problem.operator.is_factorized:
        # Rounding keeps CG from the smallest singular values, which precise data can still resolve.
        tikhonov = dataclasses.replace(options.columns(short), solver=Direct())
        direct = _at_chosen_penalty(problem.columns(short), tikhonov)
        if not result.converged or np.all(truth.columns(short).risk(direct.solution) < risk[short]):
            result.solution, result.status = result.solution[:, ~short], Status.EARLY_STOPPED
            return join([(np.flatnonzero(short), direct), (np.flatnonzero(~short), result)])
    return checked(result, rules.Nearest.unmet)


def _by_rule(problem: LinearProblem, options: Options) -> Result:
    """The rule's iterate, or the one of least risk where the rule's is much worse."""
    if options.rule == "discrepancy":
        watch: Watch = Discrepancy(problem, problem.units, options.target)
    elif options.rule == "gcv":
        watch = rules.cross_validation_watch(problem, options.solver, options.max_iter)
    else:
        watch = rules.corner_watch(problem, options.solver.patience)
    result = _walk(watch, options)
    result.solution = result.solution[:, : len(problem.penalty)]
    if isinstance(watch, Discrepancy) and watch.clear_cut:
        return result
    return checked(_guarded(problem, result, watch.memory["kept_at"], options), watch.unmet)


def _guarded(problem: LinearProblem, chosen: Result, kept_at: Array, options: Options) -> Result:
    """Replace the columns of a rule's choice whose risk is much more than the least on the path."""
    truth = reference.estimate(problem.with_penalty(0.0), None, options.verbose, for_rule=True)
    risk = truth.risk(chosen.solution)
    if np.all(risk <= rules.TOLERATED_RISK * truth.variance):
        return chosen
    nearest = rules.Nearest(problem, truth, options.solver.patience)
    safe = _walk(nearest, dataclasses.replace(options, callback=None))
    ruined = risk > rules.TOLERATED_RISK * truth.risk(safe.solution)
    if not ruined.any():
        return chosen
    n_iter = int(np.where(ruined, nearest.memory["kept_at"], kept_at[: len(risk)]).max())
    out_of_reach = options.rule == "discrepancy" and not chosen.converged
    return dataclasses.replace(
        chosen,
        solution=np.where(ruined, safe.solution, chosen.solution),
        status=chosen.status if out_of_reach else safe.status,
        n_iter=n_iter,
        error=np.inf,
        path=chosen.path if chosen.path and n_iter <= len(chosen.path.values) else safe.path,
    )


def _walk(watch: Watch, options: Options) -> Result:
    """Iterate until the watch has finished or `max_iter` is reached, with no warning."""
    assert isinstance(watch.problem, LinearProblem)
    if not options.solver.converges:  # Its own misfit is too rough to choose by.
        watch.measure = watch.problem.exact_misfit
    return run(
        options.solver,
        watch.problem,
        max_iter=options.max_iter,
        tol=options.tol or 0.0,
        watch=watch,
        counted=True,
        enough=_ENOUGH if options.tol is None else 0.0,
        callback=options.report,
        verbose=options.verbose,
    )


def _at_chosen_penalty(problem: LinearProblem, options: Options) -> Result:
    solver, n_iter = options.solver, options.max_iter or 2
    penalty, status, path = rules.choose_penalty(problem, solver, n_iter, options.rule, options.target)
    result = run(
        solver, problem.with_penalty(penalty), max_iter=n_iter, counted=True, callback=options.report
    )
    return dataclasses.replace(result, penalty=penalty, status=status, path=path)


def _plain_watch(problem: LinearProblem) -> Watch:
    return Watch(problem, problem.units, norms=True)
