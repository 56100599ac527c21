"""Laws that every engine's kernel matrix obeys, on seeded random shapes."""

from dataclasses import dataclass

import dask.array as da
import numpy as np
import pytest

from tests.engines.reference import KERNELS, TOLERANCE, gram
from wellposed.cluster.engine import ClusterEngine
from wellposed.cluster.rows import ShardedRows
from wellposed.engines.cpu import CpuEngine

DISTANCE_KERNELS = [kernel for kernel in KERNELS if kernel.statistic != "dot"]


@dataclass
class Trial:
    """A random problem. Every matrix that it opens is cut into blocks in another random way."""

    engine: str
    rng: np.random.Generator
    precision: type
    open_gpu: object

    def __post_init__(self):
        rng, slow = self.rng, self.engine == "gpu"
        n, m = rng.integers((129, 1), (200, 24)) if slow else rng.integers((1, 1), (2500, 300))
        d, t = rng.integers(1, 4) if slow else rng.choice([1, 2, 5, 11, 47]), rng.choice([1, 2, 3, 45])
        # On a grid, so that adding an offset rounds nothing.
        self.X, self.Z = (rng.integers(-(2**12), 2**12, (rows, d)) / 2**11 for rows in (n, m))
        self.U, self.V, self.weights = rng.normal(size=(n, t)), rng.normal(size=(m, t)), rng.integers(0, 3, n)
        self.kernel = DISTANCE_KERNELS[rng.integers(len(DISTANCE_KERNELS))]

    def matrix(self, X, Z):
        rng = self.rng
        if self.engine == "gpu":
            engine = self.open_gpu(memory=int(rng.choice([2**22, 2**31])))
        else:
            engine = CpuEngine(int(rng.integers(1, 5)))
            engine.expect(2**40 * (self.engine == "compiled"))
        if self.engine == "cluster":
            edges = np.sort([0, *rng.integers(0, len(X), 3), len(X)])
            X = ShardedRows(da.from_array(X, (tuple(np.diff(edges)), -1)))
            engine = ClusterEngine(engine, X, {"device": "cpu"})
        cache_bytes = int(rng.choice([0, 0.3, 10]) * 8 * X.shape[0] * len(Z))
        return engine.matrix(self.kernel, X, Z, self.precision, cache_bytes=cache_bytes)

    def assert_same(self, actual, expected, size):
        """`size` is the sum of the sizes of the terms that were added up."""
        np.testing.assert_allclose(actual, expected, rtol=0, atol=TOLERANCE[self.precision] * np.max(size))


@pytest.fixture(params=["numpy", "compiled", "gpu", "cluster"])
def engine_name(request):
    return request.param


@pytest.fixture(params=range(4))
def trial(request, engine_name):
    rng = np.random.default_rng([request.param, *request.node.name.encode()])
    open_gpu = request.getfixturevalue("open_gpu") if engine_name == "gpu" else None
    return Trial(engine_name, rng, np.float32 if request.param % 2 else np.float64, open_gpu)


def test_the_adjoint_is_the_transpose(trial):
    matrix, U, V = trial.matrix(trial.X, trial.Z), trial.U, trial.V
    forward, backward = U.T @ matrix.product(V), matrix.adjoint(U).T @ V
    K = gram(trial.kernel, trial.X, trial.Z)
    for product in (forward, backward):
        trial.assert_same(product, U.T @ K @ V, np.sqrt(U.T**2 @ K**2 @ V**2) + abs(U.T @ K @ V))


def test_the_matrix_of_the_centres_is_symmetric_and_positive(trial):
    X = trial.Z if trial.engine == "gpu" else trial.X[:900]
    V = trial.rng.normal(size=(len(X), 3))
    matrix = trial.matrix(X, X)
    K = matrix.dense()
    trial.assert_same(K, K.T, 1)
    trial.assert_same(K.diagonal(), 1, 1)
    for product in (matrix.product(V), matrix.adjoint(V)):
        trial.assert_same(product, K @ V, K @ abs(V))
        assert np.all(np.sum(V * product, axis=0) > 0)


def test_a_shift_of_all_points_changes_nothing(trial):
    offset = trial.rng.integers(-(2**31), 2**31, trial.X.shape[1])
    K = gram(trial.kernel, trial.X, trial.Z)
    shifted = trial.matrix(trial.X + offset, trial.Z + offset).product(trial.V)
    trial.assert_same(shifted, K @ trial.V, K @ abs(trial.V))


def test_order_and_blocks_change_nothing(trial):
    X, Z, U, V, w = trial.X, trial.Z, trial.U, trial.V, trial.weights
    K, shift = gram(trial.kernel, X, Z), U[0]
    residual, size = K @ V + shift - U, K @ abs(V) + abs(shift) + abs(U)
    for _ in range(1 if trial.engine == "gpu" else 3):
        rows, centers = trial.rng.permutation(len(X)), trial.rng.permutation(len(Z))
        matrix = trial.matrix(X[rows], Z[centers])
        first, cached = (matrix.normal(V[centers], shift, w[rows], U[rows]) for _ in range(2))
        for sums in (first, cached):
            trial.assert_same(sums.adjoint, (K.T * w @ residual)[centers], K.T * w @ size)
            trial.assert_same(sums.total, w @ residual, w @ size)
            trial.assert_same(sums.loss, w @ residual**2, w @ size**2)
