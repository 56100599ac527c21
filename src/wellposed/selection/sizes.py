"""How many centres, and how many rows a search may use."""

import math
import time
from functools import cache

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import blocks, row_width
from wellposed.engines.base import Engine
from wellposed.engines.cpu import CpuEngine
from wellposed.engines.cpu.threads import blas_threads
from wellposed.memory import NotEnoughMemory, format_size
from wellposed.parameters import given
from wellposed.selection.centers import Selector
from wellposed.selection.descent import FEW_ROWS
from wellposed.selection.request import Request
from wellposed.solvers.costs import most_centers, nystrom_bytes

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
# The time outside the kernel: for each target in a pass, and for each row in EigenPro's preconditioners.
_ROW_SECONDS, _CHUNK_SECONDS = 5e-9, 1e-4
_LEAST_ROWS_PER_CENTER = 30


def rows_with_weight(data: Dataset) -> int:
    if data.weights is None:
        return data.n_rows
    return sum(int(np.count_nonzero(data.row_weights(rows))) for rows in blocks(data.Y))


def given_count(request: Request, n_rows: int) -> int | None:
    """The number of centres that the user has asked for, if any."""
    if request.given_points is not None:
        return request.given_points.shape[0]
    count = given(request.centers.count) if isinstance(request.centers, Selector) else request.centers
    return None if count is None else min(count, n_rows)


def affordable_count(request: Request, data: Dataset, n_rows: int, engine: Engine, seconds: float) -> int:
    """The most centres that are worth having, and that fit the memory and the time."""
    count = min(n_rows, _UNFACTORED_CENTERS)
    if request.solver.needs_factor:
        count = worthwhile_count(request, data, engine)
        count = n_rows if n_rows <= _EXACT_RATIO * count else count
        if nystrom_bytes(count, data, engine) > 2**20:
            # In steps, so that a little more or less free memory does not change the model.
            in_memory = most_centers(lambda size: nystrom_bytes(size, data, engine), engine.memory / 2)
            count = min(count, _step_down(in_memory))
    if seconds < math.inf:
        count = min(
            count, most_centers(lambda size: fit_seconds(request, size, n_rows, data, engine), seconds)
        )
    return max(count, min(n_rows, _LEAST_CENTERS))


def worthwhile_count(request: Request, data: Dataset, engine: Engine) -> int:
    is_gpu = engine.flop_seconds(np.float32) < _GPU_FLOP_SECONDS
    if not (request.loss.quadratic and request.solver.preconditioned):
        return _SLOW_SOLVER_CENTERS * (4 if is_gpu else 1)
    if is_gpu:
        return _GPU_CENTERS
    return _WIDE_CENTERS if data.n_features >= _WIDE_FEATURES else _CPU_CENTERS


def fit_seconds(request: Request, count: int, n_rows: int, data: Dataset, engine: Engine) -> float:
    """A rough time for a fit with `count` centres. The constants suit `python -m benchmarks.budgets`."""
    solver, flop = request.solver, engine.flop_seconds(np.float32)
    one_pass = n_rows * count * engine.entry_seconds(row_width(data.X), data.n_outputs, np.float32)
    one_pass += n_rows * data.n_outputs * _ROW_SECONDS
    setup = (12 * count**3 + 8000 * count**2) * flop
    if not request.loss.quadratic:
        seconds = 5 * setup + 150 * one_pass
    elif not solver.needs_factor:
        seconds = 100 * one_pass + n_rows * _CHUNK_SECONDS
    elif solver.holds_matrix:
        seconds = (4.5 * n_rows + 60 * solver.spectral * count) * count**2 * flop + setup + 5 * one_pass
    else:
        seconds = setup + (100 if solver.iterative else 25) * one_pass
    return seconds * slowness()


def affordable_rows(request: Request, count: int, data: Dataset, engine: Engine, seconds: float) -> int:
    """The most rows that a fit with `count` centres can use in this time."""
    rows = most_centers(lambda rows: fit_seconds(request, count, rows, data, engine), seconds)
    return max(rows, _LEAST_ROWS_PER_CENTER * count)


@cache
@blas_threads(1)
def slowness() -> float:
    """How many times as long a matrix product takes on this processor as the cost model assumes."""
    A, seconds = np.ones((256, 256), np.float32), []
    for _ in range(5):
        began = time.perf_counter()
        A @ A
        seconds.append(time.perf_counter() - began)
    return max(1.0, float(np.median(seconds)) / (2 * 256**3 * CpuEngine(1).flop_seconds(np.float32)))


def check_search_fits(n_rows: int, data: Dataset, engine: Engine) -> None:
    """Even the smallest search holds a few dense kernel matrices, and predictions for many penalties."""
    needed = 2**20 + 40 * min(n_rows, FEW_ROWS) ** 2 + 800 * min(n_rows, 200) * data.n_outputs
    if not engine.host.holds(needed):
        raise NotEnoughMemory(
            f"Choosing the kernel and penalty needs {format_size(needed)} of {engine.host.memory_name}, but "
            f"{format_size(engine.host.memory)} is available. Allow more, or give them both."
        )


def sample_rows(data: Dataset, wanted: int, engine: Engine) -> int:
    """As many of the wanted rows as a search can hold, with its working copies."""
    row_bytes = 8 * (3 * max(row_width(data.X), min(data.n_features, 1024)) + 12 * data.n_outputs + 16)
    if min(wanted, data.n_rows) * row_bytes <= 2**22:
        return wanted
    return min(wanted, max(200, _step_down(min(2**30, engine.host.memory // 2) // row_bytes)))


def _step_down(count: int) -> int:
    return int(2 ** (math.floor(4 * math.log2(max(count, 1))) / 4))
