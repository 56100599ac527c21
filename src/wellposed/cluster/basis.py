"""A basis on the client, whose preconditioner's rows are shared out among the workers."""

from functools import partial
from typing import Any

import dask
import numpy as np

from wellposed.cluster.rows import ShardedRows
from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Points, slices
from wellposed.engines import select_engine
from wellposed.engines.base import Basis, Covariance, Engine, Precision
from wellposed.engines.failures import naming_card_errors
from wellposed.kernels import Kernel

# Each worker repeats the factorization and returns an M × M matrix. That takes about as long as this
# many rows for each centre, and about this many bytes for each entry.
_OVERHEAD_ROWS, _ENTRY_BYTES = 3, 40


class SharedBasis(Basis):
    def __init__(
        self, local: Engine, rows: ShardedRows, kernel: Kernel, Z: Points, options: dict[str, Any]
    ) -> None:
        self._engine, self._rows, self._local = local, rows, local.basis(kernel, Z)
        self._order = (kernel, Z, options | {"n_jobs": rows.n_threads // rows.n_workers})
        self.kept, self.centers, self.pivots = self._local.kept, self._local.centers, self._local.pivots

    def coefficients(self, B: Array) -> Array:
        return self._local.coefficients(B)

    def whiten(self, R: Array) -> Array:
        return self._local.whiten(R)

    def metric(self, B: Array) -> Array:
        return self._local.metric(B)

    def covariance(
        self,
        data: Dataset,
        precision: Precision,
        *,
        centered: bool,
        center_share: float = 0.0,
        allowance: float = 0.0,
    ) -> Covariance:
        options = {"precision": precision, "centered": centered, "center_share": center_share}
        size, rows = len(self.kept), self._rows
        room = min(self._engine.host.memory / rows.n_workers, rows.worker_memory / 2)
        # Only an estimate, which is what borrows from the centres, can bear another machine's rounding.
        if center_share > 0 and data.n_rows > _OVERHEAD_ROWS * size and _ENTRY_BYTES * size**2 < room:
            shares = (np.arange(first, data.n_rows, rows.n_workers) for first in range(rows.n_workers))
            parts = list(map(data.take, shares))
            tasks = [dask.delayed(partial(_estimate, *self._order, part, options))() for part in parts]
            results = rows.compute(tasks)
            if all(np.array_equal(kept, self.kept) for kept, *_ in results):
                return self._pool(results, [part.moments.total_weight for part in parts], precision)
        return self._local.covariance(
            data, precision, centered=centered, center_share=center_share, allowance=allowance
        )

    def _pool(self, results: Any, weights: list[float], precision: Precision) -> Covariance:
        _, matrices, means, crosses = zip(*results, strict=True)
        shares = np.divide(weights, sum(weights))
        mean, size = shares @ np.array(means), len(self.kept)
        apart = np.array(means) - mean
        pooled = (apart.T * shares) @ apart
        for rows in slices(size, 64):
            pooled[rows] += sum(share * matrix[rows] for share, matrix in zip(shares, matrices, strict=True))
        # The pooled matrix passes for float64, so it must stay definite despite the parts' rounding.
        np.fill_diagonal(pooled, pooled.diagonal() * (1 + 4 * np.sqrt(size) * float(np.finfo(precision).eps)))
        return Covariance(self._engine.symmetric(pooled), mean, np.tensordot(shares, crosses, 1))


@naming_card_errors()
def _estimate(
    kernel: Kernel, Z: Points, engine_options: dict[str, Any], data: Dataset, options: dict[str, Any]
) -> tuple[Array, ...]:
    engine = select_engine(work=data.n_rows * Z.shape[0] ** 2, **engine_options)
    engine.expect(data.n_rows * Z.shape[0])
    basis = engine.basis(kernel, Z)
    matrix, mean, cross = basis.covariance(data, **options)
    return basis.kept, matrix.dense().astype(options["precision"], copy=False), mean, cross
