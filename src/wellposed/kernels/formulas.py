"""Each kernel's formula, written once for every engine.

A formula maps a statistic to kernel values using only arithmetic and the `exp` and `sqrt` of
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

    @property
    def slope(self) -> "Formula":
        return Formula(_SLOPES[self.function], self.constants)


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


# Each formula's derivative with respect to its statistic.


def gaussian_slope(r2: Any, m: Any) -> Any:
    return -0.5 * m.exp(-0.5 * r2)


def matern12_slope(r2: Any, m: Any) -> Any:
    # Zero at the cusp itself, which is the mean of the slopes around it.
    r = m.sqrt(r2)
    return -0.5 * m.exp(-r) * r / (r2 + 1e-20)


def matern32_slope(r2: Any, m: Any) -> Any:
    return -1.5 * m.exp(-m.sqrt(3.0 * r2))


def matern52_slope(r2: Any, m: Any) -> Any:
    r = m.sqrt(5.0 * r2)
    return (-5.0 / 6.0) * (1.0 + r) * m.exp(-r)


def exponential_slope(r: Any, m: Any) -> Any:
    return -m.exp(-r)


def power_slope(dot: Any, m: Any, degree: int) -> Any:
    return float(degree) * power(dot, m, degree - 1) if degree > 1 else 0.0 * dot + 1.0


_SLOPES: dict[Callable[..., Any], Callable[..., Any]] = {
    gaussian: gaussian_slope,
    matern12: matern12_slope,
    matern32: matern32_slope,
    matern52: matern52_slope,
    exponential: exponential_slope,
    power: power_slope,
}
