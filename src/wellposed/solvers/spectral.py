"""Regularizers that act on a decomposition of G, in time n³, or n M² with M centres."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wellposed.data.columns import dots
from wellposed.problems.base import Problem
from wellposed.solvers.base import Solver, Step


@dataclass(eq=False, repr=False)
class SpectralCutoff(Solver):
    """Invert the eigenvalues of at least λ and drop the rest: truncated SVD, or kernel PCA regression."""

    holds_matrix = spectral = True

    def iterates(self, problem: Problem, start: Step | None, tol: float) -> Iterator[Step]:
        values, vectors, rhs = problem.eigensystem(problem.penalty.min())
        yield Step(vectors @ ((values[:, None] >= problem.penalty) * rhs / values[:, None]), error=0.0)


@dataclass(eq=False, repr=False)
class IteratedTikhonov(Solver):
    """Each iterate adds a Tikhonov solve on the last one's residual, and takes off some of its bias."""

    holds_matrix = spectral = True
    iterative = True
    converges = False

    def iterates(self, problem: Problem, start: Step | None, tol: float) -> Iterator[Step]:
        inverse, rhs = problem.resolvent()
        x = np.zeros_like(rhs) if start is None else start.solution
        while True:
            before, x = x, inverse(rhs + problem.penalty * x)
            left = problem.penalty * (x - before)  # It equals rhs − G x.
            explained = dots(rhs - left if problem.dual else x, rhs + left)
            yield Step(x, state={"misfit": np.maximum(problem.energy - explained, 0)})
