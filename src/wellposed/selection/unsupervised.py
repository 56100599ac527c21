"""Choosing a kernel's scale and the centres where there is no target to judge them by."""

import numpy as np
from scipy import sparse

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Points
from wellposed.engines.base import Engine
from wellposed.kernels import Kernel, Linear, Precomputed, builtin
from wellposed.memory import NotEnoughMemory, format_size
from wellposed.parameters import given, named_rng
from wellposed.selection.centers import CenterRequest, Selector, Uniform
from wellposed.selection.request import Request
from wellposed.selection.scales import feature_scales
from wellposed.selection.starts import starting_kernels

_SAMPLE_ROWS = 1000
# Pixels and principal components have spreads within this ratio. Columns in different units seldom do.
_SAME_UNIT = 20


def scaled_kernel(request: Request, data: Dataset) -> Kernel:
    """The kernel that was asked for, with "auto" lengths at which typical rows are about one apart."""
    kernel = request.kernel
    if isinstance(kernel, Precomputed):
        raise ValueError("A precomputed kernel is only for KernelRegressor and KernelClassifier.")
    if isinstance(kernel, str):
        kernel = named_kernel(kernel)
    if not kernel.has_auto:
        return kernel
    X = scale_sample(request, data)
    return starting_kernels(kernel, X, column_units(X), 1.0)[0]


def named_kernel(name: str) -> Kernel:
    family = builtin.BY_NAME[given(name, "gaussian")]
    return Linear() if family is Linear else family(length_scale="auto")


def scale_sample(request: Request, data: Dataset) -> Points:
    """The rows that decide the lengths."""
    return data.sample(_SAMPLE_ROWS, named_rng(request.seed, "scale")).in_memory().X[:]


def column_units(X: Points) -> Array | None:
    """Each column's spread, or None if the columns seem to share a unit and should stay as they are."""
    if sparse.issparse(X):
        return None
    spreads = feature_scales(X)
    varying = spreads[spreads > 0]
    differ = len(varying) and varying.max() > _SAME_UNIT * np.quantile(varying, 0.1, method="lower")
    return spreads if differ else None


def chosen_centers(request: Request, kernel: Kernel, data: Dataset, engine: Engine, usual: int) -> Points:
    """A copy of the points that were given, or some of the rows. `usual` is their number for "auto"."""
    asked, points = request.centers, request.given_points
    count = min(center_count(request, usual), data.n_rows) if points is None else points.shape[0]
    check_room_for_centers(count, engine)
    if points is None:
        selector = asked if isinstance(asked, Selector) else Uniform()
        rng = named_rng(request.seed, "centers")
        points = selector.select(data, CenterRequest(count, kernel, 0.0, engine, rng))
    return points[:].astype(np.result_type(points.dtype, np.float32))


def check_room(what: str, size: int, engine: Engine) -> None:
    if not engine.host.holds(size):
        raise NotEnoughMemory(
            f"{what} need {format_size(size)} of {engine.host.memory_name}, "
            f"but {format_size(engine.host.memory)} is available."
        )


def check_room_for_centers(count: int, engine: Engine) -> None:
    # A factor, a covariance, and the copies that adding or decomposing it makes.
    if not engine.host.holds(needed := 48 * count**2):
        memory = engine.host.memory
        raise NotEnoughMemory(
            f"{count:,} centres need {format_size(needed)} of {engine.host.memory_name}, but "
            f"{format_size(memory)} is available. Use {int((memory / 48) ** 0.5)} or fewer."
        )


def center_count(request: Request, usual: int) -> int:
    """The number of centres that was asked for, or `usual` if none was."""
    count = request.centers.count if isinstance(request.centers, Selector) else request.centers
    return count if isinstance(count, int) else usual
