"""Tikhonov regularization by factorization."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wellposed.data.rows import Array
from wellposed.problems.base import Problem
from wellposed.solvers.base import Solver, Step


@dataclass(eq=False, repr=False)
class Direct(Solver):
    """Solve (G + λ) x = rhs in float64: time n³ for the exact problem, and n M² with M centres."""

    holds_matrix = True

    def decomposes(self, penalty: Array) -> bool:
        return bool(np.ptp(penalty) > 0 or not penalty.all())

    def iterates(self, problem: Problem, start: Step | None, tol: float) -> Iterator[Step]:
        yield Step(problem.solve_directly(), error=0.0)
