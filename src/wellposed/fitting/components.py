"""Principal components in a kernel's space, as a model with one output for each."""

from functools import partial

import numpy as np

from wellposed.data.rows import Array, Points
from wellposed.engines.base import Engine, KernelMatrix, Precision
from wellposed.engines.cpu.symmetric import largest
from wellposed.engines.cpu.threads import blas_threads
from wellposed.kernels import Kernel
from wellposed.memory import NotEnoughMemory, format_size
from wellposed.problems.features import FeatureMap
from wellposed.problems.model import Model
from wellposed.problems.summary import Summary
from wellposed.solvers.eigenpairs import basis_columns, largest_eigenpairs

_DENSE_ROWS = 500
_FLOAT32_ROWS = 4000
# Residuals, as shares of the eigenvalue. The error in the eigenvalue itself is about their square.
_TOL: dict[Precision, float] = {np.float32: 1e-4, np.float64: 1e-7}


def exact_components(
    kernel: Kernel, X: Points, count: int, engine: Engine, rng: np.random.Generator
) -> tuple[Array, Model]:
    """The largest eigenvalues of the centred matrix k(X, X), and the projections on their components."""
    n, columns = X.shape[0], basis_columns(count)
    dense, trace = n <= max(_DENSE_ROWS, 2 * columns), float(kernel.diagonal(X).sum())
    if not engine.host.holds(needed := 32 * n * (n if dense else columns)):
        raise NotEnoughMemory(
            f"{count:,} exact components of {n:,} rows need {format_size(needed)} of "
            f"{engine.host.memory_name}. Give a number of centers, such as 1000."
        )
    precisions: list[Precision] = [np.float32, np.float64] if n > _FLOAT32_ROWS else [np.float64]
    for precision in precisions[dense and len(precisions) - 1 :]:
        # Rounding each entry of K moves its eigenvalues by no more than this.
        noise = 4 * float(np.finfo(precision).eps) * trace
        K = engine.matrix(kernel, X, X, precision, cache_bytes=0 if dense else engine.memory // 4)
        if dense:
            values, vectors = largest(_centered(_centered(K.dense()).T), count)
        else:
            with blas_threads(1):  # Its threads would spin through the engine's products.
                values, vectors = largest_eigenpairs(
                    partial(_centered_product, K), n, count, _TOL[precision], noise / 16, rng
                )
        if values[-1] > 1e3 * noise:
            break
    values = np.where(values > 8 * noise, values, 0.0)
    coefficients = _centered(vectors) / np.sqrt(np.where(values > 0, values, np.inf))
    return values, Model(kernel, X, coefficients, -K.product(np.ones((n, 1)))[:, 0] / n @ coefficients)


def projected_components(summary: Summary, features: FeatureMap, count: int) -> tuple[Array, Model]:
    """The same within the span of some centres, from the covariance of their features."""
    values, vectors = largest(summary.covariance, count)
    real = values > 1e-14 * features.basis.pivots.max()
    vectors = vectors * real
    return summary.weight * values * real, features.model(vectors, -summary.feature_mean @ vectors)


def _centered(V: Array) -> Array:
    return V - V.mean(axis=0)


def _centered_product(K: KernelMatrix, V: Array) -> Array:
    return _centered(K.product(_centered(V)))
