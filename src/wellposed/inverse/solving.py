"""`solve`: check the problem, choose how far to regularize, and run a solver."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wellposed import solvers
from wellposed.data.rows import Array
from wellposed.inverse import rules
from wellposed.inverse.matrices import as_complex, as_operator, as_real
from wellposed.parameters import check_choice, check_count, check_positive, is_auto
from wellposed.problems.linear import LinearProblem
from wellposed.solvers import SGD, ConjugateGradient, Falkon, Result, Solver
from wellposed.solvers.driver import run
from wellposed.solvers.stopping import Discrepancy, Watch


def solve(
    A: Any,
    g: ArrayLike,
    solver: Solver | str = "cg",
    *,
    penalty: ArrayLike | str = "auto",
    noise_level: ArrayLike | None = None,
    rule: str = "auto",
    tau: float = 1.001,
    max_iter: int | None = None,
    tol: float | None = None,
    start: ArrayLike | None = None,
    n_jobs: int | None = None,
    random_state: int = 0,
    verbose: bool | None = None,
) -> Result:
    """Find f with A f ≈ g, regularized by a penalty on ‖f‖² or by the number of iterations.

    Parameters
    ----------
    A : array, sparse matrix or LinearOperator, of shape (m, n), real or complex
    g : array of shape (m,), or (m, k) for k separate problems
    solver : a name or an object from `wellposed.solvers`
    penalty : λ in ‖A f − g‖² + λ‖f‖², or one for each column
        "auto" is zero for an iterative solver, and is chosen by `rule` for the others.
    noise_level : the Euclidean norm of the noise in g, or one for each column
    rule : "discrepancy", "gcv" or "lcurve"
        "auto" is the discrepancy principle if there is a `noise_level`, and GCV if a penalty must be
        chosen without one. Otherwise the answer is iterate `max_iter`, or the converged one.
    tau : the discrepancy principle accepts ‖A f − g‖ ≤ tau · noise_level
    max_iter, tol : limits on the iteration
    start : a guess of f, from which the iteration starts and the penalty measures
    n_jobs : threads for a sparse or a large dense matrix
    """
    solver = _solver(solver)
    g = _numbers("g", g)
    operator = as_operator(A, complex_data=g.dtype.kind == "c", n_jobs=n_jobs)
    is_complex = operator.shape[0] == 2 * np.shape(A)[0]

    def columns(name: str, values: Array, axis: int) -> Array:
        if values.shape != (np.shape(A)[axis], *g.shape[1:]):
            raise ValueError(f"{name} has shape {values.shape}, which does not fit A of shape {np.shape(A)}.")
        real = as_real(values) if is_complex else values.astype(float, casting="same_kind", copy=False)
        return real.reshape(len(real), -1)

    data = columns("g", g, 0)
    origin = None if start is None else columns("start", _numbers("start", start), 1)
    k = data.shape[1]
    problem = LinearProblem(
        operator,
        data if origin is None else data - operator.forward(origin),
        0.0 if is_auto(penalty) else _each_column("penalty", penalty, k),
        random_state,
    )
    problem.rhs  # noqa: B018 (It refuses an A that is not finite.)
    check_positive("tau", tau)
    check_count("random_state", random_state, least=0)
    if max_iter is not None:
        check_count("max_iter", max_iter)
    if tol is not None:
        check_positive("tol", tol, or_zero=True)
    needs_choice = solver.needs_penalty and is_auto(penalty)
    rule = _rule(rule, noise_level is not None, needs_choice, solver)
    target = (tau * _each_column("noise_level", 0.0 if noise_level is None else noise_level, k)) ** 2
    if needs_choice:
        n_iter = max_iter or 2
        choice = rules.choose_penalty(problem, solver, n_iter, rule, target)
        problem.penalty = choice.penalty
        result = run(solver, problem, max_iter=n_iter, counted=True)
        result.status, result.path = choice.status, choice.path
    else:
        result = _iterate(problem, solver, rule, target, max_iter, tol, verbose)
    f = result.solution[:, :k] if origin is None else result.solution[:, :k] + origin
    f = as_complex(f) if is_complex else f
    flat = g.ndim == 1
    return dataclasses.replace(
        result,
        solution=f[:, 0] if flat else f,
        penalty=float(problem.penalty[0]) if flat else problem.penalty.copy(),
    )


def _iterate(
    problem: LinearProblem,
    solver: Solver,
    rule: str,
    target: Array,
    max_iter: int | None,
    tol: float | None,
    verbose: bool | None,
) -> Result:
    if not solver.iterative:
        return run(solver, problem)
    units, counted = np.full(len(target), 1 / problem.g.size), not rule and max_iter is not None
    if not (rule or counted or solver.converges):
        raise ValueError(f"Nothing would stop {type(solver).__name__}. Set max_iter, noise_level or rule.")
    if rule == "discrepancy":
        watch: Watch = Discrepancy(problem, units, target)
    elif rule == "gcv":
        watch = rules.cross_validation_watch(problem, solver, max_iter)
    elif rule == "lcurve":
        watch = rules.corner_watch(problem, units, solver.patience)
    else:
        watch = Watch(problem, units, norms=True)
    assert isinstance(watch.problem, LinearProblem)
    if not solver.converges:  # Their own misfit is too rough to choose by.
        watch.measure = watch.problem.exact_misfit
    # The default asks for more digits than some operators have, and settles for those that they do.
    enough = 1e-3 if tol is None else 0.0
    if tol is None and (counted or rule):
        tol = 0.0
    elif tol is None:
        tol = 1e-12 if isinstance(solver, ConjugateGradient) and not problem.penalty.any() else 1e-8
    return run(
        solver,
        watch.problem,
        max_iter=max_iter,
        tol=tol,
        watch=watch,
        counted=counted,
        enough=enough,
        verbose=verbose,
    )


def _solver(solver: Any) -> Solver:
    if not isinstance(solver, Solver):
        check_choice("solver", solver, ("auto", *solvers.BY_NAME))
        solver = solvers.BY_NAME.get(solver, ConjugateGradient)()
    if isinstance(solver, Falkon | solvers.EigenPro):
        instead = "SGD" if isinstance(solver, SGD) else "ConjugateGradient with a penalty"
        raise ValueError(f"{type(solver).__name__}'s preconditioner is built for kernels. Use {instead}.")
    solver.check()
    return solver


def _rule(rule: str, has_noise: bool, needs_choice: bool, solver: Solver) -> str:
    """The rule's name, which is empty if nothing is to be chosen."""
    check_choice("rule", rule, ("auto", *rules.RULES))
    if is_auto(rule) and has_noise:
        rule = "discrepancy"
    elif is_auto(rule):
        rule = "gcv" if needs_choice else ""
    if has_noise != (rule == "discrepancy"):
        raise ValueError("The discrepancy principle needs noise_level, and no other rule takes it.")
    if rule and not (needs_choice or solver.iterative):
        raise ValueError(
            f"With a penalty given, {type(solver).__name__} leaves nothing for rule={rule!r} to choose."
        )
    return rule


def _numbers(name: str, values: ArrayLike) -> Array:
    array = np.asarray(values)
    if array.dtype.kind not in "biufc" or array.ndim not in (1, 2) or array.size == 0:
        raise ValueError(
            f"{name} must be a vector or matrix of numbers, not {array.dtype} of shape {array.shape}."
        )
    if not (finite := np.isfinite(array)).all():
        raise ValueError(f"{name} contains NaN or infinity at row {np.argwhere(~finite)[0, 0]}.")
    return array


def _each_column(name: str, value: Any, k: int) -> Array:
    if np.shape(value) not in ((), (k,)):
        raise ValueError(
            f"{name} has shape {np.shape(value)}, but must be a number, or one for each column of g."
        )
    for number in np.ravel(value).tolist():
        check_positive(name, number, or_zero=True)
    return np.broadcast_to(np.asarray(value, dtype=float), k)
