"""A small chart in inline SVG."""

import math
from dataclasses import dataclass
from html import escape
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

_WIDTH, _HEIGHT = 460, 340
_LEFT, _RIGHT, _TOP, _BOTTOM = 68, 442, 12, 292
_PREFIXES = ((1e9, "G"), (1e6, "M"), (1e3, "k"))


@dataclass
class Axis:
    title: str
    low: float
    high: float
    is_log: bool = False  # Then `low` and `high` are powers of ten.

    @classmethod
    def over(cls, title: str, *values: ArrayLike, is_log: bool = False) -> Self:
        """An axis that holds the values, with a margin."""
        joined = np.concatenate([np.ravel(value) for value in values])
        joined = np.log10(joined) if is_log else joined
        low, high = float(joined.min()), float(joined.max())
        margin = max(0.04 * (high - low), 1e-9 * abs(high))
        if high == low:
            margin = 0.1 * abs(high) or 1.0
        return cls(title, low - margin, high + margin, is_log)

    def share(self, values: ArrayLike) -> np.ndarray:
        return ((np.log10(values) if self.is_log else np.asarray(values)) - self.low) / (self.high - self.low)

    def ticks(self) -> list[tuple[float, str]]:
        """Round values, as shares of the axis's length, and their labels."""
        rough = (self.high - self.low) / 6
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
        step = max(step, 1.0) if self.is_log and self.high - self.low > 1.5 else step
        values = [step * n for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]
        unit, prefix = next(((u, p) for u, p in _PREFIXES if step >= u), (1.0, ""))

        def label(value: float) -> str:
            if self.is_log:
                return f"{10**value:.2g}"
            return f"{value / unit:.10g}{prefix}" if value else "0"

        return [((value - self.low) / (self.high - self.low), label(value)) for value in values]


class Chart:
    """Marks take their colours from the page's style sheet, by class."""

    def __init__(self, x: Axis, y: Axis) -> None:
        self.x, self.y = x, y
        self._marks: list[str] = []
        self._n_legends = 0

    def dots(self, x: ArrayLike, y: ArrayLike, style: str = "dots") -> None:
        # A stroke of no length with a round cap is a dot, and far shorter to write than a circle.
        self._marks += [f'<path class="{style}" d="M{u:.1f} {v:.1f}h0"/>' for u, v in self._points(x, y)]

    def line(self, x: ArrayLike, y: ArrayLike, style: str = "line", legend: str = "") -> None:
        points = " ".join(f"{u:.1f},{v:.1f}" for u, v in self._points(x, y))
        self._marks.append(f'<polyline class="{style}" points="{points}"/>')
        if legend:
            self._n_legends += 1
            left, top = _LEFT + 14, _TOP + 18 * self._n_legends
            self._marks.append(f'<path class="{style}" d="M{left} {top - 4}h20"/>')
            self._marks.append(_text(left + 26, top, legend, "start"))

    def histogram(self, edges: np.ndarray, counts: np.ndarray) -> None:
        heights = np.concatenate([[0], np.repeat(counts, 2), [0]])
        self.line(np.repeat(edges, 2), heights, "area")

    def _points(self, x: ArrayLike, y: ArrayLike) -> np.ndarray:
        across, up = self.x.share(x), self.y.share(y)
        return np.column_stack([_LEFT + (_RIGHT - _LEFT) * across, _BOTTOM + (_TOP - _BOTTOM) * up])

    def __str__(self) -> str:
        frame = []
        for share, label in self.x.ticks():
            u = _LEFT + (_RIGHT - _LEFT) * share
            frame += [f'<path class="grid" d="M{u:.1f} {_TOP}V{_BOTTOM}"/>', _text(u, _BOTTOM + 17, label)]
        for share, label in self.y.ticks():
            v = _BOTTOM + (_TOP - _BOTTOM) * share
            frame += [
                f'<path class="grid" d="M{_LEFT} {v:.1f}H{_RIGHT}"/>',
                _text(_LEFT - 6, v + 4, label, "end"),
            ]
        frame.append(_text((_LEFT + _RIGHT) / 2, _HEIGHT - 8, self.x.title))
        frame.append(f'<g transform="rotate(-90)">{_text(-(_TOP + _BOTTOM) / 2, 13, self.y.title)}</g>')
        name = escape(f"{self.y.title} against {self.x.title}")
        body = "".join(frame + self._marks)
        return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{name}">{body}</svg>'


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'
