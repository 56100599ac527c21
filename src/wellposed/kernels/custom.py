"""Kernels whose values the user supplies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from wellposed.data.rows import Array, as_points, densify
from wellposed.kernels.base import Kernel


@dataclass(eq=False, repr=False)
class Custom(Kernel):
    """A function `(A, B) -> block` that gives k(a, b) for all rows of A and B. Threads share it."""

    function: Callable[[Any, Any], Any]

    def __call__(self, A: Any, B: Any = None) -> Array:
        A = as_points(A).astype(float)
        B = A if B is None else as_points(B).astype(float)
        block = np.array(densify(self.function(A, B)), dtype=float)
        if block.shape != (expected := (A.shape[0], B.shape[0])):
            raise ValueError(
                f"The kernel function returned shape {block.shape}, not {expected}: "
                "it must give k(a, b) for every row a of A and b of B."
            )
        if not np.isfinite(block).all():
            raise ValueError("The kernel function returned NaN or infinity.")
        return block


@dataclass(eq=False, repr=False)
class Precomputed(Kernel):
    """A row of A holds a point's kernel values with all training rows; one of B, such a row's number."""

    def __call__(self, A: Any, B: Any = None) -> Array:
        A = as_points(A)
        columns = slice(None) if B is None else np.ravel(B).astype(np.intp)
        return densify(A[:, columns]).astype(float)
