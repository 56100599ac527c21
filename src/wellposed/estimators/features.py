"""Explicit features whose dot products approximate a kernel."""

from functools import partial
from typing import Any

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Rows, slices
from wellposed.engines.base import Engine, Precision
from wellposed.engines.cpu import lapack
from wellposed.engines.cpu.threads import Threads, thread_count
from wellposed.estimators.docstrings import with_shared_text
from wellposed.estimators.unsupervised import Embedding
from wellposed.parameters import check_choice, named_rng
from wellposed.problems.features import FeatureMap
from wellposed.problems.fourier import FourierMap
from wellposed.problems.model import Model
from wellposed.selection.request import Request
from wellposed.selection.unsupervised import check_room, chosen_centers, scaled_kernel

_SAMPLE_ROWS, _PROBE_ROWS, _BLOCK_ROWS = 20_000, 64, 1024
# Float32 arithmetic may move a row's features by this share of their norm.
_FLOAT32_ERROR = 1e-3


@with_shared_text
class KernelFeatures(Embedding):
    """Features φ with φ(x) · φ(z) ≈ k(x, z), for any linear model to use.

    `transform` gives float32 for float32 rows, and otherwise float64.

    Parameters
    ----------
    {scaled_kernel}
    n_components : int, default=1000
        The number of features. "nystrom" gives fewer if fewer already span all its centres.
    method : "nystrom", "random" or "quadrature", default="nystrom"
        "nystrom" is T⁻ᵀ k(Z, x) for centres Z with Tᵀ T = k(Z, Z). It suits any kernel, and adapts to
        the data. The others are cosines and sines of ω · x, for kernels of x − z. "random" draws ω in
        orthogonal blocks. "quadrature" puts ω on a grid, for at most four columns.
    centers : "auto", array or selector, default="auto"
        For "nystrom": rows drawn uniformly, the points given, or those of a selector from
        `wellposed.centers`.
    {resources}

    Attributes
    ----------
    kernel_ : Kernel
        The kernel, with its lengths.
    centers_, dual_coef_
        For "nystrom", the features are `kernel_(X, centers_) @ dual_coef_`.
    fourier_ : FourierMap
        For the other methods, the frequencies and their amplitudes.
    """

    method: str

    def __init__(
        self,
        kernel: Any = "auto",
        n_components: int = 1000,
        *,
        method: str = "nystrom",
        centers: Any = "auto",
        device: str = "auto",
        max_memory: float | str | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self._keep_parameters(locals())

    def _fit(self, request: Request, data: Dataset, engine: Engine) -> None:
        check_choice("method", self.method, ("nystrom", "random", "quadrature"))
        kernel, count = scaled_kernel(request, data), self.n_components
        rng = named_rng(request.seed, "features")
        if self.method == "nystrom":
            features = FeatureMap(kernel, chosen_centers(request, kernel, data, engine, count), engine)
            inverse = features.basis.coefficients(np.eye(features.size))
            self._store(Model(kernel, features.basis.centers, inverse, np.zeros(features.size)))
            return
        if self.method == "random":
            check_room(f"{count:,} random features", 16 * count * data.n_features, engine)
            self.fourier_ = FourierMap.random(kernel, data.sample(256, rng).X[:], count, rng)
        else:
            size = min(_SAMPLE_ROWS, 2**22 // data.n_features + 1)
            self.fourier_ = FourierMap.quadrature(kernel, data.sample(size, rng).X[:], count)
        self.kernel_, self.centers_ = kernel, self.fourier_.origin

    def _transform(self, rows: Rows, engine: Engine) -> Array:
        n_rows, dtype = rows.shape[0], np.float32 if rows[:1].dtype == np.float32 else np.float64
        size = n_rows * self._n_features_out * np.dtype(dtype).itemsize
        check_room(f"The features of {n_rows:,} rows", size, engine)
        if hasattr(self, "fourier_"):
            return self.fourier_.transform(rows, dtype, Threads(thread_count(self.n_jobs)))
        with engine.limits():
            engine.expect(n_rows * self._n_features_out)
            fast = dtype is np.float32 and n_rows > 16 * _PROBE_ROWS and self._suits_float32(rows, engine)
            features = np.empty((n_rows, self._n_features_out), dtype)
            return self._whiten(rows, np.float32 if fast else np.float64, engine, features)

    def _whiten(self, rows: Rows, precision: Precision, engine: Engine, features: Array) -> Array:
        """Fill `features` with K T⁻¹. T⁻¹ is a triangle, which halves the work of the product."""
        lower, threads = np.asfortranarray(self.dual_coef_.T, precision), Threads(thread_count(self.n_jobs))
        for part in slices(len(features), _BLOCK_ROWS * threads.count):
            K = engine.matrix(self.kernel_, rows[part], self.centers_, precision).dense()
            K = np.ascontiguousarray(K, precision)
            threads.run(partial(_fill, features[part], lower, K), threads.split(len(K), _BLOCK_ROWS))
        return features

    def _suits_float32(self, rows: Rows, engine: Engine) -> bool:
        probe = rows[np.arange(_PROBE_ROWS) * rows.shape[0] // _PROBE_ROWS]
        rough, exact = (
            self._whiten(probe, precision, engine, np.empty((_PROBE_ROWS, self._n_features_out)))
            for precision in (np.float32, np.float64)
        )
        return bool(np.linalg.norm(rough - exact) <= _FLOAT32_ERROR * np.linalg.norm(exact - exact.mean(0)))

    @property
    def _n_features_out(self) -> int:
        return len(self.fourier_.amplitudes if hasattr(self, "fourier_") else self.dual_coef_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _fill(features: Array, lower: Array, K: Array, rows: slice) -> None:
    lapack.trmm(lower, K[rows].T)
    features[rows] = K[rows]
