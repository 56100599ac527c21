"""Row-by-row results for a Dask collection, as Dask arrays."""

from collections.abc import Callable
from typing import Any

import cloudpickle
import dask
import dask.array
import numpy as np

from wellposed.cluster.rows import constant
from wellposed.data.rows import Array


def map_rows(array: Any, function: Callable[[Array, int | None], Any]) -> Any:
    """`function(block, first_row)` over the blocks. It gives an array, or a tuple of them."""
    example = function(np.zeros((1, array.shape[1])), 0)
    # A copy, so that fitting the estimator again does not change results that are yet to be computed.
    frozen = constant(cloudpickle.dumps(function))
    lengths = array.chunks[0]
    firsts = [None if np.isnan(first) else int(first) for first in np.cumsum([0, *lengths[:-1]])]
    blocks = zip(array.to_delayed().ravel(), firsts, strict=True)
    results = [dask.delayed(_apply)(frozen, block, first) for block, first in blocks]

    def assemble(index: int, like: Array) -> Any:
        parts = zip(results, lengths, strict=True)
        return dask.array.concatenate(
            [dask.array.from_delayed(r[index], (n, *like.shape[1:]), meta=like[:0]) for r, n in parts]
        )

    if isinstance(example, tuple):
        return tuple(assemble(index, like) for index, like in enumerate(example))
    return assemble(0, example)


def _apply(frozen: bytes, block: Array, first: int | None) -> tuple[Array, ...]:
    values = cloudpickle.loads(frozen)(block if len(block) else np.zeros((1, block.shape[1])), first)
    return tuple(part[: len(block)] for part in (values if isinstance(values, tuple) else (values,)))
