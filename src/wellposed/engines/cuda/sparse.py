"""Sparse centres: the work follows the features that a row and a centre share. All of it is float64."""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse

from wellposed.data.rows import Points, Rows, row_width, slices
from wellposed.engines.cuda import launch
from wellposed.engines.cuda.card import Card, download
from wellposed.engines.cuda.centers import Centers, DenseCenters
from wellposed.kernels.forms import Form
from wellposed.kernels.pairwise import CANCELLATION, Anchors, Term, self_statistic


class _Strip(NamedTuple):
    shared: launch.Sparse  # Only the features that some centre has.
    norms: torch.Tensor
    points: Points  # On the host.


class SparseCenters(Centers):
    """Each term's statistic is stored for a strip, and PyTorch then runs the kernel's program."""

    def __init__(self, card: Card, form: Form, Z: Points) -> None:
        self.card, self.count, self._form = card, Z.shape[0], form
        self._statistics = [_statistic_of(card, term, Z) for term in form.terms]

    def load(self, X: Rows, rows: slice) -> list[Any]:
        return [each.load(X, rows) for each in self._statistics]

    def prepare(self, loaded: list[Any]) -> list[Any]:
        return [each.prepare(part) for each, part in zip(self._statistics, loaded, strict=True)]

    def row_bytes(self, X: Rows) -> tuple[int, int]:
        kept, most = np.sum([each.row_bytes(X) for each in self._statistics], axis=0).tolist()
        return kept, most + 8 * len(self._form.program()) * self.count

    def block(self, strip: list[Any], dtype: torch.dtype) -> torch.Tensor:
        parts = [each.block(part, torch.float64) for each, part in zip(self._statistics, strip, strict=True)]
        (values,) = self._form.program().run(parts, self._form.constants, torch)
        return (torch.full_like(parts[0], values) if isinstance(values, float) else values).to(dtype)


def _statistic_of(card: Card, term: Term, Z: Points) -> Centers:
    if sparse.issparse((anchors := Anchors(term, Z)).points):
        return _SparseStatistic(card, anchors)
    return DenseCenters(card, Form(lambda form: form.variable("statistic", term)), Z, np.float64)


class _SparseStatistic(Centers):
    def __init__(self, card: Card, anchors: Anchors) -> None:
        self.card, self.count, self._anchors = card, len(anchors.norms), anchors
        card.require(24 * anchors.points.nnz, f"Holding {self.count:,} centres")
        self._lists = self._upload(self._anchors.postings)
        self._norms = card.upload(self._anchors.norms)

    def load(self, X: Rows, rows: slice) -> _Strip:
        points = self._anchors.embed(X[rows])
        norms = self.card.upload(self_statistic(points, self._anchors.statistic))
        return _Strip(self._upload(self._anchors.used_features.select(points)), norms, points)

    def row_bytes(self, X: Rows) -> tuple[int, int]:
        kept = 16 * (row_width(X) + 1)
        return kept, 3 * kept + 8 * self.count

    def block(self, strip: _Strip, dtype: torch.dtype) -> torch.Tensor:
        statistic = self._anchors.statistic
        values = self._norms.new_zeros(len(strip.norms), self.count)
        launch.add_overlaps(strip.shared, self._lists, statistic, values)
        if statistic == "sqeuclidean":
            self._mend(values.mul_(-2).add_(self._norms).add_(strip.norms[:, None]), strip)
        elif statistic == "cityblock":
            values.add_(self._norms).add_(strip.norms[:, None]).clamp_(min=0)
        return values.to(dtype).T

    def _mend(self, squares: torch.Tensor, strip: _Strip) -> None:
        cancelled = (squares < CANCELLATION * strip.norms[:, None]).nonzero()
        for part in slices(len(cancelled), 1 + 2**20 // row_width(self._anchors.points)):
            i, j = cancelled[part].T
            differences = strip.points[download(i)] - self._anchors.points[download(j)]
            squares[i, j] = self.card.upload(self_statistic(differences, "sqeuclidean"), torch.float64)

    def _upload(self, matrix: Points) -> launch.Sparse:
        parts = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data.astype(float)
        return [self.card.upload(part) for part in parts]
