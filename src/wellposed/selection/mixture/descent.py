"""Learning the default kernel by one descent, on small exact fits to batches of rows."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np

from wellposed.data.rows import Array
from wellposed.engines.cpu.threads import Threads
from wellposed.selection.adam import Gradients
from wellposed.selection.criteria import leave_one_out, marginal_likelihood
from wellposed.selection.mixture.columns import Batch, Columns
from wellposed.selection.mixture.model import Mixture
from wellposed.selection.patches import PATCHES_PER_METRIC, cells
from wellposed.solvers.progress import advance

BATCH_ROWS = 512
# Batches in each step, whatever the number of threads, so that it does not change the model.
_AT_ONCE = 2
# A small fit holds up to this many comparisons of two cells, and compiles nothing.
_MOST_COMPARISONS = 2**22
# The best parameters overfit if rows are few. At this many for each column, the priors are twice as tight.
_ROWS_PER_COLUMN, _MOST_STIFFNESS = 150, 8
# With up to this many columns, half as many rows make a patch that is mostly interior.
_FEW_COLUMNS = 3
# Longer lengths with a smaller ridge often predict alike, but take longer to solve for. So on patches, a
# ridge that is e times as large is worth this share of the RMSE.
_RIDGE_BONUS = 0.003


class Minibatch(NamedTuple):
    """Rows drawn from anywhere are judged by their likelihood, and a patch by its leave-one-out error."""

    batch: Batch
    is_patch: bool

    def criterion(self, covariance: Array) -> tuple[float, Array]:
        if self.is_patch:
            return leave_one_out(covariance, self.batch.Y, self.batch.weights)
        return marginal_likelihood(covariance, self.batch.Y)


@dataclass
class MixtureDescent:
    columns: Columns
    density: float  # The share of the rows that is about as dense as the final fit can resolve.
    rng: np.random.Generator
    threads: Threads

    def __post_init__(self) -> None:
        n = self.columns.n_rows
        self._compiled = n > BATCH_ROWS or n * n * self.columns.width > _MOST_COMPARISONS
        self._stiffness = min(1 + _ROWS_PER_COLUMN * self.columns.width / n, _MOST_STIFFNESS)

    def anywhere(self, size: int = BATCH_ROWS) -> Iterator[Minibatch]:
        """Endless random batches. Each row comes once before any comes again."""
        n = self.columns.n_rows
        count = -(-n // size)
        while True:
            parts = np.array_split(self.rng.permutation(n), count)
            batches = (Minibatch(self.columns.batch(np.sort(rows), self._compiled), False) for rows in parts)
            if not self._compiled:  # Such batches take longer to prepare than to use.
                yield from cycle(batches)
            yield from batches

    def patches(self, latest: Callable[[], Mixture]) -> Iterator[Minibatch]:
        """Endless patches of rows that are neighbours under the latest mixture."""
        n, size = self.columns.n_rows, BATCH_ROWS // (2 if self.columns.width <= _FEW_COLUMNS else 1)
        while True:
            rows = self.rng.permutation(n)[: max(round(n * self.density), size)]
            points = latest().coordinates(self.columns.batch(rows), self.rng)
            for cell in islice(cells(points, size, self.rng), PATCHES_PER_METRIC):
                yield Minibatch(self.columns.batch(rows[cell], self._compiled), True)

    def descend(
        self,
        mixture: Mixture,
        batches: Iterator[Minibatch],
        steps: int,
        deadline: float,
        cools: bool = False,
        rival: Mixture | None = None,
    ) -> None:
        """Take these steps, or as many as there is time for. If it `cools`, they shrink to nothing."""
        began = time.monotonic()
        for step in range(steps):
            if (now := time.monotonic()) >= deadline:
                return
            progress = max(step / steps, (now - began) / (deadline - began))
            together = list(dict.fromkeys(islice(batches, _AT_ONCE)))
            tasks = [(mixture, minibatch) for minibatch in together] + [(rival, together[0])] * (
                rival is not None
            )
            self._step(tasks, _cooling(progress) if cools else 1.0)
            advance(progress)

    def descend_each(self, mixtures: list[Mixture], batches: list[Minibatch]) -> None:
        """Let each mixture take one step for each minibatch, ever smaller."""
        for step, minibatch in enumerate(batches):
            self._step([(mixture, minibatch) for mixture in mixtures], _cooling(step / len(batches)))

    def _step(self, tasks: list[tuple[Any, Minibatch]], cooling: float) -> None:
        """One step for each mixture, along the gradients of its batches."""

        def differentiate(task: tuple[Mixture, Minibatch]) -> tuple[float, Gradients]:
            value, pull = task[0].differentiate(task[1].batch, task[1].criterion)
            return value, pull()

        gradients: dict[Mixture, list[Gradients]] = {}
        for (mixture, minibatch), (value, own) in zip(
            tasks, self.threads.map(differentiate, tasks), strict=True
        ):
            if minibatch.is_patch:  # In nats, as for the likelihood.
                factor = minibatch.batch.Y.size / 2 / mixture.usual_error(value)
                own = {variable: factor * gradient for variable, gradient in own.items()}
                own[mixture.log_ridge] -= _RIDGE_BONUS * minibatch.batch.Y.size
            gradients.setdefault(mixture, []).append(own)
        for mixture, own_gradients in gradients.items():
            rows = len(own_gradients) * len(tasks[0][1].batch.Y)
            mixture.step(own_gradients, cooling, self._stiffness * rows / self.columns.n_rows)

    def losses(self, mixtures: list[Mixture], batches: list[Minibatch]) -> Array:
        """Each mixture's loss, in nats for each target. A difference of 0.01 is about 1% of the RMSE."""

        def loss(mixture: Mixture) -> float:
            totals = np.zeros((2, 2))
            for minibatch in batches:
                value, _ = mixture.differentiate(minibatch.batch, minibatch.criterion)
                totals[int(minibatch.is_patch)] += value, minibatch.batch.Y.size
            (nats, _), (squares, count) = totals
            return (nats + count / 2 * math.log(squares + 1e-300)) / totals[:, 1].sum()

        return np.array(list(self.threads.map(loss, mixtures)))


def _cooling(progress: float) -> float:
    return min(1, 1.5 * (1 - progress))
