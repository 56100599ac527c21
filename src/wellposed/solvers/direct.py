"""Tikhonov regularization by factorization."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wellposed.data.rows import Array
from wellposed.problems.base import Problem
from wellposed.problems.learning import LearningProblem
from wellposed.solvers.base import Solver, Step

# Many more would begin to fit rounding error. Set by the equations of benchmarks/functionals.py.
_REFINEMENTS = 24


@dataclass(eq=False, repr=False)
class Direct(Solver):
    """Solve (G + λ) x = rhs in float64: time n³ for the exact problem, and n M² with M centres."""

    holds_matrix = True

    def decomposes(self, penalty: Array) -> bool:
        return bool(np.ptp(penalty) > 0 or not penalty.all())

    def iterates(self, problem: Problem, start: Step | None, tol: float) -> Iterator[Step]:
        yield Step(problem.solve_directly(), error=0.0)


@dataclass(eq=False, repr=False)
class Refined(Direct):
    """For a penalty near rounding or zero, and targets without noise. It costs one Cholesky factorization.

    The factor has the least penalty that rounding allows, and iterative refinement takes most of that off.
    """

    def decomposes(self, penalty: Array) -> bool:
        return False

    def prepare(self, problem: LearningProblem, tol: float) -> tuple[Solver, LearningProblem]:
        return self, problem

    def iterates(self, problem: Problem, start: Step | None, tol: float) -> Iterator[Step]:
        assert isinstance(problem, LearningProblem)
        yield Step(problem.solve_by_refinement(_REFINEMENTS), error=0.0)
