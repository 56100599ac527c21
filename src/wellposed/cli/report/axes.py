"""Axes that hold all their values, and stay readable when a few lie far from the rest."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

_PREFIXES = ((1e9, "G"), (1e6, "M"), (1e3, "k"))
_LEAST_BULK = 0.2  # Of a linear axis, for the middle nine tenths of the values.
_TICK_GAP = 0.12

Ticks = list[tuple[float, str]]


@dataclass
class Axis:
    """With a `bend`, it is linear within that distance of zero, and logarithmic beyond."""

    title: str
    low: float
    high: float
    bend: float = 0.0

    @classmethod
    def over(cls, title: str, *values: ArrayLike, bend: float | None = None) -> Self:
        """An axis that holds the values, with a margin. By default it bends if they have a long tail."""
        joined = np.concatenate([np.ravel(value) for value in values]).astype(float)
        if bend is None:
            is_crowded = len(joined) > 20 and np.ptp(
                np.quantile(joined, [0.05, 0.95])
            ) < _LEAST_BULK * np.ptp(joined)
            bend = float(np.median(abs(joined[joined != 0]))) if is_crowded else 0.0
        axis = cls(title, 0, 1, bend if abs(joined).max() > 5 * bend else 0.0)
        low, high = axis._place([joined.min(), joined.max()])
        margin = max(0.04 * (high - low), 1e-9 * abs(high)) if high > low else 0.1 * abs(high) or 1.0
        axis.low, axis.high = axis._value(np.array([low - margin, high + margin])).tolist()
        return axis

    def _place(self, values: ArrayLike) -> np.ndarray:
        return np.arcsinh(np.divide(values, self.bend)) if self.bend else np.asarray(values)

    def _value(self, places: np.ndarray) -> np.ndarray:
        return self.bend * np.sinh(places) if self.bend else places

    def share(self, values: ArrayLike) -> np.ndarray:
        low, high = self._place([self.low, self.high])
        return (self._place(values) - low) / (high - low)

    def evenly(self, count: int) -> np.ndarray:
        """Values that are evenly spaced on the page, from end to end."""
        low, high = self._place([self.low, self.high])
        return self._value(np.linspace(low, high, count))

    def ticks(self) -> Ticks:
        """Round values, as shares of the axis's length, and their labels."""
        if self.bend:
            powers = range(
                math.floor(math.log10(max(-self.low, self.high))), math.floor(math.log10(self.bend)) - 1, -1
            )
            rounds = [sign * digit * 10.0**n for digit in (1, 5, 2) for n in powers for sign in (1, -1)]
            return self._spaced([(value, _label(value, abs(value))) for value in [0, *rounds]])
        rough = (self.high - self.low) / 6
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
        values = [step * n for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]
        return [(float(self.share(value)), _label(value, step)) for value in values]

    def _spaced(self, candidates: Ticks, gap: float = _TICK_GAP) -> Ticks:
        """Those of some values and labels, in order of merit, that find room."""
        ticks: Ticks = []
        for value, label in candidates:
            if 0 <= (share := float(self.share(value))) <= 1 and all(
                abs(share - it) > gap for it, _ in ticks
            ):
                ticks.append((share, label))
        return ticks


class TimeAxis(Axis):
    """Of seconds since 1970."""

    def ticks(self) -> Ticks:
        ends = np.array([self.low, self.high]).astype("M8[s]")
        unit = next((unit for unit in "YMDh" if np.ptp(ends.astype(f"M8[{unit}]").astype(int)) >= 3), "s")
        first, last = ends.astype(f"M8[{unit}]")
        times = np.arange(first + 1, last + 1, 1 + (last - first).astype(int) // 5)
        labels = np.datetime_as_string(times.astype("M8[m]") if unit == "h" else times)
        seconds = times.astype("M8[s]").astype(float)
        return self._spaced(
            [(it, text.rpartition("T")[2]) for it, text in zip(seconds, labels, strict=True)], 0.18
        )


def _label(value: float, step: float) -> str:
    unit, prefix = next(((unit, prefix) for unit, prefix in _PREFIXES if 1e12 > step >= unit), (1.0, ""))
    return f"{value / unit:.10g}{prefix}" if value else "0"
