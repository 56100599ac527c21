"""A kernel's formula, traced into straight-line steps that a Triton tile unrolls."""

import math
from dataclasses import dataclass
from functools import cache

from wellposed.kernels.formulas import Formula


@dataclass(frozen=True)
class Step:
    """Adds a value to a list that starts with the statistic. Arguments are places on it, or a constant."""

    operation: str
    first: float
    second: float = 0


@dataclass(frozen=True)
class Program:
    """Not a tuple, which Triton 3.6 would take apart and reject."""

    steps: tuple[Step, ...]

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: int) -> Step:
        return self.steps[index]


IDENTITY = Program((Step("copy", 0),))


@cache
def trace(formula: Formula, unit: float = 1.0) -> Program:
    """The steps from `unit` times the statistic to the kernel's value, which is the last on the list."""
    steps: list[Step] = []
    result = formula(_Value(steps, 0, 1 / unit), _Value).settled()
    return Program((*steps, Step("copy", result)))


class _Value:
    """A constant factor times a value on the list. The class itself serves as the formula's `m`.

    Factors are multiplied here, not on the card, so that a Gaussian costs one instruction.
    """

    def __init__(self, steps: list[Step], place: int, factor: float = 1.0) -> None:
        self.steps, self.place, self.factor = steps, place, factor

    def _step(self, operation: str, first: float, second: float = 0, factor: float = 1.0) -> "_Value":
        self.steps.append(Step(operation, first, second))
        return _Value(self.steps, len(self.steps), factor)

    def _lift(self, other: "_Value | float") -> "_Value":
        return other if isinstance(other, _Value) else self._step("constant", float(other))

    def settled(self) -> int:
        """The place of this value, with its factor applied."""
        if math.isclose(self.factor, 1, rel_tol=1e-15):
            return self.place
        return self._step("multiply", self.place, self._lift(self.factor).place).place

    def __add__(self, other: "_Value | float") -> "_Value":
        return self._step("add", self.settled(), self._lift(other).settled())

    def __mul__(self, other: "_Value | float") -> "_Value":
        if isinstance(other, _Value):
            return self._step("multiply", self.place, other.place, self.factor * other.factor)
        return _Value(self.steps, self.place, self.factor * other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "_Value":
        return self * -1.0

    def __sub__(self, other: "_Value | float") -> "_Value":
        return self + -other

    def __rsub__(self, other: float) -> "_Value":
        return -self + other

    def __truediv__(self, other: "_Value | float") -> "_Value":
        if isinstance(other, _Value):
            return self._step("divide", self.place, other.place, self.factor / other.factor)
        return self * (1 / other)

    def __rtruediv__(self, other: float) -> "_Value":
        return self._lift(other) / self

    def exp(self) -> "_Value":
        return self._step("exp2", (self * math.log2(math.e)).settled())

    def sqrt(self) -> "_Value":
        return self._step("sqrt", self.settled())
