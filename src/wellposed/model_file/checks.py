"""A model's parts must agree with each other before compiled code sees them."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.utils.validation import check_is_fitted

from wellposed.data.functionals import Functionals
from wellposed.kernels import Kernel, Precomputed
from wellposed.model_file.schemas import name_of
from wellposed.uncertainty.calibration import Calibration
from wellposed.uncertainty.posterior import Posterior


def check_model(model: Any) -> None:
    _check_estimator(model.estimator if name_of(type(model)) == "table.model" else model)


def _check_estimator(model: Any) -> None:
    if not (isinstance(model, BaseEstimator) and name_of(type(model))):
        raise TypeError(f"a model file holds one of wellposed's estimators, not {type(model).__name__}")
    check_is_fitted(model)
    if name_of(type(model)) == "structured":
        return _check_estimator(model.regressor_)
    _check_function(model)
    if hasattr(model, "running_"):
        _check_running(model.running_, model.centers_)
    if is_classifier(model) or is_regressor(model):
        _check_outputs(model)
    names = getattr(model, "feature_names_in_", range(model.n_features_in_))
    _require(len(names) == model.n_features_in_, "feature_names_in_ does not have one name for each feature")


def _check_running(running: Any, centers: Any) -> None:
    summary, sample, size = running.summary, running.sample, len(running.summary.kept)
    shapes = running.centers.shape, sample.X.shape[1:], summary.covariance.shape, len(summary.cross)
    _require(
        shapes == (centers.shape, centers.shape[1:], (size, size), size), "running_ does not match centers_"
    )


def _check_outputs(model: Any) -> None:
    n_centers, n_outputs = len(model.dual_coef_), int(np.prod(model.dual_coef_.shape[1:]))
    _require(np.size(model.intercept_) in (1, n_outputs), "intercept_ does not match dual_coef_")
    if is_classifier(model):
        _check_classes(len(model.classes_), model.calibration_, n_outputs)
    else:
        _check_posterior(model.posterior_, n_centers, n_outputs)


def _check_function(model: Any) -> None:
    n_features = model.n_features_in_ if model.encoder_ is None else model.encoder_.width
    # A sketch and Fourier features have no coefficients.
    has_coefficients = name_of(type(model)) != "sketch" and not hasattr(model, "fourier_")
    centers = model.centers_
    _require(isinstance(model.kernel_, Kernel), "kernel_ is not a kernel")
    model.kernel_.check_features(n_features)
    for name in ("centers_", "dual_coef_", "intercept_") if has_coefficients else ("centers_",):
        if isinstance(value := getattr(model, name), Functionals):
            value.check()
            continue
        values = np.asarray(value.data if sparse.issparse(value) else value)
        is_finite = values.dtype.kind in "iuf" and np.isfinite(values).all()
        _require(is_finite, f"{name} is not all finite numbers")
    if isinstance(model.kernel_, Precomputed):
        _require(np.all((centers >= 0) & (centers < n_features)), "centers_ is out of range")
    else:
        _require(centers.shape[1:] == (n_features,), f"centers_ does not have {n_features} features")
    if has_coefficients:
        matches = model.dual_coef_.ndim in (1, 2) and len(model.dual_coef_) == centers.shape[0]
        _require(matches, "dual_coef_ does not have one row for each centre")


def _check_classes(n_classes: int, calibration: Calibration, n_outputs: int) -> None:
    _require(n_outputs == n_classes or (n_classes, n_outputs) == (2, 1), "classes_ does not match dual_coef_")
    n_pieces = len(calibration.knots) + 1
    _require(calibration.slopes.shape == (n_pieces,), "calibration_ does not have one slope for each piece")


def _check_posterior(posterior: Posterior, n_centers: int, n_outputs: int) -> None:
    far = [] if posterior.far_variance is None else [posterior.far_variance]
    for values in (posterior.penalty, posterior.signal, posterior.noise, *far):
        _require(values.shape == (n_outputs,), "posterior_ does not match the outputs")
    for by_center in (posterior.shares, posterior.directions):
        _require(by_center is None or len(by_center) == n_centers, "posterior_ does not match the centres")


def _require(condition: Any, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)
