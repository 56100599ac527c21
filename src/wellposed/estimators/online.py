"""`partial_fit`: learning from rows that arrive in batches."""

import copy
import dataclasses
from functools import partial
from typing import Any, Self

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.reservoir import stacked
from wellposed.data.rows import Array, Points
from wellposed.engines.base import Engine
from wellposed.estimators.backlog import DeferringEstimator
from wellposed.estimators.base import KernelEstimator
from wellposed.estimators.inputs import check_centers
from wellposed.estimators.placement import fitting_engine
from wellposed.estimators.stream import Stepping, Stream, Summarizing, Update
from wellposed.fitting.memory import check_centers_fit
from wellposed.losses import Squared
from wellposed.parameters import is_auto, is_count
from wellposed.selection.centers import Selector
from wellposed.selection.drift import choices_stand
from wellposed.selection.every_row import with_usual_centers
from wellposed.selection.planning import choose
from wellposed.selection.request import Request
from wellposed.selection.validation import is_index_pairs
from wellposed.solvers import Falkon, SpectralCutoff
from wellposed.uncertainty.posterior import Posterior

# Rows are kept until there are this many to choose centres from. It is also the number for "auto".
_FIRST_ROWS = 2048


def can_stream(estimator: Any) -> bool:
    if estimator.__sklearn_tags__().input_tags.pairwise or estimator.loss not in ("squared", Squared()):
        raise AttributeError("partial_fit needs the squared loss, and a kernel that is not precomputed.")
    return True


class OnlineEstimator(DeferringEstimator, KernelEstimator):
    """Refits the first rows whole. Later batches update a summary of the rows, or take solver steps.

    If the stream moves, the centres and whatever is "auto" are chosen again, on a sample of all its rows.
    """

    centers: Any
    penalty: Any
    solver: Any

    def _fit(self, data: Dataset, *, flat: bool, y: Any = None, groups: Any = None) -> None:
        if self.warm_start:
            self._settle()
        self._drop_backlog()
        super()._fit(data, flat=flat, y=y, groups=groups)
        self.stream_ = Stream(float(data.moments.total_weight))

    def _learn_batch(self, data: Dataset, *, flat: bool) -> None:
        request, settled = self._batch_request(data), self._settled
        if not self.__sklearn_is_fitted__():
            return self._refit(request, data, 0, flat)
        if data.n_outputs != (n_outputs := np.size(settled.intercept_)):
            raise ValueError(f"y has {data.n_outputs} outputs, but earlier rows had {n_outputs}.")
        # Steps depend on how the rows are cut into batches, and a summary does not.
        # The first batch after `fit` does not wait either, since it may be refused for lack of memory.
        is_under_way = settled.stream_.rows is not None or settled.stream_.history is not None
        if is_under_way and _is_tikhonov(request) and not settled._takes_steps():
            return self._learn_later(data)
        return self._learn_now(data, request)

    def _batch_request(self, data: Dataset) -> Request:
        params = vars(self) | {"centers": check_centers(self)}
        return Request.from_params(params, data.n_features, data.n_outputs)

    def _learn_now(self, data: Dataset, request: Request | None = None) -> None:
        request = request or self._batch_request(data)
        stream, flat = self.stream_, self.dual_coef_.ndim == 1
        if stream.seed is not None:
            request = dataclasses.replace(request, seed=stream.seed)
        if stream.rows is None:
            if stream.history is None and request.centers is None and request.solver.needs_factor:
                self._limit_centers(request, data, flat)
            return self._update(request, data, flat)
        return self._refit(request, _joined(stream.rows, data.in_memory()), stream.tuned_at, flat)

    def _limit_centers(self, request: Request, data: Dataset, flat: bool) -> None:
        """`fit` may have taken every row, and a summary is as large as the centres' kernel matrix."""
        engine = fitting_engine(self, data.X, self.kernel_, self.centers_)
        if (model := with_usual_centers(self._model(), request, engine)) is not self._model():
            if hasattr(self, "posterior_"):
                self.posterior_: Posterior = dataclasses.replace(self.posterior_, shares=None, is_local=False)
            self._store(model, self.penalty_, self.result_, flat=flat)

    def _refit(self, request: Request, data: Dataset, tuned_at: int, flat: bool) -> None:
        """Fit all rows so far. They are kept until there are enough to choose the centres from."""
        keeps_all = isinstance(self.centers, str) and self.centers == "all"
        keeps_rows = keeps_all or data.n_rows <= max(_FIRST_ROWS, self._center_count() or 0)
        twin = self._twin(request.seed, self.centers if keeps_rows else self._bounded_centers())
        if keeps_rows and choices_stand(data, tuned_at):
            twin.kernel, twin.penalty = self.kernel_, self._penalty_for(data.moments.total_weight)
            searched = request.searches_kernel or is_auto(self.penalty)
            if searched and is_auto(getattr(self, "calibrate_std", None)):
                twin.set_params(calibrate_std=True)
        else:
            tuned_at = data.n_rows
        self._adopt(twin, data, flat)
        self.stream_.seed = request.seed
        if keeps_rows:
            data = data.in_memory()
            self.stream_.rows = copy.deepcopy((data.X, data.targets(), data.row_weights()))
            self.stream_.tuned_at = tuned_at
            return
        engine = self._engine(request, data)
        with engine.limits():
            self.stream_ = self._updater(request, engine).start(data)

    def _update(self, request: Request, data: Dataset, flat: bool) -> None:
        engine = self._engine(request, data)
        with engine.limits():
            update = self._updater(request, engine)
            penalty = self._penalty_for(self.stream_.weight + data.moments.total_weight)
            update.learn(self.stream_, data, penalty)
            if update.finds_drift():
                self._follow(update, flat)
        self._store(update.model, update.penalty, update.result, flat=flat)
        self.stream_ = update.stream()

    def _follow(self, update: Update, flat: bool) -> None:
        """Choose again what no longer suits the stream."""
        request, sample = update.request, update.sample
        # A basis rounds the same way in every later call only if a new engine makes it.
        new_engine = partial(self._engine, request, sample)
        if self._center_count() is not None and update.outgrew_centers():
            fixed = {"kernel": self.kernel_, "penalty": update.penalty, "centers": self._bounded_centers()}
            stated = dataclasses.replace(request, **fixed, solver=Falkon(), early_stopping=False)
            centers = choose(stated, sample, update.engine).plan.centers
            centers = sample.X if centers is None else centers
            update.move(dataclasses.replace(update.model, centers=centers), update.penalty, new_engine())
            if hasattr(self, "posterior_"):
                posterior = Posterior.of(self.kernel_, centers, update.penalty, sample, update.engine)
                calibrated = {name: getattr(self.posterior_, name) for name in ("penalty", "signal", "noise")}
                self.posterior_ = dataclasses.replace(posterior, **calibrated)
        if searches := update.outgrew_search():
            twin = self._twin(request.seed, self._bounded_centers())
            if hasattr(twin.validation, "split") or is_index_pairs(twin.validation):
                twin.validation = "auto"  # Their row numbers mean nothing in a sample.
            self._adopt(twin, sample, flat)
            share = sample.n_rows / update.history.n_rows if is_auto(self.penalty) else 1.0
            update.move(self._model(), self.penalty_ * share, new_engine())
        update.recount(searched=searches)

    def _twin(self, seed: int, centers: Any) -> Self:
        twin = copy.copy(self)
        twin.warm_start, twin.checkpoint, twin.random_state, twin.centers = False, None, seed, centers
        return twin

    def _adopt(self, twin: Self, data: Dataset, flat: bool) -> None:
        twin._fit(data, flat=flat)
        self.__dict__.update({name: value for name, value in vars(twin).items() if name.endswith("_")})

    def _center_count(self) -> int | None:
        """The most centres that the stream may have, or None if they were given as points."""
        count = self.centers.count if isinstance(self.centers, Selector) else self.centers
        if isinstance(count, str):  # A model from `fit` keeps as many as it has.
            is_settled = self.__sklearn_is_fitted__() and self.stream_.rows is None
            return max(_FIRST_ROWS, len(self.dual_coef_) if is_settled else 0)
        return count if is_count(count) else None

    def _bounded_centers(self) -> Any:
        if (count := self._center_count()) is None:
            return self.centers
        return dataclasses.replace(self.centers, count=count) if isinstance(self.centers, Selector) else count

    def _takes_steps(self) -> bool:
        """Whether iterations, and not a penalty, regularize this model."""
        return self.result_.solver.iterative and not np.any(self.penalty_)

    def _penalty_for(self, weight: float) -> Any:
        """A penalty that was tuned keeps its strength beside one row, as a prior would."""
        return self.penalty_ * self.stream_.weight / weight if is_auto(self.penalty) else self.penalty

    def _updater(self, request: Request, engine: Engine) -> Update:
        size = max(2 * _FIRST_ROWS, 4 * (self._center_count() or 0))
        kind = Stepping if self._takes_steps() else Summarizing
        return kind(request, engine, self._model(), self.penalty_, size)

    def _engine(self, request: Request, data: Dataset) -> Engine:
        solver = request.solver
        if not (_is_tikhonov(request) or self._takes_steps()):
            raise ValueError(
                f"partial_fit cannot go on with {type(solver).__name__} and a penalty. Use solver='auto'."
            )
        engine = fitting_engine(self, data.X, self.kernel_, self.centers_)
        # A summary takes about the room of an eigendecomposition.
        holder = solver if self._takes_steps() else SpectralCutoff()
        check_centers_fit(self.centers_.shape[0], holder, data, engine)
        return engine


def _is_tikhonov(request: Request) -> bool:
    return request.solver.converges and not request.solver.spectral


def _joined(earlier: tuple[Points, Array, Array], batch: Dataset) -> Dataset:
    X, Y, weights = earlier
    weights = np.append(weights, batch.row_weights())
    Y = np.vstack([Y, batch.targets()])
    return Dataset(stacked(X, batch.X), Y, None if np.all(weights == 1) else weights)
