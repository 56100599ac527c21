"""A fitted function, and its evaluation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from wellposed.data.functionals import Functionals, are_functionals
from wellposed.data.rows import Array, Points, Rows, blocks, row_width, slices
from wellposed.engines.base import NO_ALLOWANCE, Allowance, Engine, Precision
from wellposed.kernels import Kernel
from wellposed.kernels.forms import AnchoredForm, Form
from wellposed.problems.precision import CHECKED, PrecisionPolicy

# Below this many multiply-adds, an engine's threads and packing cost more than they save.
_TINY_WORK = 2**21
_LARGE_WORK = 2**31
_PROBE_ROWS = 256
_PREPARED_VALUES = 2**24
_EXACT: tuple[Precision, Allowance] = (np.float64, NO_ALLOWANCE)


@dataclass(eq=False)
class Model:
    """f(x) = Σ coefficientsⱼ k(x, centersⱼ) + intercept, with a column for each output."""

    kernel: Kernel
    centers: Points
    coefficients: Array
    intercept: Array

    def predict(self, X: Rows, engine: Engine, policy: PrecisionPolicy = CHECKED) -> Array:
        if are_functionals(X, self.centers):
            shares = X.of_one[:, None] if isinstance(X, Functionals) else 1.0
            return (
                engine.matrix(self.kernel, X, self.centers).product(self.coefficients)
                + shares * self.intercept
            )
        work = X.shape[0] * len(self.coefficients) * (20 + row_width(X))
        if work <= _TINY_WORK and self._anchored:
            return self._anchored.evaluate(X[:]) @ self.coefficients + self.intercept
        worth_probing = policy.allows_float32 and work > _LARGE_WORK and X.shape[0] > 16 * _PROBE_ROWS
        arithmetic = self._cheapest(X, engine, policy.prediction_tolerance) if worth_probing else _EXACT
        predictions = self._product(X, engine, *arithmetic)
        predictions += self.intercept
        return predictions

    def coefficients_on(self, points: Points) -> Array | None:
        """The same function's coefficients on other centres, or None if they lack one of its own."""
        keys, places = np.unique(
            np.concatenate([fingerprints(points), fingerprints(self.centers)]), return_inverse=True
        )
        new, old = np.split(places, [points.shape[0]])
        copies, sums = np.bincount(new, minlength=len(keys)), np.zeros((len(keys), len(self.intercept)))
        np.add.at(sums, old, self.coefficients)
        return sums[new] / copies[new, None] if copies[old].all() else None

    @cached_property
    def _anchored(self) -> AnchoredForm | None:
        return AnchoredForm(Form(self.kernel.trace), self.centers) if self.kernel.has_formula else None

    def _product(
        self, X: Rows, engine: Engine, precision: Precision, allowance: Allowance = NO_ALLOWANCE
    ) -> Array:
        scale = np.ldexp(1.0, np.frexp(abs(self.coefficients).max(axis=0))[1])
        product = multiply(
            engine, self.kernel, X, self.centers, self.coefficients / scale, precision, allowance
        )
        product *= scale
        return product

    def _cheapest(self, X: Rows, engine: Engine, tolerance: float) -> tuple[Precision, Allowance]:
        """The arithmetic that moves no prediction by more than this share of their spread."""
        if not self.kernel.suits_float32(self.centers):
            return _EXACT
        if any(term.statistic == "dot" for term in Form(self.kernel.trace).terms):
            return _EXACT  # A dot product has no bound, so that a few rows say nothing of the others.
        engine.expect(X.shape[0] * len(self.coefficients))
        probe = X[np.arange(_PROBE_ROWS) * X.shape[0] // _PROBE_ROWS]
        rough, exact = (self._product(probe, engine, precision) for precision in (np.float32, np.float64))
        spread, largest = exact.std(axis=0), abs(self.coefficients).max(axis=0)
        suffices = np.all(abs(rough - exact).max(axis=0) <= tolerance * spread)
        ridge = np.min(spread / np.where(largest > 0, largest, 1.0))
        return np.float32 if suffices else np.float64, Allowance(tolerance / 3, ridge)


def multiply(
    engine: Engine,
    kernel: Kernel,
    X: Rows,
    Z: Points,
    V: Array,
    precision: Precision,
    allowance: Allowance = NO_ALLOWANCE,
) -> Array:
    """K V, once. Many wide centres are taken in parts, because preparing them makes several copies."""
    first, *others = slices(Z.shape[0], 1 + _PREPARED_VALUES // row_width(Z))
    product = (
        engine.matrix(kernel, X, Z[first] if others else Z, precision).relaxed(allowance).product(V[first])
    )
    for part in others:
        product += engine.matrix(kernel, X, Z[part], precision).relaxed(allowance).product(V[part])
    return product


def fingerprints(points: Points) -> Array:
    """A number for each row, the same for equal rows wherever they stand."""
    mix = np.random.default_rng(0).standard_normal(points.shape[1])
    # Unlike BLAS, a sparse product adds every row's terms in the same order.
    return np.concatenate([sparse.csr_array(points[rows], dtype=float) @ mix for rows in blocks(points)])
