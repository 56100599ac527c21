"""Compressed learning: a summary of fixed size, from which models are made without the rows."""

import copy
import dataclasses
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Points
from wellposed.engines import select_engine
from wellposed.engines.base import Engine
from wellposed.estimators.backlog import DeferringEstimator
from wellposed.estimators.docstrings import with_shared_text
from wellposed.estimators.inputs import as_columns, check_targets, check_weights
from wellposed.estimators.pca import KernelPCA
from wellposed.estimators.regressor import KernelRegressor
from wellposed.estimators.running import SAMPLE_ROWS, RunningSummary
from wellposed.estimators.stream import Stream
from wellposed.estimators.unsupervised import UnsupervisedEstimator
from wellposed.model_file.writing import flatten
from wellposed.parameters import check_count, is_auto
from wellposed.problems.herding import herd
from wellposed.selection.request import Request
from wellposed.solvers import Direct, Result, Status

_SETTINGS = ("device", "max_memory", "n_jobs", "random_state")
_COLUMNS = ("n_features_in_", "feature_names_in_", "encoder_", "medians_")


@with_shared_text
class Sketch(DeferringEstimator, UnsupervisedEstimator):
    """The means of φ, φ φᵀ and φ y over some rows, for Nyström features φ, and a bounded sample of the rows.

    Sketches with the same kernel and centres add with `+`, and the sum is the sketch of all their rows.

    Parameters
    ----------
    {scaled_kernel}
    centers : "auto", int, array or selector, default="auto"
        The points that define φ. Unless they are given as points, they and any "auto" length are chosen
        from the rows, and chosen again if later rows lie elsewhere. "auto" is 1,024.
    {resources}

    Attributes
    ----------
    kernel_, centers_
        Those in use.
    n_rows_ : int
        The rows seen so far.
    """

    def __init__(
        self,
        kernel: Any = "auto",
        centers: Any = "auto",
        *,
        device: str = "auto",
        max_memory: float | str | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Forget any earlier rows, and `update`."""
        with self._all_or_nothing():
            self._forget()
            return self.update(X, y, sample_weight)

    def update(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of rows. Only `regressor` needs y."""
        with self._all_or_nothing():
            rows = self._rows(X, streaming=True)
            data = Dataset.unlabeled(rows, check_weights(sample_weight, rows.shape[0]))
            if y is not None:
                y = check_targets(y, rows.shape[0])
                data = dataclasses.replace(data, Y=as_columns(y))
            shape = None if y is None else tuple(y.shape[1:])
            if self.__sklearn_is_fitted__():
                self._check_target_shape(shape)
            self.target_shape_ = shape
            (self._learn_later if self.__sklearn_is_fitted__() else self._learn_now)(data)
        return self

    def empty(self) -> Self:
        """A sketch of no rows that can be added to this one: it has the same kernel, centres and columns."""
        check_is_fitted(self)
        return self._with_columns(type(self)(self.kernel_, self.centers_, **self._settings()))

    def __add__(self, other: Any) -> "Sketch":
        if not isinstance(other, Sketch):
            return NotImplemented
        if not (self.__sklearn_is_fitted__() and other.__sklearn_is_fitted__()):
            return copy.copy(self if self.__sklearn_is_fitted__() else other)
        for what in ("columns", "kernels", "centres"):
            if not _equal(self._identity()[what], other._identity()[what]):
                raise ValueError(
                    f"Sketches with different {what} cannot be added. "
                    "Give each the same kernel and points as centers, or start each from first.empty()."
                )
        self._check_target_shape(other.target_shape_)
        size = max(SAMPLE_ROWS, len(self.running_.sample), len(other.running_.sample))
        total = copy.copy(self)
        total._store(self.running_.joined(other.running_, size, self._engine()))
        return total

    def __radd__(self, other: Any) -> "Sketch":
        return self if other == 0 else NotImplemented  # Python's `sum` starts from zero.

    def regressor(self, penalty: Any = "auto") -> KernelRegressor:
        """The `KernelRegressor` with this kernel, these centres and this penalty, fitted to all the rows.

        An "auto" penalty, and the error bars, come from the sample.
        """
        check_is_fitted(self)
        if self.target_shape_ is None:
            raise ValueError("This sketch has no targets. Give y to update.")
        running, engine, flat = self.running_, self._engine(), self.target_shape_ == ()
        sample, summary = running.sample.dataset(), running.summary
        model = self._with_columns(
            KernelRegressor(self.kernel_, penalty=penalty, centers=self.centers_, **self._settings())
        )
        model._fit(sample, flat=flat)
        # A penalty that was tuned keeps its strength beside one row, as a prior would.
        penalty = model.penalty_ * (sample.n_rows / running.n_rows if is_auto(penalty) else 1.0)
        basis = running.features(engine).basis
        solution = summary.solve(model._model(), np.full(sample.n_outputs, penalty), basis, engine)
        result = Result(solution.coefficients, Status.CONVERGED, 1, 0.0, Direct(), penalty=penalty)
        model._store(solution, penalty, result, flat=flat)
        model.stream_ = Stream(summary.weight, summary=summary)
        return model

    def pca(self, n_components: int = 2) -> KernelPCA:
        """The `KernelPCA` with this kernel and these centres, fitted to all the rows."""
        check_is_fitted(self)
        check_count("n_components", n_components)
        model = KernelPCA(n_components, kernel=self.kernel_, centers=self.centers_, **self._settings())
        self._with_columns(model)._decompose(self.running_.without_targets(), self._engine())
        return model

    def quadrature(self, count: int) -> tuple[Points, Array]:
        """At most `count` of the rows, and positive weights that sum to 1, which stand for all the rows.

        The weighted mean of any smooth function over them is close to its mean over all the rows.
        Rows with text, dates or gaps come back encoded as numbers, as the kernel sees them.
        """
        check_is_fitted(self)
        check_count("count", count)
        running, engine = self.running_, self._engine()
        features, sample = running.features(engine), running.sample.dataset()
        # The sample gives the mean's part outside the span of the centres, and the summary that within it.
        shares = sample.row_weights()[:, None] / sample.moments.total_weight
        mean = engine.matrix(self.kernel_, sample.X, sample.X).product(shares)
        missed = running.summary.feature_mean[:, None] - features.project(sample.X, shares)
        mean += features.model(missed, np.zeros(1)).predict(sample.X, engine)
        rows, weights = herd(self.kernel_, sample.X, mean[:, 0], count)
        return sample.X[rows], weights

    def _learn_now(self, data: Dataset) -> None:
        self._run(self._add_rows, data)

    def _add_rows(self, request: Request, data: Dataset, engine: Engine) -> None:
        learn = self.running_.with_rows if self.__sklearn_is_fitted__() else RunningSummary.start
        self._store(learn(request, data, engine))

    def _store(self, running: RunningSummary) -> None:
        self.running_: RunningSummary = running
        self.kernel_, self.centers_, self.n_rows_ = running.kernel, running.centers, running.n_rows

    def _check_target_shape(self, shape: tuple[int, ...] | None) -> None:
        def described(shape: tuple[int, ...] | None) -> str:
            return "no y" if shape is None else f"y with {np.prod(shape, dtype=int)} outputs"

        if described(shape) != described(self.target_shape_):
            raise ValueError(
                f"These rows have {described(shape)}, but the others {described(self.target_shape_)}."
            )

    def _identity(self) -> dict[str, Any]:
        """What two sketches must share."""
        arrays: dict[str, Array] = {}
        names = list(getattr(self, "feature_names_in_", range(self.n_features_in_)))
        columns = names, flatten(self.encoder_, arrays), [array.tobytes() for array in arrays.values()]
        return {"columns": columns, "kernels": self.kernel_, "centres": self.centers_}

    def _with_columns(self, estimator: Any) -> Any:
        vars(estimator).update({name: vars(self)[name] for name in _COLUMNS if name in vars(self)})
        return estimator

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SETTINGS}

    def _engine(self) -> Engine:
        return select_engine("cpu", n_jobs=self.n_jobs, max_memory=self.max_memory)


def _equal(first: Any, second: Any) -> bool:
    if hasattr(first, "shape"):
        return first.shape == second.shape and not abs(first - second).sum()
    return bool(first == second)
