"""Running a solver as far as the noise allows, with a rule or without one."""

import dataclasses
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from wellposed.alerts import warn
from wellposed.data.rows import Array
from wellposed.inverse import reference, rules
from wellposed.inverse.reference import Reference
from wellposed.problems.linear import LinearProblem
from wellposed.solvers import Direct, Result, Solver, Status
from wellposed.solvers.driver import run
from wellposed.solvers.stopping import Discrepancy, Watch

_NOT_SOLVED = "short of the least-squares solution. Set max_iter higher, or give a penalty or a noise_level."


@dataclass(frozen=True)
class Method:
    """The options of `solve` that all columns share."""

    solver: Solver
    rule: str  # Empty if there is none.
    has_penalty: bool  # Whether the caller gave one, even of zero.
    max_iter: int | None
    tol: float | None
    verbose: bool | None

    def solve(self, problem: LinearProblem, target: Array) -> Result:
        """`target` is the misfit that the discrepancy principle allows each column."""
        if self.solver.needs_penalty and not self.has_penalty:
            return _at_chosen_penalty(problem, self.solver, self.max_iter or 2, self.rule, target)
        if not self.solver.iterative:
            result = run(self.solver, problem)
        elif self.rule:
            result = self._by_rule(problem, target)
        elif self.max_iter is not None:
            result = self._walk(_plain_watch(problem))
        elif not self.solver.converges:
            name = type(self.solver).__name__
            raise ValueError(f"Nothing would stop {name}. Set max_iter, noise_level or rule.")
        elif self.has_penalty:
            result = self._converge(problem)
        else:
            return self._automatic(problem)
        return dataclasses.replace(result, penalty=problem.penalty)

    def _converge(self, problem: LinearProblem) -> Result:
        undamped = not problem.penalty.any()
        if self.solver.is_lsqr and undamped and self.tol is None:
            return _checked(reference.least_squares(problem, self.verbose), _NOT_SOLVED)
        tol, enough = self.tol, 0.0
        if tol is None:  # The default settles for the digits that the operator has.
            tol, enough = 1e-12 if undamped and not self.solver.is_linear else 1e-8, 1e-3
        return run(
            self.solver, problem, tol=tol, watch=_plain_watch(problem), enough=enough, verbose=self.verbose
        )

    def _automatic(self, problem: LinearProblem) -> Result:
        """Least squares, except in the columns where noise swamps it."""
        truth = reference.estimate(problem, self.tol, self.verbose, for_rule=False)
        swamped, exact = truth.swamped, truth.least_squares
        parts = []
        if swamped.any():
            parts.append((swamped, self._nearest(problem.columns(swamped), truth.columns(swamped))))
        if not swamped.all():
            if self.solver.is_lsqr:
                exact = dataclasses.replace(
                    _checked(exact, _NOT_SOLVED), solution=exact.solution[:, ~swamped]
                )
            else:
                exact = self._converge(problem.columns(~swamped))
            parts.append((~swamped, exact))
        return join([(np.flatnonzero(columns), result) for columns, result in parts])

    def _nearest(self, problem: LinearProblem, truth: Reference) -> Result:
        result = self._walk(rules.Nearest(problem, truth, self.solver.patience))
        risk = truth.risk(result.solution)
        short = risk > rules.TOLERATED_RISK**2 * truth.variance
        if self.solver.is_lsqr and short.any() and problem.operator.is_factorized:
            # Rounding keeps CG from the smallest singular values, which precise data can still resolve.
            direct = _at_chosen_penalty(problem.columns(short), Direct(), 1, "", np.zeros(short.sum()))
            if not result.converged or np.all(truth.columns(short).risk(direct.solution) < risk[short]):
                result.solution, result.status = result.solution[:, ~short], Status.EARLY_STOPPED
                return join([(np.flatnonzero(short), direct), (np.flatnonzero(~short), result)])
        return _checked(result, rules.Nearest.unmet)

    def _by_rule(self, problem: LinearProblem, target: Array) -> Result:
        """The rule's iterate, or the one of least risk where the rule's is much worse."""
        if self.rule == "discrepancy":
            watch: Watch = Discrepancy(problem, problem.units, target)
        elif self.rule == "gcv":
            watch = rules.cross_validation_watch(problem, self.solver, self.max_iter)
        else:
            watch = rules.corner_watch(problem, self.solver.patience)
        result = self._walk(watch)
        result.solution = result.solution[:, : len(target)]
        if isinstance(watch, Discrepancy) and watch.clear_cut:
            return result
        truth = reference.estimate(problem.with_penalty(0.0), None, self.verbose, for_rule=True)
        return _checked(self._guarded(problem, truth, result, watch.memory["kept_at"]), watch.unmet)

    def _guarded(self, problem: LinearProblem, truth: Reference, chosen: Result, kept_at: Array) -> Result:
        """Replace the columns of a rule's choice whose risk is much more than the least on the path."""
        risk = truth.risk(chosen.solution)
        if np.all(risk <= rules.TOLERATED_RISK * truth.variance):
            return chosen
        safe = self._walk(nearest := rules.Nearest(problem, truth, self.solver.patience))
        ruined = risk > rules.TOLERATED_RISK * truth.risk(safe.solution)
        if not ruined.any():
            return chosen
        n_iter = int(np.where(ruined, nearest.memory["kept_at"], kept_at[: len(risk)]).max())
        out_of_reach = self.rule == "discrepancy" and not chosen.converged
        return dataclasses.replace(
            chosen,
            solution=np.where(ruined, safe.solution, chosen.solution),
            status=chosen.status if out_of_reach else safe.status,
            n_iter=n_iter,
            error=np.inf,
            path=chosen.path if chosen.path and n_iter <= len(chosen.path.values) else safe.path,
        )

    def _walk(self, watch: Watch) -> Result:
        """Iterate until the watch has finished or `max_iter` is reached, with no warning."""
        assert isinstance(watch.problem, LinearProblem)
        if not self.solver.converges:  # Their own misfit is too rough to choose by.
            watch.measure = watch.problem.exact_misfit
        return run(
            self.solver,
            watch.problem,
            max_iter=self.max_iter,
            tol=self.tol or 0.0,
            watch=watch,
            counted=True,
            enough=1e-3 if self.tol is None else 0.0,
            verbose=self.verbose,
        )


def join(parts: list[tuple[Array, Result]]) -> Result:
    """Join the results for groups of columns. The status and path are the first's, unless one failed."""
    parts = [(columns, result) for columns, result in parts if len(columns)]
    if len(parts) == 1:
        columns, result = parts[0]
        return dataclasses.replace(result, penalty=np.full(len(columns), result.penalty))
    order = np.argsort(np.concatenate([columns for columns, _ in parts]))
    results = [result for _, result in parts]
    return dataclasses.replace(
        min(results, key=lambda result: result.converged),
        solution=np.hstack([result.solution for result in results])[:, order],
        penalty=np.concatenate([np.full(len(columns), result.penalty) for columns, result in parts])[order],
        n_iter=max(result.n_iter for result in results),
        error=max(result.error for result in results),
    )


def _at_chosen_penalty(
    problem: LinearProblem, solver: Solver, n_iter: int, rule: str, target: Array
) -> Result:
    penalty, status, path = rules.choose_penalty(problem, solver, n_iter, rule, target)
    result = run(solver, problem.with_penalty(penalty), max_iter=n_iter, counted=True)
    return dataclasses.replace(result, penalty=penalty, status=status, path=path)


def _plain_watch(problem: LinearProblem) -> Watch:
    return Watch(problem, problem.units, norms=True)


def _checked(result: Result, unmet: str) -> Result:
    if not result.converged:
        warn(
            f"{type(result.solver).__name__} stopped after {result.n_iter} iterations {unmet}",
            ConvergenceWarning,
        )
    return result
