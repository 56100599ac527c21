"""Choosing the centres."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import linalg, sparse

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Points, as_points, densify, row_width
from wellposed.engines.base import Engine
from wellposed.kernels import Kernel
from wellposed.kernels.forms import AnchoredForm, Form
from wellposed.parameters import Parameters, check_count, given
from wellposed.problems.model import Model
from wellposed.selection.copies import first_copies
from wellposed.selection.scales import feature_scales
from wellposed.uncertainty.posterior import Posterior, Variance

_PILOT_ROWS = 2048
_PROPOSALS = 128
_LLOYD_STEPS = 10
_EVERYWHERE = 0.25  # Of the mean error, added to that of each row.


class CenterRequest(NamedTuple):
    n_centers: int
    kernel: Kernel
    penalty: float
    engine: Engine
    rng: np.random.Generator


@dataclass(eq=False, repr=False)
class Selector(Parameters, ABC):
    """A way to choose `count` different centres. There are fewer if the rows do not offer as many."""

    count: int | str = "auto"

    def check(self) -> None:
        check_count("count", given(self.count, 1))

    @abstractmethod
    def select(self, data: Dataset, request: CenterRequest) -> Points: ...


@dataclass(eq=False, repr=False)
class _AmongSample(Selector):
    # The rows that it chooses among, for each centre.
    choices: ClassVar[int] = 10

    def select(self, data: Dataset, request: CenterRequest) -> Points:
        count = request.n_centers
        size = max(2 * count, min(max(self.choices * count, 10_000), self._most_rows(data, request)))
        pool = _merged(data.sample(size, request.rng).in_memory())
        return pool.X if pool.n_rows <= count else self._choose(pool, request)

    def _most_rows(self, data: Dataset, request: CenterRequest) -> int:
        return request.engine.host.memory // (64 * row_width(data.X))

    @abstractmethod
    def _choose(self, pool: Dataset, request: CenterRequest) -> Points: ...


@dataclass(eq=False, repr=False)
class Uniform(Selector):
    """Rows drawn in proportion to their weight, evenly through the data."""

    def select(self, data: Dataset, request: CenterRequest) -> Points:
        return uniform_centers(data, request.n_centers, request.rng)


@dataclass(eq=False, repr=False)
class LeverageScores(_AmongSample):
    """Rows drawn by approximate ridge leverage score, which is their variance given a uniform sample."""

    def _choose(self, pool: Dataset, request: CenterRequest) -> Points:
        count, kernel, penalty, engine, rng = request
        pilot = uniform_centers(pool, min(count, _PILOT_ROWS), rng)
        # A small sample resolves no more directions than it has rows, so its penalty is no less than
        # the eigenvalue at which half of them are spent.
        spectrum = linalg.eigvalsh(kernel(pilot[:512], pilot[:512])) / min(pilot.shape[0], 512)
        level = max(penalty, spectrum[len(spectrum) // 2] * min(1, 512 / pilot.shape[0]) ** 2)
        posterior = Posterior(np.array([level]), signal=np.ones(1), noise=np.zeros(1))
        scores = Variance(posterior, kernel, pilot)(pool.X, engine)[:, 0]
        return pool.X[_draw_distinct(scores * pool.row_weights(), count, rng)]


@dataclass(eq=False, repr=False)
class PivotedCholesky(_AmongSample):
    """Each row is drawn by its squared distance from the span of those before it.

    This is randomly pivoted Cholesky, with blocks of proposals thinned by rejection. It stops early once
    the centres span all the rows.
    """

    choices: ClassVar[int] = 5

    def _most_rows(self, data: Dataset, request: CenterRequest) -> int:
        return min(super()._most_rows(data, request), request.engine.host.memory // (16 * request.n_centers))

    def _choose(self, pool: Dataset, request: CenterRequest) -> Points:
        count, kernel, _, engine, rng = request
        X, weights = pool.X, pool.row_weights()
        left = kernel.diagonal(X)
        floor, factor, chosen = 1e-11 * left, np.empty((count, pool.n_rows)), np.empty(0, dtype=int)
        while len(chosen) < count and (mass := np.where(left > floor, left * weights, 0)).any():
            proposed, done = rng.choice(len(mass), _PROPOSALS, p=mass / mass.sum()), factor[: len(chosen)]
            gram = kernel(X[proposed], X[proposed]) - done[:, proposed].T @ done[:, proposed]
            left[proposed] = gram.diagonal()
            accepted, root = _thin(gram, floor[proposed], count - len(chosen), rng)
            if len(new := proposed[accepted]):
                block = engine.matrix(kernel, X, X[new]).dense().T - done[:, new].T @ done
                block = linalg.solve_triangular(root, block, lower=True)
                factor[len(chosen) : len(chosen) + len(new)] = block
                left -= np.einsum("ij,ij->j", block, block)
                left[new], chosen = 0, np.append(chosen, new)
        return X[np.sort(chosen)] if len(chosen) else X[:1]


def _thin(gram: Array, floor: Array, most: int, rng: np.random.Generator) -> tuple[list[int], Array]:
    """Accept each proposal by the share of it that those before leave, and give their Cholesky factor."""
    thresholds = np.maximum(rng.random(len(gram)) * gram.diagonal(), floor)
    accepted: list[int] = []
    columns = np.zeros_like(gram)
    for i in range(len(gram)):
        if gram[i, i] > thresholds[i] and len(accepted) < most:
            accepted.append(i)
            columns[i:, i] = gram[i:, i] / np.sqrt(gram[i, i])
            gram[i:, i:] -= np.outer(columns[i:, i], columns[i:, i])
    return accepted, columns[np.ix_(accepted, accepted)]


@dataclass(eq=False, repr=False)
class KMeans(_AmongSample):
    """The means of clusters, which are found in the kernel's own scaling of the features."""

    def _choose(self, pool: Dataset, request: CenterRequest) -> Points:
        from sklearn import cluster

        count, kernel, _, engine, rng = request
        if kernel.has_formula:
            points = AnchoredForm(Form(kernel.trace), pool.X).coordinates
        else:
            points = pool.X[:].astype(float)
        if sparse.issparse(points):
            points = sparse.csr_matrix(points[:, np.unique(points.indices)])
        if 16 * count * points.shape[1] > max(2**20, engine.host.memory):
            raise MemoryError(f"{count:,} means of {points.shape[1]:,} features do not fit in memory.")
        weights = pool.row_weights()
        start = densify(points[_draw_distinct(weights, count, rng)])
        lloyd = cluster.KMeans(count, init=start, n_init=1, max_iter=_LLOYD_STEPS).fit(points, None, weights)
        labels = np.unique(lloyd.labels_, return_inverse=True)[1]  # Without the clusters that ended empty.
        shares = weights / np.bincount(labels, weights)[labels]
        means = sparse.csr_array((shares, (labels, np.arange(len(labels))))) @ pool.X
        return as_points(means)


@dataclass(eq=False, repr=False)
class Residuals(_AmongSample):
    """Rows drawn by how badly a smaller fit does on them, as the exact fit's coefficients would be."""

    model: Model = field(kw_only=True)
    errors: Callable[[Array, Array], Array] = field(kw_only=True)  # From predictions and targets.

    def _choose(self, pool: Dataset, request: CenterRequest) -> Points:
        predictions = self.model.predict(pool.X, request.engine)
        sizes = np.linalg.norm(self.errors(predictions, pool.targets()), axis=1)
        # Some centres go everywhere, to keep what the smaller fit got right.
        mass = pool.row_weights() * (sizes + _EVERYWHERE * sizes.mean())
        return pool.X[_draw_distinct(mass, request.n_centers, request.rng)]


def _merged(data: Dataset) -> Dataset:
    """The different inputs of some rows in memory, each with the weight of all its copies."""
    rows, places = np.unique(first_copies(data.X), return_inverse=True)
    return Dataset(data.X[rows], data.Y[rows], np.bincount(places, data.row_weights()))


def _draw_distinct(mass: Array, count: int, rng: np.random.Generator) -> Array:
    """Ascending row numbers, drawn in proportion to `mass` without replacement."""
    waits = rng.exponential(size=len(mass)) / np.maximum(mass / (mass.max() or 1.0), 1e-300)
    return np.sort(np.argsort(waits)[:count])


def uniform_centers(data: Dataset, count: int, rng: np.random.Generator) -> Points:
    """`count` different rows, drawn by weight and evenly through the data. Fewer if it has too few."""
    inputs = Dataset.unlabeled(data.X, data.weights)
    for size in (count, count + count // 8, 2 * count, 10 * count):
        pool = _merged(inputs.sample(size, rng).in_memory())
        if pool.n_rows >= count or size >= data.n_rows:
            break
    return pool.X[_draw_distinct(pool.row_weights(), count, rng)]


def axes(data: Dataset, rng: np.random.Generator) -> Points:
    """A centre along each feature, as long as its spread. They span every linear function."""
    X = data.sample(1000, rng).in_memory().X[:]
    spreads = feature_scales(densify(X))
    points = np.diag(np.where(spreads > 0, spreads, 1.0))
    return sparse.csr_array(points) if sparse.issparse(X) else points
