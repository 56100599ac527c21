"""What a solver is."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field

from wellposed.data.rows import Array
from wellposed.parameters import Parameters
from wellposed.problems.base import Problem


@dataclass
class Step:
    """One iterate, with all that its solver needs to go on from it."""

    solution: Array
    # The distance to the Tikhonov solution, as √(excess objective / objective), in the worst column.
    error: float = float("inf")
    state: dict[str, Array] = field(default_factory=dict)


@dataclass(eq=False, repr=False)
class Solver(Parameters, ABC):
    @abstractmethod
    def iterates(self, problem: Problem, start: Step | None, tol: float) -> Iterator[Step]:
        """Yield iterates until no better one can be made. A `start` without state is a warm start."""
