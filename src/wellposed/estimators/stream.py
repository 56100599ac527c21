"""What a model remembers of a stream, and how one more batch changes it."""

import dataclasses
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.reservoir import Reservoir
from wellposed.data.rows import Array, Points
from wellposed.engines.base import Basis, Engine
from wellposed.fitting import Stopping, fit
from wellposed.parameters import is_auto
from wellposed.problems.learning import direct_allowance
from wellposed.problems.model import Model
from wellposed.problems.summary import Carrier, Summary
from wellposed.selection.drift import History, scales
from wellposed.selection.request import Request
from wellposed.selection.sizes import rows_with_weight
from wellposed.solvers import Direct, Result, Status
from wellposed.solvers.driver import DEFAULT_TOL

_PROBED_ROWS = 64  # Of each batch, to follow the error of the predictions.


@dataclass(eq=False, repr=False)
class Stream:
    """What a model remembers of its rows: the first ones whole, then their summary and history.

    After `fit`, it is just their weight.
    """

    weight: float
    rows: tuple[Points, Array, Array] | None = None
    tuned_at: int = 0  # The number of `rows` when "auto" was last decided.
    summary: Summary | None = None
    history: History | None = None
    older_summary: Summary | None = None  # Without the history's recent rows, if it has any.
    seed: int | None = None


class Update(ABC):
    """One call's work on a stream. It replaces its `model`, and never changes what it was given."""

    history: History
    result: Result
    summary: Summary | None = None
    older_summary: Summary | None = None
    has_new_centers = False
    negligible = 0.0  # A mean projection error that does no harm.

    def __init__(self, request: Request, engine: Engine, model: Model, penalty: Any, size: int) -> None:
        """`size` is the most rows in the stream's sample."""
        self.request, self.engine, self.size = request, engine, size
        self.model, self.penalty = model, penalty

    def start(self, data: Dataset) -> Stream:
        """The stream of the rows that the model was fitted to."""
        self._start_history(data, rows_with_weight(data))
        return self.stream()

    def learn(self, stream: Stream, data: Dataset, penalty: Any) -> None:
        n_rows, weight = rows_with_weight(data), float(data.moments.total_weight)
        if stream.history is None:  # The rows are lost, and the centres stand in for them.
            centers, count = self.model.centers, self.model.centers.shape[0]
            values = self.model.predict(centers, self.engine)
            rows = Dataset(centers, values, np.full(count, stream.weight / count))
            self._start_history(rows, max(count, stream.weight * n_rows / weight))
            self.history.imitated = stream.weight
        else:
            self.history = stream.history
        rng = np.random.default_rng([self.request.seed, int(self.history.n_rows)])
        batch, before, self.penalty = Reservoir.of(data, self.size, rng), self.model, penalty
        part = self._absorb(data)
        self.history = self.history.with_batch(batch, n_rows, self._totals(before, batch.dataset(), part))

    def stream(self) -> Stream:
        history = self.history.trimmed(self.size)
        older = self.older_summary if len(history.recent) else None
        return Stream(history.weight, None, 0, self.summary, history, older, self.request.seed)

    @cached_property
    def sample(self) -> Dataset:
        return self.history.sample(self.size)

    def finds_drift(self) -> bool:
        if not self.history.is_due(self.negligible):
            return False
        self.history.compared = self.history.totals
        return self.history.has_moved()

    def outgrew_centers(self) -> bool:
        return self.summary is not None and self.history.outgrew_centers(self.negligible)

    def outgrew_search(self) -> bool:
        return self.history.outgrew_search(self._scales(self.sample))

    def recount(self, *, searched: bool) -> None:
        """Measure the errors afresh, once a drift has been dealt with."""
        now = self._scales(self.sample)
        means = np.array([1, now[0], self._projection_error(self.sample, self.summary)])
        self.history.recount(self.history.weight * means, recentered=self.has_new_centers)
        if searched:
            self.history.tuned = now

    @abstractmethod
    def move(self, fitted: Model, penalty: Any, engine: Engine) -> None:
        """Go on with this penalty, and with the kernel and centres of `fitted`."""

    @abstractmethod
    def _absorb(self, data: Dataset) -> Summary | None:
        """Learn a batch, and give its own summary if there is one."""

    def _start_history(self, data: Dataset, n_rows: float) -> None:
        rows = Reservoir.of(data, self.size, np.random.default_rng(self.request.seed))
        totals = self._totals(self.model, rows.dataset(), self.summary)
        tuned = scales(self._error(self.model, rows.dataset()), totals[0], rows.dataset())
        self.history = History(rows, rows[:0], n_rows, 0.0, totals, totals, totals[2], tuned)

    def _totals(self, model: Model, rows: Dataset, summary: Summary | None) -> Array:
        """What these rows add to a history's totals."""
        error = self._error(model, rows.sample(_PROBED_ROWS, np.random.default_rng(0)))
        return rows.moments.total_weight * np.array([1, error, self._projection_error(rows, summary)])

    def _scales(self, rows: Dataset) -> Array:
        return scales(self._error(self.model, rows), self.history.weight, rows)

    def _error(self, model: Model, rows: Dataset) -> float:
        errors = model.predict(rows.X, self.engine) - rows.targets()
        return float(np.average(np.sum(errors**2, axis=1), weights=rows.row_weights()))

    def _projection_error(self, rows: Dataset, summary: Summary | None) -> float:
        if summary is None:
            return 0.0
        diagonal = self.model.kernel.diagonal(rows.X[:])
        return summary.projection_error(np.average(diagonal, weights=rows.row_weights()))


class Summarizing(Update):
    """Adds each batch to a summary, and solves for all rows so far."""

    summary: Summary
    older_summary: Summary
    basis: Basis

    def move(self, fitted: Model, penalty: Any, engine: Engine) -> None:
        carrier, (history, batch), self.penalty = self._carrier, self._before, penalty
        if fitted.kernel != self.model.kernel or not _same(fitted.centers, self.model.centers):
            self.model, self.has_new_centers = fitted, True
            self.basis = engine.basis(fitted.kernel, fitted.centers, exact=True)
            self.older_summary = carrier.to(fitted.kernel, self.basis, self.engine)
            self.summary = self.older_summary + self._summarize(batch)
            if len(history.recent):
                self.summary += self._summarize(history.recent.dataset())
        self._solve()

    @cached_property
    def _carrier(self) -> Carrier:
        """For the older rows. The others are still at hand, and are summarized again."""
        history = self._before[0]
        older, centered = history.older.dataset(), self.request.fit_intercept
        share = older.n_rows / (history.n_rows - len(history.recent))
        penalty = np.min(self.penalty)
        return Carrier(self.older_summary, self.model, self.basis, penalty, centered, older, share)

    def learn(self, stream: Stream, data: Dataset, penalty: Any) -> None:
        model, engine, summary = self.model, self.engine, stream.summary
        self.basis = engine.basis(model.kernel, model.centers, exact=True)
        if summary is None:
            centered = self.request.fit_intercept
            summary = Summary.imitating(model, stream.weight, self.penalty, self.basis, engine, centered)
        elif not np.array_equal(summary.kept, self.basis.kept):
            self.basis = engine.basis(model.kernel, model.centers, exact=True, kept=summary.kept)
        # A long stream is worth compiling for. The basis comes first, so that it always rounds the same way.
        engine.expect(int(data.n_rows * summary.weight / data.moments.total_weight) * len(summary.kept))
        self.summary, self.older_summary = summary, stream.older_summary or summary
        super().learn(stream, data, penalty)

    def start(self, data: Dataset) -> Stream:
        self.basis = self.engine.basis(self.model.kernel, self.model.centers, exact=True)
        self.summary = self._summarize(data)
        return super().start(data)

    def _absorb(self, data: Dataset) -> Summary:
        self._before = self.history, data
        part = self._summarize(data)
        self.summary += part
        self._solve()
        return part

    def _solve(self) -> None:
        self.model = self.summary.solve(self.model, self._penalties, self.basis, self.engine)
        self.result = Result(
            self.model.coefficients, Status.CONVERGED, 1, 0.0, Direct(), penalty=self.penalty
        )
        # Nyström's error is within that of the penalty while the projection error is below it.
        self.negligible = max(self._penalties.min(), 1e-12 * self.basis.pivots[0])

    def _summarize(self, data: Dataset) -> Summary:
        tol = DEFAULT_TOL if self.request.tol is None else self.request.tol
        share = direct_allowance(None if self.request.solver.holds_matrix else tol)
        return Summary.of(data, self.basis, self.request.fit_intercept, share * self._penalties.min())

    @property
    def _penalties(self) -> Array:
        return np.full(len(self.model.intercept), self.penalty)


class Stepping(Update):
    """Iterates on what the model leaves of each batch."""

    def outgrew_search(self) -> bool:
        return True  # Steps on the latest rows undo what the others taught, so the sample is fitted again.

    def move(self, fitted: Model, penalty: Any, engine: Engine) -> None:
        self.model = fitted

    def _absorb(self, data: Dataset) -> None:
        model, weight = self.model, data.moments.total_weight
        share = weight / (self.history.weight + weight)
        errors = data.targets() - model.predict(data.X, self.engine, self.request.precision)
        # The intercept is the running mean of what the rest leaves.
        shift = share * np.average(errors, 0, data.row_weights()) * self.request.fit_intercept
        request = self.request
        stopping = Stopping(request.tol or 0.0, request.max_iter or 1, counted=True)
        plan = request.plan(model.kernel, 0.0, model.centers, solver=request.solver, stopping=stopping)
        rows = Dataset(data.X, errors - shift, data.weights)
        change, self.result = fit(dataclasses.replace(plan, fit_intercept=False), rows, self.engine)
        # An automatic step shrinks as rows add up, so that no late batch outweighs the earlier ones.
        damping = math.sqrt(share) if is_auto(getattr(request.solver, "step_size", "auto")) else 1.0
        coefficients = model.coefficients + damping * change.coefficients
        self.model = Model(model.kernel, model.centers, coefficients, model.intercept + shift)


def _same(A: Points, B: Points) -> bool:
    return A.shape == B.shape and not abs(A - B).sum()
