"""A small known answer that a card must give before it is trusted."""

import threading
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from wellposed.data.rows import Array
from wellposed.engines.base import Precision
from wellposed.engines.cuda.engine import CudaEngine
from wellposed.engines.failures import CardError
from wellposed.kernels import Gaussian

# Relative errors, far above those of a sound card.
_TOLERANCE: dict[Precision, float] = {np.float32: 1e-4, np.float64: 1e-10}

_passed: set[tuple[str, str]] = set()
_lock = threading.Lock()  # `wellposed.forks` unlocks it in a forked child.


def check_once(engine: CudaEngine) -> None:
    """Raise a `CardError` if the card is wrong. One that passes is not tested again in this process."""
    card = engine.card
    with _lock:
        if (identity := (str(card.device), card.name)) in _passed:
            return
        for subject, actual, expected, tolerance in _trials(engine):
            error = abs(actual - expected).max() / abs(expected).max()
            if not error <= tolerance:
                raise CardError(
                    f"The {card.name} gives a wrong {subject}, with a relative error of {error:.0e}. "
                    "Update its driver, PyTorch and Triton, or use device='cpu'."
                )
        _passed.add(identity)


def _trials(engine: CudaEngine) -> Iterator[tuple[str, Array, Array, float]]:
    """For each of the three tile programs and for Cholesky's method: the card's result, and the CPU's."""
    rng, kernel = np.random.default_rng(0), Gaussian(2.0)
    Z, V = rng.standard_normal((24, 4)), rng.standard_normal((24, 1))
    K, rows = kernel(Z), sparse.csr_array(Z)
    for precision, tolerance in _TOLERANCE.items():
        matrix = engine.matrix(kernel, Z, Z, precision)
        yield f"{precision.__name__} product", matrix.product(V), K @ V, tolerance
        yield f"{precision.__name__} kernel matrix", matrix.dense(), K, tolerance
    tolerance = _TOLERANCE[np.float64]
    yield "sparse kernel matrix", engine.matrix(kernel, rows[:2], rows).dense(), K[:2], tolerance
    yield "Cholesky factor", engine.symmetric(K).inverse(1.0)(K @ V + V), V, tolerance
