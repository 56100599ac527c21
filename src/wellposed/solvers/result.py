"""How a solve ended."""

from dataclasses import dataclass, field
from enum import StrEnum

from wellposed.data.rows import Array
from wellposed.solvers.base import Solver


class Status(StrEnum):
    CONVERGED = "converged"
    MAX_ITER = "max_iter"
    STALLED = "stalled"


@dataclass(eq=False)
class Result:
    solution: Array = field(repr=False)
    status: Status
    n_iter: int
    error: float  # The estimated distance to the exact solution, in the units of `tol`.
    solver: Solver  # With every automatic setting filled in.
    precision: str = "float64"

    @property
    def converged(self) -> bool:
        return self.status == Status.CONVERGED
