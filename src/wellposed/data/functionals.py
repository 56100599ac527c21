"""Linear functionals, which stand wherever rows of points do."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from wellposed.data.rows import Array, Points, Subset, densify

NO_DIRECTION = -1


@dataclass(frozen=True, eq=False, repr=False)
class Functionals:
    """One linear functional in each row: Lᵢ f = Σₜ weights[i, t] · (term t of f).

    A term is f at a point, differentiated along up to two directions. `wellposed.functionals` makes them.
    They can be indexed as rows are, added, and multiplied by a number or by one number a row.
    """

    points: Array  # points × features
    directions: sparse.csr_array  # directions × features
    terms: Array  # terms × 3: the numbers of a point and of two directions. An unused direction comes last.
    weights: sparse.csr_array  # rows × terms
    blocks: Array  # For each row, the number of its block. The rows of a block are in the same units.
    names: tuple[str, ...] | None = None  # Of the features, if the points came from a data frame.

    # So that an array or a column of a data frame, times functionals, is left to `__rmul__`.
    __array_ufunc__ = None
    __pandas_priority__ = 5000

    @classmethod
    def of_terms(cls, points: Array, directions: Any, site: Any, first: Any, second: Any) -> "Functionals":
        """One row for each term. The three numbers of the terms are broadcast together."""
        terms = np.stack(np.broadcast_arrays(site, first, second), axis=-1).reshape(-1, 3)
        identity = sparse.eye_array(len(terms), format="csr")
        return cls(points, sparse.csr_array(directions), terms, identity, np.zeros(len(terms), int))

    @classmethod
    def of(cls, X: Points) -> "Functionals":
        """X if it is functionals already, and otherwise the values at its rows."""
        if isinstance(X, Functionals):
            return X
        points = np.asarray(densify(X), dtype=float)
        return cls.of_terms(points, points[:0], np.arange(len(points)), NO_DIRECTION, NO_DIRECTION)

    @classmethod
    def jets(cls, points: Array, *, values: bool) -> "Functionals":
        """Point by point, the value if it is wanted and then each partial derivative. Each is a block."""
        n, d = points.shape
        first = np.arange(-values, d)
        rows = cls.of_terms(points, sparse.eye_array(d), np.arange(n)[:, None], first, NO_DIRECTION)
        return dataclasses.replace(rows, blocks=np.tile(np.arange(len(first)), n))

    @classmethod
    def stack(cls, parts: Sequence["Functionals"]) -> "Functionals":
        if len(widths := {part.shape[1] for part in parts}) > 1:
            raise ValueError(
                f"Functionals of {min(widths)} and of {max(widths)} features cannot be combined."
            )
        if len(names := {part.names for part in parts if part.names}) > 1:
            raise ValueError(f"Functionals must have the same columns in one order, not {sorted(names)}.")
        terms, blocks, n_points, n_directions, n_blocks = [], [], 0, 0, 0
        for part in parts:
            offsets = np.where(part.terms == NO_DIRECTION, 0, [n_points, n_directions, n_directions])
            terms.append(part.terms + offsets)
            blocks.append(part.blocks + n_blocks)
            n_points, n_directions = n_points + len(part.points), n_directions + part.directions.shape[0]
            n_blocks += part.blocks.max(initial=-1) + 1
        return cls(
            np.vstack([part.points for part in parts]),
            sparse.vstack([part.directions for part in parts], "csr"),
            np.vstack(terms),
            sparse.csr_array(sparse.block_diag([part.weights for part in parts], "csr")),
            np.concatenate(blocks),
            next(iter(names), None),
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.blocks), self.points.shape[1]

    @property
    def order(self) -> int:
        """That of the highest derivative."""
        return int(np.sum(self.terms[self.weights.indices, 1:] != NO_DIRECTION, axis=1).max(initial=0))

    @property
    def of_one(self) -> Array:
        """Each row's result for the constant function 1, which is the row's share of an intercept."""
        return self.weights @ (self.terms[:, 1] == NO_DIRECTION).astype(float)

    @property
    def are_values(self) -> Array:
        """Whether each row is just the value at a point."""
        return (np.diff(self.weights.indptr) == 1) & (self.of_one == 1)

    @property
    def sites(self) -> Array:
        """For each row, the number of its first term's point. A row that is all zero gets any."""
        return self.terms[np.append(self.weights.indices, 0)[self.weights.indptr[:-1]], 0]

    def merged(self) -> "Functionals":
        """The same rows, with equal points as one, and without what no row uses."""
        used, columns = np.unique(np.append(self.weights.indices, 0), return_inverse=True)
        weights = (self.weights.data, columns[:-1], self.weights.indptr)
        sites, site = np.unique(self.terms[used, 0], return_inverse=True)
        distinct, place = np.unique(_first_equal_rows(self.points[sites]), return_inverse=True)
        directions, pairs = np.unique(np.append(self.terms[used, 1:], NO_DIRECTION), return_inverse=True)
        return Functionals(
            self.points[sites[distinct]],
            self.directions[directions[1:]],
            np.column_stack([place[site], pairs[:-1].reshape(-1, 2) - 1]),
            sparse.csr_array(weights, shape=(len(self), len(used))),
            np.unique(self.blocks, return_inverse=True)[1],
        )

    def check(self) -> None:
        """Raise a ValueError if the parts disagree, as those of a damaged file may."""
        limits = [len(self.points), self.directions.shape[0], self.directions.shape[0]]
        numbers = (self.points, self.directions.data, self.weights.data)
        if not (
            self.points.shape[1:] == self.directions.shape[1:]
            and (self.terms.dtype.kind, self.terms.shape) == ("i", (self.weights.shape[1], 3))
            and self.blocks.shape == self.weights.shape[:1]
            and np.all((self.terms >= [0, NO_DIRECTION, NO_DIRECTION]) & (self.terms < limits))
            and all(part.dtype == float and np.isfinite(part).all() for part in numbers)
        ):
            raise ValueError("the parts of the functionals do not agree")

    def __len__(self) -> int:
        return len(self.blocks)

    def __getitem__(self, rows: Any) -> "Functionals":
        if isinstance(rows, tuple) and rows[1:] in ((...,), (slice(None),)):  # As scikit-learn indexes.
            rows = rows[0]
        if isinstance(rows, slice) and range(len(self))[rows] == range(len(self)):
            return self
        rows = rows if isinstance(rows, slice) else np.atleast_1d(np.arange(len(self))[rows])
        return dataclasses.replace(self, weights=self.weights[rows], blocks=self.blocks[rows])

    def __mul__(self, factor: Any) -> "Functionals":
        if isinstance(factor, Functionals):
            raise TypeError("A product of functionals is not linear. Write it in an Equation for collocate.")
        factor = np.asarray(factor, dtype=float)
        if factor.shape not in ((), (len(self),)):
            raise ValueError(
                f"A coefficient has shape {factor.shape}, but there are {len(self)} functionals."
            )
        if not np.isfinite(factor).all():
            raise ValueError(f"A coefficient is not finite at row {np.isfinite(factor).argmin()}.")
        weights = self.weights.copy()
        weights.data *= np.repeat(np.broadcast_to(factor, len(self)), np.diff(weights.indptr))
        weights.eliminate_zeros()
        return dataclasses.replace(self, weights=weights)

    def __add__(self, other: Any) -> "Functionals":
        if not isinstance(other, Functionals):
            if np.isscalar(other) and other == 0:  # Python's `sum` starts from zero.
                return self
            raise TypeError("Only functionals can be added to functionals. Move known terms to the targets.")
        if len(other) != (n := len(self)):
            raise ValueError(
                f"{n} functionals cannot be added to {len(other)}. To join their rows, use stack."
            )
        both = Functionals.stack([self, other])
        blocks = np.unique(self.blocks * (other.blocks.max() + 1) + other.blocks, return_inverse=True)[1]
        return dataclasses.replace(both, weights=both.weights[:n] + both.weights[n:], blocks=blocks)

    __rmul__, __radd__ = __mul__, __add__

    def __neg__(self) -> "Functionals":
        return self * -1.0

    def __sub__(self, other: Any) -> "Functionals":
        return self + -other

    def __truediv__(self, divisor: Any) -> "Functionals":
        with np.errstate(divide="ignore"):
            return self * (1 / np.asarray(divisor, dtype=float))

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("Functionals are no array of points. KernelRegressor's fit and predict take them.")

    def __repr__(self) -> str:
        return f"<{len(self)} functionals of order {self.order} in {self.shape[1]} features>"


def are_functionals(*sources: Any) -> bool:
    """Whether any of these gives functionals for its rows."""
    return Functionals in [type(X.source if type(X) is Subset else X) for X in sources]


def _first_equal_rows(points: Array) -> Array:
    """For each row, the number of the first that equals it. A random projection sorts equal rows together."""
    order = np.argsort(
        np.einsum("ij,j->i", points, np.random.default_rng(0).random(points.shape[1])), kind="stable"
    )
    is_new = np.append(True, np.any(points[order[1:]] != points[order[:-1]], axis=1))
    first = np.empty(len(points), int)
    first[order] = order[is_new][np.cumsum(is_new) - 1]
    return first
