"""How a solve ended, and the way there."""

from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from wellposed.data.rows import Array
from wellposed.solvers.base import Method


class Status(StrEnum):
    CONVERGED = "converged"  # Within `tol` of the exact solution.
    EARLY_STOPPED = "early_stopped"  # The held-out error, or another rule's score, had passed its least.
    DISCREPANCY = "discrepancy"  # The residual came down to the noise level.
    MAX_ITER = "max_iter"
    STALLED = "stalled"
    TIME_BUDGET = "time_budget"


def _unmeasured() -> Array:
    return np.empty(0)


@dataclass(eq=False)
class Path:
    """Mean squared errors, over rows and outputs, for each of `values`. What was not measured is empty."""

    parameter: str  # "iteration" or "penalty"
    values: Array = field(repr=False)
    training_error: Array = field(default_factory=_unmeasured, repr=False)
    validation_error: Array = field(default_factory=_unmeasured, repr=False)
    solution_norm: Array = field(default_factory=_unmeasured, repr=False)


@dataclass(eq=False)
class Result:
    solution: Array = field(repr=False)
    status: Status
    n_iter: int  # The iterate that was kept; the latest, if outputs stopped at different ones.
    error: float  # The estimated distance to the exact solution, in the units of `tol`.
    solver: Method  # With every automatic setting filled in.
    precision: str = "float64"
    path: Path | None = field(default=None, repr=False)
    penalty: float | Array = 0.0

    @property
    def converged(self) -> bool:
        """Whether a stopping rule was met, and not just a limit on iterations or time."""
        return self.status not in (Status.MAX_ITER, Status.STALLED, Status.TIME_BUDGET)
