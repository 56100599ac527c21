"""A kernel's derivatives in its two points, as one more expression of the graph.

Each derivative of a squared distance or of a dot product is itself a dot product, plus a number for each
point. By the chain rule, the kernel's derivative is a formula of those statistics, which engines can compile.
"""

from collections import Counter
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.spatial.distance import cdist

from wellposed.data.rows import Array, slices
from wellposed.data.stencils import Stencil
from wellposed.kernels.expressions import ZERO, Atom, Expression, remembered
from wellposed.kernels.forms import Form
from wellposed.kernels.pairwise import Anchors
from wellposed.kernels.programs import program_for

# A term's number, and the letters along which its statistic is differentiated in x and in z.
Key: TypeAlias = tuple[int, str, str]
# The derivatives of a term's embedding that are not zero, by their letters: points × depth × width.
Jet: TypeAlias = dict[str, Array]

# The stencils' levels count as statistics too.
ROW_LEVEL: Key = (-1, "level", "")
CENTER_LEVEL: Key = (-1, "", "level")
# The formula's many temporaries stay in the cache at this size.
_STRIP_ENTRIES = 2**15
_FEW_FEATURES = 8
# Coordinates are cut here, so that their fourth powers stay finite. The formula is nil long before.
_FARTHEST = 1e30


class Bilinear(NamedTuple):
    """Σ left · right + Σ row + Σ center, summed over the last axis. Any but the first pair may be missing.

    The other axes are points × depth for a row's arrays, and depth × points for a centre's. Those along
    which nothing changes have length 1.
    """

    left: Array | None = None
    right: Array | None = None
    row: Array | None = None
    center: Array | None = None

    def values(self) -> Array:
        parts = [] if self.row is None else [self.row.sum(axis=2)[:, :, None, None]]
        parts += [] if self.center is None else [self.center.sum(axis=2)[None, None]]
        if self.left is not None and self.right is not None:
            parts.append(np.tensordot(self.left, self.right, (2, 2)))
        return reduce(np.add, parts)


class AnchoredStencil:
    """A stencil of centres, embedded once for each of a form's terms."""

    def __init__(self, form: Form, stencil: Stencil) -> None:
        self.form, self.stencil = form, stencil
        self.anchors = [Anchors(term, stencil.points) for term in form.terms]
        jets = (_jet(anchors.term, anchors.points, stencil) for anchors in self.anchors)
        # With the points last, NumPy's inner loops are long.
        self.jets = [{word: part.swapaxes(0, 1).copy() for word, part in jet.items()} for jet in jets]

    def by_slot(self, part: Array) -> Array:
        """From depth × points × width to slots × width."""
        shape = (len(self.stencil.points), self.stencil.depth, part.shape[2])
        return np.broadcast_to(part.swapaxes(0, 1), shape).reshape(self.stencil.n_slots, -1)


class Pairing:
    """The kernel between the slots of two stencils, as `expression` of the statistics named by `keys`."""

    def __init__(self, rows: Stencil, centers: AnchoredStencil) -> None:
        self.rows, self.centers, self.form, own = rows, centers, centers.form, centers.stencil
        self.shape = (len(rows.points), rows.depth, own.depth, len(own.points))
        self.jets = [_jet(anchors.term, anchors.embed(rows.points), rows) for anchors in centers.anchors]
        self.bilinear: dict[Key, Bilinear] = {}
        for term in range(len(self.jets)):
            for x, z in [(x, z) for x in _parts(rows.word) for z in _parts(own.word) if x or z]:
                statistic = self.statistic((term, x, z))
                if any(part is not None for part in statistic):
                    self.bilinear[term, x, z] = statistic
        if rows.levels is not None:
            self.bilinear[ROW_LEVEL] = Bilinear(row=rows.levels.reshape(-1, rows.depth, 1))
        if own.levels is not None:
            self.bilinear[CENTER_LEVEL] = Bilinear(center=own.levels.reshape(-1, own.depth).T[..., None])
        self.keys = (*((term, "", "") for term in range(len(self.jets))), *self.bilinear)
        self.expression = _differentiated(self.form.expression, self.keys, rows.word, own.word)

    def statistic(self, key: Key) -> Bilinear:
        """A derivative of x · z, or of ‖x‖² + ‖z‖² − 2 x · z."""
        term, x, z = key
        row, center = self.jets[term], self.centers.jets[term]
        if not self.centers.anchors[term].is_distance:
            return Bilinear(row[x], center[z]) if x in row and z in center else Bilinear()
        row, center = (jet | {"": jet[""].clip(-_FARTHEST, _FARTHEST)} for jet in (row, center))
        left, right = (-2 * row[x], center[z]) if x in row and z in center else (None, None)
        return Bilinear(left, right, None if z else _square(row, x), None if x else _square(center, z))

    def measure(self) -> list[Array]:
        """Each statistic, with the axes of `shape`. Those along which it does not change have length 1."""
        pairs = zip(self.centers.anchors, self.jets, strict=True)
        own = [_measured(anchors, jet[""][:, 0])[:, None, None] for anchors, jet in pairs]
        return own + [statistic.values() for statistic in self.bilinear.values()]

    def run(self, expressions: list[Expression], statistics: list[Array], strip: slice) -> list[Any]:
        """Some expressions for a strip of the rows' points. Each pair of points runs the formula once."""
        parts = [each[strip] if len(each) > 1 else each for each in statistics]
        return program_for(*expressions).run(parts, self.form.constants)

    @property
    def strips(self) -> list[slice]:
        return slices(self.shape[0], 1 + _STRIP_ENTRIES // int(np.prod(self.shape[1:])))

    def evaluate(self, statistics: list[Array] | None = None) -> Array:
        """The rows' slots × the centres' slots, in float64 NumPy."""
        statistics = statistics or self.measure()
        n, depth, center_depth, m = self.shape
        K = np.empty((n, depth, m, center_depth))
        for strip in self.strips:
            (K[strip].swapaxes(2, 3)[:],) = self.run([self.expression], statistics, strip)
        return K.reshape(n * depth, -1)


def _measured(anchors: Anchors, points: Array) -> Array:
    """An equation without noise is solved down to the rounding of K, which differences keep the least."""
    if anchors.statistic == "sqeuclidean" and points.shape[1] <= _FEW_FEATURES:
        return cdist(points, anchors.points, "sqeuclidean")
    return anchors.measure(points)


def _parts(word: str) -> list[str]:
    return list(dict.fromkeys(["", *word, word]))


def _square(jet: Jet, word: str) -> Array | None:
    """The derivative of each coordinate's square, by the product rule."""
    splits = [("", word), *([tuple(word)] if len(word) == 2 else [])]
    parts = [(2 if word else 1) * jet[u] * jet[v] for u, v in splits if u in jet and v in jet]
    return reduce(np.add, parts) if parts else None


def _jet(term: Any, embedded: Array, stencil: Stencil) -> Jet:
    vectors = {letter: own[..., term.column_index] for letter, own in stencil.vectors.items()}
    order = int(np.max(sum(vectors[letter].any(axis=2) for letter in stencil.word)))
    jet = {"": embedded[:, None]}
    if order:
        term.check_smoothness(order, X := term.select_columns(stencil.points))
        jet |= {letter: term.push_forward(X, own) for letter, own in vectors.items() if own.any()}
        if order == 2 and term.scaling is None:
            jet[stencil.word] = term.push_forward(X, *(vectors[letter] for letter in stencil.word))
    return jet


@remembered
def _differentiated(
    formula: Expression, keys: tuple[Key, ...], row_word: str, center_word: str
) -> Expression:
    """Faà di Bruno's formula. Statistics that `keys` lacks are zero."""
    # A summand is the formula's derivative in some terms' statistics, times a product of other statistics.
    summands: Counter[tuple[tuple[int, ...], tuple[Key, ...]]] = Counter({((), ()): 1})
    for letters, level in (
        ([(x, "") for x in row_word], ROW_LEVEL),
        ([("", z) for z in center_word], CENTER_LEVEL),
    ):
        undifferentiated = summands
        for x, z in letters:
            before, summands = summands, Counter()
            for (terms, factors), count in before.items():
                for term in (term for term, *word in keys if word == [x, z]):
                    summands[tuple(sorted((*terms, term))), tuple(sorted((*factors, (term, x, z))))] += count
                for place, (term, u, v) in enumerate(factors):
                    if (next_one := (term, u + x, v + z)) in keys:
                        others = factors[:place] + factors[place + 1 :]
                        summands[terms, tuple(sorted((*others, next_one)))] += count
        if level in keys:
            summands += Counter(
                {(t, tuple(sorted((*f, level)))): n for (t, f), n in undifferentiated.items()}
            )
    variables = {key: Atom("statistic", number) for number, key in enumerate(keys)}
    polynomials: dict[tuple[int, ...], Expression] = {}
    for (terms, factors), count in summands.items():
        product = reduce(Expression.__mul__, (variables[key].raised() for key in factors), ZERO + count)
        polynomials[terms] = polynomials.get(terms, ZERO) + product
    slopes = (
        reduce(Expression.derivative, (variables[t, "", ""] for t in terms), formula) for terms in polynomials
    )
    return sum(map(Expression.__mul__, slopes, polynomials.values()), ZERO)
