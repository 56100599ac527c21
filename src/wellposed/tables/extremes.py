"""Values such as -9999 and 1e20, which lie so far from a column's others that they would set its scale."""

from itertools import product

import numpy as np


def extreme_values(values: np.ndarray, gap: float = 2.0) -> list[float]:
    """Up to three values at each end that are more than `gap` times the range of the others away from them.

    Values that fill several cells may be real, so the gap is multiplied by their count, up to ten.
    """
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    # Only the ends matter, and plain lists are quicker for so few.
    ends = [*range(len(distinct))] if len(distinct) < 9 else [0, 1, 2, 3, -4, -3, -2, -1]
    value, count, total = distinct[ends].tolist(), counts[ends].tolist(), counts.sum()
    for low, high in product(range(3, -1, -1), range(max(len(ends) - 4, 0), len(ends))):
        below, above = sum(count[:low]), sum(count[high + 1 :])
        if low < high and total >= 10 and 2 * (below + above) < total:
            reach = gap * (value[high] - value[low])
            is_far_below = not below or value[low] - value[low - 1] > reach * min(below, 10)
            if is_far_below and (not above or value[high + 1] - value[high] > reach * min(above, 10)):
                return value[:low] + value[high + 1 :]
    return []
