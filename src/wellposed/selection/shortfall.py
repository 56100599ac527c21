"""Telling the user when a limit has cost the model accuracy."""

import numpy as np

from wellposed.alerts import warn
from wellposed.data.dataset import Dataset
from wellposed.engines.base import Engine
from wellposed.engines.neighborhoods import has_neighborhoods
from wellposed.problems.model import Model
from wellposed.selection.sizes import sample_rows

_MOST_ROWS, _JUDGED_ROWS, _NEIGHBORS = 2**17, 1024, 32
# The share of the error that more centres must remove, and the standard errors by which they must do so.
_NOTABLE_GAIN, _LEAST_EVIDENCE = 0.1, 3.0


def warn_of_shortfall(limit: str, model: Model, penalty: float, data: Dataset, engine: Engine) -> None:
    """Warn if rows are predicted better from their nearest rows than by the model that was fitted to them.

    A fit with every row as a centre does at least about as well as those neighbours.
    """
    if not has_neighborhoods(model.kernel, data.X):
        return
    rng = np.random.default_rng(0)
    pool = data.sample(sample_rows(data, _MOST_ROWS, engine), rng).in_memory()
    X, Y, weights = pool.X[:], pool.targets() - pool.moments.mean, pool.row_weights()
    rows = rng.choice(len(X), min(len(X), _JUDGED_ROWS), replace=False)
    around = engine.neighborhoods(model.kernel, X)
    near = around.nearest(X[rows], _NEIGHBORS + 1)
    near[np.all(X[near] == X[rows, None], axis=2)] = -1  # The row itself, and its copies.
    ridges = penalty * data.n_rows * weights.mean() / weights[near]
    local = np.einsum("ij,ijk->ik", around.regress(X[rows], near, ridges)[0], Y[near])
    units = weights[rows, None] / np.where(pool.moments.variance > 0, pool.moments.variance, 1.0)
    predictions = (model.predict(X[rows], engine) - pool.moments.mean, local)
    ours, theirs = (np.sum(units * (values - Y[rows]) ** 2, axis=1) for values in predictions)
    is_clear = np.mean(ours - theirs) > _LEAST_EVIDENCE * np.std(ours - theirs) / np.sqrt(len(rows))
    if is_clear and (gain := 1 - np.sqrt(theirs.sum() / ours.sum())) > _NOTABLE_GAIN:
        warn(
            f"The {limit} allowed {model.centers.shape[0]:,} centres for {data.n_rows:,} rows. More would "
            f"lower the error by about {gain:.0%} or more. Allow more, or pass centers='all'.",
            UserWarning,
        )
