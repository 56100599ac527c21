"""An expression of a pairing as a plain kernel on two arrays of features, for an engine to compile."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from wellposed.data.rows import Array, Points
from wellposed.kernels.base import Constant, Kernel
from wellposed.kernels.derivatives import Pairing
from wellposed.kernels.expressions import Atom, Expression
from wellposed.kernels.forms import AnchoredForm, Form
from wellposed.kernels.pairwise import Statistic


@dataclass(frozen=True)
class _Features:
    """A term whose points are some adjacent columns, embedded already."""

    statistic: Statistic
    start: int
    stop: int
    has_cusp: bool

    @property
    def scaling(self) -> Array | None:
        return None if self.statistic == "mismatch" else np.array(1.0)

    @property
    def column_index(self) -> slice:
        return slice(self.start, self.stop)

    def select_columns(self, X: Points) -> Points:
        return X[:, self.column_index]

    def embed(self, X: Points) -> Points:
        return np.array(X)


@dataclass(eq=False, repr=False)
class _Formula(Kernel):
    """It need not be symmetric or definite."""

    expression: Expression
    sources: dict[Atom, Any]  # The features or the constant behind each of its variables.
    has_formula = True

    def trace(self, form: Form) -> Expression:
        return self.expression.renamed(
            tuple((a, form.variable(a.kind, own)) for a, own in self.sources.items())
        )

    def __call__(self, A: Any, B: Any = None) -> Array:
        return AnchoredForm(Form(self.trace), A if B is None else B).evaluate(A)


def as_matrix(pairing: Pairing, expression: Expression) -> tuple[Kernel, Array, Array]:
    """The arguments of `Engine.matrix` for this expression between the rows' slots and the centres'."""
    sources: dict[Atom, Any] = {}
    lefts, rights, width = [], [], 0
    for atom in sorted(expression.variables | {Atom("statistic", 0)}):
        if atom.kind == "constant":
            sources[atom] = Constant(pairing.form.constants[atom.content])
            continue
        statistic, pairs = _factors(pairing, atom.content)
        lefts += [left for left, _ in pairs]
        rights += [right for _, right in pairs]
        start, width = width, sum(left.shape[2] for left in lefts)
        has_cusp = statistic == "sqeuclidean" and expression.derivative(atom).is_singular
        sources[atom] = _Features(statistic, start, width, has_cusp)
    n, depth = pairing.shape[:2]
    X = np.concatenate([np.broadcast_to(part, (n, depth, part.shape[2])) for part in lefts], axis=2)
    Z = np.hstack([pairing.centers.by_slot(part) for part in rights])
    return _Formula(expression, sources), X.reshape(-1, width), Z


def _factors(pairing: Pairing, number: int) -> tuple[Statistic, list[tuple[Array, Array]]]:
    """A statistic's kind, and the features of the rows and of the centres that it compares."""
    if (key := pairing.keys[number]) not in pairing.bilinear:
        return pairing.form.terms[number].statistic, [
            (pairing.jets[number][""], pairing.centers.jets[number][""])
        ]
    (left, right, row, center), one = pairing.bilinear[key], np.ones((1, 1, 1))
    pairs = [] if left is None or right is None else [(left, right)]
    pairs += [] if row is None else [(row.sum(axis=2, keepdims=True), one)]
    return "dot", pairs + ([] if center is None else [(one, center.sum(axis=2, keepdims=True))])
