"""Least squares over more centres than an M × M matrix allows, posed as a series of exact problems.

The idea of delaying the projection on the centres is that of Abedsoltan, Ma, Pandit and Belkin.
"""

import numpy as np

from wellposed.data.columns import squares
from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, blocks
from wellposed.problems.exact import ExactProblem
from wellposed.problems.model import Model
from wellposed.problems.nystrom import NystromProblem

_LEAST_CHUNK_ROWS = 512


class Interpolation(ExactProblem):
    """Reproduce a function's values at the centres. The function can change, and the operator stays."""

    def aim_at(self, model: Model, rng: np.random.Generator) -> None:
        values = model.predict(self.centers, self.engine, np.dtype(self.precision).name)
        self.offset, self.seed = values.mean(axis=0) * self.fit_intercept, int(rng.integers(2**31))
        self.rhs = self.roots * (values - self.offset)
        self._energy = squares(self.rhs)


class ProjectedProblem(NystromProblem):
    """x holds the centres' coefficients, with the intercept as a last row. No basis is ever made."""

    @property
    def layout(self) -> Array:
        return np.empty(0, int)

    def zeros(self) -> Array:
        return np.zeros((self.centers.shape[0] + 1, self.data.n_outputs))

    def stack(self, model: Model) -> Array:
        return np.vstack([model.coefficients, model.intercept])

    def model(self, x: Array) -> Model:
        return Model(self.kernel, self.centers, x[:-1] * self.scale, self.offset + x[-1] * self.scale)

    def coordinates(self, model: Model) -> Array | None:  # type: ignore[override]
        if (coefficients := model.coefficients_on(self.centers)) is None:
            return None
        return np.vstack([coefficients, (model.intercept - self.offset) * self.fit_intercept]) / self.scale

    def chunks(self, rng: np.random.Generator, shuffle: bool) -> list[Array]:
        """The rows that have weight, in sets about as large as that of the centres."""
        rows = np.concatenate(
            [r.start + np.flatnonzero(self.data.row_weights(r)) for r in blocks(self.data.Y)]
        )
        if shuffle:
            rng.shuffle(rows)
        count = -(-len(rows) // max(self.centers.shape[0], _LEAST_CHUNK_ROWS))
        return [np.sort(rows[first::count]) for first in range(count)]

    def remainder(self, rows: Array, x: Array, rng: np.random.Generator) -> tuple[ExactProblem, Array]:
        """The problem of fitting what x leaves of these rows, and their part of its misfit."""
        chunk = self.scaled.take(rows)
        fitted = Model(self.kernel, self.centers, x[:-1], x[-1])
        errors = chunk.targets() - fitted.predict(chunk.X, self.engine, np.dtype(self.precision).name)
        problem = self._exact(ExactProblem, Dataset(chunk.X, errors, chunk.weights), int(rng.integers(2**31)))
        return problem, chunk.row_weights() @ errors**2 / self.data.n_rows

    def interpolation(self) -> Interpolation:
        problem = self._exact(Interpolation, Dataset(self.centers, self.zeros()[:-1]), self.seed)
        assert isinstance(problem, Interpolation)
        return problem

    def _exact(self, kind: type[ExactProblem], data: Dataset, seed: int) -> ExactProblem:
        problem = kind(data, self.kernel, 0.0, self.engine, fit_intercept=self.fit_intercept, seed=seed)
        problem.precision = self.precision
        return problem

    def _float32_resolves(self) -> bool:
        problem = ExactProblem(Dataset(self.centers, self.zeros()[:-1]), self.kernel, 0.0, self.engine)
        problem.resolution = self.resolution
        return problem._float32_resolves()
