"""A Gaussian process's posterior from each point's surroundings, in time and memory linear in the rows.

A point is regressed on rings of rows: all the nearest, then every 4th, every 16th and so on, each with the
weight of the rows that it stands for. Far rings average out noise, and reach across a hole in the data.
"""

from typing import NamedTuple

import numpy as np

from wellposed.data.rows import Array, slices
from wellposed.engines.base import Engine
from wellposed.engines.neighborhoods import Neighborhoods, SparseFactor, tree_width
from wellposed.kernels import Kernel

_THINNING = 4
# The rows in the first ring, and the number of rings. A point goes on until its variance settles.
# These and `_SETTLED` are set on `python -m benchmarks.maps deviations`.
_STAGES, _STAGES_WITHOUT_TREE = ((16, 1), (24, 2), (32, 4), (36, 6), (36, 9)), ((32, 1), (64, 2))
_SETTLED = 0.9  # The variance over that of the stage before.
_CHUNK_ROWS = 2**14
# In a joint draw: the earlier points that each depends on, and their noise as a share of their variance.
_EARLIER, _NUGGET = 24, 1e-6


class Local(NamedTuple):
    variances: Array
    before_last: Array  # Those of the stage before.
    means: Array  # Of the targets, if any were given.
    earlier_weights: Array

    def has_settled(self, floor: float) -> bool:
        """Whether more rows would hardly lower a typical variance, once `floor` is added to it."""
        return bool(np.mean(self.variances + floor >= _SETTLED * (self.before_last + floor)) > 0.5)


class LocalProcess:
    """f is observed at the `centers`, each with noise of variance penalty / share. None is equal shares."""

    def __init__(self, kernel: Kernel, centers: Array, shares: Array | None, engine: Engine) -> None:
        self._kernel, self._centers, self._engine = kernel, centers, engine
        self._around = engine.neighborhoods(kernel, centers)
        self._shares = np.full(len(centers), 1 / len(centers)) if shares is None else shares
        self._stages = _STAGES if tree_width(kernel, centers) else _STAGES_WITHOUT_TREE
        self._levels = [(self._around, np.arange(len(centers)), self._shares)]
        self._along = self._around.near_together(np.random.default_rng(0))

    def variances(self, X: Array, penalty: float, floor: float = 0.0) -> Local:
        """Those of f at the rows. They need settle only when added to `floor`."""
        return self._condition(X, penalty, floor, self._around)

    def leave_one_out(self, rows: Array, groups: Array, penalty: float, targets: Array) -> Local:
        """The same at these centres, each without the observations in its own group."""
        X, floor = self._centers[rows], penalty * len(self._centers)
        return self._condition(
            X, penalty, floor, self._around, groups=(groups[rows], groups), targets=targets
        )

    def correlation(self, X: Array, penalty: float) -> tuple[Array, SparseFactor, Array]:
        """An order of the rows, a factor of f's covariance in that order, and f's standard deviations.

        Each row is regressed on its rings and on its nearest earlier rows (sequential simulation).
        """
        order = self._engine.neighborhoods(self._kernel, X).farthest_first(np.random.default_rng(0))
        X, among = X[order], self._engine.neighborhoods(self._kernel, X[order])
        marginal, earlier = (
            self.variances(X, penalty).variances,
            among.nearest(X, _EARLIER, np.arange(len(X))),
        )
        both = self._engine.neighborhoods(self._kernel, np.vstack([X, self._centers]))
        local = self._condition(X, penalty, 0.0, both, earlier=(earlier, _NUGGET * marginal))
        return order, among.factor(earlier, local.earlier_weights, local.variances), np.sqrt(marginal)

    def _condition(
        self,
        X: Array,
        penalty: float,
        floor: float,
        around: Neighborhoods,
        *,
        groups: tuple[Array, Array] | None = None,
        targets: Array | None = None,
        earlier: tuple[Array, Array] | None = None,
    ) -> Local:
        """With `earlier` neighbours and each row's noise as one, `around` holds X and then the centres."""
        others, nuggets = earlier or (np.empty((len(X), 0), np.int32), np.empty(0))
        columns, first = [] if targets is None else list(targets.T), others.shape[1]
        unknown = np.full(len(X), np.inf)
        result = Local(unknown, unknown.copy(), np.empty((len(X), len(columns))), np.empty(others.shape))
        for chunk in slices(len(X), _CHUNK_ROWS):
            rows = np.arange(chunk.start, chunk.stop)
            for stage in self._stages:
                near, shares = self._rings(X[rows], *stage)
                if groups is not None:
                    near[groups[1][near] == groups[0][rows, None]] = -1
                neighbors = np.hstack([others[rows], np.where(near < 0, -1, near + len(nuggets))])
                noise = np.hstack([nuggets[others[rows]], penalty / shares])
                weights, variances = around.regress(X[rows], neighbors, noise)
                result.before_last[rows], result.variances[rows] = result.variances[rows], variances
                result.earlier_weights[rows] = weights[:, :first]
                for output, column in enumerate(columns):
                    result.means[rows, output] = np.sum(weights[:, first:] * column[near], axis=1)
                rows = rows[variances + floor < _SETTLED * (result.before_last[rows] + floor)]
                if not len(rows):
                    break
        return result

    def _rings(self, X: Array, count: int, n_rings: int) -> tuple[Array, Array]:
        """Each row's neighbours, or −1, and the shares of the weight that they stand for."""
        near, shares = [], []
        for level in range(n_rings):
            around, numbers, level_shares = self._level(level)
            # The nearest quarter of a ring lies among the rows of the one before.
            found = around.nearest(X, count)[:, count // _THINNING if level else 0 :]
            near.append(np.where(found < 0, -1, numbers[found]))
            shares.append(level_shares[found])
            if len(numbers) <= count:
                break
        return np.hstack(near), np.hstack(shares)

    def _level(self, level: int) -> tuple[Neighborhoods, Array, Array]:
        """One centre from each run of 4ˡ near ones: their neighbourhoods, numbers and runs' shares."""
        if level == len(self._levels):
            starts = np.arange(0, len(self._along), _THINNING**level)
            numbers = self._along[(starts + np.append(starts[1:], len(self._along))) // 2]
            around = self._engine.neighborhoods(self._kernel, self._centers[numbers])
            self._levels.append((around, numbers, np.add.reduceat(self._shares[self._along], starts)))
        return self._levels[level]
