"""Values such as -9999 and 1e20, which lie so far from a column's others that they would set its scale."""

from itertools import product

import numpy as np

FEW = 3  # Cells of one column. More may be a group of their own, which a model can learn.
_CODES = {10.0**digits - 1 for digits in range(3, 13)}  # 999, 9999, ...: customary for a missing value.


def codes_for_gaps(values: np.ndarray) -> list[float]:
    """Extreme values that fill more than a few cells, or that cannot be real."""
    extremes = extreme_values(values) if values.dtype.kind == "f" else []
    return extremes and (extremes if np.isin(values, extremes).sum() > FEW else impossible_values(values))


def impossible_values(values: np.ndarray) -> list[float]:
    """The largest claim or count may be thousands of times the next, so distance alone is not enough."""
    if not (far := extreme_values(values, gap=50)):
        return []
    others = np.unique(values[~(np.isnan(values) | np.isin(values, far))])
    reach = 1e7 * np.ptp(others) if len(others) >= 10 else 1e15
    return [value for value in far if abs(value) in _CODES or abs(value - others[0]) > reach]


def extreme_values(values: np.ndarray, gap: float = 2.0) -> list[float]:
    """Up to three values at each end that are more than `gap` times the range of the others away from them.

    Values that fill several cells may be real, so the gap is multiplied by their count, up to ten.
    For a customary code, a quarter of the gap is enough.
    """
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    # Only the ends matter, and plain lists are quicker for so few.
    ends = [*range(len(distinct))] if len(distinct) < 9 else [0, 1, 2, 3, -4, -3, -2, -1]
    value, count, total = distinct[ends].tolist(), counts[ends].tolist(), counts.sum()
    gaps = [gap / 4 if abs(end) in _CODES else gap for end in value]
    for low, high in product(range(3, -1, -1), range(max(len(ends) - 4, 0), len(ends))):
        below, above = sum(count[:low]), sum(count[high + 1 :])
        if low < high and total >= 10 and 2 * (below + above) < total:
            span = value[high] - value[low]
            is_far_below = not below or value[low] - value[low - 1] > span * gaps[low - 1] * min(below, 10)
            is_far_above = not above or value[high + 1] - value[high] > span * gaps[high + 1] * min(above, 10)
            if is_far_below and is_far_above:
                return value[:low] + value[high + 1 :]
    return []
