"""Choosing a tile that fits the card, and launching it."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
import triton

from wellposed.engines.cuda import tiles
from wellposed.engines.cuda.card import Card
from wellposed.engines.cuda.operands import DEPTH_STEP, Operand, held_widths
from wellposed.kernels.programs import Program, Step

# Points summed in a tile's own precision, before the sums go on in float64.
CHUNK = 16384
_BAND = 8

Sparse: TypeAlias = Sequence[torch.Tensor]  # A CSR matrix's row starts, columns and values.


class Pairing(NamedTuple):
    """How to get from two operands to kernel values, in the order of the tiles' arguments."""

    edges: torch.Tensor | None  # The first feature of each term, and then the number of features.
    constants: torch.Tensor | None
    program: Program  # Unless the operands are split, its steps name each term's statistic.


_PLAIN_PRODUCT = Pairing(None, None, Program((Step("statistic", 0),), (0,)))


def product(card: Card, pairing: Pairing, A: Operand, B: Operand, V: torch.Tensor) -> torch.Tensor:
    """k(A, B) V in float64, without storing k(A, B)."""
    dtype = torch.float64 if A.values.dtype == torch.float64 else torch.float32
    n_outputs = V.shape[1]
    at_once = _outputs_at_once(n_outputs, dtype)
    columns = V.new_zeros(triton.cdiv(n_outputs, at_once) * at_once, B.n_padded, dtype=dtype)
    columns[:n_outputs, : B.n_points] = V.T
    out = columns.new_empty(triton.cdiv(B.n_padded, CHUNK), len(columns), A.n_padded)
    if A.is_split:
        tile = _held_tile(card, A, at_once) or {**_looped_tile(A), "K1": 0}
    else:
        tile = {**_feature_tile(128, 8 if at_once == 1 else 32), "K1": 0}
    grid = (A.n_padded // tile["BM"], len(out), len(columns) // at_once)
    with torch.cuda.device_of(out):
        tiles.product_tiles[grid](
            A.values, B.values, A.scales, B.scales, columns, out, A.width, A.n_padded, B.n_padded, CHUNK,
            *pairing, BT=at_once, **tile, enable_fp_fusion=True,
        )  # fmt: skip
    return out[:, :n_outputs, : A.n_points].sum(0, dtype=torch.float64).T


def block(pairing: Pairing, A: Operand, B: Operand, out: torch.Tensor, *, add: bool = False) -> None:
    """Write or add the top left corner of k(A, B) to `out`, whose rows must each be contiguous."""
    n, m = out.shape
    assert n <= A.n_points
    assert m <= B.n_points
    assert m == 1 or out.stride(1) == 1
    # Unaligned stores need an address for each entry, which leaves no registers for a wide tile.
    aligned = m % 16 == out.stride(0) % 16 == out.data_ptr() % 16 == 0
    tile = _looped_tile(A, 128 if aligned else 64) if A.is_split else _feature_tile(8, 128)
    grid = (_BAND, triton.cdiv(m, tile["BN"]), triton.cdiv(n, _BAND * tile["BM"]))
    with torch.cuda.device_of(out):
        tiles.block_tiles[grid](
            A.values, B.values, A.scales, B.scales, out, A.width, A.n_padded, B.n_padded, n, m, out.stride(0),
            *pairing, ADD=add, **tile, enable_fp_fusion=True,
        )  # fmt: skip


def add_product(out: torch.Tensor, left: Operand, right: Operand) -> None:
    """out += left · rightᵀ, for operands split for products."""
    block(_PLAIN_PRODUCT, left, right, out, add=True)


def add_overlaps(rows: Sparse, lists: Sparse, statistic: str, out: torch.Tensor) -> None:
    """Add what the features that sparse rows share with the centres contribute to a statistic."""
    with torch.cuda.device_of(out):
        tiles.overlap_rows[(len(out),)](
            *rows,
            *lists,
            out,
            out.shape[1],
            CITYBLOCK=statistic == "cityblock",
            BN=128,
            enable_fp_fusion=True,
        )


def _outputs_at_once(n_outputs: int, dtype: torch.dtype) -> int:
    """The columns that one evaluation of a tile serves."""
    return 1 if n_outputs <= 2 or dtype == torch.float64 else 16 if n_outputs <= 16 else 32


def _held_tile(card: Card, A: Operand, at_once: int) -> dict[str, Any] | None:
    if (widths := held_widths(A.width)) is None:
        return None
    for stages in (3, 2):
        # Halves of A and of each stage of B, then V's stages and its split copies, then scales and sums.
        if 2 * A.width * (128 + 64 * stages) + 4 * 64 * at_once * (stages + 2) + 4096 <= card.shared_memory:
            shape = {"K0": widths[0], "K1": widths[1], "BM": 128, "BN": 64}
            return {"METHOD": "held", **shape, "num_warps": 4 if at_once == 1 else 8, "num_stages": stages}
    return None


def _looped_tile(A: Operand, BN: int = 64) -> dict[str, Any]:
    depth = DEPTH_STEP if A.width % DEPTH_STEP == 0 else 16
    return {"METHOD": "looped", "K0": depth, "BM": 128, "BN": BN, "num_warps": 8, "num_stages": 4}


def _feature_tile(BM: int, BN: int) -> dict[str, Any]:
    # With 32 entries a thread, in 4 columns by 8 rows, each coordinate that is loaded serves several.
    warps = BM * BN // 1024
    return {"METHOD": "features", "K0": 0, "BM": BM, "BN": BN, "num_warps": warps, "num_stages": 1}
