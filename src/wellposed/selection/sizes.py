"""How many centres, and how many rows a search may use."""

import math
from typing import Any

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import blocks, row_width
from wellposed.engines.base import Engine
from wellposed.memory import NotEnoughMemory, format_size
from wellposed.parameters import is_auto, is_count
from wellposed.selection.centers import Selector
from wellposed.selection.costs import most_centers, nystrom_bytes
from wellposed.selection.descent import FEW_ROWS
from wellposed.selection.settings import Settings, needs_factor
from wellposed.solvers import Falkon

_CPU_CENTERS = 10_240
# With this many features the products cost more than the factorization, and centres are sparser.
_WIDE_FEATURES, _WIDE_CENTERS = 256, 14_336
_GPU_CENTERS = 40_960
_SLOW_SOLVER_CENTERS = 4096
_UNFACTORED_CENTERS = 200_000
_LEAST_CENTERS = 32
# A device that takes less than this for an operation is sized as a GPU.
_GPU_FLOP_SECONDS = 1e-13
# Up to this many rows for each affordable centre, the exact fit is no slower.
_EXACT_RATIO = 1.4


def rows_with_weight(data: Dataset) -> int:
    if data.weights is None:
        return data.n_rows
    return sum(int(np.count_nonzero(data.row_weights(rows))) for rows in blocks(data.Y))


def given_count(centers: Any, n_rows: int) -> int | None:
    """The number of centres that the user has asked for, if any."""
    centers = centers.count if isinstance(centers, Selector) else centers
    if is_auto(centers):
        return None
    if isinstance(centers, str):
        return n_rows
    return min(centers, n_rows) if is_count(centers) else centers.shape[0]


def affordable_count(settings: Settings, data: Dataset, n_rows: int, engine: Engine, seconds: float) -> int:
    """The most centres that are worth having, and that fit the memory and the time."""
    if not needs_factor(settings.solver):
        return min(n_rows, _UNFACTORED_CENTERS)
    count = _worthwhile_count(settings, data, engine)
    count = n_rows if n_rows <= _EXACT_RATIO * count else count
    if nystrom_bytes(count, data, engine) > 2**20:
        # In steps, so that a little more or less free memory does not change the model.
        in_memory = most_centers(lambda size: nystrom_bytes(size, data, engine), engine.memory / 2)
        count = min(count, _step_down(in_memory))
    if seconds < math.inf:
        slowness = 10 if settings.loss == "logistic" else 1
        in_time = most_centers(lambda size: slowness * fit_seconds(size, n_rows, data, engine), seconds)
        count = min(count, max(_LEAST_CENTERS, in_time))
    return max(count, min(n_rows, _LEAST_CENTERS))


def _worthwhile_count(settings: Settings, data: Dataset, engine: Engine) -> int:
    is_gpu = engine.flop_seconds(np.float32) < _GPU_FLOP_SECONDS
    if settings.loss == "logistic" or not (is_auto(settings.solver) or isinstance(settings.solver, Falkon)):
        return _SLOW_SOLVER_CENTERS * (4 if is_gpu else 1)
    if is_gpu:
        return _GPU_CENTERS
    return _WIDE_CENTERS if data.n_features >= _WIDE_FEATURES else _CPU_CENTERS


def fit_seconds(count: int, n_rows: int, data: Dataset, engine: Engine) -> Any:
    """A rough time for FALKON."""
    entry = engine.entry_seconds(row_width(data.X), data.n_outputs, np.float32)
    return (12 * count**3 + 8000 * count**2) * engine.flop_seconds(np.float32) + 25 * n_rows * count * entry


def check_search_fits(n_rows: int, data: Dataset, engine: Engine) -> None:
    """Even the smallest search holds a few dense kernel matrices, and predictions for many penalties."""
    needed = 2**20 + 40 * min(n_rows, FEW_ROWS) ** 2 + 800 * min(n_rows, 200) * data.n_outputs
    if not engine.holds(needed):
        raise NotEnoughMemory(
            f"Choosing the kernel and penalty needs {format_size(needed)} of {engine.memory_name}, but "
            f"{format_size(engine.memory)} is available. Allow more, or give them both."
        )


def sample_rows(data: Dataset, wanted: int, engine: Engine) -> int:
    """As many of the wanted rows as a search can hold, with its working copies."""
    row_bytes = 8 * (3 * max(row_width(data.X), min(data.n_features, 1024)) + 12 * data.n_outputs + 16)
    if min(wanted, data.n_rows) * row_bytes <= 2**22:
        return wanted
    return min(wanted, max(200, _step_down(min(2**30, engine.memory // 2) // row_bytes)))


def _step_down(count: int) -> int:
    return int(2 ** (math.floor(4 * math.log2(max(count, 1))) / 4))
