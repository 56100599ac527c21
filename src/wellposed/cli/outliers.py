"""The few rows that a lone extreme cell would let decide a fit."""

from typing import Any

import numpy as np
from scipy import sparse

from wellposed.cli.target import Target
from wellposed.encoding.cells import Cells
from wellposed.tables.extremes import FEW, extreme_values
from wellposed.tables.names import counted, listing
from wellposed.tables.readers import Data

_MOST_SHARE = 0.01
_SMALL_CLASS = 20


def leave_out_outliers(data: Data, target: Target, features: Any) -> None:
    """Take from `target` the rows with a lone extreme cell. `features` are named columns, or a matrix.

    Any value put in the cell's place would be wrong, and a precise fit would bend to meet it.
    """
    if isinstance(features, dict):
        found = {name: _extreme_cells(cells, target.rows) for name, cells in features.items()}
    else:
        first = 0 if getattr(data, "first_index", None) == 0 else 1
        found = {f"feature {first + n}": rows for n, rows in _extreme_rows(features, data).items()}
    found = {name: rows for name, rows in found.items() if 0 < len(rows) <= FEW}
    if not found:
        return
    is_out = np.isin(target.rows, np.concatenate(list(found.values())))
    if target.task == "classification":  # Extreme cells may be what marks a rare class.
        _, codes, counts = np.unique(target.y, return_inverse=True, return_counts=True)
        is_out &= counts[codes] >= _SMALL_CLASS
    elif is_out.any() and not is_out.all():  # A true extreme takes its target along.
        Y = target.y.reshape(len(is_out), -1)
        is_out &= np.all((Y[~is_out].min(axis=0) <= Y) & (Y[~is_out].max(axis=0) >= Y), axis=1)
    if not 0 < is_out.sum() <= max(FEW, _MOST_SHARE * len(is_out)):
        return
    count, first = counted(int(is_out.sum()), "row"), target.rows[is_out].min() + 1
    names = listing(list(found))
    data.workspace.tell(f"{data.name}: left out {count} with an extreme {names}, such as row {first:,}.")
    target.rows, target.y = target.rows[~is_out], target.y[~is_out]


def _extreme_cells(cells: Cells, rows: np.ndarray) -> np.ndarray:
    values = cells.values[rows]
    return rows[np.isin(values, [] if cells.kind == "category" else extreme_values(values))]


def _extreme_rows(X: Any, data: Data) -> dict[int, np.ndarray]:
    """For each feature of a matrix that has extreme values, the rows that hold them."""
    if sparse.issparse(X):  # Most sparse features are rare, so their values are judged together.
        extremes = extreme_values(np.append(X.data, 0))
        cells = X.tocoo() if extremes else sparse.coo_array(X.shape)
        far = np.isin(cells.data, extremes)
        return {
            int(feature): cells.row[far & (cells.col == feature)] for feature in set(cells.col[far][:100])
        }
    # Lone extremes show in each feature's smallest and largest values, which one pass finds.
    ends, kept = X[:0], 4 * FEW
    for rows in data.workspace.blocks(*X.shape):
        ends = np.vstack([ends, X[rows]])
        if (gaps := np.isnan(ends)).any():
            ends = np.where(gaps, np.ma.filled(np.ma.median(np.ma.array(ends, mask=gaps), axis=0), 0), ends)
        ends = np.sort(ends, axis=0)
        ends = np.delete(ends, slice(kept, max(kept, len(ends) - kept)), axis=0)
    found = {feature: extreme_values(values) for feature, values in enumerate(ends.T.astype(float))}
    if len(ends) == 2 * kept:
        # A feature that is nearly always the same, like an image's corner, is judged with all the others.
        overall = extreme_values(ends.ravel().astype(float))
        for feature in np.flatnonzero(ends[kept - 1] == ends[kept]).tolist():
            found[feature] = [value for value in overall if value in ends[:, feature]]
    suspects = [feature for feature, extremes in found.items() if extremes]
    if len(suspects) > max(100, _MOST_SHARE * len(X)):  # Heavy tails all over are the data's nature.
        return {}
    return {feature: np.flatnonzero(np.isin(X[:, feature], found[feature])) for feature in suspects}
