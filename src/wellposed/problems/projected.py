"""Least squares over more centres than an M × M matrix allows, posed as a series of exact problems.

The idea of delaying the projection on the centres is that of Abedsoltan, Ma, Pandit and Belkin.
"""

from typing import Self, TypeVar

import numpy as np

from wellposed.data.columns import squares
from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, blocks
from wellposed.problems.exact import ExactProblem
from wellposed.problems.model import Model
from wellposed.problems.nystrom import NystromProblem
from wellposed.problems.precision import FLOAT32, FLOAT64

_LEAST_CHUNK_ROWS = 512
_POLICIES = {np.float32: FLOAT32, np.float64: FLOAT64}

Exact = TypeVar("Exact", bound=ExactProblem)


class Interpolation(ExactProblem):
    """Reproduce a function's values at the centres. One operator serves many functions."""

    def aimed_at(self, model: Model, rng: np.random.Generator) -> Self:
        values = model.predict(self.centers, self.engine, _POLICIES[self.precision])
        offset = values.mean(axis=0) * self.fit_intercept
        rhs = self.roots * (values - offset)
        targets = {"offset": offset, "scale": np.ones(len(offset)), "rhs": rhs, "energy": squares(rhs)}
        return self.replace(**targets, seed=int(rng.integers(2**31)))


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
        errors = chunk.targets() - fitted.predict(chunk.X, self.engine, _POLICIES[self.precision])
        problem = self._exact(ExactProblem, Dataset(chunk.X, errors, chunk.weights), int(rng.integers(2**31)))
        return problem, chunk.row_weights() @ errors**2 / self.data.n_rows

    def interpolation(self) -> Interpolation:
        return self._exact(Interpolation, Dataset(self.centers, self.zeros()[:-1]), self.seed)

    def _exact(self, kind: type[Exact], data: Dataset, seed: int) -> Exact:
        options = (self.fit_intercept, self.policy, seed, self.precision)
        return kind(data, self.kernel, data.X, np.zeros(data.n_outputs), self.engine, *options)

    def float32_resolves(self, eigenvalue: float) -> bool:
        return self.interpolation().float32_resolves(eigenvalue)
