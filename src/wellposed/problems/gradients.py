"""Derivatives of a fitted function with respect to its inputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from wellposed.data.functionals import Functionals
from wellposed.data.rows import Array, Rows, densify, slices
from wellposed.data.stencils import stencils_of
from wellposed.engines.base import Engine, KernelMatrix
from wellposed.kernels import FormulaKernel, Kernel
from wellposed.kernels.expressions import Atom, Expression
from wellposed.kernels.forms import AnchoredForm, Form
from wellposed.kernels.pairwise import Anchors
from wellposed.memory import NotEnoughMemory, format_size
from wellposed.problems.model import Model

# The columns of one product with the matrix of slopes.
_COLUMNS = 1024
_BLOCK_ENTRIES = 2**22


@dataclass(eq=False, repr=False)
class Slope(Kernel):
    """∂k/∂s, for the statistic s of one term, in the form that the engines compile."""

    kernel: Kernel
    term: int
    has_formula = True

    def trace(self, form: Form) -> Expression:
        whole, statistic = Form(self.kernel.trace), Atom("statistic", self.term)
        slope = whole.expression.derivative(statistic)
        # Terms that the slope does not depend on are left out.
        used = sorted(slope.variables | {statistic})
        return slope.substitute({atom: form.variable(atom.kind, whole.sources[atom]) for atom in used})

    def __call__(self, A: Any, B: Any = None) -> Array:
        return AnchoredForm(Form(self.trace), A if B is None else B).evaluate(A)


def has_gradients(kernel: Kernel) -> bool:
    return kernel.has_formula and all(term.is_differentiable for term in _terms(kernel))


def _terms(kernel: Kernel) -> list[FormulaKernel]:
    return [leaf for leaf in kernel.leaves if isinstance(leaf, FormulaKernel)]


def input_gradients(model: Model, X: Rows, engine: Engine) -> Array:
    """∂f/∂x, with axes for the rows, the outputs and the features. A level has no slope."""
    (n, d), (m, t) = X.shape, model.coefficients.shape
    if not has_gradients(model.kernel):
        raise ValueError(f"Gradients need a built-in kernel, not {type(model.kernel).__name__}.")
    if (needed := 8 * d * (n * t + 3 * m)) > max(2**20, engine.host.memory):
        raise NotEnoughMemory(
            f"Gradients are dense: for {n:,} rows of {d:,} features they need {format_size(needed)}."
        )
    if isinstance(model.centers, Functionals):
        parts = (
            Functionals.jets(densify(X[rows]).astype(float), values=False)
            for rows in slices(n, 1 + _BLOCK_ENTRIES // d**2)
        )
        return np.vstack([model.predict(part, engine) for part in parts]).reshape(n, d, t).swapaxes(1, 2)
    gradients = np.zeros((n, t, d))
    engine.expect(n * m)
    roomy = engine.host.holds(64 * min(_BLOCK_ENTRIES, n * (t * d + m)))
    entries = _BLOCK_ENTRIES if roomy else engine.host.memory // 64
    for number, term in enumerate(_terms(model.kernel)):
        if term.statistic == "mismatch":
            continue
        slope, anchors = Slope(model.kernel, number), term.anchor(densify(model.centers))
        cityblock = term.statistic == "cityblock"
        for rows in slices(n, 1 + entries // (t * d + m * cityblock)):
            points = X[rows]
            slopes = engine.matrix(slope, points, model.centers)
            sums = _sum_over_signs if cityblock else _sum_over_centers
            by_point = sums(slopes, anchors.embed(points), anchors, model.coefficients)
            by_column = term.pull_back(densify(term.select_columns(points)), by_point)
            gradients[rows, :, term.column_index] += by_column
    return gradients


def first_order_functionals(model: Model, X: Functionals, engine: Engine) -> Array:
    """From values and `input_gradients`, which a rough kernel's fit has everywhere but on its kinks."""
    F = np.zeros((len(X), len(model.intercept)))
    for stencil in stencils_of(X):
        values = model.predict(stencil.points, engine)
        if stencil.word:
            jets = np.hstack([values[:, None], input_gradients(model, stencil.points, engine).swapaxes(1, 2)])
            F += stencil.jet_mixing @ jets.reshape(-1, F.shape[1])
        else:
            F += stencil.to_rows(values)
    return F


def _sum_over_centers(slopes: KernelMatrix, x: Array, anchors: Anchors, C: Array) -> Array:
    """Σ cⱼ k′ⱼ zⱼ for a dot product, and 2 Σ cⱼ k′ⱼ (x − zⱼ) for a distance, in embedded coordinates."""
    z = np.column_stack([anchors.points, np.ones(len(C))])
    sums = np.empty((len(x), C.shape[1], z.shape[1]))
    for outputs in slices(C.shape[1], max(1, _COLUMNS // z.shape[1])):
        product = slopes.product((C[:, outputs, None] * z[:, None]).reshape(len(z), -1))
        sums[:, outputs] = product.reshape(len(x), -1, z.shape[1])
    return 2 * (sums[..., -1:] * x[:, None] - sums[..., :-1]) if anchors.is_distance else sums[..., :-1]


def _sum_over_signs(slopes: KernelMatrix, x: Array, anchors: Anchors, C: Array) -> Array:
    """Σ cⱼ k′ⱼ sign(x − zⱼ), which is no product with a kernel matrix."""
    S, z = slopes.dense(), anchors.points
    return np.stack([(S * np.sign(x[:, k, None] - z[:, k])) @ C for k in range(z.shape[1])], axis=2)
