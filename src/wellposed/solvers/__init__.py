"""Regularizers. Each is a short generator of iterates, and one driver runs them all."""

from wellposed.solvers.base import Solver
from wellposed.solvers.direct import Direct
from wellposed.solvers.falkon import Falkon
from wellposed.solvers.result import Path, Result, Status

__all__ = ["Direct", "Falkon", "Path", "Result", "Solver", "Status"]

BY_NAME: dict[str, type[Solver]] = {"direct": Direct, "falkon": Falkon}
