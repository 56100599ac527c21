"""Centres on the card, and their kernel values with one strip of rows."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse

from wellposed.data.rows import Points, Rows, densify, row_width
from wellposed.engines.base import Precision
from wellposed.engines.cuda import launch, operands
from wellposed.engines.cuda.card import Card
from wellposed.engines.cuda.operands import Operand
from wellposed.engines.cuda.tensors import TensorRows
from wellposed.kernels.forms import Form
from wellposed.kernels.pairwise import DISTANCES, Anchors
from wellposed.kernels.programs import Program, Step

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
    """Rows are embedded on the card if one term only scales them, and otherwise on the host, term by term."""

    def __init__(self, card: Card, form: Form, Z: Points, precision: Precision) -> None:
        self.card, self.count, self._precision = card, Z.shape[0], precision
        term, *others = form.terms
        self._is_distance = term.statistic != "dot"
        card.require(64 * (self.count + operands.PADDING) * row_width(Z), f"Holding {self.count:,} centres")
        on_card = not (others or sparse.issparse(Z)) and isinstance(term.column_index, slice)
        scaling = term.scaling if on_card else None
        self._anchors = [Anchors(term, Z) for term in form.terms] if scaling is None else []
        if scaling is None:
            parts = [card.upload(anchors.points) for anchors in self._anchors]
        else:
            points = card.upload(Z, torch.float64)
            # Distances ignore a shift, and keep their digits when the median is removed before scaling.
            some = points[:: 1 + self.count // 1024].sort(0).values
            self._origin = some[len(some) // 2] * self._is_distance
            self._scaling = card.upload(np.atleast_1d(scaling))
            parts = [self._embed(points)]
        points = torch.cat(parts, 1)
        self._width = points.shape[1]
        squares = points.new_zeros(self.count)  # Each centre's largest squared norm in any distance.
        for each, part in zip(form.terms, parts, strict=True):
            if each.statistic in DISTANCES:
                squares = squares.maximum(part.square().sum(1))
        edges = card.upload(np.cumsum([0] + [part.shape[1] for part in parts]), torch.int32)
        constants = card.upload(np.array(form.constants)) if form.constants else None
        self._groups: list[_Group] = []
        waiting = torch.ones_like(squares, dtype=torch.bool)
        for dtype, limit in _arithmetics(form, precision):
            served = waiting & (squares <= limit)
            waiting &= ~served
            if len(numbers := served.nonzero()[:, 0]):
                pairing = launch.Pairing(edges, constants, _program(form, split=dtype == torch.float16))
                operand = self._lay_out(points[numbers], dtype, left=False)
                self._groups.append(_Group(numbers, dtype, operand, pairing))

    def load(self, X: Rows, rows: slice) -> torch.Tensor:
        if self._anchors:
            points = X[rows]
            return self.card.upload(np.hstack([anchors.embed(points) for anchors in self._anchors]))
        return self.card.upload(X.tensor[rows] if isinstance(X, TensorRows) else densify(X[rows]))

    def prepare(self, loaded: torch.Tensor) -> list[Operand]:
        points = loaded if self._anchors else self._embed(loaded.double())
        return [self._lay_out(points, group.dtype, left=True) for group in self._groups]

    def row_bytes(self, X: Rows) -> tuple[int, int]:
        kept = 4 + sum(group.operand.width * group.dtype.itemsize for group in self._groups)
        return kept, 2 * kept + 32 * X.shape[1] * (not self._anchors) + 48 * self._width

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
        points = points @ self._scaling if self._scaling.ndim == 2 else points.mul_(self._scaling)
        return points.clamp_(-_FARTHEST[torch.float64], _FARTHEST[torch.float64])

    def _lay_out(self, points: torch.Tensor, dtype: torch.dtype, *, left: bool) -> Operand:
        if dtype == torch.float16:
            split = operands.split_for_distances if self._is_distance else operands.split_for_products
            return split(points, left=left)
        return operands.by_feature(points.clamp(-_FARTHEST[dtype], _FARTHEST[dtype]), dtype)


def _program(form: Form, *, split: bool) -> Program:
    if split:
        return form.program([1.0 if form.terms[0].statistic == "dot" else 1 / operands.DISTANCE_UNIT])
    program = form.program()
    steps = (
        Step(form.terms[s.first].statistic, s.first) if s.operation == "statistic" else s
        for s in program.steps
    )
    return Program(tuple(steps), program.results)


def _arithmetics(form: Form, precision: Precision) -> list[tuple[torch.dtype, float]]:
    """From fastest to most exact, each with the largest squared norm of a centre that it can serve."""
    exact, statistics = [(torch.float64, np.inf)], [term.statistic for term in form.terms]
    if precision is np.float64:
        return exact
    if statistics == ["dot"]:
        return [(torch.float16, np.inf)]
    # Tensor cores give one statistic. They pull far rows closer, so the kernel must have died out by then.
    nearest_cut = (operands.FARTHEST_SQUARE**0.5 - _SPLIT_LIMIT**0.5) ** 2
    smooth = statistics == ["sqeuclidean"] and not form.terms[0].has_cusp
    splits = smooth and abs(form.value([nearest_cut])) < 1e-30
    return [(torch.float16, _SPLIT_LIMIT)] * bool(splits) + [(torch.float32, _FLOAT32_LIMIT), *exact]
