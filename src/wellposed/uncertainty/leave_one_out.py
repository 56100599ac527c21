"""An exact fit's errors at rows that are left out in turn, without fitting again.

With A = K + N, row i's error is cᵢ / A⁻¹ᵢᵢ for its coefficient cᵢ. That diagonal entry is one over the
row's variance given the others, which its surroundings give.
"""

import numpy as np

from wellposed.data.columns import dots
from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array
from wellposed.engines.base import Engine
from wellposed.problems.model import Model, fingerprints
from wellposed.uncertainty.local import LocalProcess
from wellposed.uncertainty.posterior import Posterior

_ROWS = 4000
_LEAST_FACTOR = 0.01
_MOST_ROWS_PER_PLACE = 1.1


def leave_one_out(
    model: Model, data: Dataset, posterior: Posterior, engine: Engine
) -> tuple[Dataset, Array, Array]:
    """Some of the rows, and the predictions and the variances of f there, both rows × outputs.

    `data` is in memory, and its rows are the model's centres.
    """
    rows = np.sort(np.random.default_rng(0).choice(data.n_rows, min(_ROWS, data.n_rows), replace=False))
    held_out, process = data.take(rows), LocalProcess(model.kernel, model.centers, posterior.shares, engine)
    groups = _groups_of_copies(data)
    shares = np.bincount(groups, data.row_weights())[groups[rows]] / data.moments.total_weight
    coefficients = np.column_stack([np.bincount(groups, c)[groups[rows]] for c in model.coefficients.T])
    errors, variances = np.empty((2, len(rows), data.n_outputs))
    for penalty in np.unique(posterior.penalty):
        outputs = posterior.penalty == penalty
        targets, own = data.targets()[:, outputs] - model.intercept[outputs], coefficients[:, outputs]
        local = process.leave_one_out(rows, groups, float(penalty), targets)
        implied = own * (local.variances + penalty / shares)[:, None]
        if not local.has_settled(penalty * data.n_rows):
            # Then the variances are too large, and so are these errors. A row's coefficient is uncorrelated
            # with the other rows' targets, so any prediction from them gives the factor.
            found, expected = dots(own, targets[rows] - local.means), dots(own, implied)
            implied *= np.clip(found / expected.clip(np.finfo(float).tiny), _LEAST_FACTOR, 1)
        errors[:, outputs], variances[:, outputs] = implied, local.variances[:, None]
    return held_out, held_out.targets() - errors, variances


def _groups_of_copies(data: Dataset) -> Array:
    """A number for each row, which its copies share, since they must be left out with it.

    Where the same features come with different targets, equal rows are taken to recur by chance.
    """
    places = fingerprints(data.X[:])
    keys, groups = np.unique(places + 1j * fingerprints(data.targets()), return_inverse=True)
    return groups if len(keys) < _MOST_ROWS_PER_PLACE * len(np.unique(places)) else np.arange(data.n_rows)
