"""Centres on the card, and their kernel values with one strip of rows."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch

from wellposed.data.rows import Points, Rows, densify
from wellposed.engines.base import Precision
from wellposed.engines.cuda import launch, operands
from wellposed.engines.cuda.card import Card
from wellposed.engines.cuda.operands import Operand
from wellposed.engines.cuda.programs import trace
from wellposed.engines.cuda.tensors import TensorRows
from wellposed.kernels.base import FormulaKernel

# A distance from split halves is off by about 2⁻²² ‖z‖², in length scales, and one from float32
# differences by 2⁻²³ ‖z‖. Each serves the centres whose squared norms are below its limit.
_SPLIT_LIMIT = 64.0
_FLOAT32_LIMIT = 1e4
# Coordinates are cut here, so that their squares stay finite.
_FARTHEST = {torch.float32: 1e15, torch.float64: 1e150}
# With more columns, storing a strip of K for two matrix products beats evaluating it again and again.
MOST_FUSED = {np.float32: 32, np.float64: 2}


class Centers(ABC):
    """Rows are read on the host, uploaded, and then prepared on the card as a strip."""

    card: Card
    count: int

    @abstractmethod
    def load(self, X: Rows, rows: slice) -> Any:
        """Upload these rows, and do nothing else on the card."""

    def prepare(self, loaded: Any) -> Any:
        return loaded

    @abstractmethod
    def row_bytes(self, X: Rows) -> tuple[int, int]:
        """The bytes of one prepared row, and the most that preparing it takes."""

    @abstractmethod
    def block(self, strip: Any, dtype: torch.dtype) -> torch.Tensor:
        """Kᵀ for the strip: a row for each centre."""

    def fuses(self, n_outputs: int) -> bool:
        """Whether `multiply` beats `block` for this many columns."""
        return False

    def multiply(self, strip: Any, V: torch.Tensor, *, adjoint: bool) -> torch.Tensor:
        """K V or Kᵀ V for the strip, without storing K."""
        raise NotImplementedError


class _Group(NamedTuple):
    """The centres that one kind of arithmetic serves."""

    numbers: torch.Tensor
    dtype: torch.dtype  # float16 stands for split halves.
    operand: Operand
    pairing: launch.Pairing


class DenseCenters(Centers):
    def __init__(self, card: Card, kernel: FormulaKernel, Z: Points, precision: Precision) -> None:
        self.card, self.count, self._precision = card, len(Z), precision
        self._is_distance = kernel.statistic != "dot"
        card.require(64 * (self.count + operands.PADDING) * Z.shape[1], f"Holding {self.count:,} centres")
        points = card.upload(Z, torch.float64)
        # Distances ignore a shift, and keep their digits when the median is removed before scaling.
        some = points[:: 1 + self.count // 1024].sort(0).values
        self._origin = some[len(some) // 2] * self._is_distance
        self._map, self._constants = (card.upload(part) for part in _embedding(kernel, Z.shape[1]))
        points = self._embed(points)
        self._width = points.shape[1]
        squares = points.square().sum(1)
        self._groups: list[_Group] = []
        waiting = torch.ones_like(squares, dtype=torch.bool)
        for dtype, limit in _arithmetics(kernel, precision):
            served = waiting & (squares <= limit)
            waiting &= ~served
            if len(numbers := served.nonzero()[:, 0]):
                unit = operands.DISTANCE_UNIT if dtype == torch.float16 and self._is_distance else 1.0
                pairing = launch.Pairing(kernel.statistic, trace(kernel.formula, unit))
                operand = self._lay_out(points[numbers], dtype, left=False)
                self._groups.append(_Group(numbers, dtype, operand, pairing))

    def load(self, X: Rows, rows: slice) -> torch.Tensor:
        return self.card.upload(X.tensor[rows] if isinstance(X, TensorRows) else densify(X[rows]))

    def prepare(self, loaded: torch.Tensor) -> list[Operand]:
        points = self._embed(loaded.double())
        return [self._lay_out(points, group.dtype, left=True) for group in self._groups]

    def row_bytes(self, X: Rows) -> tuple[int, int]:
        kept = 4 + sum(group.operand.width * group.dtype.itemsize for group in self._groups)
        return kept, 2 * kept + 32 * X.shape[1] + 48 * self._width

    def block(self, strip: list[Operand], dtype: torch.dtype) -> torch.Tensor:
        out = torch.empty(self.count, strip[0].n_points, dtype=dtype, device=self.card.device)
        for group, rows in zip(self._groups, strip, strict=True):
            part = out if len(strip) == 1 else out.new_empty(len(group.numbers), rows.n_points)
            launch.block(group.pairing, group.operand, rows, part)
            if part is not out:
                out[group.numbers] = part
        return out

    def fuses(self, n_outputs: int) -> bool:
        # Stored strips are multiplied in float64.
        avoids_float64 = self._precision is np.float32 and not self.card.fast_float64
        return avoids_float64 or n_outputs <= MOST_FUSED[self._precision]

    def multiply(self, strip: list[Operand], V: torch.Tensor, *, adjoint: bool) -> torch.Tensor:
        out = V.new_zeros(self.count if adjoint else strip[0].n_points, V.shape[1])
        for group, rows in zip(self._groups, strip, strict=True):
            if adjoint:
                out[group.numbers] = launch.product(self.card, group.pairing, group.operand, rows, V)
            else:
                out += launch.product(self.card, group.pairing, rows, group.operand, V[group.numbers])
        return out

    def _embed(self, points: torch.Tensor) -> torch.Tensor:
        points = points - self._origin
        points = points @ self._map if self._map.ndim == 2 else points.mul_(self._map)
        if len(self._constants):
            points = torch.cat([points, self._constants.expand(len(points), -1)], 1)
        return points.clamp_(-_FARTHEST[torch.float64], _FARTHEST[torch.float64])

    def _lay_out(self, points: torch.Tensor, dtype: torch.dtype, *, left: bool) -> Operand:
        if dtype == torch.float16:
            split = operands.split_for_distances if self._is_distance else operands.split_for_products
            return split(points, left=left)
        return operands.by_feature(points.clamp(-_FARTHEST[dtype], _FARTHEST[dtype]), dtype)


def _embedding(kernel: FormulaKernel, n_features: int) -> tuple[Points, Points]:
    """`kernel.embed` as a scale for each feature or a matrix, and the constant features that it appends."""
    if kernel.linear_map is None:
        width, linear = n_features, kernel.embed(np.ones((1, n_features)))[0]
    else:
        width, linear = np.shape(kernel.linear_map)[1], kernel.embed(np.eye(n_features))
    return linear[..., :width], kernel.embed(np.zeros((1, n_features)))[0, width:]


def _arithmetics(kernel: FormulaKernel, precision: Precision) -> list[tuple[torch.dtype, float]]:
    """From fastest to most exact, each with the largest squared norm of a centre that it can serve."""
    exact = [(torch.float64, np.inf)]
    if precision is np.float64:
        return exact
    if kernel.statistic == "dot":
        return [(torch.float16, np.inf)]
    # Split halves pull far rows closer, so the kernel must have died out by then.
    nearest_cut = (operands.FARTHEST_SQUARE**0.5 - _SPLIT_LIMIT**0.5) ** 2
    dies_out = abs(kernel.formula(np.float64(nearest_cut), np)) < 1e-30
    splits = kernel.statistic == "sqeuclidean" and dies_out and not kernel.has_cusp
    return [(torch.float16, _SPLIT_LIMIT)] * bool(splits) + [(torch.float32, _FLOAT32_LIMIT), *exact]
