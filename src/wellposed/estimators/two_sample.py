"""A test of whether two samples come from one distribution."""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize, sparse, special

from wellposed.data.dataset import Dataset
from wellposed.data.joined import Joined
from wellposed.data.rows import Array, Mapped, densify
from wellposed.engines.base import Engine
from wellposed.estimators.sketch import Sketch
from wellposed.parameters import named_rng
from wellposed.problems.features import FeatureMap
from wellposed.problems.summary import Summary
from wellposed.selection.request import Request
from wellposed.selection.unsupervised import chosen_centers, scaled_kernel

_CENTERS, _PERMUTATIONS = 256, 999
# With this many rows in each sample, their mean features are near enough to Gaussian.
_ASYMPTOTIC_ROWS = 1000
_ROUNDING = 1e-9  # Of the features' covariance, as a share of k(x, x).


class MMDResult(NamedTuple):
    statistic: float  # ‖mean φ(A) − mean φ(B)‖, the maximum mean discrepancy within the span of the centres.
    pvalue: float  # The chance of one so large if the rows were dealt to A and B at random.


def mmd_test(A: Any, B: Any, kernel: Any = "auto", centers: Any = "auto", **options: Any) -> MMDResult:
    """Test whether the independent rows of A and B have one distribution, in time linear in their number.

    `kernel`, `centers` and the `options`, such as `random_state`, are those of `Sketch`. What is "auto" is
    chosen from both samples together, with 256 centres. If either has under 1,000 rows, the p-value comes
    from 999 permutations, and is at least 0.001. Otherwise it comes from their limiting distribution.
    """
    reader, results = Sketch(kernel, centers, **options), []
    A = reader._rows(A, others=B)
    try:
        B = reader._rows(B)
    except ValueError as error:
        raise ValueError(f"In B, which must be like A: {error}") from None
    n_first, n = A.shape[0], A.shape[0] + B.shape[0]

    def test(request: Request, data: Dataset, engine: Engine) -> None:
        kernel = scaled_kernel(request, data)
        features = FeatureMap(kernel, chosen_centers(request, kernel, data, engine, _CENTERS), engine)
        # Squares below this are rounding error.
        floor = 1e-24 * features.basis.pivots.max()
        if min(n_first, n - n_first) < _ASYMPTOTIC_ROWS:
            squares = _permuted(features, data, n_first, named_rng(request.seed, "permutations"))
            square, pvalue = squares[0], np.mean(squares >= (1 - 1e-9) * squares[0] - floor)
        else:
            summary = Summary.of(data, features.basis, True, _ROUNDING * features.basis.pivots.max())
            factor = n**2 / (n_first * (n - n_first))
            square = np.sum((factor * summary.cross) ** 2)
            variances = linalg.eigvalsh(summary.covariance).clip(floor) * factor / (n - 1)
            pvalue = chi_square_tail(variances, square)
        results.append(MMDResult(float(np.sqrt(square)), float(pvalue)))

    reader._run(test, Dataset(Joined(A, B), (np.arange(n) < n_first)[:, None]))
    return results[-1]


def _permuted(features: FeatureMap, data: Dataset, n_first: int, rng: np.random.Generator) -> Array:
    """The squared statistic, first as the rows are and then as they are dealt at random."""
    n, size = data.n_rows, min(n_first, data.n_rows - n_first)
    smaller = np.arange(size) + (0 if size == n_first else n_first)
    rows = np.concatenate([smaller, *(rng.choice(n, size, replace=False) for _ in range(_PERMUTATIONS))])
    members = sparse.csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)) // size)))
    members.resize(n, _PERMUTATIONS + 1)
    sums = features.matrix(data.X).adjoint(Mapped(lambda block: densify(block) - size / n, members))
    return np.sum(features.basis.whiten(sums * (n / size / (n - size))) ** 2, axis=0)


def chi_square_tail(weights: Array, value: float) -> float:
    """P(Σ weightsⱼ χ²ⱼ > value), by the saddlepoint approximation (Kuonen, 1999)."""
    weights, value = weights / weights.max(), value / weights.max()
    if value < 1e-9:
        return 1.0
    # The formula is 0 / 0 at the mean, and smooth around it.
    value = min(value, 0.999 * weights.sum()) if value < 1.001 * weights.sum() else value

    def slope(t: float) -> float:
        return float(np.sum(weights / (1 - 2 * t * weights)) - value)

    t = optimize.brentq(slope, -len(weights) / value, 0.5 - 0.25 / value)
    signed_root = np.sign(t) * np.sqrt(2 * t * value + np.log1p(-2 * t * weights).sum())
    score = t * np.sqrt(2 * np.sum((weights / (1 - 2 * t * weights)) ** 2))
    return float(special.ndtr(-signed_root - np.log(score / signed_root) / signed_root))
