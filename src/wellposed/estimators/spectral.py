"""Spectral embedding without a graph."""

from typing import Any

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array
from wellposed.engines.base import Engine
from wellposed.engines.cpu.threads import blas_threads
from wellposed.estimators.docstrings import with_shared_text
from wellposed.estimators.unsupervised import Embedding
from wellposed.parameters import named_rng
from wellposed.problems.laplacian import Galerkin, distinct_features, single_term
from wellposed.selection.request import Request
from wellposed.selection.smoothness import choose_basis, displaced
from wellposed.selection.unsupervised import chosen_centers, column_units, scale_sample, scaled_kernel

_USUAL_CENTERS, _CENTERS_PER_COMPONENT = 400, 10


@with_shared_text
class SpectralEmbedding(Embedding):
    """The functions that vary most slowly over the data: the first eigenfunctions of its Laplacian.

    Each has the least μ = E‖∇f‖² / Var f among the functions that are uncorrelated with the earlier ones.
    They are found in one pass over the rows, within the span of some centres, and apply to new rows.

    Parameters
    ----------
    n_components : int, default=2
        The number of functions, without the constant. Any beyond the rank of the data are zero.
    {scaled_kernel}
        An "auto" length is then halved for as long as that gives smoother functions on held-out rows.
        The kernel must be a single term. It only supplies the functions to choose from.
    centers : "auto", "all", int, array or selector, default="auto"
        "auto" is 400 rows, or ten for each component if that is more. In up to 32 columns they are moved a
        little, off the surface on which they may lie. An array is used as given.
    {resources}

    Attributes
    ----------
    eigenvalues_ : array of shape (n_components,)
        Each μ, in ascending order. Gradients are in the units of X, unless its columns were taken to have
        different units: then they are per standard deviation.
    kernel_, centers_, dual_coef_, intercept_
        `transform(X)` is `kernel_(X, centers_) @ dual_coef_ + intercept_`, with mean 0 and variance 1.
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

    def _fit(self, request: Request, data: Dataset, engine: Engine) -> None:
        kernel, count, units = scaled_kernel(request, data), self.n_components, _units(request, data)
        single_term(kernel)
        usual = max(_USUAL_CENTERS, _CENTERS_PER_COMPONENT * count)
        centers, rng = chosen_centers(request, kernel, data, engine, usual), named_rng(request.seed, "basis")
        if request.given_points is None:
            centers = displaced(centers, named_rng(request.seed, "displacement"))
        engine.expect(data.n_rows * centers.shape[0])
        with blas_threads(1):  # Its threads slow small factorizations down. The engine's are not affected.
            _, kernel, ridge = choose_basis(
                kernel, centers, data, units, count, engine, rng, shortens=request.searches_kernel
            )
            features = distinct_features(kernel, centers, engine)
            forms = Galerkin.of_gradients(features, data.X, units)
            values, vectors = forms.eigenpairs(forms.smoothest(count, ridge))
        missing = (0, count - len(values))
        vectors = np.pad(vectors, ((0, 0), missing))
        model = features.model(vectors, -forms.mean @ vectors)
        self._store_eigenfunctions(np.pad(values, missing, constant_values=np.inf), model, engine)


def _units(request: Request, data: Dataset) -> Array | float:
    spreads = column_units(scale_sample(request, data)) if request.searches_kernel else None
    return 1.0 if spreads is None else np.where(spreads > 0, spreads, 1.0)
