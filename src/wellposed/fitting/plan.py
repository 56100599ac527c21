"""A fit in which everything has been decided."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Points
from wellposed.kernels import Kernel
from wellposed.losses import Loss, Squared
from wellposed.problems.precision import CHECKED, PrecisionPolicy
from wellposed.solvers import Solver
from wellposed.solvers.driver import DEFAULT_TOL
from wellposed.solvers.falkon import Fastest

# From a model's values, rows × outputs, and those rows to an error: minus a scikit-learn score.
Scoring: TypeAlias = Callable[[Array, Dataset], float]


@dataclass(frozen=True, eq=False)
class Stopping:
    """What ends a solve."""

    tol: float = DEFAULT_TOL
    max_iter: int | None = None  # None is the solver's own limit.
    counted: bool = False  # Whether iterate `max_iter` is the answer wanted, and no failure.
    deadline: float = math.inf  # By `time.monotonic`.
    held_out: Dataset | None = None  # Rows that choose the iterate, by their squared error or by `scoring`.
    scoring: Scoring | None = None
    least_gain: float = DEFAULT_TOL  # Late in a run, a smaller share of their error is no gain.

    @property
    def limits(self) -> dict[str, Any]:
        """The driver's arguments."""
        return {
            "tol": self.tol,
            "max_iter": self.max_iter,
            "counted": self.counted,
            "deadline": self.deadline,
        }


@dataclass(frozen=True, eq=False)
class Plan:
    """Minimise Σ wᵢ loss(f(xᵢ), yᵢ) / Σ wᵢ + penalty · ‖f‖² over the span of the centres."""

    kernel: Kernel
    penalty: float | Array  # A number, or one for each output.
    centers: Points | None  # None is every row.
    loss: Loss = field(default_factory=Squared)
    solver: Solver = field(default_factory=Fastest)  # For a quadratic loss. The others take Newton steps.
    stopping: Stopping = Stopping()
    fit_intercept: bool = True
    precision: PrecisionPolicy = CHECKED
    seed: int = 0
    verbose: bool | int | None = False
