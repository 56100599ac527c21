"""Deciding the kernel, the penalty and the centres."""

import dataclasses

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import densify
from wellposed.engines.base import Engine
from wellposed.kernels import Gaussian, builtin
from wellposed.parameters import is_auto, is_count
from wellposed.selection.centers import uniform_centers
from wellposed.selection.costs import check_centers_fit
from wellposed.selection.settings import Settings


def tune(settings: Settings, data: Dataset, engine: Engine) -> Settings:
    """Settings with a Kernel, a penalty, and centres that are points or "all"."""
    rng = np.random.default_rng(settings.seed)
    kernel, centers = settings.kernel, 4096 if is_auto(settings.centers) else settings.centers
    if is_count(centers) and centers >= data.n_rows:
        centers = "all"
    check_centers_fit(centers, settings.solver, data, engine)
    if is_count(centers):
        centers = uniform_centers(data, centers, rng)
    if isinstance(kernel, str):
        sample = data.sample(2000, rng).in_memory()
        X, weights = densify(sample.X).astype(float), sample.row_weights()
        spread = np.sqrt(np.average((X - np.average(X, 0, weights)) ** 2, 0, weights))
        lengths = np.where(spread > 0, spread, 1.0) * np.sqrt(data.n_features)
        kernel = builtin.BY_NAME.get(kernel, Gaussian)(length_scale=lengths)
    penalty = 0.1 / data.moments.total_weight if is_auto(settings.penalty) else settings.penalty
    return dataclasses.replace(settings, kernel=kernel, penalty=penalty, centers=centers)
