"""`partial_fit`: learning from rows that arrive in batches."""

import copy
import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils.metaestimators import available_if

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Points, densify
from wellposed.engines.base import Engine
from wellposed.estimators.base import KernelEstimator
from wellposed.estimators.inputs import (
    as_columns,
    check_inputs,
    check_labels,
    check_targets,
    check_weights,
    keeping_state,
)
from wellposed.estimators.labels import class_factors, codes_of, encode, find_classes
from wellposed.estimators.placement import fitting_engine
from wellposed.parameters import is_auto, is_count
from wellposed.problems.model import Model
from wellposed.problems.summary import Summary
from wellposed.selection.costs import check_centers_fit
from wellposed.selection.fitting import fit_least_squares
from wellposed.selection.settings import Settings
from wellposed.solvers import Direct, Result, SpectralCutoff, Status

# Rows are kept until there are this many to choose centres from. It is also the number for "auto".
_FIRST_ROWS = 2048


@dataclass(eq=False, repr=False)
class Stream:
    """What a model remembers of the rows that it has seen: the rows, their summary, or just their weight."""

    weight: float
    rows: tuple[Points, Array, Array] | None = None
    tuned_at: int = 0  # The number of rows when "auto" was last decided.
    summary: Summary | None = None


def _can_stream(estimator: Any) -> bool:
    if estimator.__sklearn_tags__().input_tags.pairwise or getattr(estimator, "loss", None) == "logistic":
        raise AttributeError("partial_fit needs the squared loss, and a kernel that is not precomputed.")
    return True


class _Online(KernelEstimator):
    centers: Any
    penalty: Any
    solver: Any

    def _fit(self, data: Dataset, *, flat: bool, y: Any = None, groups: Any = None) -> None:
        super()._fit(data, flat=flat, y=y, groups=groups)
        self.stream_ = Stream(float(data.moments.total_weight))

    def _take(self, data: Dataset, *, flat: bool) -> None:
        if not self.__sklearn_is_fitted__():
            return self._refit(data, 0, flat)
        if data.n_outputs != (n_outputs := np.size(self.intercept_)):
            raise ValueError(f"y has {data.n_outputs} outputs, but earlier rows had {n_outputs}.")
        flat = self.dual_coef_.ndim == 1
        if self.stream_.rows is None:
            return self._update(data, flat)
        (X, Y, weights), data = self.stream_.rows, data.in_memory()
        X = (
            sparse.vstack([X, sparse.csr_array(data.X)], "csr")
            if sparse.issparse(X)
            else np.vstack([X, densify(data.X)])
        )
        weights = np.append(weights, data.row_weights())
        joined = Dataset(X, np.vstack([Y, data.targets()]), None if np.all(weights == 1) else weights)
        return self._refit(joined, self.stream_.tuned_at, flat)

    def _refit(self, data: Dataset, tuned_at: int, flat: bool) -> None:
        """Fit all rows so far. They are kept until there are enough to settle the centres."""
        twin, enough = copy.copy(self), max(_FIRST_ROWS, self.centers if is_count(self.centers) else 0)
        twin.warm_start, twin.checkpoint = False, None
        keeps = data.n_rows <= enough or (isinstance(self.centers, str) and self.centers == "all")
        if not keeps and is_auto(self.centers):
            twin.centers = _FIRST_ROWS
        if keeps and data.n_rows < 2 * tuned_at:
            twin.kernel, twin.penalty = self.kernel_, self._penalty_for(data.moments.total_weight)
            tuned = isinstance(self.kernel, str) or is_auto(self.penalty)
            if tuned and is_auto(getattr(self, "calibrate_std", None)):
                twin.set_params(calibrate_std=True)
        else:
            tuned_at = data.n_rows
        twin._fit(data, flat=flat)
        self.__dict__.update({name: value for name, value in vars(twin).items() if name.endswith("_")})
        if keeps:
            data = data.in_memory()
            rows = copy.deepcopy((data.X, data.targets(), data.row_weights()))
            self.stream_ = Stream(self.stream_.weight, rows, tuned_at)
        elif not self._takes_steps():
            settings, engine = self._prepare(data)
            with engine.limits():
                basis = engine.basis(self.kernel_, self.centers_, exact=True)
                self.stream_.summary = Summary.of(data, basis, settings.fit_intercept)

    def _update(self, data: Dataset, flat: bool) -> None:
        settings, engine = self._prepare(data)
        weight = self.stream_.weight + float(data.moments.total_weight)
        penalty, summary = self._penalty_for(weight), None
        with engine.limits():
            if self._takes_steps():
                model, result = self._step(settings, data, engine, data.moments.total_weight / weight)
            else:
                model, summary = self._solve(settings, data, engine, np.full(data.n_outputs, penalty))
                result = Result(model.coefficients, Status.CONVERGED, 1, 0.0, Direct(), penalty=penalty)
        self._store(model, penalty, result, flat=flat)
        self.stream_ = Stream(weight, summary=summary)

    def _solve(
        self, settings: Settings, data: Dataset, engine: Engine, penalty: Array
    ) -> tuple[Model, Summary]:
        """The Tikhonov solution for all rows so far."""
        model, summary, centered = self._model(), self.stream_.summary, settings.fit_intercept
        basis = engine.basis(self.kernel_, self.centers_, exact=True)
        if summary is None or not np.array_equal(summary.kept, basis.kept):
            summary = Summary.imitating(model, self.stream_.weight, self.penalty_, basis, engine, centered)
        summary += Summary.of(data, basis, centered)
        return summary.solve(model, penalty, basis, engine), summary

    def _step(self, settings: Settings, data: Dataset, engine: Engine, share: float) -> tuple[Model, Result]:
        """Iterate on what the model leaves of this batch, which has this share of all the weight so far."""
        model = self._model()
        errors = data.targets() - model.predict(data.X, engine, settings.precision)
        # The intercept is the running mean of what the rest leaves.
        shift = share * np.average(errors, 0, data.row_weights()) * settings.fit_intercept
        settings = dataclasses.replace(
            settings,
            kernel=self.kernel_,
            centers=self.centers_,
            penalty=0.0,
            fit_intercept=False,
            max_iter=settings.max_iter or 1,
            early_stopping=False,
        )
        change, result = fit_least_squares(settings, Dataset(data.X, errors - shift, data.weights), engine)
        # An automatic step shrinks as rows add up, so that no late batch outweighs the earlier ones.
        damping = math.sqrt(share) if is_auto(getattr(settings.solver, "step_size", "auto")) else 1.0
        coefficients = model.coefficients + damping * change.coefficients
        return Model(model.kernel, model.centers, coefficients, model.intercept + shift), result

    def _takes_steps(self) -> bool:
        """Whether iterations, and not a penalty, regularize this model."""
        return self.result_.solver.iterative and not np.any(self.penalty_)

    def _penalty_for(self, weight: float) -> Any:
        """A penalty that was tuned keeps its strength beside one row, as a prior would."""
        return self.penalty_ * self.stream_.weight / weight if is_auto(self.penalty) else self.penalty

    def _prepare(self, data: Dataset) -> tuple[Settings, Engine]:
        settings = Settings.from_params(self.get_params(deep=False), data.n_features, data.n_outputs)
        solver = settings.solver
        if not (
            is_auto(solver)
            or (solver.converges and not isinstance(solver, SpectralCutoff))
            or self._takes_steps()
        ):
            raise ValueError(
                f"partial_fit cannot go on with {type(solver).__name__} and a penalty. Use solver='auto'."
            )
        engine = fitting_engine(self, data.X, self.kernel_, self.centers_)
        # A summary takes about the room of an eigendecomposition.
        check_centers_fit(self.centers_, solver if self._takes_steps() else SpectralCutoff(), data, engine)
        return settings, engine


class OnlineRegressor(_Online):
    @available_if(_can_stream)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from one more batch of rows, in memory that does not grow with their number."""
        with keeping_state(self):
            X = check_inputs(self, X, reset=not self.__sklearn_is_fitted__())
            y = check_targets(y, X.shape[0])
            data = Dataset(X, as_columns(y), check_weights(sample_weight, X.shape[0]))
            self._take(data, flat=len(y.shape) == 1)
        return self


class OnlineClassifier(_Online):
    class_weight: Any

    @available_if(_can_stream)
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch of rows. The first call needs all `classes`, unless its y has them."""
        if isinstance(self.class_weight, str):
            raise ValueError("partial_fit cannot balance classes that it has yet to count. Give a dict.")
        with keeping_state(self):
            first = not self.__sklearn_is_fitted__()
            X = check_inputs(self, X, reset=first)
            labels = check_labels(y, X.shape[0])
            if first:
                self.classes_ = find_classes(labels if classes is None else np.asarray(classes))[0]
            elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
                raise ValueError(f"classes is {classes!r}, but the first call had {self.classes_!r}.")
            if unknown := set(labels.ravel().tolist()) - set(self.classes_.tolist()):
                raise ValueError(f"y has the label {unknown.pop()!r}. Name all `classes` in the first call.")
            codes, weights = codes_of(labels, self.classes_), check_weights(sample_weight, X.shape[0])
            factors = class_factors(self.class_weight, self.classes_, codes, weights)
            self._take(encode(X, codes, len(self.classes_), weights, factors), flat=len(self.classes_) == 2)
        return self
