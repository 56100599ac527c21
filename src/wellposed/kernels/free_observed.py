"""The matrix between functionals as a function of a kernel's free parameters, with its gradient."""

from collections.abc import Callable
from itertools import combinations_with_replacement

import numpy as np

from wellposed.data.rows import Array, Points
from wellposed.data.stencils import Stencil
from wellposed.kernels.derivatives import Pairing
from wellposed.kernels.expressions import Atom
from wellposed.kernels.free import FreeParameters
from wellposed.kernels.observations import AnchoredFunctionals


class ObservedParameters(FreeParameters):
    """A statistic and each of its derivatives is a sum over the columns, in which a column's part is
    proportional to a power of its length. So those parts, suitably weighted, make up the gradient.
    """

    def gram(self, theta: Array, X: Points) -> tuple[Array, Callable[[Array], Array]]:
        anchored, K, measured = AnchoredFunctionals(self.kernel(theta), X), np.zeros((len(X), len(X))), []
        for rows, centers in combinations_with_replacement(anchored.stencils, 2):
            pairing = anchored.pairing(rows, centers)
            measured.append((rows, centers, pairing, statistics := pairing.measure()))
            block = centers.to_rows(rows.to_rows(pairing.evaluate(statistics)).T)
            K += block if rows is centers else block + block.T

        def gradient(G: Array) -> Array:
            sums: dict[Atom, list[Array]] = {atom: [] for atom in self._free}
            for rows, centers, pairing, statistics in measured:
                for atom, part in self._slopes_in(pairing, statistics, _by_slots(G, rows, centers)):
                    sums[atom].append(part)
            return np.concatenate([self._parts[atom].from_columns(parts) for atom, parts in sums.items()])

        return K, gradient

    def _slopes_in(self, pairing: Pairing, statistics: list[Array], G: Array) -> list[tuple[Atom, Array]]:
        """Parts of the slope of Σ Gᵢⱼ Kᵢⱼ, in the log of an amplitude or of each column's 1 / length."""
        owners = {Atom("statistic", k): Atom("statistic", key[0]) for k, key in enumerate(pairing.keys)}
        variables = [
            atom for atom in sorted(pairing.expression.variables) if owners.get(atom, atom) in self._free
        ]
        slopes = [pairing.expression.derivative(atom) for atom in variables]
        weights = [np.zeros(statistics[a.content].shape if a in owners else (1, 1, 1, 1)) for a in variables]
        for strip in pairing.strips:
            for W, slope in zip(weights, pairing.run(slopes, statistics, strip), strict=True):
                part = W[strip] if len(W) > 1 else W
                kept = "".join(axis for axis, size in zip("iabj", part.shape, strict=True) if size > 1)
                whole = np.broadcast_to(slope, G[strip].shape)
                part += np.einsum(f"iabj,iabj->{kept}", G[strip], whole).reshape(part.shape)
        return [
            (owners[atom], _by_column(pairing, atom.content, W))
            if atom in owners
            else (atom, pairing.form.constants[atom.content] * W.ravel())
            for atom, W in zip(variables, weights, strict=True)
        ]


def _by_slots(G: Array, rows: Stencil, centers: Stencil) -> Array:
    """G's share for each pair of slots, with a pairing's axes. A block off the diagonal counts twice."""
    shares = rows.to_slots(centers.to_slots(G).T).reshape(-1, rows.depth, len(centers.points), centers.depth)
    return np.multiply(shares.swapaxes(2, 3), 1.0 if rows is centers else 2.0, order="C")


def _by_column(pairing: Pairing, number: int, W: Array) -> Array:
    """The slope of Σ W · statistic in the logarithm of a factor on each embedded column."""
    key = pairing.keys[number]
    statistic = pairing.form.terms[key[0]].statistic
    if statistic in ("cityblock", "mismatch"):
        x, z = pairing.jets[number][""][:, 0], pairing.centers.jets[number][""][0]
        if statistic == "cityblock":
            return np.array([np.vdot(W, abs(u[:, None] - v)) for u, v in zip(x.T, z.T, strict=True)])
        levels, weights = np.hsplit(z, 2)
        return weights[0] * [np.vdot(W, u[:, None] != v) for u, v in zip(x.T, levels.T, strict=False)]
    left, right, row, center = pairing.statistic(key)
    parts = []
    if left is not None and right is not None:
        summed = W.sum(
            axis=tuple(k for k, size in enumerate(left.shape[:2] + right.shape[:2]) if size == 1),
            keepdims=True,
        )
        parts.append(np.sum(np.tensordot(summed, right, 2) * left, axis=(0, 1)))
    for own, axes in ((row, (2, 3)), (center, (0, 1))):
        if own is not None:
            parts.append(np.sum(W.sum(axis=axes)[..., None] * own, axis=(0, 1)))
    return 2 * np.sum(parts, axis=0)
