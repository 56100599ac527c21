"""Where the descent starts from, for a kernel that has "auto" lengths or amplitudes."""

from typing import Any

import numpy as np

from wellposed.data.rows import Array, Points
from wellposed.kernels import Constant, FormulaKernel, Kernel, Product, Sum
from wellposed.kernels.base import Composite
from wellposed.kernels.free import amplitudes
from wellposed.kernels.pairwise import DISTANCES
from wellposed.selection.scales import dot_kernels, scalings
from wellposed.selection.trials import centered_gram

# Which term takes the fine detail decides which optimum of the likelihood is found. So each of the first few
# is tried with lengths that are shorter by this factor. See the forecasts of benchmarks/composites.py.
_SHORTER, _MOST_SHORTENED = 0.05, 4


def starting_kernels(request: Kernel, X: Points, spreads: Array | None, variance: float) -> list[Kernel]:
    """Copies of `request` with values for what is "auto", the most likely first.

    A summand starts with this `variance` over the rows, or with the mean of the amplitudes that are given.
    """
    leaves, few = request.leaves, X[:: 1 + X.shape[0] // 200]
    options = [_options(leaf, X, spreads) for leaf in leaves]
    choices = [[each[: k + 1][-1] for each in options] for k in range(max(map(len, options)))]
    scaled = [k for k, leaf in enumerate(leaves) if _has_auto_distance(leaf)] if len(leaves) > 1 else []
    for k in scaled[:_MOST_SHORTENED]:
        shorter = _options(leaves[k], X, spreads, _SHORTER)[0]
        choices.append([*choices[0][:k], shorter, *choices[0][k + 1 :]])
    given = [leaf.amplitude for leaf in leaves if isinstance(leaf, Constant) and not leaf.has_auto]

    def start(chosen: list[Kernel]) -> Kernel:
        remaining = iter(chosen)
        return _balanced(
            request.map_leaves(lambda _: next(remaining)), few, float(np.mean(given or variance))
        )

    return list(map(start, choices))


def _has_auto_distance(leaf: Any) -> bool:
    """Whether it has a length to learn in the units of the features."""
    is_term = isinstance(leaf, FormulaKernel) and leaf.has_auto
    return is_term and leaf.statistic in DISTANCES and leaf.with_auto_as(1.0).scaling is not None


def _options(leaf: Kernel, X: Points, spreads: Array | None, factor: float = 1.0) -> list[Kernel]:
    """A term with each plausible scaling of its columns."""
    if not (isinstance(leaf, FormulaKernel) and leaf.has_auto):
        return [leaf]
    X, spreads = leaf.select_columns(X), None if spreads is None else spreads[leaf.column_index]
    if _has_auto_distance(leaf):
        lengths = scalings(X, spreads)
    elif leaf.statistic == "dot":
        lengths = [dot_kernels("polynomial", X, spreads)[0].length_scale]
    else:  # These lengths have no units. At 1, each column adds about 1 to the statistic.
        lengths = [X.shape[1] ** (1.0 if leaf.statistic == "mismatch" else 0.5)]
    return [leaf.with_auto_as(factor * np.squeeze(length)) for length in lengths]


def _balanced(kernel: Kernel, X: Points, variance: float) -> Kernel:
    """The kernel with amplitudes that give this variance to each product that has an "auto" one."""
    if not isinstance(kernel, Composite):
        return Constant(variance) if kernel.has_auto else kernel
    if isinstance(kernel, Sum) or not any(factor.has_auto for factor in amplitudes(kernel)):
        return kernel.replace(kernels=tuple(_balanced(part, X, variance) for part in kernel.kernels))
    parts = [_balanced(part, X, 1.0) for part in kernel.kernels]
    own = centered_gram(Product(parts), X, np.ones(X.shape[0])).diagonal().mean()
    first = [isinstance(part, Constant) and part.has_auto for part in kernel.kernels].index(True)
    parts[first] = Constant(float(variance / own) if own > 1e-12 else variance)
    return kernel.replace(kernels=tuple(parts))
