"""How much a model on the rows' graph adds to one that knows only the labelled rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array
from wellposed.engines.base import Engine
from wellposed.fitting import Plan, fit
from wellposed.kernels import Linear
from wellposed.losses import Loss
from wellposed.problems.model import Model

_FOLDS, _ENOUGH_HELD_OUT = 5, 400
# As shares of a row's prior variance. The first is for labels so few that none can be held out.
_RIDGES = (0.3, 3.0, 0.03, 0.003)
_SHARES = np.linspace(0, 1, 11)
_LEAST_GAIN = 0.01  # Of the held-out loss.
# The standard errors by which the graph must win: where the rows have a shape, and where they have none.
_MARGINS = {True: 1.0, False: 3.0}


class Blend(NamedTuple):
    """The function (1 − share) f + share · g, where f knows only the labelled rows and g is `graph`."""

    share: float
    graph: Model  # Linear in the graph's features.
    rows: Array  # The labelled rows that were held out,
    values: Array  # and the function's values there.


def deal_folds(
    n_rows: int, classes: Array | None, groups: Array | None, rng: np.random.Generator
) -> list[Array]:
    """The row numbers of each fold. No fold takes a class's last row, or splits a group."""
    if groups is not None:
        codes = np.unique(groups, return_inverse=True)[1]
        places = rng.permutation(codes.max() + 1)[codes]
    else:
        order = rng.permutation(n_rows)
        places = np.argsort(order if classes is None else order[np.argsort(classes[order], kind="stable")])
    labels = np.zeros(n_rows, int) if classes is None else classes
    count = max(_FOLDS, n_rows // (2 * _ENOUGH_HELD_OUT))
    folds: list[Array] = []
    for number in range(count):
        held = places % count == number
        rows = np.flatnonzero(held & np.isin(labels, labels[~held]))
        if len(rows) and sum(map(len, folds)) < _ENOUGH_HELD_OUT:
            folds.append(rows)
    return folds


def choose_blend(
    labeled: Dataset,
    folds: list[Array],
    supervised: Callable[[Array], Array],
    loss: Loss,
    engine: Engine,
    *,
    has_shape: bool,
    classifies: bool,
    fit_intercept: bool,
) -> Blend:
    """`labeled` has the graph's features as X. `supervised` gives f at rows that it is fitted without."""
    unit, axes = loss.penalty_unit(labeled) / labeled.n_rows, np.eye(labeled.n_features)

    def graph_model(ridge: float, data: Dataset) -> Model:
        penalty = ridge * unit if np.ptp(unit) else float(ridge * unit[0])
        centers = None if data.n_rows < len(axes) and loss.quadratic else axes
        model = fit(Plan(Linear(), penalty, centers, loss, fit_intercept=fit_intercept), data, engine)[0]
        if classifies and fit_intercept and ridge >= _RIDGES[0]:
            # With few labels, a fitted intercept outweighs the rest and gives most rows one class.
            model.intercept = loss.constant(data)
        return model

    rows = np.concatenate([np.empty(0, int), *folds])
    if 2 * len(rows) < min(labeled.n_rows, _ENOUGH_HELD_OUT) or labeled.n_rows < _FOLDS:
        return Blend(1.0, graph_model(_RIDGES[0], labeled), rows[:0], np.empty((0, labeled.n_outputs)))
    targets, weights = labeled.targets()[rows], labeled.row_weights()[rows]
    variances = np.where(labeled.moments.variance > 0, labeled.moments.variance, 1.0)

    def losses(values: Array) -> Array:
        if not loss.quadratic:
            return loss.errors(values, targets).mean(axis=1)
        # A score beyond ±1 is no mistake in a classifier.
        return np.mean(((values.clip(-1, 1) if classifies else values) - targets) ** 2 / variances, axis=1)

    def held_out(ridge: float) -> Array:
        models = (graph_model(ridge, labeled.without(fold)) for fold in folds)
        return np.vstack([m.predict(labeled.X[fold], engine) for m, fold in zip(models, folds, strict=True)])

    f, by_ridge = np.vstack([supervised(fold) for fold in folds]), {r: held_out(r) for r in _RIDGES}
    ridge = min(_RIDGES, key=lambda ridge: weights @ losses(by_ridge[ridge]))
    g = by_ridge[ridge]
    share = min(_SHARES, key=lambda share: weights @ losses(f + share * (g - f)))
    values, alone, weights = f + share * (g - f), losses(f), weights / weights.sum()
    gains = alone - losses(values)
    gain = weights @ gains
    if gain <= max(
        _LEAST_GAIN * weights @ alone, _MARGINS[has_shape] * np.linalg.norm(weights * (gains - gain))
    ):
        share, values = 0.0, f
    return Blend(float(share), graph_model(ridge, labeled), rows, values)
