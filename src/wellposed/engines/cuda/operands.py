"""Points laid out for the tiles: as halves for the tensor cores, or feature by feature."""

import math
from typing import NamedTuple

import torch

# Every tile's sides divide this.
PADDING = 128
# Squared distances come out of the tensor cores times this: a Gaussian's exponent in base 2.
DISTANCE_UNIT = -0.5 * math.log2(math.e)
# Rows with larger squared norms are cut to it, to keep within half precision's range.
FARTHEST_SQUARE = 6e4
# Products deeper than one tile can hold go in steps of this many halves.
DEPTH_STEP = 32
_WIDEST_HELD = 320


class Operand(NamedTuple):
    values: torch.Tensor
    n_points: int  # Before padding.
    scales: torch.Tensor | None = None  # What each point was divided by.

    @property
    def is_split(self) -> bool:
        return bool(self.values.dtype == torch.float16)

    @property
    def width(self) -> int:
        return int(self.values.shape[1 if self.is_split else 0])

    @property
    def n_padded(self) -> int:
        return int(self.values.shape[0 if self.is_split else 1])

    def skip(self, count: int) -> "Operand":
        """The scaled, split points after the first `count`, a multiple of the padding."""
        assert self.scales is not None
        return Operand(self.values[count:], self.n_points - count, self.scales[count:])


def held_widths(width: int) -> tuple[int, int] | None:
    """The narrowest two powers of two that hold `width` columns, unless it is too wide to hold."""
    sizes = [16, 32, 64, 128, 256]
    pairs = [(a, b) for a in sizes for b in [0, *sizes] if b < a and width <= a + b <= _WIDEST_HELD]
    return min(pairs, key=sum, default=None)


def by_feature(points: torch.Tensor, dtype: torch.dtype) -> Operand:
    return Operand(_padded(points.to(dtype)).T.contiguous(), len(points))


def split_for_distances(points: torch.Tensor, *, left: bool) -> Operand:
    """Halves whose left-by-right product is DISTANCE_UNIT · (‖x‖² + ‖z‖² − 2 x·z)."""
    padded = _padded(points)
    squares = padded.square().sum(1, keepdim=True)
    shrink = (FARTHEST_SQUARE / squares).clamp_(max=1)
    high, low = _halves(padded * (-2 * DISTANCE_UNIT * shrink).sqrt())
    # Norms of the points as rounded make the result a true distance, only between slightly moved points.
    norms = list(_halves(-0.5 * (high.double() + low).square().sum(1, keepdim=True)))
    ones = [torch.ones_like(norms[0])] * 2
    return Operand(_joined(high, low, left, norms + ones if left else ones + norms), len(points))


def split_for_products(points: torch.Tensor, *, left: bool, factor: float = 1.0) -> Operand:
    """Halves whose left-by-right product, times both scales, is `factor` · x·z."""
    padded = _padded(points)
    # With each point's largest entry at 2¹⁰, high halves cannot overflow and low ones keep their digits.
    scales = (padded.abs().amax(1) * 2.0**-10).float().clamp_(min=1e-36)
    return Operand(_joined(*_halves(padded / scales[:, None]), left, []), len(points), scales * factor)


def _padded(points: torch.Tensor) -> torch.Tensor:
    # Copies of a real point give finite kernel values, whatever the formula.
    return torch.cat([points, points[-1:].expand(-len(points) % PADDING, -1)])


def _halves(values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    high = values.half()
    return high, (values - high).half()


def _joined(high: torch.Tensor, low: torch.Tensor, left: bool, extra: list[torch.Tensor]) -> torch.Tensor:
    # Tensor cores truncate their running sum, so the small terms go first.
    columns = [*([low, high] if left else [high, low]), high, *extra]
    width = sum(column.shape[1] for column in columns)
    held = held_widths(width)
    spare = sum(held) - width if held else -width % DEPTH_STEP
    return torch.cat([*columns, high.new_zeros(len(high), spare)], 1).contiguous()
