"""A precomputed kernel, fitted as a kernel on row numbers."""

import dataclasses

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, densify
from wellposed.kernels import Custom
from wellposed.selection.request import Request


def by_row_number(request: Request, data: Dataset) -> tuple[Request, Dataset]:
    gram = data.X
    if isinstance(request.validation, Dataset):
        raise ValueError("With kernel='precomputed', validation must be a fraction or a splitter.")
    if data.n_rows != data.n_features:
        raise ValueError(
            f"With kernel='precomputed', X must be the square kernel matrix, not shape {gram.shape}."
        )
    if request.given_points is not None and not np.isin(request.given_points, np.arange(data.n_rows)).all():
        raise ValueError("With kernel='precomputed', an array of centers must be a column of row numbers.")

    def look_up(A: Array, B: Array) -> Array:
        rows, order = np.unique(A[:, 0].astype(np.intp), return_inverse=True)
        return densify(gram[rows][:, B[:, 0].astype(np.intp)])[order]

    numbers = np.arange(data.n_rows)[:, None]
    some = numbers[:: 1 + data.n_rows // 256]
    probe = look_up(some, some).astype(float)
    if abs(probe - probe.T).max() > 1e-4 * abs(probe).max():
        raise ValueError("With kernel='precomputed', X must be symmetric.")
    return dataclasses.replace(request, kernel=Custom(look_up)), dataclasses.replace(data, X=numbers)
