"""Sparse centres: the work follows the features that a row and a centre share. All of it is float64."""

from typing import NamedTuple

import numpy as np
import torch

from wellposed.data.rows import Points, Rows, row_width, slices
from wellposed.engines.cuda import launch
from wellposed.engines.cuda.card import Card, download
from wellposed.engines.cuda.centers import Centers
from wellposed.kernels.base import FormulaKernel
from wellposed.kernels.pairwise import CANCELLATION, self_statistic


class _Strip(NamedTuple):
    shared: launch.Sparse  # Only the features that some centre has.
    norms: torch.Tensor
    points: Points  # On the host.


class SparseCenters(Centers):
    def __init__(self, card: Card, kernel: FormulaKernel, Z: Points) -> None:
        self.card, self.count = card, Z.shape[0]
        card.require(24 * Z.nnz, f"Holding {self.count:,} centres")
        self._kernel, self._anchors = kernel, kernel.anchor(Z)
        self._lists = self._upload(self._anchors.postings)
        self._norms = card.upload(self._anchors.norms)

    def load(self, X: Rows, rows: slice) -> _Strip:
        points = self._anchors.embed(X[rows])
        norms = self.card.upload(self_statistic(points, self._kernel.statistic))
        return _Strip(self._upload(self._anchors.used_features.select(points)), norms, points)

    def row_bytes(self, X: Rows) -> tuple[int, int]:
        kept = 16 * (row_width(X) + 1)
        return kept, 3 * kept + 32 * self.count  # The formula's temporaries.

    def block(self, strip: _Strip, dtype: torch.dtype) -> torch.Tensor:
        statistic = self._kernel.statistic
        values = self._norms.new_zeros(len(strip.norms), self.count)
        launch.add_overlaps(strip.shared, self._lists, statistic, values)
        if statistic == "sqeuclidean":
            self._mend(values.mul_(-2).add_(self._norms).add_(strip.norms[:, None]), strip)
        elif statistic == "cityblock":
            values.add_(self._norms).add_(strip.norms[:, None]).clamp_(min=0)
        return self._kernel.formula(values, torch).to(dtype).T

    def _mend(self, squares: torch.Tensor, strip: _Strip) -> None:
        cancelled = (squares < CANCELLATION * strip.norms[:, None]).nonzero()
        for part in slices(len(cancelled), 1 + 2**20 // row_width(self._anchors.points)):
            i, j = cancelled[part].T
            differences = strip.points[download(i)] - self._anchors.points[download(j)]
            squares[i, j] = self.card.upload(self_statistic(differences, "sqeuclidean"), torch.float64)

    def _upload(self, matrix: Points) -> launch.Sparse:
        parts = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data.astype(float)
        return [self.card.upload(part) for part in parts]
