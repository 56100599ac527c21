"""What a solver is."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np

from wellposed.data.columns import squares
from wellposed.data.rows import Array
from wellposed.parameters import Parameters
from wellposed.problems.base import Problem
from wellposed.problems.learning import LearningProblem


@dataclass
class Step:
    """One iterate, with all that its solver needs to go on from it.

    The path reads "misfit" from the state, which is ‖A f − g‖², or else "residual", rhs − (G + λ) x.
    An entry named after a parameter of the solver is the value that it chose for "auto".
    """

    solution: Array
    # The distance to the Tikhonov solution, as √(excess objective / objective), in the worst column.
    error: float = float("inf")
    state: dict[str, Array] = field(default_factory=dict)
    # The problem that the solver has gone on with, if it has replaced the one that it was given.
    problem: Any = None


class Posed(Protocol):
    """All that the driver asks of a problem."""

    @property
    def layout(self) -> Array: ...


P = TypeVar("P", bound=Posed, contravariant=True)


@dataclass(eq=False, repr=False)
class Method(Parameters, ABC, Generic[P]):
    """An iteration that the driver can run on problems of type P."""

    # Whether the number of iterations regularizes, so that every iterate is an answer.
    iterative: ClassVar[bool] = False
    default_max_iter: ClassVar[int] = 2000

    @abstractmethod
    def iterates(self, problem: P, start: Step | None, tol: float) -> Iterator[Step]:
        """Yield iterates until no better one can be made. A `start` without state is a warm start."""


@dataclass(eq=False, repr=False)
class Solver(Method[Problem]):
    """A method for least squares."""

    # Whether it cannot regularize without a penalty.
    needs_penalty: ClassVar[bool] = True
    # Whether it holds an M × M matrix for M centres.
    needs_factor: ClassVar[bool] = True
    # Whether, given a penalty, it tends to the Tikhonov solution and can tell how near it is.
    converges: ClassVar[bool] = True
    # Whether it is preconditioned, so that only its limit is an answer, and its basis may be approximate.
    preconditioned: ClassVar[bool] = False
    # Whether it forms G whole, in float64, and whether it then takes G's eigendecomposition.
    holds_matrix: ClassVar[bool] = False
    spectral: ClassVar[bool] = False
    # Whether its answer is linear in g, and whether it then scales each eigenvector by a fixed factor.
    is_linear: ClassVar[bool] = True
    has_filter: ClassVar[bool] = True
    # Whether it works only for a kernel problem, and not for any matrix.
    needs_kernel: ClassVar[bool] = False
    # The fewest iterations without a gain that end an early-stopped run.
    patience: ClassVar[int] = 5

    @property
    def gives_tikhonov(self) -> bool:
        """Whether the Tikhonov solution is all that it can give."""
        return not (self.iterative or self.spectral)

    @property
    def truncates(self) -> bool:
        """Whether its answer changes only where the penalty crosses an eigenvalue."""
        return self.spectral and not self.iterative

    @property
    def is_lsqr(self) -> bool:
        """Whether it has the iterates of LSQR."""
        return False

    def decomposes(self, penalty: Array) -> bool:
        """Whether most of its work may be an eigendecomposition, with these penalties."""
        return self.spectral

    def prepare(self, problem: LearningProblem, tol: float) -> tuple["Solver", LearningProblem]:
        """The solver to run, with sizes that suit this problem, and the problem as that solver needs it."""
        return self, problem.with_resolvable_penalty() if self.needs_penalty else problem

    def resolution(self, n_iter: int) -> float:
        """The least eigenvalue that shapes iterate `n_iter`, as a share of their sum. Zero if unknown."""
        return 0.0


def begin(problem: Problem, start: Step | None) -> tuple[Array, Array]:
    """The first x, and its residual."""
    if start is None:
        return problem.origin.x, problem.origin.residual
    return start.solution, problem.residual(start.solution) if start.solution.any() else problem.rhs


def distance(problem: Problem, x: Array, residual: Array) -> Array:
    """`Step.error` for each column. With no penalty there is no bound, and it is the relative residual."""
    scale = problem.rhs_squares
    if problem.penalty.any():
        bound = problem.objective(x, residual) * (1.0 if problem.dual else problem.penalty)
        scale = np.where(problem.penalty > 0, bound, scale)
    return np.sqrt(squares(residual) / np.maximum(scale, np.finfo(float).tiny))


class Diverged(FloatingPointError, ValueError):
    """The iterates grow without bound."""
