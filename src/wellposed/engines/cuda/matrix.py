"""K on the card, a strip of rows at a time. Strips stay there while there is room, and stream otherwise."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from wellposed.data.rows import Array, Rows, row_width, slices
from wellposed.engines.base import KernelMatrix, Link, Precision, Pullback
from wellposed.engines.cuda import launch
from wellposed.engines.cuda.card import download
from wellposed.engines.cuda.centers import Centers
from wellposed.engines.cuda.operands import PADDING
from wellposed.engines.cuda.tensors import TensorRows

DTYPES = {np.float32: torch.float32, np.float64: torch.float64}
# Enough to fill any card for milliseconds, and few enough that copies overlap and Ctrl-C is heard.
_MOST_ROWS = 2**18
# Values that the host reads for one strip.
_MOST_VALUES = 2**23

Multiply = Callable[[torch.Tensor], torch.Tensor]


class CudaMatrix(KernelMatrix):
    def __init__(self, centers: Centers, X: Rows, precision: Precision, cache_bytes: int = 0) -> None:
        self.shape = (X.shape[0], centers.count)
        self._centers, self._card, self._X, self._precision = centers, centers.card, X, precision
        self._spare_bytes = cache_bytes
        self._kept: dict[tuple[int, int], Any] = {}

    def dense(self) -> Array:
        K = np.empty(self.shape, self._precision)
        for rows, strip, _ in self.strips(self._strip_rows(0, fused=False)):
            K[rows] = download(self._centers.block(strip, DTYPES[self._precision])).T
        return K

    def transposed(self, rows: slice, dtype: torch.dtype) -> torch.Tensor:
        """K[rows]ᵀ, left on the card."""
        return self._centers.block(self._centers.prepare(self._centers.load(self._X, rows)), dtype)

    def product(self, V: Array) -> Array:
        F, columns = np.empty((self.shape[0], V.shape[1])), self._card.upload(V, torch.float64)
        for rows, forward, _, _ in self._sweep(V.shape[1]):
            F[rows] = download(forward(columns))
        return F

    def adjoint(self, U: Rows) -> Array:
        total = torch.zeros(self.shape[1], U.shape[1], dtype=torch.float64, device=self._card.device)
        for _, _, backward, (columns,) in self._sweep(U.shape[1], U):
            total += backward(columns)
        return download(total)

    def normal(
        self, V: Array, shift: Array, weights: Rows | None = None, targets: Rows | None = None
    ) -> Pullback:
        offset = self._card.upload(shift, torch.float64)

        def residuals(F: torch.Tensor, Y: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor]:
            U = F + offset if Y is None else F + offset - Y
            return U, U * U

        return self._pull(V, residuals, targets, weights)

    def pullback(self, V: Array, link: Link, targets: Rows, weights: Rows | None = None) -> Pullback:
        def on_host(F: torch.Tensor, Y: torch.Tensor) -> list[torch.Tensor]:
            return [self._card.upload(part, torch.float64) for part in link(download(F), download(Y))]

        return self._pull(V, on_host, targets, weights)

    def strips(self, n_rows: int, *sources: Rows | None) -> Iterator[tuple[slice, Any, list[Any]]]:
        """Each strip's rows, their prepared points, and the same rows of each source in float64."""

        def load(rows: slice) -> tuple[slice, Any, list[Any]]:
            points = None if (rows.start, rows.stop) in self._kept else self._centers.load(self._X, rows)
            return rows, points, [source if source is None else read(source, rows) for source in sources]

        def read(source: Rows, rows: slice) -> torch.Tensor:
            return self._card.upload(source.tensor[rows] if isinstance(source, TensorRows) else source[rows])

        loads = (partial(load, rows) for rows in slices(self.shape[0], n_rows))
        for rows, points, others in self._card.overlapped(loads):
            strip = self._kept[rows.start, rows.stop] if points is None else self._prepare(rows, points)
            yield rows, strip, [values if values is None else values.double() for values in others]

    def _prepare(self, rows: slice, points: Any) -> Any:
        strip = self._centers.prepare(points)
        size = (rows.stop - rows.start + PADDING) * self._centers.row_bytes(self._X)[0]
        # The cache only saves time, so it gives way when others take the card's memory.
        if size <= self._spare_bytes and size + 2 * self._card.workspace <= self._card.room():
            self._kept[rows.start, rows.stop] = strip
            self._spare_bytes -= size
        return strip

    def _pull(
        self, V: Array, link: Callable[..., Any], targets: Rows | None, weights: Rows | None
    ) -> Pullback:
        columns = self._card.upload(V, torch.float64)
        sums: list[Any] = [0, 0, 0]
        for _, forward, backward, (Y, w) in self._sweep(V.shape[1], targets, weights):
            U, losses = link(forward(columns), Y)
            if w is not None:
                U, losses = w[:, None] * U, w[:, None] * losses
            sums = [a + b for a, b in zip(sums, (backward(U), U.sum(0), losses.sum(0)), strict=True)]
        return Pullback(*map(download, sums))

    def _sweep(
        self, n_outputs: int, *sources: Rows | None
    ) -> Iterator[tuple[slice, Multiply, Multiply, Any]]:
        """Like `strips`, but with multiplication by the strip's K and Kᵀ in place of its points."""
        fused = self._centers.fuses(n_outputs)
        for rows, strip, others in self.strips(self._strip_rows(n_outputs, fused), *sources):
            if fused:
                multiply = partial(self._centers.multiply, strip)
                yield rows, partial(multiply, adjoint=False), partial(multiply, adjoint=True), others
            else:
                transposed = self._centers.block(strip, torch.float64)
                yield rows, transposed.T.matmul, transposed.matmul, others

    def _strip_rows(self, n_outputs: int, fused: bool) -> int:
        n_centers = self.shape[1]
        # Partial sums, or two strips of K and a part of one.
        by_center = 16 * (n_outputs + 16) * (1 + n_centers // launch.CHUNK) if fused else 24 * n_centers
        row_bytes = self._centers.row_bytes(self._X)[1] + 96 * n_outputs + by_center
        readable = _MOST_VALUES // (row_width(self._X) + n_outputs)
        n_rows = max(min(self._card.workspace // row_bytes, readable, _MOST_ROWS) // PADDING, 1) * PADDING
        size = min(n_rows, self.shape[0]) * row_bytes + 48 * n_centers * n_outputs
        self._card.require(size, f"A product of {n_centers:,} centres with {n_outputs:,} outputs")
        return n_rows
