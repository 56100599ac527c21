"""A small chart in inline SVG."""

from html import escape

import numpy as np
from numpy.typing import ArrayLike

from wellposed.cli.report.axes import Axis

_WIDTH, _HEIGHT = 460, 340
_LEFT, _RIGHT, _TOP, _BOTTOM = 68, 442, 22, 292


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
            left, top = _LEFT + 120 * self._n_legends, _TOP - 9
            self._n_legends += 1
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
