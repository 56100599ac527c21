"""An expression as straight-line steps, which NumPy runs and which both engines compile."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import groupby
from types import SimpleNamespace
from typing import Any

import numpy as np

from wellposed.kernels.expressions import ZERO, Atom, Expression, remembered

# Added to divisors. It makes 1 / √s, computed as √s / s, zero at a cusp: the mean of the slopes around it.
_TINY = 1e-20
_ARITHMETIC = {"add": operator.add, "multiply": operator.mul, "divide": operator.truediv}


def _quick_exp2(power: Any) -> Any:
    """NumPy vectorises exp on more processors than exp2. Tiny values become zero, since underflow is slow."""
    least = -40 if power.dtype == np.float32 else -200
    if power.min() > least:
        return np.exp(exponent := power * math.log(2), out=exponent)
    return np.exp(np.maximum(power, least) * math.log(2)) * (power > least)


# A library for `Program.run` on arrays.
QUICK_NUMPY = SimpleNamespace(sqrt=np.sqrt, exp2=_quick_exp2)


@dataclass(frozen=True)
class Step:
    """A "number", a "statistic" or "constant" by its index, or an operation on earlier steps."""

    operation: str
    first: Any
    second: int = 0


@dataclass(frozen=True)
class Program:
    """Neither this nor a step is a tuple, which Triton 3.6 would take apart and reject."""

    steps: tuple[Step, ...]
    results: tuple[int, ...]  # The step that gives each expression.

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: int) -> Step:
        return self.steps[index]

    def run(self, statistics: Sequence[Any], constants: Any, library: Any = np) -> list[Any]:
        """Each expression's value, by the operands' own arithmetic and the library's `exp2` and `sqrt`."""
        values: list[Any] = []
        for step in self.steps:
            if arithmetic := _ARITHMETIC.get(step.operation):
                values.append(arithmetic(values[step.first], values[step.second]))
            elif step.operation == "number":
                values.append(step.first)
            elif step.operation in ("statistic", "constant"):
                values.append((statistics if step.operation == "statistic" else constants)[step.first])
            else:
                values.append(getattr(library, step.operation)(values[step.first]))
        return [values[place] for place in self.results]


@remembered
def program_for(*expressions: Expression) -> Program:
    """The steps for these expressions. What they have in common is computed once."""
    places: dict[Step, int] = {}

    def step(operation: str, first: float, second: int = 0) -> int:
        return places.setdefault(Step(operation, first, second), len(places))

    def power(atom: Atom, p: float) -> int:
        base = total(atom.content) if atom.kind == "brackets" else step(*atom)
        if p < 0:
            return step("divide", power(atom, p + 1), step("add", base, step("number", _TINY)))
        if p > 1:
            return step("multiply", power(atom, half := math.ceil(p) // 2), power(atom, p - half))
        return base if p == 1 else step("sqrt", base) if p else step("number", 1.0)

    def product(factors: list[int], coefficient: float) -> int:
        if not (factors and math.isclose(coefficient, 1, rel_tol=1e-15)):
            factors = [*factors, step("number", coefficient)]
        return reduce(partial(step, "multiply"), factors)

    def total(expression: Expression) -> int:
        summands = []
        for exponent, group in groupby(expression.monomials, lambda pair: pair[0].exponent):
            monomials = [([power(*pair) for pair in monomial.powers], c) for monomial, c in group]
            if len(monomials) > 1:
                monomials = [([reduce(partial(step, "add"), [product(*pair) for pair in monomials])], 1.0)]
            shared = [] if exponent == ZERO else [step("exp2", total(exponent))]
            summands += [product(factors + shared, c) for factors, c in monomials]
        return reduce(partial(step, "add"), summands or [step("number", 0.0)])

    results = tuple(map(total, expressions))
    return Program(tuple(places), results)
