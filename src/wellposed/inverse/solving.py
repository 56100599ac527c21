"""`solve`: check the problem, choose how far to regularize, and run a solver."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wellposed import solvers
from wellposed.data.rows import Array
from wellposed.inverse import rules
from wellposed.inverse.data import column_groups, numbers, refuse_masked
from wellposed.inverse.matrices import as_complex, as_operator, as_real, select_rows
from wellposed.inverse.regularizing import Method, join
from wellposed.parameters import check_choice, check_count, check_positive, is_auto
from wellposed.problems.linear import LinearProblem
from wellposed.solvers import ConjugateGradient, Result, Solver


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

    With no options the answer is that of least squares, unless noise in g would swamp it. Then the iteration
    stops where its expected error is least.

    Parameters
    ----------
    A : array, sparse matrix or LinearOperator, of shape (m, n), real or complex
    g : array of shape (m,), or (m, k) for k separate problems
        Masked entries are left out of their column's problem.
    solver : a name or an object from `wellposed.solvers`
    penalty : λ in ‖A f − g‖² + λ‖f‖², or one for each column
        Zero asks for least squares. With "auto" an iterative solver regularizes by stopping early,
        and `rule` chooses λ for the others.
    noise_level : the Euclidean norm of the noise in g, or one for each column
    rule : "discrepancy", "gcv" or "lcurve"
        "auto" is the discrepancy principle if there is a `noise_level`, and GCV if a penalty must be
        chosen without one. A choice with a much larger expected error than the best is overruled.
    tau : the discrepancy principle accepts ‖A f − g‖ ≤ tau · noise_level
    max_iter, tol : limits on the iteration. With no rule, `max_iter=t` gives iterate t.
    start : a guess of f, from which the iteration starts and the penalty measures
    n_jobs : threads for a sparse or a large dense matrix
    """
    solver = _solver(solver)
    g, known = numbers("g", g)
    operator = as_operator(A, complex_data=g.dtype.kind == "c", n_jobs=n_jobs)
    shape = tuple(
        size // (1 + doubled) for size, doubled in zip(operator.shape, operator.complex_sides, strict=True)
    )

    def columns(name: str, values: Array, axis: int) -> Array:
        if values.shape != (shape[axis], *g.shape[1:]):
            raise ValueError(f"{name} has shape {values.shape}, which does not fit A of shape {shape}.")
        if operator.complex_sides[axis]:
            values = as_real(values)
        elif values.imag.any():
            raise ValueError(f"{name} is complex, but the unknowns are real.")
        return values.real.astype(float, copy=False).reshape(len(values), -1)

    data, known = columns("g", g, 0), known.reshape(len(g), -1)
    if start is not None:
        refuse_masked("start", start)
        origin = columns("start", numbers("start", start)[0], 1)
        data = data - operator.forward(origin)
    k = data.shape[1]
    penalties = np.zeros(k) if is_auto(penalty) else _each_column("penalty", penalty, k)
    check_positive("tau", tau)
    check_count("random_state", random_state, least=0)
    if max_iter is not None:
        check_count("max_iter", max_iter)
    if tol is not None:
        check_positive("tol", tol, or_zero=True)
    rule = _rule(rule, noise_level is not None, solver.needs_penalty and is_auto(penalty), solver)
    target = (tau * _each_column("noise_level", 0.0 if noise_level is None else noise_level, k)) ** 2
    method = Method(solver, rule, not is_auto(penalty), max_iter, tol, verbose)

    parts = []
    for group in column_groups(known):
        rows, values = select_rows(operator, data[:, group], known[:, group[0]])
        problem = LinearProblem(rows, values, penalties[group], random_state, is_residual=start is not None)
        problem.rhs  # noqa: B018 (It refuses an A that is not finite.)
        parts.append((group, method.solve(problem, target[group])))
    result = join(parts)
    f = result.solution if start is None else result.solution + origin
    result.solution = as_complex(f) if operator.complex_sides[1] else f
    if g.ndim == 1:
        result.solution, result.penalty = result.solution[:, 0], np.asarray(result.penalty).item()
    return result


def _solver(solver: Any) -> Solver:
    if not isinstance(solver, Solver):
        check_choice("solver", solver, ("auto", *solvers.BY_NAME))
        solver = solvers.BY_NAME.get(solver, ConjugateGradient)()
    if solver.needs_kernel:
        instead = "ConjugateGradient with a penalty" if solver.converges else "SGD"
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


def _each_column(name: str, value: Any, k: int) -> Array:
    if np.shape(value) not in ((), (k,)):
        raise ValueError(
            f"{name} has shape {np.shape(value)}, but must be a number, or one for each column of g."
        )
    for number in np.ravel(value).tolist():
        check_positive(name, number, or_zero=True)
    return np.broadcast_to(np.asarray(value, dtype=float), k)
