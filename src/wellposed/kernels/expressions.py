"""The expression graph in which every kernel's formula is written, and which differentiates itself.

An expression is a sum of monomials c · 2^e · Π aᵢ^pᵢ, where e is an expression, and each aᵢ is a variable
or a bracketed expression. Like terms are always collected. So constant factors cost nothing at run time,
and the singular terms in the derivative of (1 + √s) exp(−√s) cancel, which leaves it exact at s = 0.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

# A kernel is traced again whenever it is used, so that the same few operations recur.
remembered = lru_cache(maxsize=4096)


class Atom(NamedTuple):
    """A term's statistic or a constant, each by its number, or an expression in brackets."""

    kind: Literal["statistic", "constant", "brackets"]
    content: Any

    @remembered
    def raised(self, power: float = 1) -> "Expression":
        return Expression(((Monomial(ZERO, ((self, power),)), 1.0),))


class Monomial(NamedTuple):
    exponent: "Expression"
    powers: tuple[tuple[Atom, float], ...] = ()


@dataclass(frozen=True, order=True)
class Expression:
    """It supports +, −, *, /, whole and half powers, `exp` and `sqrt`."""

    monomials: tuple[tuple[Monomial, float], ...]  # In order, each with its coefficient.

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(self.monomials)

    @cached_property
    def variables(self) -> frozenset[Atom]:
        found: set[Atom] = set()
        for (exponent, powers), _ in self.monomials:
            found |= exponent.variables
            for atom, _ in powers:
                found |= atom.content.variables if atom.kind == "brackets" else {atom}
        return frozenset(found)

    @property
    def is_singular(self) -> bool:
        """Whether it divides by something that is zero where its variables are."""
        powers = (power for monomial, _ in self.monomials for power in monomial.powers)
        return any(
            power < 0 and (atom.kind != "brackets" or len(atom.content.monomials) == 1)
            for atom, power in powers
        )

    @remembered
    def derivative(self, variable: Atom) -> "Expression":
        total = ZERO
        for monomial, coefficient in self.monomials:
            whole = Expression(((monomial, coefficient),))
            total += whole * (math.log(2) * monomial.exponent.derivative(variable))
            for atom, power in monomial.powers:
                inner = atom.content.derivative(variable) if atom.kind == "brackets" else atom == variable
                total += whole * atom.raised(-1) * power * inner
        return total

    def substitute(self, values: Mapping[Atom, "Expression"]) -> "Expression":
        """The expression with some of its variables replaced."""
        total = ZERO
        for (exponent, powers), coefficient in self.monomials:
            product = Expression(((Monomial(exponent.substitute(values)), coefficient),))
            for atom, power in powers:
                inner = atom.content.substitute(values) if atom.kind == "brackets" else values.get(atom)
                product *= (inner or atom.raised()) ** power
            total += product
        return total

    @remembered
    def renamed(self, pairs: tuple[tuple[Atom, "Expression"], ...]) -> "Expression":
        """`substitute`, for callers that do the same again and again."""
        return self.substitute(dict(pairs))

    def normalized(self) -> tuple[float, "Expression"]:
        """A number and an expression whose product this is. Its multiples give the same expression."""
        size = self.monomials[0][1] if self.monomials else 1.0
        return size, Expression(tuple((monomial, c / size) for monomial, c in self.monomials))

    @remembered
    def __add__(self, other: "Expression | float") -> "Expression":
        return Expression(_collect(self.monomials + _lift(other).monomials))

    @remembered
    def __mul__(self, other: "Expression | float") -> "Expression":
        left, right = self, _lift(other)
        # Multiplying out sums of different variables would cancel nothing, and grow exponentially.
        if left.variables and right.variables and left.variables != right.variables:
            left, right = left**1, right**1
        products = (
            (Monomial(a.exponent + b.exponent, _collect(a.powers + b.powers)), c * d)
            for a, c in left.monomials
            for b, d in right.monomials
        )
        return Expression(_collect(products))

    @remembered
    def __pow__(self, power: float) -> "Expression":
        """The power as one monomial. A sum, or anything under a root, goes in brackets."""
        if 2 * power % 1:
            raise ValueError(f"A formula can have whole and half powers, but not {power!r}.")
        if len(self.monomials) == 1 and power % 1 == 0:
            (((exponent, powers), coefficient),) = self.monomials
            raised = Monomial(exponent * power, _collect((atom, p * power) for atom, p in powers))
            return Expression(((raised, coefficient**power),))
        return Atom("brackets", self).raised(power)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Expression":
        return self * -1.0

    def __sub__(self, other: "Expression | float") -> "Expression":
        return self + -other

    def __rsub__(self, other: float) -> "Expression":
        return -self + other

    def __truediv__(self, other: "Expression | float") -> "Expression":
        return self * other**-1

    def __rtruediv__(self, other: float) -> "Expression":
        return self**-1 * other


ZERO = Expression(())


@remembered
def exp(x: Expression) -> Expression:
    """eˣ, for x ≤ 0."""
    return Expression(((Monomial(x * math.log2(math.e)), 1.0),))


def sqrt(x: Expression) -> Expression:
    """√x. Where a formula also needs x, write it as the square of this root, so that terms can cancel."""
    return x**0.5


def _lift(value: Expression | float) -> Expression:
    return value if isinstance(value, Expression) else Expression(_collect([(Monomial(ZERO), float(value))]))


def _collect(pairs: Iterable[tuple[Any, float]]) -> tuple[tuple[Any, float], ...]:
    """Add up the numbers of equal keys, and drop those that cancel to within rounding."""
    sums: dict[Any, float] = {}
    for key, number in pairs:
        total = sums.get(key, 0.0) + number
        sums[key] = total if abs(total) > 1e-14 * abs(number) else 0.0
    return tuple(sorted(pair for pair in sums.items() if pair[1]))
