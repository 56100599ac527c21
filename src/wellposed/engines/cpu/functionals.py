"""K for rows or centres that are functionals, from the engine's own matrices of the kernel's derivatives."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from wellposed.data.functionals import Functionals, are_functionals
from wellposed.data.rows import Array, Points, Rows, slices
from wellposed.data.stencils import Stencil, stencils_of
from wellposed.engines.base import Engine, Pullback
from wellposed.engines.cpu.matrix import CHUNK_ENTRIES, HostMatrix
from wellposed.engines.cpu.threads import Threads
from wellposed.kernels import Kernel
from wellposed.kernels.derivatives import AnchoredStencil, Pairing
from wellposed.kernels.expressions import Atom, Expression
from wellposed.kernels.observations import AnchoredFunctionals, slots_per_row
from wellposed.kernels.statistics import as_matrix

# Reading a larger K from memory is no faster than computing a product.
_KEPT_BYTES = 2**26
# The rows of a symmetric K that repay preparing the centres up to them.
_STRIP_ROWS = 256
# With more slots than this for a pair of points, NumPy's one evaluation beats a compiled one for each.
_MOST_COMPILED_DEPTH = 4
# The slots that one of the engine's matrices has, as rows and as centres.
_ROW_SLOTS, _CENTER_SLOTS = 2**16, 2**14


class FunctionalMatrix(HostMatrix):
    """It is always float64. A product takes time in proportion to the pairs of points, not of functionals."""

    def __init__(
        self,
        kernel: Kernel,
        X: Rows,
        Z: Points,
        engine: Engine,
        threads: Threads,
        cache_bytes: int,
        compiles: bool,
    ) -> None:
        super().__init__(X[:] if are_functionals(X) else X, Z.shape[0], threads, cache_bytes, np.float64)
        self._kernel, self._Z, self._engine, self._compiles = kernel, Z, engine, compiles
        self._anchored = AnchoredFunctionals(kernel, Z)
        stencils = self._anchored.stencils + (stencils_of(self.X) if are_functionals(X) else [])
        is_kept = 8 * X.shape[0] * Z.shape[0] <= min(cache_bytes, _KEPT_BYTES)
        # Products go through dense blocks where those are kept, or where NumPy would compute them anyway.
        self._by_blocks = is_kept or not (compiles or any(map(_is_deep, stencils)))

    def compute_block(self, rows: slice) -> Array:
        X, block = self.X[rows], np.empty((rows.stop - rows.start, self.shape[1]))
        width = slots_per_row(X) * sum(stencil.n_slots for stencil in self._anchored.stencils)
        for part in slices(len(block), 1 + CHUNK_ENTRIES // (1 + width)):
            block[part] = self._anchored.evaluate(X[part], self._between)
        return block

    def fill(self, K: Array) -> Array:
        if self.X is not self._Z:
            return super().fill(K)

        def copy(rows: slice) -> None:
            """Up to the diagonal, which gives the columns above it too."""
            left = FunctionalMatrix(
                self._kernel, self.X, self._Z[: rows.stop], self._engine, self.threads, 0, self._compiles
            )
            K[rows, : rows.stop] = block = left.compute_block(rows)
            K[: rows.start, rows] = block[:, : rows.start].T

        self.threads.run(copy, slices(len(K), _STRIP_ROWS)[::-1])
        return K

    def _between(self, rows: Stencil, centers: Stencil) -> Array:
        if not self._compiles or rows.depth * centers.depth > _MOST_COMPILED_DEPTH:
            return self._anchored.between(rows, centers)
        if not (rows.word or centers.word):
            return self._engine.matrix(self._kernel, rows.points, centers.points).dense()
        pairing = self._anchored.pairing(rows, centers)
        return self._engine.matrix(*as_matrix(pairing, pairing.expression)).dense()

    def product(self, V: Array) -> Array:
        if self._by_blocks:
            return super().product(V)
        F = np.zeros((self.shape[0], V.shape[1]))
        whole = isinstance(self.X, Functionals)
        for outputs, centers, coefficients in self._sources(V):
            for rows in slices(len(F), len(F) if whole else _ROW_SLOTS):
                for stencil in stencils_of(self.X[rows]):
                    F[rows, outputs] += self._observed(stencil, centers, coefficients)
        return F

    def adjoint(self, U: Rows) -> Array:
        if self._by_blocks:
            return super().adjoint(U)
        return self._transposed.product(np.asarray(U[:], dtype=float))

    def normal(
        self, V: Array, shift: Array, weights: Rows | None = None, targets: Rows | None = None
    ) -> Pullback:
        U = self.product(V) + (shift if targets is None else shift - targets[:])
        weighted = U if weights is None else U * weights[:][:, None]
        return Pullback(self.adjoint(weighted), weighted.sum(axis=0), np.einsum("ij,ij->j", weighted, U))

    @cached_property
    def _transposed(self) -> "FunctionalMatrix":
        return FunctionalMatrix(
            self._kernel, self._Z, self.X[:], self._engine, self.threads, 0, self._compiles
        )

    def _sources(self, V: Array) -> Iterator[tuple[slice, Stencil, Array]]:
        """The function Σ Vⱼ Lⱼ′ k in parts: some outputs, some centres, and their slots' coefficients."""
        for stencil in self._anchored.stencils:
            if stencil.word == "a" and stencil.depth > V.shape[1]:
                ones = np.ones((len(stencil.points), 1))
                parts: Any = ((one, stencil.combined(V[:, one]), ones) for one in slices(V.shape[1], 1))
            else:
                parts = [(slice(None), stencil, stencil.to_slots(V))]
            for outputs, centers, coefficients in parts:
                for points in slices(len(centers.points), 1 + _CENTER_SLOTS // centers.depth):
                    yield outputs, centers.at(points), coefficients[centers.slots(points)]

    def _observed(self, rows: Stencil, centers: Stencil, coefficients: Array) -> Array:
        """What one stencil adds to the rows' functionals of the function that these centres make."""
        if not (rows.word or centers.word):
            return rows.to_rows(
                self._engine.matrix(self._kernel, rows.points, centers.points).product(coefficients)
            )
        anchored = AnchoredStencil(self._anchored.form, centers)
        if _is_deep(rows):
            parts = slices(len(rows.points), 1 + _ROW_SLOTS // coefficients.shape[1])
            jets = [self._jets(rows, rows.points[part], anchored, coefficients) for part in parts]
            return rows.jet_mixing @ np.concatenate(jets).reshape(-1, coefficients.shape[1])
        pairings = (
            Pairing(rows.at(part), anchored)
            for part in slices(len(rows.points), 1 + _ROW_SLOTS // rows.depth)
        )
        matrices = (self._engine.matrix(*as_matrix(pairing, pairing.expression)) for pairing in pairings)
        return rows.to_rows(np.vstack([matrix.product(coefficients) for matrix in matrices]))

    def _jets(self, rows: Stencil, points: Array, anchored: AnchoredStencil, C: Array) -> Array:
        """The value and the gradient at some of the rows' points: points × (1 + features) × outputs."""
        pairing = Pairing(Stencil("", points, 1, {}), anchored)
        # The sums Σⱼ expression(x, zⱼ) Cⱼ factorⱼ. That for a statistic x · z has z as its factor.
        ones = np.ones((len(C), 1))
        wanted = {} if rows.levels is None else {(-1, ""): (pairing.expression, ones)}
        terms = [t for t, term in enumerate(pairing.form.terms) if rows.varies[term.column_index].any()]
        for number, (own, _, word) in enumerate(pairing.keys):
            if own in terms and word in anchored.jets[own]:
                z = anchored.by_slot(anchored.jets[own][word])
                slope = pairing.expression.derivative(Atom("statistic", number))
                wanted[own, word] = slope, z if word else np.hstack([z, ones])
        sums = dict(zip(wanted, self._sums(pairing, list(wanted.values()), C), strict=True))
        jets = np.zeros((len(points), C.shape[1], 1 + points.shape[1]))
        jets[..., :1] = sums.get((-1, ""), 0.0)
        for number in terms:
            term: Any = pairing.form.terms[number]
            term.check_smoothness(1, own_columns := term.select_columns(points))
            plain, *others = (part for (own, _), part in sums.items() if own == number)
            by_point = sum(others, plain[..., :-1])
            if anchored.anchors[number].is_distance:
                by_point = 2 * (plain[..., -1:] * pairing.jets[number][""] - by_point)
            jets[:, :, 1 + np.arange(points.shape[1])[term.column_index]] += term.pull_back(
                own_columns, by_point
            )
        return jets.swapaxes(1, 2)

    def _sums(self, pairing: Pairing, wanted: list[tuple[Expression, Array]], C: Array) -> list[Array]:
        """Each as points × outputs × width. Expressions that differ by a number share their evaluation."""
        shared: dict[Expression, dict[int, Array]] = {}
        for place, (expression, factor) in enumerate(wanted):
            size, unit = expression.normalized()
            shared.setdefault(unit, {})[place] = size * factor
        sums: dict[int, Array] = {}
        for unit, factors in shared.items():
            columns = C[:, :, None] * np.hstack(list(factors.values()))[:, None]
            product = self._engine.matrix(*as_matrix(pairing, unit)).product(columns.reshape(len(C), -1))
            edges = np.cumsum([factor.shape[1] for factor in factors.values()])
            sums |= dict(
                zip(factors, np.split(product.reshape(-1, *columns.shape[1:]), edges, 2), strict=False)
            )
        return [sums[place] for place in range(len(wanted))]


def pairs_in_product(X: Rows, Z: Points) -> int:
    """The time of a product, in entries of a matrix between points. A derivative doubles an entry's time."""

    def count(source: Rows) -> int:
        stencils = stencils_of(source[:]) if are_functionals(source) else []
        slots = (len(each.points) if _is_deep(each) else each.n_slots for each in stencils)
        return 2 * sum(slots) or source.shape[0]

    return count(X) * count(Z)


def _is_deep(stencil: Stencil) -> bool:
    """Whether one whole gradient at each point costs less than a derivative for each of its slots."""
    return stencil.word == "a" and stencil.depth >= 3
