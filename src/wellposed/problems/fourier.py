"""Fourier features. By Bochner's theorem, k(x, z) = k(0) E[cos ω·(x − z)] for ω in the kernel's spectrum."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, stats

from wellposed.data.rows import Array, Points, Rows, densify, row_width, slices
from wellposed.engines.cpu.threads import Threads
from wellposed.kernels import Constant, Gaussian, Kernel, Laplacian, Matern, Periodic, Product, Sum
from wellposed.kernels.forms import AnchoredForm, Form

_MOST_QUADRATURE_FEATURES = 4
_BLOCK_ANGLES = 2**17


@dataclass(eq=False, repr=False)
class FourierMap:
    """φ(x) = amplitudes · (cos θ, sin θ) with θ = e(x) · frequencies.

    e(x) is the kernel's embedding of x, measured from `origin`. For an odd number of features, the last
    frequency has the single feature (cos θ + sin θ) / √2.
    """

    kernel: Kernel
    origin: Points  # One row.
    frequencies: Array  # Embedded columns × frequencies.
    amplitudes: Array  # One for each feature.
    reach: Array | None = None  # A grid of frequencies repeats itself beyond this |e(x)|, so φ is zero there.

    @classmethod
    def random(cls, kernel: Kernel, X: Points, count: int, rng: np.random.Generator) -> "FourierMap":
        """Orthogonal random features (Yu et al., 2016), for rows like X."""
        origin = _middle(X)
        frequencies = _draw(kernel, origin, (count + 1) // 2, rng).T
        amplitude = math.sqrt(2 * kernel.diagonal(origin)[0] / count)
        return cls(kernel, origin, frequencies, np.full(count, amplitude))

    @classmethod
    def quadrature(cls, kernel: Kernel, X: Points, count: int) -> "FourierMap":
        """The midpoint rule on a grid of frequencies, which is accurate over the box that holds X."""
        X, terms = densify(X), [leaf for leaf in kernel.leaves if not isinstance(leaf, Constant)]
        plain = not isinstance(kernel, Sum) and all(k.leaves == [k] for k in getattr(kernel, "kernels", []))
        if not (plain and len(terms) == 1 and getattr(terms[0], "statistic", "") == "sqeuclidean"):
            raise ValueError(f"Quadrature needs one Gaussian, Matern or Laplacian kernel, not {kernel!r}.")
        X, freedom = _without_strays(X), _degrees_of_freedom(terms[0])
        origin = (X.min(axis=0, keepdims=True) / 2 + X.max(axis=0, keepdims=True) / 2).astype(float)
        half_widths = abs(_embedding(kernel, origin)(X)).max(axis=0)
        if (width := len(half_widths)) > _MOST_QUADRATURE_FEATURES:
            raise ValueError(
                f"Quadrature takes at most {_MOST_QUADRATURE_FEATURES} features, not {width}. "
                "Use method='nystrom' or 'random'."
            )
        density, profile = stats.multivariate_t(np.zeros(width), df=freedom).pdf, Form(terms[0].trace).value

        def rule(margin: float) -> tuple[float, Array, Array, Array]:
            """A wider margin keeps the periodic copies further away, but leaves out more of the spectrum."""
            nodes, volume = _half_grid(np.pi / (half_widths + margin), (count + 1) // 2)
            weights = 2 * volume * np.atleast_1d(density(nodes))
            error = 2 * width * profile([4 * margin**2]) + abs(1 - weights.sum())
            return error, nodes, weights, half_widths + margin

        _, nodes, weights, reach = min(map(rule, np.geomspace(0.5, 16, 24)), key=lambda each: each[0])
        amplitudes = np.sqrt(kernel.diagonal(origin)[0] * np.tile(weights, 2)[:count])
        return cls(kernel, origin, nodes.T, amplitudes, reach)

    def transform(self, X: Rows, dtype: Any, threads: Threads) -> Array:
        """The features, rows × len(amplitudes)."""
        count, half = len(self.amplitudes), self.frequencies.shape[1]
        features, embed = np.empty((X.shape[0], count), dtype), _embedding(self.kernel, self.origin)
        # NumPy's float32 cosine is ten times faster, and its rounding is nothing beside a random error.
        precision = np.float32 if self.reach is None else dtype
        frequencies, amplitudes = self.frequencies.astype(dtype), self.amplitudes.astype(precision)
        # An angle of this size keeps four digits in float32.
        near = 1e3 / np.quantile(abs(self.frequencies), 0.9).clip(1.0)

        def fill(rows: slice) -> None:
            points = embed(X[rows])
            if abs(points).max() < near:
                angles = (points.astype(dtype) @ frequencies).astype(precision, copy=False)
            else:
                angles = np.fmod(points @ self.frequencies, 2 * np.pi).astype(precision, copy=False)
            cosines, sines = np.cos(angles), np.sin(angles, out=angles)
            if count % 2:
                cosines[:, -1] = (cosines[:, -1] + sines[:, -1]) / math.sqrt(2)
            np.multiply(cosines, amplitudes[:half], out=features[rows, :half])
            np.multiply(sines[:, : count - half], amplitudes[half:], out=features[rows, half:])
            if self.reach is not None:
                features[rows][np.any(abs(points) > self.reach, axis=1)] = 0

        threads.run(fill, slices(len(features), 64 + _BLOCK_ANGLES // max(half, row_width(X))))
        return features


def _embedding(kernel: Kernel, origin: Points) -> Any:
    """The function e, which puts the embeddings of the kernel's terms side by side."""
    anchors = AnchoredForm(Form(kernel.trace), origin).anchors

    def embed(X: Points) -> Points:
        parts = [each.embed(X) for each in anchors]
        if len(parts) == 1:
            return parts[0]
        return sparse.hstack(parts, "csr") if any(map(sparse.issparse, parts)) else np.hstack(parts)

    return embed


def _middle(X: Points) -> Points:
    return sparse.csr_array((1, X.shape[1])) if sparse.issparse(X) else np.median(X, 0, keepdims=True)


def _without_strays(X: Array) -> Array:
    """The rows that are within a few times the range of most. One stray would spread the grid thin."""
    low, high = np.quantile(X.astype(float), [0.02, 0.98], axis=0)
    room = np.where(high > low, 3 * (high - low), np.inf)
    return X[np.all((low - room <= X) & (high + room >= X), axis=1)].astype(float)


def _degrees_of_freedom(term: Any) -> float:
    """The spectrum of a Matérn kernel is Student's t with 2ν degrees of freedom. A Gaussian has ν = ∞."""
    if type(term) in (Gaussian, Periodic):
        return math.inf
    if type(term) in (Matern, Laplacian):
        return 2 * getattr(term, "nu", 0.5)
    raise ValueError(
        f"Fourier features need a kernel of x − z with a known spectrum, not {term!r}. Use method='nystrom'."
    )


def _draw(kernel: Any, origin: Points, count: int, rng: np.random.Generator) -> Array:
    """Frequencies × embedded columns. A product's terms draw independently, and a sum is a mixture."""
    if type(kernel) is Constant:
        return np.empty((count, 0))
    if type(kernel) in (Sum, Product):
        parts = [_draw(part, origin, count, rng) for part in kernel.kernels]
        if type(kernel) is Sum:
            ends = np.cumsum([part.diagonal(origin)[0] for part in kernel.kernels])
            owners = np.searchsorted(ends, ends[-1] * _stratified(count, rng))
            parts = [part * (owners == number)[:, None] for number, part in enumerate(parts)]
        return np.hstack(parts)
    freedom, width = _degrees_of_freedom(kernel), kernel.anchor(origin).points.shape[1]
    if kernel.statistic == "cityblock":
        return rng.standard_cauchy((count, width))
    radii = stats.chi.ppf(_stratified(count, rng), width)
    if freedom < math.inf:
        radii *= math.sqrt(freedom) / stats.chi.ppf(_stratified(count, rng), freedom)
    return radii[:, None] * _directions(count, width, rng)


def _stratified(count: int, rng: np.random.Generator) -> Array:
    """Uniform numbers, with one in each of `count` equal intervals."""
    return (rng.permutation(count) + rng.random(count)) / count


def _directions(count: int, width: int, rng: np.random.Generator) -> Array:
    """Uniform unit vectors, in orthogonal blocks."""
    blocks = rng.standard_normal((-(-count // width), width, min(width, count)))
    if width > 10 * count:  # So few in so many dimensions are nearly orthogonal already.
        return (blocks[0] / np.linalg.norm(blocks[0], axis=0)).T
    Q, R = np.linalg.qr(blocks)
    Q *= np.sign(np.diagonal(R, axis1=1, axis2=2))[:, None]
    return Q.transpose(0, 2, 1).reshape(-1, width)[:count]


def _half_grid(steps: Array, count: int) -> tuple[Array, float]:
    """The midpoints nearest zero of a grid, one of each pair ±ω, and the volume of a cell."""
    radius = steps.min()
    while np.prod(np.ceil(radius / steps)) < count * len(steps) / 2 ** (len(steps) - 2):
        radius *= 1.2
    axes = [(np.arange(-n, n) + 0.5) * step for n, step in zip(np.ceil(radius / steps), steps, strict=True)]
    nodes = np.stack(np.meshgrid(axes[0][axes[0] > 0], *axes[1:]), axis=-1).reshape(-1, len(steps))
    return nodes[np.argsort(np.sum(nodes**2, axis=1), kind="stable")[:count]], float(np.prod(steps))
