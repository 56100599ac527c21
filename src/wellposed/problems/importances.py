"""How much a fitted function moves with each of its inputs."""

from collections.abc import Sequence

import numpy as np

from wellposed.data.rows import Array, Points, densify
from wellposed.engines.base import Engine
from wellposed.problems.gradients import input_gradients
from wellposed.problems.model import Model

_SHUFFLED_ROWS = 400
_MOST_SHUFFLED = 200  # Each column costs a prediction, where one gradient serves them all.


def importances(
    model: Model, points: Points, engine: Engine, columns: Sequence[Array] | None = None
) -> Array:
    """Each feature's share of the root mean square gradient at some points, per standard deviation.

    `columns` are the features that each column of a table gave. They are shuffled together instead, and so
    is a feature of levels. For a linear effect, half the mean square change gives the same number.
    """
    dense = densify(points).astype(float)
    if columns is not None and len(columns) <= _MOST_SHUFFLED:
        effects = _by_shuffling(model, dense, columns, engine)
    else:
        step = max(1 + dense.size * len(model.intercept) // 2**23, len(dense) // 1000)
        squares = np.mean(input_gradients(model, points[::step], engine) ** 2, axis=0)
        effects = np.sqrt(squares) * (dense - dense[0]).std(axis=0)
        is_level = np.zeros(dense.shape[1], bool)
        for term in model.kernel.leaves:
            if getattr(term, "statistic", None) == "mismatch":
                is_level[term.column_index] = True  # type: ignore[attr-defined]
        if is_level.any():
            effects[:, is_level] = _by_shuffling(model, dense, list(np.argwhere(is_level)), engine)
        if columns is not None:
            effects = np.column_stack([effects[:, features].sum(axis=1) for features in columns])
    # Every output counts the same, whatever its size.
    totals = effects.sum(axis=1, keepdims=True)
    shares = np.sum(effects / np.where(totals > 0, totals, 1.0), axis=0)
    return shares / (shares.sum() or 1.0)


def _by_shuffling(model: Model, points: Array, groups: Sequence[Array], engine: Engine) -> Array:
    """Outputs × groups: the root of half the mean square change, when a group is taken from another point."""
    rng = np.random.default_rng(0)
    rows = points[rng.permutation(len(points))[:_SHUFFLED_ROWS]]
    donors = np.roll(rows, 1, axis=0)
    engine.expect(len(groups) * len(rows) * len(points))
    usual, effects = model.predict(rows, engine), []
    for features in groups:
        shuffled = rows.copy()
        shuffled[:, features] = donors[:, features]
        effects.append(np.sqrt(np.mean((model.predict(shuffled, engine) - usual) ** 2, axis=0) / 2))
    return np.column_stack(effects)
