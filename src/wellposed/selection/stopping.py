"""Deciding what ends a fit: held-out rows, a count of iterations, or a tolerance."""

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array
from wellposed.fitting import Stopping
from wellposed.selection.request import Request
from wellposed.selection.sizes import rows_with_weight
from wellposed.selection.validation import hold_out
from wellposed.solvers.driver import DEFAULT_TOL

# With no penalty the error is a relative residual, and the solution can be far off while that is small.
_UNPENALIZED_TOL = 1e-8


def choose_stopping(request: Request, penalty: float | Array, data: Dataset) -> tuple[Stopping, Dataset]:
    """The rule, and the data with no weight on any rows that it holds out."""
    solver, max_iter, early = request.solver, request.max_iter, request.early_stopping
    name, tol = type(solver).__name__, request.precision.default_tol if request.tol is None else request.tol
    if early and not (solver.iterative or solver.preconditioned):
        raise ValueError(f"early_stopping=True needs an iterative solver, but {name} takes one step.")
    if solver.iterative:
        penalized = solver.converges and bool(np.all(penalty))
        if early is None:
            early = not penalized
            if early and rows_with_weight(data) < 2:
                return Stopping(0.0, max_iter or solver.patience, counted=True), data
        elif not early and max_iter is not None:
            return Stopping(request.tol or 0.0, max_iter, counted=True), data
        if not (early or solver.converges):
            raise ValueError(f"With early_stopping=False, nothing would stop {name}. Set max_iter.")
        if not penalized and (early or request.tol is None):
            tol = _UNPENALIZED_TOL
    if not early:
        return Stopping(tol, max_iter), data
    data, held_out = hold_out(data, request.validation, request.seed)
    least_gain = DEFAULT_TOL if request.tol is None else request.tol
    return Stopping(tol, max_iter, held_out=held_out, scoring=request.scoring, least_gain=least_gain), data
