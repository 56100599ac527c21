"""Regularizers that act on an eigendecomposition, in time n³, or n M² with M centres."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wellposed.data.rows import Array
from wellposed.problems.base import Eigensystem, Problem
from wellposed.solvers.base import Solver, Step
from wellposed.solvers.krylov import column_dots


@dataclass(eq=False, repr=False)
class SpectralCutoff(Solver):
    """Invert the eigenvalues of at least λ and drop the rest: truncated SVD, or kernel PCA regression."""

    def iterates(self, problem: Problem, start: Step | None, tol: float) -> Iterator[Step]:
        values, vectors, rhs = problem.eigensystem()
        yield Step(vectors @ ((values[:, None] >= problem.penalty) * rhs / values[:, None]), error=0.0)


@dataclass(eq=False, repr=False)
class IteratedTikhonov(Solver):
    """Each iterate adds a Tikhonov solve on the last one's residual, and takes off some of its bias."""

    iterative = True
    converges = False

    def iterates(self, problem: Problem, start: Step | None, tol: float) -> Iterator[Step]:
        system = problem.eigensystem()
        values = system.values[:, None]
        if start is None:
            z = np.zeros_like(system.rhs)
        else:
            z = start.state["coordinates"] if start.state else system.vectors.T @ start.solution
        while True:
            z = z + (system.rhs - values * z) / (values + problem.penalty)
            yield Step(system.vectors @ z, state={"coordinates": z, "misfit": _misfit(problem, system, z)})


def _misfit(problem: Problem, system: Eigensystem, z: Array) -> Array:
    fitted = system.values[:, None] * z
    return np.maximum(problem.energy - column_dots(fitted if problem.dual else z, 2 * system.rhs - fitted), 0)
