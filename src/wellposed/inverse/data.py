"""The arrays that users pass: checked, and split by how they weigh the rows."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wellposed.data.rows import Array


def numbers(name: str, values: ArrayLike) -> tuple[Array, Array]:
    """The values, with zero for those that are masked, and whether each is known."""
    # Only np.ma finds the masks of arrays within a list, but it is slow for a plain array.
    array = values if type(values) is np.ndarray else np.ma.asarray(values)
    if array.dtype.kind not in "biufc" or array.ndim not in (1, 2) or array.size == 0:
        raise ValueError(
            f"{name} must be a vector or matrix of numbers, not {array.dtype} of shape {array.shape}."
        )
    filled = np.asarray(np.ma.filled(array, 0))
    if not (finite := np.isfinite(filled)).all():
        raise ValueError(f"{name} contains NaN or infinity at row {np.argwhere(~finite)[0, 0]}.")
    return filled, ~np.ma.getmaskarray(array)


def refuse_masked(name: str, values: Any) -> None:
    if any(map(np.ma.is_masked, values if isinstance(values, list | tuple) else [values])):
        raise ValueError(
            f"{name} has masked entries. Fill them in, or mask the data in the rows that are to be left out."
        )


def column_groups(weights: Array) -> list[Array]:
    """The columns that have the same weights."""
    groups = defaultdict(list)
    for j, column in enumerate(weights.T):
        if not column.any():
            raise ValueError(
                f"Column {j} of g is all masked or weighted zero, which leaves nothing to solve for."
            )
        groups[column.tobytes()].append(j)
    return [np.array(group) for group in groups.values()]


def as_real(U: Array) -> Array:
    """The real and imaginary parts, in rows that take turns."""
    return np.stack([U.real, U.imag], axis=1).reshape(-1, *U.shape[1:]).astype(float, copy=False)


def as_complex(U: Array) -> Array:
    return U[0::2] + 1j * U[1::2]
