"""Making functionals: values, derivatives, integrals, and stacks of them."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from wellposed.data.functionals import NO_DIRECTION, Functionals
from wellposed.data.rows import Array, densify
from wellposed.parameters import check_choice, is_count, on_host


def value(X: ArrayLike) -> Functionals:
    """f(x) for each row x of X, which has the shape (n_points, n_features)."""
    return _named(Functionals.of(_checked(X, "X", "points × features")), X)


def derivative(
    X: ArrayLike, *columns: int, direction: ArrayLike | None = None, order: int = 1
) -> Functionals:
    """A derivative of first or second order at each row of X.

    `derivative(X, 0)` is ∂f/∂x₀, `derivative(X, 0, 1)` is ∂²f/∂x₀∂x₁, and `derivative(X, direction=V)`
    is v · ∇f.

    Parameters
    ----------
    X : array of shape (n_points, n_features)
    *columns : int
        The features to differentiate in.
    direction : array of shape (n_features,), (n_points, n_features) or (n_points, count, n_features)
        Vectors v to differentiate along, after any `columns`. They are not normalised. With `count` at each
        point there are n_points · count rows, point by point.
    order : 1 or 2, default=1
        How many times to differentiate along each of these. With 2, `direction` gives vᵀ ∇²f v.
    """
    points = _checked(X, "X", "points × features")
    (n, d), site = points.shape, np.arange(len(points))[:, None]
    check_choice("order", order, (1, 2))
    if wrong := [column for column in columns if not (is_count(column, least=-d) and column < d)]:
        raise ValueError(f"A derivative's columns are numbers below {d}, not {wrong[0]!r}.")
    axes = np.unique(np.array(columns, int) % d)
    directions = sparse.eye_array(d, format="csr")[axes]
    along: list[Any] = [np.searchsorted(axes, column % d) for column in columns]
    if direction is not None:
        V = _checked(direction, "direction")
        if V.shape not in ((d,), (n, d), (n, *V.shape[1:2], d)):
            raise ValueError(
                f"direction has shape {V.shape}, but must have ({d},), ({n}, {d}) or ({n}, count, {d})."
            )
        along.append(len(axes) + np.arange(V.size // d).reshape(n if V.ndim > 1 else 1, -1))
        directions = sparse.vstack([directions, sparse.csr_array(V.reshape(-1, d))], "csr")
    if len(along) * order not in (1, 2):
        raise ValueError(
            f"A derivative takes columns or a direction, to an order of 1 or 2, not {len(along) * order}."
        )
    return _named(Functionals.of_terms(points, directions, site, *[*along * order, NO_DIRECTION][:2]), X)


def laplacian(X: ArrayLike, columns: ArrayLike | None = None) -> Functionals:
    """Σⱼ ∂²f/∂xⱼ² at each row of X, over some `columns` or by default all."""
    points = _checked(X, "X", "points × features")
    (n, d), numbers = points.shape, np.arange(points.shape[1]) if columns is None else np.ravel(columns)
    if not (len(numbers) and all(is_count(column, least=-d) and column < d for column in numbers)):
        raise ValueError(f"columns must be a list of numbers below {d}, not {columns!r}.")
    terms = Functionals.of_terms(points, sparse.eye_array(d), np.arange(n)[:, None], numbers % d, numbers % d)
    return _named(_summed(terms, np.ones((n, len(numbers)))), X)


def integral(nodes: ArrayLike, weights: ArrayLike) -> Functionals:
    """Σₖ weights[i, k] f(nodes[i, k]) in row i: a quadrature rule over a line, a cell or any other region.

    Parameters
    ----------
    nodes : array of shape (n_rows, n_nodes, n_features), or (n_nodes, n_features) if all rows share them
    weights : array of shape (n_rows, n_nodes), or (n_nodes,) if all rows share them
        Pad a shorter rule with weights of zero. With shared nodes it may be a sparse matrix.
    """
    places = _checked(nodes, "nodes")
    is_shared = places.ndim == 2 and sparse.issparse(weights)
    factors: Any = (
        sparse.csr_array(weights, dtype=float, copy=True) if is_shared else _checked(weights, "weights")
    )
    if (
        places.ndim not in (2, 3)
        or factors.shape[-1:] != places.shape[-2:-1]
        or factors.ndim > 2
        or (places.ndim == 3 and factors.shape[:-1] not in ((), places.shape[:1]))
    ):
        raise ValueError(
            "nodes must be rows × nodes × features and weights rows × nodes, "
            f"not {places.shape} and {factors.shape}."
        )
    terms = _named(Functionals.of(places.reshape(-1, places.shape[-1])), nodes)
    if places.ndim == 3:
        return _summed(terms, np.broadcast_to(factors, places.shape[:2]))
    if is_shared and not np.isfinite(factors.data).all():
        raise ValueError("weights contains NaN or infinity.")
    return _mixed(terms, sparse.csr_array(factors.reshape(-1, len(places))))


def stack(*blocks: Any) -> Functionals:
    """The rows of some functionals, one block after another. Plain points stand for their values.

    A fit scales each block's penalty by the block's size, so that the blocks may be in different units.
    """
    if (
        len(blocks) == 1
        and isinstance(blocks[0], list | tuple)
        and any(type(b) is Functionals for b in blocks[0])
    ):
        blocks = tuple(blocks[0])
    if not blocks:
        raise ValueError("stack needs at least one block of functionals.")
    return Functionals.stack([block if isinstance(block, Functionals) else value(block) for block in blocks])


def _named(rows: Functionals, X: Any) -> Functionals:
    """With the names of X's columns, if it has any, so that another order of them can be refused."""
    names = tuple(getattr(X, "columns", ()))
    return dataclasses.replace(rows, names=names) if {type(name) for name in names} == {str} else rows


def _summed(terms: Functionals, factors: Array) -> Functionals:
    """Each row of `factors` weighs as many adjacent terms."""
    starts = np.arange(len(factors) + 1) * factors.shape[1]
    return _mixed(terms, sparse.csr_array((factors.flatten(), np.arange(factors.size), starts)))


def _mixed(terms: Functionals, weights: sparse.csr_array) -> Functionals:
    weights.eliminate_zeros()
    return dataclasses.replace(terms, weights=weights, blocks=np.zeros(weights.shape[0], int))


def _checked(values: Any, name: str, axes: str | None = None) -> Array:
    """A finite float64 copy."""
    if isinstance(values, Functionals):
        raise TypeError(f"{name} must be an array of numbers, and not functionals.")
    array = np.asarray(densify(on_host(values)))
    if array.dtype.kind not in "biufO":
        raise ValueError(f"{name} holds {array.dtype}, but must hold real numbers.")
    try:
        array = np.array(array, dtype=float, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold plain numbers, with no text, dates or gaps: {error}") from None
    if array.size == 0 or (axes and array.ndim != 2):
        raise ValueError(f"{name} has shape {array.shape}, but must be {axes or 'an array'} and not empty.")
    if not (finite := np.isfinite(array)).all():
        place = tuple(map(int, np.unravel_index(finite.argmin(), array.shape)))
        raise ValueError(f"{name} contains {'NaN' if np.isnan(array[place]) else 'infinity'} at {place}.")
    return array
