"""Whether `centers="auto"` takes every row, beyond the count that a dense factor allows."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array
from wellposed.engines.base import Engine
from wellposed.engines.cpu.threads import blas_threads
from wellposed.engines.neighborhoods import formula_width, has_neighborhoods, tree_width
from wellposed.fitting.least_squares import pose
from wellposed.kernels import Gaussian, Kernel, Matern
from wellposed.problems.features import FeatureMap
from wellposed.problems.model import Model
from wellposed.selection import sizes
from wellposed.selection.centers import uniform_centers
from wellposed.selection.request import Request
from wellposed.selection.scales import feature_scales
from wellposed.solvers.costs import Sizes, costs_of, factor_bytes, vector_bytes
from wellposed.solvers.falkon import Fastest

# Every row is taken if that is about as fast as the centres planned. It may take several times as long
# if the data would gain from more centres than a dense factor allows.
_AS_FAST, _WORTH_WAITING = 1.2, 2.5
_MAP_FEATURES = 3
# A quick solve: its preconditioner, and the products that it takes. For each row, the operations that the
# preconditioner takes, and the bytes of the fast sums' trees. See `python -m benchmarks.fast_sums scaling`.
_MAP_SIZES, _PRODUCTS = Sizes(0, 24), 10
_FACTOR_ROW_FLOPS, _TREE_ROW_BYTES = 4e5, 700
# Centres suffice if the modes that they miss have less than this share of the noise's variance.
_NEGLIGIBLE_SIGNAL = 0.1
_LEAST_COUNT, _PROBE_ROWS, _PROBE_NEIGHBORS = 1024, 256, 48


@dataclass(frozen=True, eq=False)
class EveryRow:
    """The exact fit to `n_rows` weighted rows, beside one with at most `count` centres."""

    request: Request
    data: Dataset
    n_rows: int
    count: int
    engine: Engine

    def is_likely(self, seconds: float) -> bool:
        """Before the kernel is known: whether a search should tune it for every row."""
        request, data = self.request, self.data
        is_dot = isinstance(request.kernel, str) and request.kernel in ("linear", "polynomial")
        if is_dot or data.n_features > _MAP_FEATURES or not self._is_allowed:
            return False
        spreads = feature_scales(data.sample(_PROBE_ROWS, np.random.default_rng(0)).in_memory().X[:])
        kernel = Matern(np.where(spreads > 0, spreads, 1.0)) if request.searches_kernel else request.kernel
        assert isinstance(kernel, Kernel)
        return self._may_afford(kernel, seconds)

    def best_count(self, decided: Request, seconds: float) -> int:
        """The number of centres for the kernel and the penalty that were decided, which may be every row."""
        kernel, count = decided.kernel, min(self.count, sizes.given_count(decided, self.n_rows) or self.count)
        assert isinstance(kernel, Kernel)
        if not (self._is_allowed and self._may_afford(kernel, seconds)):
            return count
        if self.request.searches_kernel and type(kernel) is Gaussian and self.data.n_features > _MAP_FEATURES:
            return count  # Its inverse is far from sparse, so the exact fit takes over a hundred products.
        ridge = float(np.min(np.asarray(decided.penalty))) * self.n_rows
        suffices = count < self.count or self._suffices(kernel, ridge, count)
        exact, has_tree = self._rough_seconds(kernel), tree_width(kernel, self.data.X)
        # A search that has tuned for every row has not tried fewer centres.
        while (
            has_tree and suffices and count >= 2 * _LEAST_COUNT and self._suffices(kernel, ridge, count // 2)
        ):
            count //= 2
        most = _AS_FAST * self._nystrom_seconds(kernel, count) if suffices else self._longest_wait(kernel)
        # Beyond a map's few features, a smooth kernel may take ten times as many products.
        if (not has_tree or self.data.n_features > _MAP_FEATURES) and exact <= min(seconds, most):
            exact = self._probed_seconds(kernel, decided)
        return self.n_rows if exact <= min(seconds, most) else count

    def limit(self, count: int) -> str | None:
        """What keeps a fit to `count` centres, if that is the user's to lift."""
        if self.request.time_budget < math.inf:
            return "time_budget"
        usual = min(self.n_rows, sizes.worthwhile_count(self.request, self.data, self.engine))
        is_map = self.data.n_features <= _MAP_FEATURES and self._is_wanted and not self._fits
        return self.engine.memory_name if count == self.count and (count < usual or is_map) else None

    @property
    def _is_allowed(self) -> bool:
        return self._is_wanted and self._fits

    @property
    def _is_wanted(self) -> bool:
        request, X = self.request, self.data.X
        solves = type(request.solver) is Fastest and request.loss.quadratic and not request.early_stopping
        # Dask's rows stay with its workers, which share the work of a fit with centres.
        is_free = request.centers is None and self.count < self.n_rows and not hasattr(X, "shards")
        return solves and is_free and not sparse.issparse(X[:1])

    @property
    def _fits(self) -> bool:
        vectors = vector_bytes(self.n_rows, self.data)
        needed = vectors + factor_bytes(self.n_rows, _MAP_SIZES) + _TREE_ROW_BYTES * self.n_rows
        return self.engine.host.holds(1.5 * needed) and self.engine.holds(2 * vectors)

    def _may_afford(self, kernel: Kernel, seconds: float) -> bool:
        if not has_neighborhoods(kernel, self.data.X):
            return False
        return self._rough_seconds(kernel) <= min(seconds, self._longest_wait(kernel))

    def _longest_wait(self, kernel: Kernel) -> float:
        count = min(self.n_rows, sizes.worthwhile_count(self.request, self.data, self.engine))
        return _WORTH_WAITING * self._nystrom_seconds(kernel, count)

    def _nystrom_seconds(self, kernel: Kernel, count: int) -> float:
        setup = (4 * count**3 + 8000 * count**2) * self.engine.flop_seconds(np.float32)
        return (setup + 2 * _PRODUCTS * self.n_rows * count * self._entry_seconds(kernel)) * sizes.slowness()

    def _entry_seconds(self, kernel: Kernel) -> float:
        return self.engine.entry_seconds(formula_width(kernel, self.data.X), self.data.n_outputs, np.float32)

    def _rough_seconds(self, kernel: Kernel) -> float:
        """Those of an exact fit if a tree serves the kernel. Otherwise, about the least it may take."""
        product = self.n_rows**2 / 2 * self._entry_seconds(kernel)
        if tree_width(kernel, self.data.X) and self.data.n_features <= _MAP_FEATURES:
            X = self.data.in_memory().X[:]
            fast = self.engine.product_seconds(kernel, X, X, self.data.n_outputs, np.float32)
            product = min(product, fast)
        factor = self.n_rows * _FACTOR_ROW_FLOPS * self.engine.host.flop_seconds(np.float64)
        return (factor + _PRODUCTS * product) * sizes.slowness()

    @blas_threads(1)
    def _probed_seconds(self, kernel: Kernel, decided: Request) -> float:
        plan = decided.plan(kernel, np.asarray(decided.penalty), None)
        problem = pose(plan, self.data, self.engine).with_resolvable_penalty().in_fastest_precision()
        costs = costs_of(problem, decided.tol or decided.precision.default_tol)
        return costs.falkon(costs.best_sizes()) * sizes.slowness()

    def _suffices(self, kernel: Kernel, ridge: float, count: int) -> bool:
        """Centres that leave the variance r miss about `count` more modes, each of size n r / count in K."""
        rng = np.random.default_rng(self.request.seed)
        X: Array = self.data.sample(count + _PROBE_ROWS, rng).in_memory().X[:]
        rows, centers = np.split(rng.permutation(X), [min(_PROBE_ROWS, len(X) // 2)])
        around = self.engine.neighborhoods(kernel, centers)
        near = around.nearest(rows, _PROBE_NEIGHBORS)
        left = around.regress(rows, near, np.zeros(near.shape))[1].mean()
        return bool(self.n_rows * left / count < _NEGLIGIBLE_SIGNAL * ridge)


def with_usual_centers(model: Model, request: Request, engine: Engine) -> Model:
    """The model, projected on no more centres than a dense factor allows."""
    rows, rng = Dataset.unlabeled(model.centers), np.random.default_rng(request.seed)
    if rows.n_rows <= (count := sizes.affordable_count(request, rows, rows.n_rows, engine, math.inf)):
        return model
    features = FeatureMap(model.kernel, uniform_centers(rows, count, rng), engine)
    return features.model(features.project(model.centers, model.coefficients), model.intercept)
