"""Features that vary slowly over the graph which joins each row to its nearest neighbours."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from sklearn.neighbors import NearestNeighbors

from wellposed.data.rows import Array, Points, slices
from wellposed.engines.base import Engine
from wellposed.engines.cpu.threads import Threads
from wellposed.engines.neighborhoods import has_neighborhoods
from wellposed.kernels import Kernel
from wellposed.kernels.forms import AnchoredForm, Form

_NEIGHBORS = 10
# Eigenvalues above this multiple of a kernel function's roughness are damped by this factor.
_ROUGH, _DAMPING, _MOST_STEPS = 3.0, 100.0, 30
# In a plain cloud, the smoothest function has at least this share of a kernel function's roughness.
_SHAPE = 0.12
_BAND = 32  # The columns that a thread smooths at once.
# The prior's spectrum is (μ / μ₀ + _MASS)^−_POWER · exp(−_DIFFUSION · μ).
# See the case "unlabeled" of benchmarks/feature_maps.py.
_MASS, _POWER, _DIFFUSION = 0.1, 1.5, 15.0


class GraphFeatures(NamedTuple):
    values: Array  # Rows × features, with a mean of 0 and a mean squared norm of 1.
    has_shape: bool  # Whether the rows form clusters or a curved surface, and not one plain cloud.


def graph_features(
    kernel: Kernel, X: Points, centers: Points, n_groups: int, engine: Engine, threads: Threads
) -> GraphFeatures:
    """Features whose dot products are a smoothed Green's function of the graph's Laplacian.

    A ridge fit to them puts each label in as a source, as Poisson learning does (Calder et al., 2020). They
    are the Laplacian's eigenvectors by Galerkin's method, in a basis of kernel functions that are smoothed
    on the graph. μ₀ is the eigenvalue that follows those of `n_groups` clusters.
    """
    W = _neighbor_graph(kernel, X, engine)
    degrees = W.sum(axis=1)
    walk, shares = sparse.diags_array(1 / degrees) @ W, (degrees / degrees.sum())[:, None]
    F = engine.matrix(kernel, X, centers, np.float32).dense()
    F = (F - np.average(F, axis=0, weights=degrees)).astype(np.float32)
    few = F[:, :: 1 + F.shape[1] // 16]
    roughness = 1 - np.sum(shares * few * (walk @ few)) / (np.sum(shares * few**2) or 1.0)
    cut = float(np.clip(_ROUGH * roughness, 0.01, 1.0))

    def smooth(band: slice) -> None:
        F[:, band] = _smoothed(walk, np.ascontiguousarray(F[:, band]), cut)

    threads.run(smooth, slices(F.shape[1], _BAND))
    basis = F - shares.T @ F
    weighted = shares * basis
    variances, axes = linalg.eigh(weighted.T @ basis, driver="evd")
    real = variances > 1e-9 * max(variances[-1], 1e-3 * np.median(kernel.diagonal(centers)) ** 2)
    if not real.any():
        return GraphFeatures(np.zeros((len(F), 1)), False)
    axes = axes[:, real] / np.sqrt(variances[real])
    values, vectors = linalg.eigh(axes.T @ (weighted.T @ (basis - walk @ basis)) @ axes, driver="evd")
    values = values.clip(1e-7)
    prior = (values / values[min(n_groups, len(values)) - 1] + _MASS) ** -_POWER * np.exp(
        -_DIFFUSION * values
    )
    features = basis @ (axes @ vectors * np.sqrt(prior / prior.sum()))
    return GraphFeatures(features, bool(values[0] < _SHAPE * roughness))


def _neighbor_graph(kernel: Kernel, X: Points, engine: Engine) -> sparse.csr_array:
    """Symmetric weights, which fall with a neighbour's rank, and so suit dense and thin regions alike."""
    n, count = X.shape[0], min(_NEIGHBORS, X.shape[0] - 1)
    if has_neighborhoods(kernel, X):
        near = engine.neighborhoods(kernel, X).nearest(X, count + 1)[:, 1:]
    else:
        points = AnchoredForm(Form(kernel.trace), X).coordinates
        near = NearestNeighbors(n_neighbors=count).fit(points).kneighbors(return_distance=False)
    weights = np.tile(np.arange(1, count + 1) ** -0.5, n)
    W = sparse.csr_array((weights, near.clip(0).ravel(), count * np.arange(n + 1)), (n, n))
    return W + W.T


def _smoothed(walk: sparse.csr_array, F: Array, cut: float) -> Array:
    """A Chebyshev polynomial of the walk times F: 1 for a constant, and small for eigenvalues above `cut`."""
    growth = np.arccosh((2 + cut) / (2 - cut))
    steps = min(_MOST_STEPS, int(np.ceil(np.arccosh(_DAMPING) / growth)))
    twice = ((2 * walk + cut * sparse.eye_array(len(F))) * (2 / (2 - cut))).astype(np.float32)
    before, now = F, twice @ F / 2
    for _ in range(steps - 1):
        before, now = now, twice @ now - before
    return now / np.float32(np.cosh(steps * growth))
