"""PyTorch tensors as inputs and outputs. Nothing here imports PyTorch unless it is handed a tensor."""

import sys
from typing import Any

import numpy as np

from wellposed.data.rows import Array
from wellposed.parameters import is_tensor, on_host


def is_cuda_tensor(X: Any) -> bool:
    return is_tensor(X) and bool(X.is_cuda)


class TensorRows:
    """Rows on a card. Host code gets NumPy copies of those it asks for; the GPU engine reads `tensor`."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor.detach()
        self.shape = tuple(tensor.shape)

    def __getitem__(self, rows: slice | Array) -> Array:
        return on_host(self.tensor[rows if isinstance(rows, slice) else np.array(rows)])

    def is_finite(self) -> bool:
        """Whether there is no NaN or infinity, found without copying the rows to the host."""
        if not (self.tensor.is_floating_point() and self.tensor.numel()):
            return True
        return bool(self.tensor.amin().isfinite() and self.tensor.amax().isfinite())


def like(values: Array, X: Any) -> Any:
    """Numbers as a tensor on X's device if X is a CUDA tensor; anything else unchanged."""
    if not is_cuda_tensor(X) or values.dtype.kind not in "biuf":
        return values
    return sys.modules["torch"].as_tensor(np.ascontiguousarray(values), device=X.device)
