"""The kernels that a search among functionals starts from."""

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.functionals import NO_DIRECTION, Functionals
from wellposed.data.rows import Array
from wellposed.kernels import FormulaKernel, Gaussian, Kernel, Matern, builtin
from wellposed.selection.scales import dot_kernels, feature_scales, scalings
from wellposed.selection.starts import starting_kernels

# The start that looks for fine detail has lengths that are shorter by this factor.
_SHORTER = 0.2
# However flat a feature is, it starts with at least this share of the steepest one's effect.
_LEAST_EFFECT = 1e-4


def functional_starts(kernel: Kernel | str, data: Dataset) -> list[Kernel]:
    """For a kernel with or without something "auto", or for a family's name. "auto" starts as a Gaussian."""
    if isinstance(kernel, Kernel) and not kernel.has_auto:
        return [kernel]
    X: Functionals = data.X[:]
    spreads = feature_scales(points := X.points[:: 1 + len(X.points) // 4000])
    if isinstance(kernel, str) and kernel in ("linear", "polynomial"):
        return [*dot_kernels(kernel, points, spreads)]
    # A feature that never varies can still have derivatives along it.
    spreads = np.where(spreads > 0, spreads, spreads.max() or 1.0)
    if isinstance(kernel, Kernel):
        starts = starting_kernels(kernel, points, spreads, 1.0)
        return [*starts, stretched(starts[0], kernel, _SHORTER)]
    lengths = scalings(points, spreads)
    if (effects := _slopes(data) * spreads).max() > 0:  # A length is inversely proportional to its slope.
        effects = (effects / effects.max()).clip(_LEAST_EFFECT)
        lengths = [spreads / effects * np.sqrt(2 * effects @ effects), lengths[0]]
    family = Matern(nu=2.5) if kernel == "matern" and X.order else builtin.BY_NAME.get(kernel, Gaussian)()
    return [family.replace(length_scale=length) for length in [*lengths, _SHORTER * lengths[0]]]


def _slopes(data: Dataset) -> Array:
    """The root mean square of the partial derivative in each feature. All zero unless each is observed."""
    X: Functionals = data.X[:]
    rows = np.flatnonzero(np.diff(X.weights.indptr) == 1)
    _, first, second = X.terms[X.weights.indices[X.weights.indptr[rows]]].T
    is_axis = np.append(np.diff(X.directions.indptr) == 1, False)
    rows, first = (part[is_axis[first] & (second == NO_DIRECTION)] for part in (rows, first))
    entries = X.directions.indptr[first]
    columns, counts = X.directions.indices[entries], np.zeros(X.shape[1])
    np.add.at(counts, columns, 1)
    if not counts.all():
        return np.zeros(len(counts))
    factors = X.weights.data[X.weights.indptr[rows]] * X.directions.data[entries]
    return np.sqrt(np.bincount(columns, np.mean(data.targets(rows) ** 2, axis=1) / factors**2) / counts)


def stretched(kernel: Kernel, request: Kernel | None, factor: float) -> Kernel:
    """The kernel with this factor on the lengths that are "auto" in `request`, or without one on all."""
    asked = iter((request or kernel).leaves)

    def stretch(leaf: Kernel) -> Kernel:
        own = next(asked)
        if not (isinstance(leaf, FormulaKernel) and isinstance(own, FormulaKernel)):
            return leaf
        lengths = np.asarray(leaf.length_scale) * np.where(own.auto_lengths | (request is None), factor, 1.0)
        return leaf.replace(length_scale=lengths if lengths.ndim else float(lengths))

    return kernel.map_leaves(stretch)
