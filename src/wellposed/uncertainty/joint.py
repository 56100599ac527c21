"""The posterior at many rows together: its correlation, and draws from it."""

import numpy as np
from scipy.linalg import lapack

from wellposed.data.rows import Array, Points, densify, slices
from wellposed.engines.base import Engine
from wellposed.engines.neighborhoods import has_neighborhoods
from wellposed.memory import NotEnoughMemory, format_size
from wellposed.uncertainty.posterior import Variance

# Up to this many rows, draws come from their dense covariance.
_MOST_DENSE_ROWS = 4096
_BLOCK_ENTRIES = 2**22


def check_covariance_fits(n_rows: int, n_outputs: int, engine: Engine) -> None:
    """The result is held beside a working copy for one output."""
    if not engine.host.holds(needed := 8 * n_rows**2 * (n_outputs + 1)):
        raise NotEnoughMemory(
            f"The covariance of {n_rows:,} rows needs {format_size(needed)} of {engine.host.memory_name}, "
            f"but {format_size(engine.host.memory)} is available. Pass fewer rows, or use return_std."
        )


def check_draws_fit(n_rows: int, n_outputs: int, n_samples: int, engine: Engine) -> None:
    if not engine.host.holds(needed := 8 * n_rows * n_samples * (n_outputs + 4)):
        raise NotEnoughMemory(
            f"{n_samples:,} samples of {n_rows:,} rows need {format_size(needed)} of "
            f"{engine.host.memory_name}, but {format_size(engine.host.memory)} is available. Draw fewer."
        )


def covariances(variance: Variance, X: Points, std: Array, engine: Engine) -> Array:
    """Rows × rows × outputs. The correlation is the posterior's, and the diagonal is the square of `std`."""
    result, n = np.empty((std.shape[1], len(std), len(std))), len(std)
    for penalty in np.unique(variance.penalty):
        correlation, variances = _correlation(variance, X, float(penalty), engine)
        for output in np.flatnonzero(variance.penalty == penalty).tolist():
            scale = std[:, output] * np.sqrt(_signal_shares(variance, X, variances, output))
            for rows in slices(n, 1 + _BLOCK_ENTRIES // n):
                result[output, rows] = correlation[rows] * (scale[rows, None] * scale)
            np.fill_diagonal(result[output], std[:, output] ** 2)
        del correlation
    return result.transpose(1, 2, 0)


def draws(variance: Variance, X: Points, n_samples: int, rng: np.random.Generator, engine: Engine) -> Array:
    """Rows × outputs × samples, with the posterior's correlation, a mean of 0 and a variance of 1."""
    n, result = X.shape[0], np.empty((X.shape[0], len(variance.penalty), n_samples))
    is_large = n > _MOST_DENSE_ROWS and all(
        has_neighborhoods(variance.kernel, Z) for Z in (variance.centers, X)
    )
    for penalty in np.unique(variance.penalty):
        if is_large or variance.is_local(engine, X):
            order, factor, std = variance.local(engine).correlation(densify(X), float(penalty))
            variances = np.empty(n)
            variances[order] = std**2
        else:
            check_covariance_fits(n, 1, engine)
            factor, (correlation, variances) = None, _correlation(variance, X, float(penalty), engine)
            # Pivoting finds the rank, since rows that repeat or lie close make the matrix singular.
            root, pivots, rank, _ = lapack.dpstrf(correlation.T, lower=True, overwrite_a=True)
            order, root = pivots - 1, np.tril(root[:, :rank])
        for output in np.flatnonzero(variance.penalty == penalty).tolist():
            white, f = rng.standard_normal((n, n_samples)), result[:, output]
            if factor is None:
                f[order] = root @ white[:rank]
            else:
                f[order] = factor.propagate(np.sqrt(factor.variances)[:, None] * white) / std[:, None]
            shares = _signal_shares(variance, X, variances, output)[:, None]
            f *= np.sqrt(shares)
            f += np.sqrt(1 - shares) * rng.standard_normal(f.shape)
    return result


def _signal_shares(variance: Variance, X: Points, variances: Array, output: int) -> Array:
    """The share of each row's variance that is f's. The rest is noise, which rows do not share."""
    signal, noise = variance.posterior.signal[output] * variances, variance.noise(X)[:, output]
    return np.divide(signal, signal + noise, out=np.ones(len(variances)), where=noise > 0)


def _correlation(variance: Variance, X: Points, penalty: float, engine: Engine) -> tuple[Array, Array]:
    """That of f, and its variances."""
    n, variances = X.shape[0], None
    if variance.is_local(engine, X):
        order, factor, std = variance.local(engine).correlation(densify(X), penalty)
        C, places = np.empty((n, n)), order.argsort()
        for rows in slices(n, 1 + _BLOCK_ENTRIES // n):
            C[rows] = factor.covariance(np.equal.outer(np.arange(n), places[rows]))[places].T
        variances = std[places] ** 2
    else:
        C = variance.dense_covariance(X, penalty, engine)
    diagonal = C.diagonal().clip(0)
    # A variance that is all rounding error has no correlation to give.
    is_resolved = diagonal > 1e-13 * variance.kernel.diagonal(X)
    scale = np.divide(1, np.sqrt(diagonal), out=np.zeros(n), where=is_resolved)
    for rows in slices(n, 1 + _BLOCK_ENTRIES // n):
        block = (C[rows, : rows.stop] + C[: rows.stop, rows].T) * (scale[rows, None] * scale[: rows.stop] / 2)
        C[rows, : rows.stop], C[: rows.stop, rows] = block.clip(-1, 1, out=block), block.T
    np.fill_diagonal(C, 1.0)
    return C, diagonal if variances is None else variances
