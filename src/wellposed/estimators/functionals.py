"""Checking functionals and gradients against an estimator, and turning gradients into rows."""

from typing import Any

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.functionals import Functionals
from wellposed.data.rows import Points, densify
from wellposed.parameters import on_host

_NEEDS_NUMBERS = "need plain numbers for features, but {} has categories, dates or gaps."


def check_functionals(estimator: Any, X: Functionals, *, reset: bool) -> Functionals | Points:
    """X as rows. If they are one block of plain values, they are just their points."""
    if not getattr(estimator, "takes_functionals", False):
        raise TypeError(f"KernelRegressor takes functionals, but {type(estimator).__name__} does not.")
    if not len(X):
        raise ValueError("There are no functionals: at least one row is needed.")
    if reset:
        vars(estimator).pop("feature_names_in_", None)
        estimator.n_features_in_, estimator.encoder_, estimator.medians_ = X.shape[1], None, None
    elif estimator.encoder_ is not None:
        raise ValueError(
            f"Functionals {_NEEDS_NUMBERS.format('the table that was fitted')} Use predict_gradient."
        )
    elif X.shape[1] != estimator.n_features_in_:
        raise ValueError(
            f"The functionals have {X.shape[1]} features, but the model has {estimator.n_features_in_}."
        )
    elif X.names and X.names != (names := tuple(getattr(estimator, "feature_names_in_", X.names))):
        raise ValueError(f"The functionals have the columns {X.names}, but the model has {names}.")
    if X.are_values.all() and not (reset and np.ptp(X.blocks)):
        return X.points[X.sites]
    if not reset and not np.all(estimator.loss_.link_slope(np.arange(2.0)) == 1):
        raise ValueError(
            f"Under {estimator.loss_!r} the predictions are not linear in f. Use predict_gradient."
        )
    return X.merged()


def with_gradients(estimator: Any, data: Dataset, gradients: Any, *, flat: bool) -> Dataset:
    """Point by point, a row for the value and for each observed derivative, all with the point's weight."""
    if isinstance(data.X, Functionals):
        raise ValueError(
            "gradients belong to plain points. With functionals, stack the derivatives among them."
        )
    if estimator.encoder_ is not None:
        raise ValueError(f"gradients {_NEEDS_NUMBERS.format('X')}")
    names, given = getattr(estimator, "feature_names_in_", None), list(getattr(gradients, "columns", ()))
    if names is not None and set(given) == set(names):
        gradients = gradients[list(names)]
    G = densify(on_host(gradients))
    G = np.ma.filled(G.astype(float), np.nan) if np.ma.isMaskedArray(G) else np.asarray(G, dtype=float)
    n, t, d = data.n_rows, data.n_outputs, data.n_features
    if G.shape != (expected := (n, d) if flat else (n, t, d)) and G.shape != (
        n,
        *(k for k in (t, d) if k > 1),
    ):
        raise ValueError(
            f"gradients has shape {G.shape}, but must have {expected}: that of y, and then the features."
        )
    if np.isinf(G).any():
        raise ValueError(f"gradients contains infinity at row {np.argwhere(np.isinf(G))[0, 0]}.")
    Y = np.concatenate([data.targets()[:, None], G.reshape(n, t, d).swapaxes(1, 2)], axis=1).reshape(-1, t)
    gaps = np.isnan(Y)
    if (partly := gaps.any(axis=1) != gaps.all(axis=1)).any():
        raise ValueError(
            f"At row {partly.argmax() // (d + 1)}, gradients has NaN for some outputs but not for all. "
            "Fit those outputs apart."
        )
    if len(observed := np.flatnonzero(~gaps[:, 0])) == n:
        return data
    rows = Functionals.jets(np.array(densify(data.X[:]), dtype=float), values=True)[observed].merged()
    return Dataset(
        rows, Y[observed], None if data.weights is None else data.row_weights()[observed // (d + 1)]
    )
