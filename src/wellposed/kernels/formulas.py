"""Each kernel's formula, written once for every engine.

A formula maps a statistic to kernel values using only `+`, `*`, negation, and the `exp` and `sqrt` of
the namespace `m`. NumPy runs it on arrays, the CPU engine on objects that emit vector instructions,
and the GPU engine through Triton.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Formula:
    """A formula with the constants that are compiled into it."""

    function: Callable[..., Any]
    constants: tuple[int, ...] = ()

    def __call__(self, statistic: Any, m: Any) -> Any:
        return self.function(statistic, m, *self.constants)


def gaussian(r2: Any, m: Any) -> Any:
    return m.exp(-0.5 * r2)


def matern12(r2: Any, m: Any) -> Any:
    return m.exp(-m.sqrt(r2))


def matern32(r2: Any, m: Any) -> Any:
    r = m.sqrt(3.0 * r2)
    return (1.0 + r) * m.exp(-r)


def matern52(r2: Any, m: Any) -> Any:
    r = m.sqrt(5.0 * r2)
    return (1.0 + r + (5.0 / 3.0) * r2) * m.exp(-r)


def exponential(r: Any, m: Any) -> Any:
    return m.exp(-r)


def power(dot: Any, m: Any, degree: int) -> Any:
    value = dot
    for _ in range(degree - 1):
        value = value * dot
    return value
