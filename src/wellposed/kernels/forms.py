"""A kernel as the engines see it: one expression in the statistics of its terms and in some constants."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from wellposed.data.rows import Array, Points, slices
from wellposed.kernels.expressions import Atom, Expression
from wellposed.kernels.pairwise import CACHED_ENTRIES, Anchors, Term
from wellposed.kernels.programs import Program, program_for

# The statistics of a kernel with several terms are computed about this many at a time.
_HELD_ENTRIES = 2**21


class Form:
    """`trace` builds the expression, from the variables that it asks this form for.

    Only the expression is compiled. Lengths are in the terms' embeddings and amplitudes are constants,
    and both are data.
    """

    def __init__(self, trace: Callable[["Form"], Expression]) -> None:
        self.terms: list[Term] = []
        self.constants: list[float] = []
        self.sources: dict[Atom, Any] = {}  # The term or the constant kernel behind each variable.
        self.expression = trace(self)

    def variable(self, kind: Any, source: Any) -> Expression:
        """A new "statistic" for a term, or a new "constant" for a constant kernel."""
        known: list[Any] = self.terms if kind == "statistic" else self.constants
        atom = Atom(kind, len(known))
        known.append(source if kind == "statistic" else float(source.amplitude))
        self.sources[atom] = source
        return atom.raised()

    def program(self, units: Sequence[float] = ()) -> Program:
        """The steps from the statistics to the kernel's value. Each statistic is its input times a unit."""
        atoms = [Atom("statistic", number) for number in range(len(units))]
        scaled = tuple((atom, unit * atom.raised()) for atom, unit in zip(atoms, units, strict=True))
        return program_for(self.expression.renamed(scaled) if scaled else self.expression)

    def value(self, statistics: Sequence[Any]) -> Any:
        return self.program().run(statistics, self.constants)[0]


class AnchoredForm:
    """A form with fixed second points Z. It evaluates k(x, z) in float64 NumPy, and compiles nothing."""

    def __init__(self, form: Form, Z: Points) -> None:
        self.form, self.count, self._program = form, Z.shape[0], form.program()
        self.anchors = [Anchors(term, Z) for term in form.terms]

    @property
    def suits_float32(self) -> bool:
        """Whether float32 can place points near Z well within a length scale, and hold the amplitudes."""
        size = abs(self.form.value([0.5] * len(self.anchors))) if self.form.constants else 1.0
        return 1e-8 < size < 1e12 and all(anchors.suit_float32 for anchors in self.anchors)

    @property
    def coordinates(self) -> Points:
        """Z's embeddings side by side, where near points are alike under every term. Levels are left out."""
        parts = [anchors.points for anchors in self.anchors if anchors.statistic != "mismatch"]
        if len(parts) < 2:
            return (parts or [self.anchors[0].points])[0]
        return sparse.hstack(parts, "csr") if any(map(sparse.issparse, parts)) else np.hstack(parts)

    def evaluate(self, X: Points) -> Array:
        most_rows = 1 + _HELD_ENTRIES // (self.count * len(self.anchors))
        if len(self.anchors) > 1 and X.shape[0] > most_rows:
            return np.vstack([self.evaluate(X[rows]) for rows in slices(X.shape[0], most_rows)])
        statistics = [anchors.measure(anchors.embed(X)) for anchors in self.anchors]
        K = statistics[0]
        for rows in slices(len(K), 1 + CACHED_ENTRIES // self.count):
            (K[rows],) = self._program.run([each[rows] for each in statistics], self.form.constants)
        return K
