"""`solve`: check the problem, and hand each group of columns to the method that suits it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wellposed import solvers
from wellposed.data.rows import Array
from wellposed.inverse import rules
from wellposed.inverse.data import column_groups
from wellposed.inverse.matrices import weigh_rows
from wellposed.inverse.options import Options, join
from wellposed.inverse.penalizing import regularize_with_prior
from wellposed.inverse.regularizing import regularize
from wellposed.inverse.system import System
from wellposed.parameters import check_choice, check_count, check_positive, is_auto
from wellposed.problems.linear import LinearProblem
from wellposed.problems.penalized import PenalizedProblem
from wellposed.solvers import ConjugateGradient, Result, Solver, Status
from wellposed.solvers.primal_dual import PrimalDual


def solve(
    A: Any,
    g: ArrayLike,
    solver: Solver | str = "auto",
    *,
    prior: Any = None,
    bounds: tuple[ArrayLike | None, ArrayLike | None] | None = None,
    weights: ArrayLike | None = None,
    penalty: ArrayLike | str = "auto",
    noise_level: ArrayLike | None = None,
    rule: str = "auto",
    tau: float = 1.001,
    max_iter: int | None = None,
    tol: float | None = None,
    start: ArrayLike | None = None,
    callback: Callable[[Array], Any] | None = None,
    n_jobs: int | None = None,
    random_state: int = 0,
    verbose: bool | None = None,
) -> Result:
    """Find f with A f ≈ g, by minimising Σᵢ wᵢ |A f − g|ᵢ² + λ R(f) or by stopping an iteration early.

    With no options the answer is that of least squares, unless noise in g would swamp it. Then the iteration
    stops where its expected error is least.

    Parameters
    ----------
    A : array, sparse matrix or LinearOperator, of shape (m, n), real or complex
    g : array of shape (m,), or (m, k) for k separate problems
        Masked entries are left out of their column's problem.
    solver : a name or an object from `wellposed.solvers`
        "auto" is conjugate gradients, or a primal-dual iteration for bounds, total variation and sparsity.
    prior : R, as an object from `wellposed.priors`, or as any operator L of shape (p, n) for ‖L f‖²
        By default R(f) = ‖f‖².
    bounds : (lower, upper). Each is None, a number, or an array of shape (n,) or (n, k)
    weights : w, of shape (m,) or g's. For the best fit, the inverse of each measurement's variance
    penalty : λ, or one for each column
        Zero asks for least squares. With "auto" it is chosen from the data, except that an iterative solver
        with no prior or bounds regularizes by stopping early.
    noise_level : the norm √(Σᵢ wᵢ |eᵢ|²) of the noise e in g, or one for each column
    rule : "discrepancy", "gcv" or "lcurve"
        "auto" is GCV if a penalty must be chosen with no `noise_level`. With one it is the discrepancy
        principle, or for a prior or bounds the least estimated risk.
    tau : the discrepancy principle accepts ‖A f − g‖ ≤ tau · noise_level
    max_iter, tol : limits on the iteration. With no rule, `max_iter=t` gives iterate t.
    start : a guess of f. The iteration starts there, and the penalty is R(f − start).
    callback : called with each iterate f. If it returns True, that iterate is the answer.
    n_jobs : threads for a sparse or a large dense matrix
    """
    system = System(A, g, start, n_jobs)
    k, has_penalty = system.data.shape[1], not is_auto(penalty)
    penalties = _each_column("penalty", penalty, k) if has_penalty else np.zeros(k)
    check_positive("tau", tau)
    check_count("random_state", random_state, least=0)
    if max_iter is not None:
        check_count("max_iter", max_iter)
    if tol is not None:
        check_positive("tol", tol, or_zero=True)
    whole = LinearProblem(
        system.operator, system.data, penalties, random_state, is_residual=start is not None
    )
    lower, upper = system.bounds(bounds)
    posed = PenalizedProblem(whole, *system.prior(prior), lower, upper)
    method = _solver(solver, posed)
    monitor = None if callback is None else _Monitor(callback, system)
    options = Options(
        solver=method,
        rule=_rule(rule, noise_level is not None, has_penalty, method, posed.is_plain),
        has_penalty=has_penalty,
        max_iter=max_iter,
        tol=tol,
        verbose=verbose,
        tau=tau,
        noise_level=_each_column("noise_level", 0.0 if noise_level is None else noise_level, k),
        indices=np.arange(k),
        callback=monitor,
    )
    try:
        result = _solve_groups(posed, system.row_weights(weights), options)
    except _Stopped:
        assert monitor is not None
        used = method if posed.is_least_squares else PrimalDual()
        result = Result(monitor.latest, Status.EARLY_STOPPED, monitor.count, np.inf, used)
        result.penalty = penalties if has_penalty else np.full(k, np.nan)
    result.solution = system.unknowns(result.solution)
    if system.is_vector:
        result.penalty = np.asarray(result.penalty).item()
    return result


def _solve_groups(posed: PenalizedProblem, weights: Array | None, options: Options) -> Result:
    """Columns that weigh the rows alike are solved together."""
    parts = []
    for group in [options.indices] if weights is None else column_groups(weights):
        part = posed if len(group) == len(options.indices) else posed.columns(group)
        if weights is not None:
            operator, g = weigh_rows(part.data.operator, part.data.g, weights[:, group[0]])
            part = part.replace(data=part.data.with_system(operator, g))
        part.data.rhs  # noqa: B018 (It refuses an A that is not finite.)
        own = options.columns(group)
        parts.append(
            (group, regularize(part.data, own) if part.is_plain else regularize_with_prior(part, own))
        )
    return join(parts)


class _Stopped(Exception):
    """The callback has asked to stop."""


class _Monitor:
    """Shows the user's callback all of f, with the latest iterate of each column."""

    def __init__(self, callback: Callable[[Array], Any], system: System) -> None:
        if not callable(callback):
            raise ValueError(f"callback must be a function of the iterate, not {callback!r}.")
        self._callback, self._system = callback, system
        self.latest, self.count = np.zeros((system.operator.shape[1], system.data.shape[1])), 0

    def __call__(self, columns: Array, x: Array) -> None:
        self.latest[:, columns if len(columns) < self.latest.shape[1] else slice(None)] = x
        self.count += 1
        answer = self._callback(self._system.unknowns(self.latest.copy()))
        if answer is True or answer is np.True_:
            raise _Stopped


def _solver(solver: Any, posed: PenalizedProblem) -> Solver:
    if not (is_auto(solver) or posed.is_least_squares):
        raise ValueError(
            f"solver={solver!r} cannot take bounds, total variation or sparsity. Leave solver at 'auto'."
        )
    if not isinstance(solver, Solver):
        check_choice("solver", solver, ("auto", *solvers.BY_NAME))
        solver = solvers.BY_NAME.get(solver, ConjugateGradient)()
    name = type(solver).__name__
    if solver.needs_kernel:
        instead = "ConjugateGradient with a penalty" if solver.converges else "SGD"
        raise ValueError(f"{name}'s preconditioner is built for kernels. Use {instead}.")
    if not posed.is_plain and (solver.truncates or not solver.converges):
        raise ValueError(f"{name} cannot take a prior. Use 'cg' or 'direct'.")
    solver.check()
    return solver


def _rule(rule: str, has_noise: bool, has_penalty: bool, solver: Solver, is_plain: bool) -> str:
    """The rule's name, which is empty if none was asked for and none is needed."""
    check_choice("rule", rule, ("auto", *rules.RULES))
    if rule == "discrepancy" and not has_noise:
        raise ValueError("The discrepancy principle needs noise_level.")
    if has_noise and rule in ("gcv", "lcurve"):
        raise ValueError("noise_level serves the discrepancy principle or rule='auto', and no other rule.")
    if rule == "lcurve" and not is_plain:
        raise ValueError("With a prior or bounds, rule must be 'auto', 'discrepancy' or 'gcv'.")
    if not is_auto(rule):
        name = rule
    elif has_noise:
        name = "discrepancy" if is_plain else "risk"
    else:
        name = "gcv" if solver.needs_penalty and not has_penalty else ""
    if name and has_penalty and not (solver.iterative and is_plain):
        raise ValueError("With a penalty given, there is nothing for rule or noise_level to choose.")
    return name


def _each_column(name: str, value: Any, k: int) -> Array:
    if np.shape(value) not in ((), (k,)):
        raise ValueError(
            f"{name} has shape {np.shape(value)}, but must be a number, or one for each column of g."
        )
    for number in np.ravel(value).tolist():
        check_positive(name, number, or_zero=True)
    return np.full(k, value, dtype=float)
