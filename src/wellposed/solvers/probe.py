"""How many iterations each preconditioner of the exact problem needs, as judged from a few rows.

`python -m benchmarks.maps preconditioners` prints its estimates beside the true counts.
"""

import math
from functools import cached_property

import numpy as np

from wellposed.data.rows import Array
from wellposed.engines.neighborhoods import Neighborhoods, tree_width
from wellposed.problems.learning import LearningProblem
from wellposed.solvers.sparse_inverse import NOISE_SHARES, low_rank_features, separates_noise

_ROWS = 64
_LANDMARKS = 1024
# A regression on this many neighbours stands in for one on all the rows.
_MANY_NEIGHBORS = 112
# The iterations are a · (1 + b · shortfall)ᵖ. Without the noise, much of the shortfall lies below it.
_POWER_LAW, _POWER_LAW_WITHOUT_NOISE = (0.75, 125, 0.72), (0.5, 125, 0.42)
_ROWS_POWER, _RANK_POWER = 0.45, 0.13


class Probe:
    """Its estimates are iterations for each factor of e by which the error falls."""

    def __init__(self, problem: LearningProblem) -> None:
        self._kernel, self._engine, self._X = problem.kernel, problem.engine, problem.centers
        n = len(self._X)
        self._ridge = n * problem.typical_penalty
        self._has_tree = tree_width(self._kernel, self._X) is not None
        self._separates = separates_noise(self._kernel, self._X, self._ridge)
        drawn = problem.rng("cost probe").choice(n, min(n, _ROWS + _LANDMARKS), replace=False)
        self._rows, self._landmarks = self._X[drawn[:_ROWS]], self._X[drawn[-_LANDMARKS:]]
        self._known: dict[tuple[int, int], Array] = {}
        self._latest = 0, np.empty(0)

    def with_landmarks(self, count: int) -> float:
        """The square root of the condition number, 1 + σ / λ, for the largest eigenvalue σ that is left.

        σ is what one more landmark would take from the variance that they miss, which falls as a power.
        """
        known = min(max(count, 4), len(self._missed) - 1)
        power = math.log(self._missed[known // 3] / self._missed[known]) / math.log(3)
        missed = self._missed[known] * (known / count) ** power
        return math.sqrt(1 + len(self._X) * max(power, 0.2) * missed / count / self._ridge)

    def with_neighbors(self, rank: int, count: int) -> float:
        """The shortfall is the log of the variance that `count` neighbours leave, over what many would."""
        count = min(count, 2 * _MANY_NEIGHBORS // 3)
        shortfall = float(
            np.log(self._variances(rank, count) / self._variances(rank, _MANY_NEIGHBORS)).mean()
        )
        a, b, power = _POWER_LAW_WITHOUT_NOISE if self._separates and not rank else _POWER_LAW
        if not self._has_tree:  # Broad modes, which no row's neighbours show, grow with the rows.
            a *= (len(self._X) / 5000) ** _ROWS_POWER / (1 + rank / 32) ** _RANK_POWER
        return a * (1 + b * max(shortfall, 0.0) / (1 - count / _MANY_NEIGHBORS)) ** power

    @cached_property
    def _missed(self) -> Array:
        """The mean variance that the first 0, 1, 2, ... landmarks leave."""
        F = low_rank_features(self._kernel, self._landmarks, self._rows, self._engine)
        whole = self._kernel.diagonal(self._rows).mean()
        explained = np.zeros(_LANDMARKS + 1)
        explained[1 : F.shape[1] + 1] = np.mean(F**2, axis=0)
        return np.maximum(whole - explained.cumsum(), 1e-14 * whole)

    @cached_property
    def _neighbors(self) -> tuple[Array, Array]:
        """The points that are near a probed row, and each row's among them. The row itself is left out."""
        near = self._engine.neighborhoods(self._kernel, self._X).nearest(self._rows, _MANY_NEIGHBORS + 1)
        numbers, places = np.unique(near[:, 1:], return_inverse=True)
        return self._X[numbers], np.where(near[:, 1:] < 0, -1, places)

    def _variances(self, rank: int, count: int) -> Array:
        if (rank, count) not in self._known:
            near = self._neighbors[1][:, :count]
            ridge = self._ridge * (NOISE_SHARES[0] if self._separates and not rank else 1.0)
            features = self._features(rank) if rank else None
            variances = self._around.regress(self._rows, near, np.full(near.shape, ridge), features)[1]
            self._known[rank, count] = variances + ridge
        return self._known[rank, count]

    @cached_property
    def _around(self) -> Neighborhoods:
        return self._engine.neighborhoods(self._kernel, self._neighbors[0])

    def _features(self, rank: int) -> tuple[Array, Array]:
        """Those of the probed rows and of their neighbours. The latest are kept."""
        if self._latest[0] != rank:
            both = np.vstack([self._rows, self._neighbors[0]])
            self._latest = rank, low_rank_features(self._kernel, self._landmarks[-rank:], both, self._engine)
        return self._latest[1][: len(self._rows)], self._latest[1][len(self._rows) :]
