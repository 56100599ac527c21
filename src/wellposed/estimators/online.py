"""`partial_fit`: learning from rows that arrive in batches."""

import copy
import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Points, densify
from wellposed.engines.base import Basis, Engine
from wellposed.estimators.base import KernelEstimator
from wellposed.estimators.placement import fitting_engine
from wellposed.parameters import is_auto, is_count
from wellposed.problems.learning import direct_allowance
from wellposed.problems.model import Model
from wellposed.problems.summary import Summary
from wellposed.selection.costs import check_centers_fit
from wellposed.selection.fitting import fit_least_squares
from wellposed.selection.settings import Settings
from wellposed.solvers import Direct, Result, SpectralCutoff, Status
from wellposed.solvers.driver import DEFAULT_TOL

# Rows are kept until there are this many to choose centres from. It is also the number for "auto".
_FIRST_ROWS = 2048


@dataclass(eq=False, repr=False)
class Stream:
    """What a model remembers of the rows that it has seen: the rows, their summary, or just their weight."""

    weight: float
    rows: tuple[Points, Array, Array] | None = None
    tuned_at: int = 0  # The number of rows when "auto" was last decided.
    summary: Summary | None = None


def can_stream(estimator: Any) -> bool:
    if estimator.__sklearn_tags__().input_tags.pairwise or getattr(estimator, "loss", None) == "logistic":
        raise AttributeError("partial_fit needs the squared loss, and a kernel that is not precomputed.")
    return True


class OnlineEstimator(KernelEstimator):
    """Refits the first rows whole. Later batches update a summary of the rows, or take solver steps."""

    centers: Any
    penalty: Any
    solver: Any

    def _fit(self, data: Dataset, *, flat: bool, y: Any = None, groups: Any = None) -> None:
        super()._fit(data, flat=flat, y=y, groups=groups)
        self.stream_ = Stream(float(data.moments.total_weight))

    def _learn_batch(self, data: Dataset, *, flat: bool) -> None:
        if not self.__sklearn_is_fitted__():
            return self._refit(data, 0, flat)
        if data.n_outputs != (n_outputs := np.size(self.intercept_)):
            raise ValueError(f"y has {data.n_outputs} outputs, but earlier rows had {n_outputs}.")
        flat = self.dual_coef_.ndim == 1
        if self.stream_.rows is None:
            return self._update(data, flat)
        return self._refit(_joined(self.stream_.rows, data.in_memory()), self.stream_.tuned_at, flat)

    def _refit(self, data: Dataset, tuned_at: int, flat: bool) -> None:
        """Fit all rows so far. They are kept until there are enough to settle the centres."""
        enough = max(_FIRST_ROWS, self.centers) if is_count(self.centers) else _FIRST_ROWS
        keeps_rows = data.n_rows <= enough or (isinstance(self.centers, str) and self.centers == "all")
        twin = copy.copy(self)
        twin.warm_start, twin.checkpoint = False, None
        if not keeps_rows and is_auto(self.centers):
            twin.centers = _FIRST_ROWS
        if keeps_rows and data.n_rows < 2 * tuned_at:  # The last choices stand until the rows have doubled.
            twin.kernel, twin.penalty = self.kernel_, self._penalty_for(data.moments.total_weight)
            searched = isinstance(self.kernel, str) or is_auto(self.penalty)
            if searched and is_auto(getattr(self, "calibrate_std", None)):
                twin.set_params(calibrate_std=True)
        else:
            tuned_at = data.n_rows
        twin._fit(data, flat=flat)
        self.__dict__.update({name: value for name, value in vars(twin).items() if name.endswith("_")})
        if keeps_rows:
            data = data.in_memory()
            rows = copy.deepcopy((data.X, data.targets(), data.row_weights()))
            self.stream_ = Stream(self.stream_.weight, rows, tuned_at)
        elif not self._takes_steps():
            settings, engine = self._prepare(data)
            with engine.limits():
                basis = engine.basis(self.kernel_, self.centers_, exact=True)
                self.stream_.summary = _summarize(data, basis, settings, self.penalty_)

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
        if summary is None:
            summary = Summary.imitating(model, self.stream_.weight, self.penalty_, basis, engine, centered)
        elif not np.array_equal(summary.kept, basis.kept):
            basis = engine.basis(self.kernel_, self.centers_, exact=True, kept=summary.kept)
        # A long stream is worth compiling for. The basis comes first, so that it always rounds the same way.
        engine.expect(int(data.n_rows * summary.weight / data.moments.total_weight) * len(basis.kept))
        summary += _summarize(data, basis, settings, penalty)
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
        is_tikhonov = is_auto(solver) or (solver.converges and not isinstance(solver, SpectralCutoff))
        if not (is_tikhonov or self._takes_steps()):
            raise ValueError(
                f"partial_fit cannot go on with {type(solver).__name__} and a penalty. Use solver='auto'."
            )
        engine = fitting_engine(self, data.X, self.kernel_, self.centers_)
        # A summary takes about the room of an eigendecomposition.
        check_centers_fit(self.centers_, solver if self._takes_steps() else SpectralCutoff(), data, engine)
        return settings, engine


def _summarize(data: Dataset, basis: Basis, settings: Settings, penalty: Any) -> Summary:
    tol = DEFAULT_TOL if settings.tol is None else settings.tol
    share = direct_allowance(None if isinstance(settings.solver, Direct) else tol)
    return Summary.of(data, basis, settings.fit_intercept, share * float(np.min(penalty)))


def _joined(earlier: tuple[Points, Array, Array], batch: Dataset) -> Dataset:
    X, Y, weights = earlier
    if sparse.issparse(X):
        X = sparse.vstack([X, sparse.csr_array(batch.X)], "csr")
    else:
        X = np.vstack([X, densify(batch.X)])
    weights = np.append(weights, batch.row_weights())
    return Dataset(X, np.vstack([Y, batch.targets()]), None if np.all(weights == 1) else weights)
