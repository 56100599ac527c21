"""Lower triangles stored as panels of columns, so that two of them take the room of one square.

PyTorch multiplies only float64 here, so its TF32 switch changes nothing. Products in float32 go through
the tensor cores as split halves.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from wellposed.data.rows import Array, slices
from wellposed.engines.cuda import launch
from wellposed.engines.cuda.card import Card, download
from wellposed.engines.cuda.operands import split_for_products

PANEL = 1024


def peak_bytes(size: int, *dtypes: torch.dtype) -> int:
    """A triangle of each type, and the temporaries of any one operation: a few panels, whole and split."""
    entries = size * (size + min(size, PANEL)) // 2
    return entries * sum(dtype.itemsize for dtype in dtypes) + 64 * (size + 128) * min(size + 128, PANEL)


class Triangle:
    """The lower half of a symmetric matrix or, after `factorize`, its Cholesky factor L."""

    def __init__(
        self, card: Card, size: int, dtype: torch.dtype, fill: Callable[[slice], torch.Tensor] | None = None
    ) -> None:
        """`fill` gives some columns from the diagonal down. Without it the matrix is zero."""
        card.require(peak_bytes(size, dtype), f"A factor for {size:,} centres")
        self.card, self.size, self.dtype = card, size, dtype
        self._spans, self._panels = slices(size, PANEL), []
        for span in self._spans:
            panel = torch.zeros(size - span.start, span.stop - span.start, dtype=dtype, device=card.device)
            self._panels.append(panel if fill is None else panel.copy_(fill(span)))

    def copy(self, dtype: torch.dtype) -> "Triangle":
        return Triangle(self.card, self.size, dtype, lambda span: self._panels[span.start // PANEL])

    def round_to_float32(self) -> None:
        self.dtype = torch.float32
        for index in range(len(self._panels)):  # One at a time, so that both copies never exist whole.
            self._panels[index] = self._panels[index].float()

    def diagonal(self) -> torch.Tensor:
        return torch.cat([panel.diagonal() for panel in self._panels]).double()

    def add_to_diagonal(self, values: torch.Tensor) -> None:
        for span, panel in zip(self._spans, self._panels, strict=True):
            panel.diagonal().add_(values[span].to(self.dtype))

    def mirrored(self) -> Array:
        """The whole symmetric matrix, on the host."""
        matrix = np.empty((self.size, self.size))
        for span, square, below in self._blocks():
            matrix[span, span] = download(square.tril() + square.tril(-1).T)
            matrix[span.stop :, span] = download(below)
            matrix[span, span.stop :] = matrix[span.stop :, span].T
        return matrix

    def rows(self) -> Iterator[torch.Tensor]:
        """The factor's rows, a block at a time, each as far as the diagonal."""
        for count, rows in enumerate(self._spans, 1):
            left = zip(self._spans[:count], self._panels, strict=False)
            yield torch.cat(
                [panel[rows.start - span.start : rows.stop - span.start] for span, panel in left], 1
            )

    def add_gram(self, F: torch.Tensor, factor: float, first: int = 0) -> None:
        """Add `factor` · F Fᵀ, with its corner on the diagonal at `first`, where a panel starts."""
        panels = zip(slices(len(F), PANEL), self._panels[first // PANEL :], strict=False)
        targets = [(span, panel[: len(F) - span.start]) for span, panel in panels]
        if self.dtype == torch.float64:
            F = F.double()
            for span, target in targets:
                target.addmm_(F[span.start :], F[span].T, alpha=factor)
            return
        for part in F.split(PANEL, dim=1):
            left = split_for_products(part, left=True, factor=factor)
            right = split_for_products(part, left=False)
            for span, target in targets:
                launch.add_product(target, left.skip(span.start), right.skip(span.start))

    def factorize(self) -> bool:
        """Become the Cholesky factor. On failure the contents are lost."""
        for span, square, below in self._blocks():
            corner, failed = torch.linalg.cholesky_ex(square.double())
            if failed or not corner.isfinite().all():
                return False
            square.copy_(corner)
            if len(below):
                below.copy_(torch.linalg.solve_triangular(corner.T, below.double(), upper=True, left=False))
                self.add_gram(below, -1.0, span.stop)
        return True

    def divide_(self, R: torch.Tensor) -> torch.Tensor:
        """Overwrite R with L⁻¹ R, in R's precision."""
        for span, square, below in self._blocks():
            R[span] = torch.linalg.solve_triangular(square.double(), R[span].double(), upper=False)
            if not len(below):
                break
            if R.dtype == torch.float64:
                R[span.stop :].addmm_(below.double(), R[span], alpha=-1)
            else:
                left = split_for_products(below, left=True, factor=-1.0)
                launch.add_product(R[span.stop :], left, split_for_products(R[span].T, left=False))
        return R

    def divide_transposed_(self, R: torch.Tensor) -> torch.Tensor:
        """Overwrite the float64 R with L⁻ᵀ R."""
        for span, square, below in reversed(self._blocks()):
            rest = R[span] - below.double().T @ R[span.stop :]
            R[span] = torch.linalg.solve_triangular(square.double().T, rest, upper=True)
        return R

    def apply(self, B: Array, *steps: Callable[[torch.Tensor], torch.Tensor]) -> Array:
        """Take a copy of B through some divisions, as many columns at a time as a panel has."""
        result = np.empty(B.shape)
        for columns in slices(B.shape[1], PANEL):
            R = self.card.upload(B[:, columns]).to(torch.float64, copy=True)
            for step in steps:
                R = step(R)
            result[:, columns] = download(R)
        return result

    def _blocks(self) -> list[tuple[slice, torch.Tensor, torch.Tensor]]:
        """Each panel's columns, its square on the diagonal, and the rest."""
        pairs = zip(self._spans, self._panels, strict=True)
        return [(span, panel[: panel.shape[1]], panel[panel.shape[1] :]) for span, panel in pairs]
