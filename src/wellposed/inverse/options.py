"""The checked options of `solve`, and how results for groups of columns come together."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from wellposed.alerts import warn
from wellposed.data.rows import Array
from wellposed.solvers import Result, Solver


@dataclass(frozen=True)
class Options:
    """For some columns of g, whose places in g are `indices`."""

    solver: Solver
    rule: str  # Empty if there is none.
    has_penalty: bool  # Whether the caller gave one, even of zero.
    max_iter: int | None
    tol: float | None
    verbose: bool | None
    tau: float
    noise_level: Array  # Zero if it is unknown.
    indices: Array
    callback: Callable[[Array, Array], None] | None  # Takes `indices` and an iterate.

    @property
    def target(self) -> Array:
        """The misfit that the discrepancy principle allows each column."""
        return (self.tau * self.noise_level) ** 2

    def columns(self, which: Array) -> Self:
        return dataclasses.replace(self, noise_level=self.noise_level[which], indices=self.indices[which])

    def report(self, x: Array) -> None:
        """Show an iterate to the callback, without any columns that only serve a rule."""
        if self.callback is not None:
            self.callback(self.indices, x[:, : len(self.indices)])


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


def checked(result: Result, unmet: str) -> Result:
    """The result, after a warning that ends with `unmet` if it has not converged."""
    if not result.converged:
        name = type(result.solver).__name__
        warn(f"{name} stopped after {result.n_iter} iterations {unmet}", ConvergenceWarning)
    return result
