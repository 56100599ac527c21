"""A Gaussian process's posterior from each point's surroundings, in time and memory linear in the rows.

A point is regressed on rings of rows: all the nearest, then every 4th, every 16th and so on, each with the
weight of the rows that it stands for. Far rings average out noise, and reach across a hole in the data.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from wellposed.data.rows import Array, slices
from wellposed.engines.base import Engine
from wellposed.engines.neighborhoods import Neighborhoods, SparseFactor, tree_width
from wellposed.kernels import Kernel

_THINNING = 4
# The rows in the first ring, and the number of rings. A point goes on until its variance settles.
# These three are set on `python -m benchmarks.maps deviations`.
_STAGES, _STAGES_WITHOUT_TREE = ((24, 2), (32, 3), (36, 5), (36, 9)), ((56, 2),)
_SETTLED = 0.94  # The variance over that without the last ring.
# Rows are thinned while f's variance is below this share of the noise of one that stands for several.
_MOST_LEVERAGE = 0.1
# In a gap, the near rings all lie on one side. A point with this many times the typical variance gets more.
_GAP_RATIO, _GAP_RINGS = 20, 5
_CHUNK_ROWS = 2**13
# In a joint draw: the earlier points that each depends on, and their noise as a share of their variance.
_EARLIER, _NUGGET = 24, 1e-6


class Local(NamedTuple):
    variances: Array
    before_last: Array  # Those without the last ring.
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
        self._has_tree = tree_width(kernel, centers) is not None
        self._stages = _STAGES if self._has_tree else _STAGES_WITHOUT_TREE
        self._levels = {0: (self._around, np.arange(len(centers)), self._shares)}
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
        gap_variance = _GAP_RATIO * (self._typical_variance(penalty) + floor)
        for count, n_rings in self._stages:
            is_unsettled = result.variances + floor <= _SETTLED * (result.before_last + floor)
            in_gap = (result.variances > gap_variance) & (n_rings <= _GAP_RINGS)
            pending = np.flatnonzero(is_unsettled | in_gap)
            for level, rows in self._by_first_level(pending, result.variances[pending], penalty):
                near, shares = self._rings(X[rows], count, range(level, level + n_rings))
                if groups is not None:
                    near[groups[1][near] == groups[0][rows, None]] = -1
                neighbors = np.hstack([others[rows], np.where(near < 0, -1, near + len(nuggets))])
                noise = np.hstack([nuggets[others[rows]], penalty / shares])
                weights, result.variances[rows], gains = around.regress(X[rows], neighbors, noise)
                last_ring = gains[:, count // _THINNING - count :]
                result.before_last[rows] = result.variances[rows] + last_ring.sum(axis=1)
                result.earlier_weights[rows] = weights[:, :first]
                for output, column in enumerate(columns):
                    result.means[rows, output] = np.sum(weights[:, first:] * column[near], axis=1)
        return result

    def _typical_variance(self, penalty: float) -> float:
        """That at a centre, given its nearest others."""
        X = self._centers[self._along[:: 1 + len(self._along) // 64]]
        near = self._around.nearest(X, self._stages[0][0])[:, 1:]
        return float(np.median(self._around.regress(X, near, penalty / self._shares[near]).variances))

    def _by_first_level(self, rows: Array, variances: Array, penalty: float) -> Iterator[tuple[int, Array]]:
        """Chunks of the rows, each with its first ring's level. Where noise prevails, thinned rows serve."""
        most_share = _MOST_LEVERAGE * penalty / variances
        most_rows = (most_share * len(self._centers)).clip(1, 1 + len(self._centers) / 256)
        levels = (np.log(most_rows) / np.log(_THINNING)).astype(int) * self._has_tree
        for level in np.unique(levels).tolist():
            alike = rows[levels == level]
            yield from ((level, alike[chunk]) for chunk in slices(len(alike), _CHUNK_ROWS))

    def _rings(self, X: Array, count: int, levels: range) -> tuple[Array, Array]:
        """Each row's neighbours, or −1, and the shares of the weight that they stand for."""
        near: list[Array] = []
        shares = []
        for level in levels:
            around, numbers, level_shares = self._level(level)
            # The nearest quarter of a ring lies among the rows of the one before.
            found = around.nearest(X, count)[:, bool(near) * count // _THINNING :]
            near.append(np.where(found < 0, -1, numbers[found]))
            shares.append(level_shares[found])
            if len(numbers) <= count:
                break
        return np.hstack(near), np.hstack(shares)

    def _level(self, level: int) -> tuple[Neighborhoods, Array, Array]:
        """One centre from each run of 4ˡ near ones: their neighbourhoods, numbers and runs' shares."""
        if level not in self._levels:
            starts = np.arange(0, len(self._along), _THINNING**level)
            numbers = self._along[(starts + np.append(starts[1:], len(self._along))) // 2]
            around = self._engine.neighborhoods(self._kernel, self._centers[numbers])
            self._levels[level] = around, numbers, np.add.reduceat(self._shares[self._along], starts)
        return self._levels[level]
