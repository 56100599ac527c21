"""Approximate inverses of K + N, for a diagonal matrix N of noise, from sparse inverse Cholesky factors.

Regressing each row on its nearest earlier rows gives a sparse factor of the inverse (Vecchia, 1988; Schäfer,
Katzfuss and Owhadi, 2021). Noise and smooth trends make far rows matter too, so each is taken out first.
"""

import numpy as np
from scipy import linalg

from wellposed.data.columns import dots
from wellposed.data.rows import Array, slices
from wellposed.engines.base import Engine, LinearMap
from wellposed.engines.neighborhoods import Regressions, SparseFactor, tree_width
from wellposed.kernels import Kernel
from wellposed.problems.features import FeatureMap
from wellposed.solvers.krylov import Krylov

_CHUNK_ROWS, _CHUNK_COLUMNS, _PROBE_ROWS = 2**16, 16, 256
# The shares of the noise that a factor of f keeps. The first whose inner solve converges is used.
NOISE_SHARES = (1e-6, 1e-3)
_MOST_INNER_STEPS = 40
# Data is noisy if at a tenth of the rows the neighbours leave less than this share of the noise's variance.
_NOISY = 0.3
# Noise below this share of k(x, x) is too near rounding to be taken out.
_LEAST_NOISE = 1e-9


def sparse_inverse(
    kernel: Kernel,
    X: Array,
    noise: Array,
    rank: int,
    neighbors: int,
    engine: Engine,
    rng: np.random.Generator,
) -> LinearMap:
    """Multiplication by about (K + diag(noise))⁻¹, with a low-rank part from `rank` of the rows."""
    order = engine.neighborhoods(kernel, X).farthest_first(rng)
    ordered = _Ordered(kernel, X[order], noise[order], neighbors, engine)
    if rank:
        landmarks = X[rng.choice(len(X), min(rank, len(X)), replace=False)]
        inverse = _with_low_rank(ordered, low_rank_features(kernel, landmarks, ordered.X, engine))
    else:
        attempts = (_with_noise(ordered, share, rng) for share in NOISE_SHARES if ordered.is_noisy())
        inverse = next(filter(None, attempts), None) or ordered.factor().precision

    def multiply(B: Array) -> Array:
        result = np.empty(B.shape)
        result[order] = inverse(B[order])
        return result

    return multiply


def separates_noise(kernel: Kernel, X: Array, noise: float) -> bool:
    """Whether the factor may be one of f without its noise, which needs the order that a tree gives."""
    return tree_width(kernel, X) is not None and noise > _LEAST_NOISE * np.mean(kernel.diagonal(X[:64]))


def low_rank_features(kernel: Kernel, landmarks: Array, X: Array, engine: Engine) -> Array:
    """The Nyström features F, rows × at most the number of landmarks, in row order."""
    features = FeatureMap(kernel, landmarks, engine)
    F = np.empty((len(X), features.size))
    for rows in slices(len(X), 1 + 2**21 // max(features.size, 1)):
        F[rows] = features.transform(X[rows])
    return F


class _Ordered:
    """Rows in order, each with its `count` nearest earlier rows."""

    def __init__(self, kernel: Kernel, X: Array, noise: Array, count: int, engine: Engine) -> None:
        self.kernel, self.X, self.noise, self._around = kernel, X, noise, engine.neighborhoods(kernel, X)
        self._neighbors = self._around.nearest(X, count, before=np.arange(len(X)))

    def is_noisy(self) -> bool:
        if not separates_noise(self.kernel, self.X, float(np.median(self.noise))):
            return False
        rows = slice(None, None, 1 + len(self.X) // _PROBE_ROWS)
        variances = self._regress(rows, NOISE_SHARES[0])[1]
        return bool(np.quantile(variances / self.noise[rows], 0.1) < _NOISY)

    def factor(self, share: float = 1.0, F: Array | None = None) -> SparseFactor:
        """That of K − F Fᵀ + share · N."""
        weights, variances = np.empty(self._neighbors.shape), share * self.noise
        for rows in slices(len(self.X), _CHUNK_ROWS):
            weights[rows], left, _ = self._regress(rows, share, F)
            variances[rows] += left
        return self._around.factor(self._neighbors, weights, variances)

    def _regress(self, rows: slice, share: float, F: Array | None = None) -> Regressions:
        near, features = self._neighbors[rows], None if F is None else (F[rows], F)
        return self._around.regress(self.X[rows], near, share * self.noise[near], features)


def _with_low_rank(ordered: _Ordered, F: Array) -> LinearMap:
    """Q − Q F (I + Fᵀ Q F)⁻¹ Fᵀ Q, where Q is about the inverse of K − F Fᵀ + N: Woodbury's identity."""
    factor, QF = ordered.factor(F=F), np.empty(F.shape, order="F")
    for columns in slices(F.shape[1], _CHUNK_COLUMNS):
        QF[:, columns] = factor.precision(F[:, columns])
    values, vectors = linalg.eigh(F.T @ QF)
    gains = 1 / (1 + values.clip(0)[:, None])
    return lambda B: factor.precision(B) - QF @ (vectors @ (gains * (vectors.T @ (QF.T @ B))))


def _with_noise(ordered: _Ordered, share: float, rng: np.random.Generator) -> LinearMap | None:
    """N⁻¹ (B − f), where (Q + N⁻¹) f = N⁻¹ B and Q is about K⁻¹. None if that solve does not converge.

    An incomplete Cholesky factor preconditions it. An error in f grows by up to K's largest eigenvalue over
    the noise, which the trace bounds, so that is how much smaller it must be.
    """
    prior, noise = ordered.factor(share), (1 - share) * ordered.noise[:, None]
    posterior = prior.conditioned(noise[:, 0])
    growth = np.mean(ordered.kernel.diagonal(ordered.X[:_PROBE_ROWS])) * np.sum(1 / noise)

    def solve(B: Array) -> tuple[Array, bool]:
        cg = Krylov.begin(np.zeros(B.shape), B / noise, posterior.covariance)
        for _ in range(_MOST_INNER_STEPS):
            cg = cg.advance(lambda V: prior.precision(V) + V / noise, posterior.covariance)
            if converged := bool(np.all(growth * abs(cg.rho) <= dots(B, result := (B - cg.x) / noise))):
                break
        return result, converged

    with np.errstate(all="ignore"):
        converges = solve(np.sqrt(noise) * rng.standard_normal(noise.shape))[1]
    return (lambda B: solve(B)[0]) if converges else None
