"""Kernel principal component analysis."""

from typing import Any, Self

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.engines.base import Engine
from wellposed.estimators.backlog import DeferringEstimator
from wellposed.estimators.docstrings import with_shared_text
from wellposed.estimators.running import RunningSummary
from wellposed.estimators.unsupervised import Embedding
from wellposed.fitting.components import exact_components, projected_components
from wellposed.parameters import check_count, named_rng
from wellposed.selection.request import ALL_ROWS, Request
from wellposed.selection.unsupervised import scaled_kernel

_MOST_EXACT_ROWS = 20_000
_ROUNDING = 1e-9  # Of a component's variance, as a share of k(x, x).


@with_shared_text
class KernelPCA(DeferringEstimator, Embedding):
    """The directions in a kernel's space along which the rows vary most.

    Parameters
    ----------
    n_components : int, default=2
        The number of directions. Any beyond the rank of the data are zero.
    {scaled_kernel}
    centers : "auto", "all", int, array or selector, default="auto"
        "all" is exact, in time quadratic in the rows. Otherwise the directions are kept within the span
        of these centres, and one pass over the rows finds them. "auto" is exact up to 20,000 rows, and
        takes 1,024 centres beyond that and in `partial_fit`.
    {resources}

    Attributes
    ----------
    eigenvalues_ : array of shape (n_components,)
        Those of the centred kernel matrix, as in scikit-learn: each direction's variance times the rows.
    kernel_, centers_, dual_coef_, intercept_
        `transform(X)` is `kernel_(X, centers_) @ dual_coef_ + intercept_`.
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        kernel: Any = "auto",
        centers: Any = "auto",
        device: str = "auto",
        max_memory: float | str | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self._keep_parameters(locals())

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learn from one more batch of rows, in memory that does not grow with their number."""
        with self._all_or_nothing():
            check_count("n_components", self.n_components)
            learn = self._learn_later if hasattr(self._settled, "running_") else self._learn_now
            learn(Dataset.unlabeled(self._rows(X, streaming=True)))
        return self

    def _learn_now(self, data: Dataset) -> None:
        self._run(self._add_rows, data)

    def _fit(self, request: Request, data: Dataset, engine: Engine) -> None:
        every_row = isinstance(request.centers, int) and request.centers == ALL_ROWS
        if not (every_row or (request.centers is None and data.n_rows <= _MOST_EXACT_ROWS)):
            return self._add_rows(request, data, engine)
        kernel, X, rng = scaled_kernel(request, data), data.X[:], named_rng(request.seed, "lanczos")
        X = X.astype(np.result_type(X.dtype, np.float32))
        eigenvalues, model = exact_components(kernel, X, self.n_components, engine, rng)
        # Each component's values at the rows are a positive multiple of its coefficients.
        return self._store_eigenfunctions(eigenvalues, model, engine, model.coefficients)

    def _add_rows(self, request: Request, data: Dataset, engine: Engine) -> None:
        running = getattr(self, "running_", None)
        if running is None and self.__sklearn_is_fitted__():  # An exact fit has all its rows as centres.
            running = RunningSummary.start(request, Dataset.unlabeled(self.centers_), engine)
        learn = RunningSummary.start if running is None else running.with_rows
        self._decompose(learn(request, data, engine, _ROUNDING), engine)

    def _decompose(self, running: RunningSummary, engine: Engine) -> None:
        components = projected_components(running.summary, running.features(engine), self.n_components)
        self._store_eigenfunctions(*components, engine)
        self.running_ = running
