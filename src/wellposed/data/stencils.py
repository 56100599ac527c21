"""Functionals as sums of a few kinds of derivative, arranged so that those at one point lie side by side."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from wellposed.data.functionals import NO_DIRECTION, Functionals
from wellposed.data.rows import Array, Points, densify


@dataclass(frozen=True, eq=False)
class Stencil:
    """`depth` derivatives of one kind at each of some points. Slot i · depth + k is the k-th at point i.

    `word` has a letter for each differentiation: "" is f, "a" is ∂f/∂a + level · f, "aa" is ∂²f/∂a², and
    "ab" is ∂²f/∂a∂b. A slot that is not needed has directions of zero.
    """

    word: str
    points: Array
    depth: int
    directions: dict[str, Array | sparse.csr_array]  # For each letter, slots × features.
    levels: Array | None = None  # One for each slot.
    mixing: sparse.csr_array | None = None  # rows × slots: the rows' multiples of them. None is the identity.

    @property
    def n_slots(self) -> int:
        return len(self.points) * self.depth

    def slots(self, points: slice) -> slice:
        return slice(points.start * self.depth, points.stop * self.depth)

    def at(self, points: slice) -> "Stencil":
        """The slots at some of the points, unmixed."""
        if points == slice(0, len(self.points)):
            return self
        slots = self.slots(points)
        directions = {letter: vectors[slots] for letter, vectors in self.directions.items()}
        levels = None if self.levels is None else self.levels[slots]
        return Stencil(self.word, self.points[points], self.depth, directions, levels)

    def to_rows(self, by_slot: Array) -> Array:
        return by_slot if self.mixing is None else self.mixing @ by_slot

    def to_slots(self, by_row: Array) -> Array:
        return by_row if self.mixing is None else self.mixing.T @ by_row

    @cached_property
    def vectors(self) -> dict[str, Array]:
        """For each letter, points × depth × features. The first axis has length 1 if all points are alike."""
        shaped = {k: densify(v).reshape(len(self.points), self.depth, -1) for k, v in self.directions.items()}
        return {letter: v[:1] if np.all(v == v[0]) else v for letter, v in shaped.items()}

    @cached_property
    def varies(self) -> Array:
        """For each feature, whether any direction moves along it."""
        return np.sum([abs(vectors).sum(axis=0) for vectors in self.directions.values()], axis=0) > 0

    @cached_property
    def jet_mixing(self) -> sparse.csr_array:
        """For the word "a", each row's multiples of the points' values and gradients, point by point."""
        levels = np.zeros(self.n_slots) if self.levels is None else self.levels
        jets = sparse.hstack([sparse.csr_array(levels[:, None]), self.directions["a"]], "coo")
        places = (jets.row, jets.row.astype(int) // self.depth * jets.shape[1] + jets.col)
        shape = (self.n_slots, len(self.points) * jets.shape[1])
        return self.to_rows(sparse.csr_array((jets.data, places), shape))

    def combined(self, coefficients: Array) -> "Stencil":
        """For the word "a", the rows' sum with these coefficients. It needs one slot at each point."""
        jets = (self.jet_mixing.T @ coefficients).reshape(len(self.points), -1)
        return Stencil("a", self.points, 1, {"a": jets[:, 1:]}, None if self.levels is None else jets[:, 0])


def stencils_of(X: Functionals | Points) -> list[Stencil]:
    """At most one for each word. Their rows add up to those of X."""
    if not isinstance(X, Functionals):
        return [Stencil("", densify(X), 1, {})]
    if "stencils" not in vars(X):  # Functionals never change.
        vars(X)["stencils"] = _arranged(X)
    return vars(X)["stencils"]


def _arranged(X: Functionals) -> list[Stencil]:
    rows, terms, weights = (
        np.repeat(np.arange(len(X)), np.diff(X.weights.indptr)),
        X.weights.indices,
        X.weights.data,
    )
    site, first, second = X.terms[terms].T
    is_low = second == NO_DIRECTION
    # A value goes with the first derivatives at its point, if there are any.
    is_sloped = np.isin(site, site[is_low & (first != NO_DIRECTION)])
    # For each word: its entries, and what those have in common that share a slot.
    kinds = {
        "": (is_low & ~is_sloped, site),
        "a": (is_low & is_sloped, site * len(X) + rows),
        "aa": (~is_low & (first == second), terms),
        "ab": (~is_low & (first != second), terms),
    }

    def stencil(word: str, entries: Array, keys: Array) -> Stencil:
        _, leaders, owner = np.unique(keys[entries], return_index=True, return_inverse=True)
        leaders = entries[leaders]
        sites, depth, slots = _packed(site[leaders])
        n_slots, levels = len(sites) * depth, None

        def along(slots: Array, directions: Array, factors: Array) -> sparse.csr_array:
            return (
                sparse.csr_array((factors, (slots, directions)), (n_slots, X.directions.shape[0]))
                @ X.directions
            )

        if word == "a":  # A row's terms at one point add up to one direction and one level.
            slopes, ones = first[entries] != NO_DIRECTION, np.ones(len(slots))
            directions = {"a": along(slots[owner[slopes]], first[entries[slopes]], weights[entries[slopes]])}
            if not slopes.all():
                levels = np.bincount(slots[owner[~slopes]], weights[entries[~slopes]], n_slots)
            mixing = (ones, (rows[leaders], slots))
        else:
            numbers = dict(zip(sorted(set(word)), (first[leaders], second[leaders]), strict=False))
            directions = {letter: along(slots, own, np.ones(len(slots))) for letter, own in numbers.items()}
            mixing = (weights[entries], (rows[entries], slots[owner]))
        return Stencil(
            word, X.points[sites], depth, directions, levels, sparse.csr_array(mixing, (len(X), n_slots))
        )

    return [stencil(word, np.flatnonzero(has), keys) for word, (has, keys) in kinds.items() if has.any()]


def _packed(site: Array) -> tuple[Array, int, Array]:
    """The sites, the depth, and a slot for each of these items. A site with more than `depth` is repeated."""
    order = np.argsort(site, kind="stable")
    sites, starts, counts = np.unique(site[order], return_index=True, return_counts=True)
    # A point's formula costs about as much as one more slot.
    depth = int(min(np.unique(counts), key=lambda depth: np.sum(-(-counts // depth)) * (depth + 1)))
    copies, slots = -(-counts // depth), np.empty(len(site), int)
    slots[order] = np.arange(len(site)) + np.repeat((np.cumsum(copies) - copies) * depth - starts, counts)
    return np.repeat(sites, copies), depth, slots
