"""The parameters of a kernel that are being learned, as one vector θ, with gradients."""

import copy
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from scipy.spatial.distance import pdist, squareform

from wellposed.data.rows import Array, Points, densify, slices
from wellposed.kernels.additive import Additive, AdditiveCategorical
from wellposed.kernels.base import Composite, Constant, Kernel, Product, Sum
from wellposed.kernels.expressions import Atom
from wellposed.kernels.forms import Form
from wellposed.kernels.pairwise import DISTANCES
from wellposed.kernels.programs import program_for
from wellposed.kernels.terms import FormulaKernel

# What is learned of a term: one factor on all its lengths, or a length for each column.
Freedom = Literal["common", "each"]

# In gradients, coordinates are cut here. Beyond it, differences of their products would be rounding error.
_FARTHEST = 1e4
_STRIP_ENTRIES = 2**13


def with_auto_amplitudes(kernel: Kernel) -> Kernel:
    """A kernel that is to be learned, with an "auto" factor on each summand that has no factor."""
    terms = [leaf for leaf in kernel.leaves if isinstance(leaf, FormulaKernel) and leaf.has_auto]
    if not (kernel.has_formula and all(term.is_differentiable for term in terms)):
        raise ValueError(
            f"'auto' is learned only in built-in kernels and their combinations, not in {kernel!r}."
        )

    def complete(part: Kernel) -> Kernel:
        if not isinstance(part, Composite):
            return part
        parts = [complete(each) for each in part.kernels]
        if isinstance(part, Sum):
            parts = [each if amplitudes(each) else Product.of("auto", each) for each in parts]
        return part.replace(kernels=tuple(parts))

    return complete(kernel)


def amplitudes(summand: Kernel) -> list[Constant]:
    factors = summand.kernels if isinstance(summand, Product) else [summand]
    return [factor for factor in factors if isinstance(factor, Constant)]


class FreeParameters:
    """θ is zero at `start`. What is free is what is "auto" in `request`, or without one every length.

    `kinds` names each entry of θ. "amplitude" is the logarithm of a factor on a constant. "common" and "each"
    are those of factors on 1 / length, for a whole term or one column.
    """

    def __init__(self, start: Kernel, request: Kernel | None, freedom: Freedom, n_features: int) -> None:
        self.start = start.map_leaves(copy.copy)  # One object may have served in several places.
        form, leaves = Form(self.start.trace), self.start.leaves
        variables = {id(source): atom for atom, source in form.sources.items()}
        self._parts: dict[Atom, _Amplitude | _Lengths] = {}
        for leaf, asked in zip(leaves, request.leaves if request else [None] * len(leaves), strict=True):
            if isinstance(leaf, FormulaKernel):
                free = asked.auto_lengths if isinstance(asked, FormulaKernel) else np.array(True)
                free = free & (not isinstance(leaf, Additive | AdditiveCategorical))  # Theirs are amplitudes.
                self._parts[variables[id(leaf)]] = _Lengths(leaf, free, freedom, n_features)
            elif isinstance(leaf, Constant):
                self._parts[variables[id(leaf)]] = _Amplitude(leaf, bool(asked and asked.has_auto))
        self.kinds = [kind for part in self._parts.values() for kind in part.kinds]
        self._form, self._free = form, [atom for atom, part in self._parts.items() if part.kinds]
        self._slopes = program_for(*(form.expression.derivative(atom) for atom in self._free))

    def _split(self, theta: Array) -> dict[Atom, Array]:
        edges = np.cumsum([len(part.kinds) for part in self._parts.values()])
        return dict(zip(self._parts, np.split(theta, edges), strict=False))

    def kernel(self, theta: Array) -> Kernel:
        moved = (self._parts[atom].moved(own) for atom, own in self._split(theta).items())
        return self.start.map_leaves(lambda _: next(moved))

    def gram(self, theta: Array, X: Points) -> tuple[Array, Callable[[Array], Array]]:
        """K = k(X, X), and the function from a symmetric G to the gradient of Σ Gᵢⱼ Kᵢⱼ in θ."""
        thetas, n = self._split(theta), X.shape[0]
        values: dict[Atom, Any] = {atom: self._parts[atom].value(own, X) for atom, own in thetas.items()}
        statistics = [value for atom, value in values.items() if atom.kind == "statistic"]
        constants = [values.get(Atom("constant", k), given) for k, given in enumerate(self._form.constants)]
        # In strips, the formula's temporaries stay in the cache.
        K, strips, program = np.empty((n, n)), slices(n, 1 + _STRIP_ENTRIES // n), self._form.program()
        for strip in strips:
            (K[strip],) = program.run([each[strip] for each in statistics], constants)

        def gradient(G: Array) -> Array:
            weights = [*(np.empty_like(G) for _ in self._free[1:]), G]  # The last one overwrites G.
            for strip in strips:
                slopes = self._slopes.run([each[strip] for each in statistics], constants)
                for weight, slope in zip(weights, slopes, strict=True):
                    np.multiply(G[strip], slope, out=weight[strip])
            pairs = zip(self._free, weights, strict=True)
            return np.concatenate([self._parts[a].gradient(thetas[a], X, values[a], W) for a, W in pairs])

        return K, gradient


class _Amplitude:
    def __init__(self, start: Constant, free: bool) -> None:
        self.start, self.kinds = start, ["amplitude"] * free

    def moved(self, theta: Array) -> Constant:
        return Constant(self.value(theta)) if self.kinds else self.start

    def value(self, theta: Array, X: Any = None) -> float:
        return float(self.start.amplitude * np.exp(theta.sum()))

    def gradient(self, theta: Array, X: Points, amplitude: Any, W: Array) -> Array:
        return np.array([amplitude * W.sum()])

    def from_columns(self, parts: list[Array]) -> Array:
        return np.array([np.sum(parts)])


class _Lengths:
    """One term's lengths. Its value is the statistic of each pair of rows."""

    def __init__(self, start: FormulaKernel, free: Array, freedom: Freedom, n_features: int) -> None:
        d = n_features if start.columns is None else np.size(start.columns)
        # The statistic is proportional to the lengths to the minus this power.
        self.start, self._power = start, 2 if start.statistic in ("sqeuclidean", "dot") else 1
        separable = freedom != "common" and d > 1 and (self._power == 2 or start.linear_map is None)
        # The columns with a factor of their own. Where some lengths are given, there is no common one.
        self._separate: Any = np.flatnonzero(np.broadcast_to(free, d)) if separable or not free.all() else []
        self._counts = [int(free.all()), len(self._separate)]
        self.kinds = np.repeat(["common", "each"], self._counts).tolist()
        self._d, self._measured = d, (None, np.empty(0))
        # Distances are cut where the formula is nil, since underflow makes the exponential slow.
        cuts = [150.0 * 4**k for k in range(20) if start.statistic != "dot"]
        self._cut = next((cut for cut in cuts if abs(Form(start.trace).value([cut])) < 1e-30), np.inf)

    def moved(self, theta: Array) -> FormulaKernel:
        if not self.kinds:
            return self.start
        common, each = np.split(theta, np.cumsum(self._counts[:-1]))
        logs = common.sum() + (np.bincount(self._separate, each, self._d) if len(each) else 0.0)
        lengths = np.asarray(self.start.length_scale) / np.exp(logs)
        return self.start.replace(length_scale=lengths if lengths.ndim else float(lengths))

    def from_columns(self, parts: list[Array]) -> Array:
        """The gradient, from parts of that in the logarithms of factors on the embedded columns."""
        total = np.sum(parts, axis=0)
        each = total.reshape(-1, self._d).sum(axis=0)[self._separate] if len(self._separate) else []
        return np.append(np.full(self._counts[0], total.sum()), each)

    def value(self, theta: Array, X: Points) -> Array:
        if len(self._separate):
            statistic = self.moved(theta).anchor(X).measure_own()
        else:
            # A common factor on the lengths is a factor on the statistic, which need be measured only once.
            if self._measured[0] is not X:
                self._measured = X, self.start.anchor(X).measure_own()
            statistic = self._measured[1] * np.exp(self._power * theta.sum())
        return np.minimum(statistic, self._cut, out=statistic)

    def gradient(self, theta: Array, X: Points, statistic: Array, W: Array) -> Array:
        """Of Σ Wᵢⱼ statisticᵢⱼ."""
        common = np.full(self._counts[0], self._power * np.vdot(W, statistic))
        if not len(self._separate):
            return common
        term, cut = self.moved(theta), _FARTHEST if self.start.statistic in DISTANCES else np.inf
        mixing = None if term.linear_map is None else np.asarray(term.linear_map)
        scaled = term.replace(linear_map=None).anchor(densify(X)).points.clip(-cut, cut)
        if self._power == 1:
            return np.append(common, _sums_by_column(term.statistic, scaled, W)[self._separate])
        points = scaled if mixing is None else scaled @ mixing
        if term.statistic == "dot":
            by_point = 2 * W @ points
        else:
            W[(statistic == 0) | (statistic == self._cut)] = 0
            by_point = 4 * (W.sum(axis=1)[:, None] * points - W @ points)
        by_scaled = scaled * (by_point if mixing is None else by_point @ mixing.T)
        each = by_scaled.reshape(-1, self._d).sum(axis=0)[self._separate]
        return np.append(common, each)


def _sums_by_column(statistic: str, points: Array, W: Array) -> Array:
    """Each column's part of Σ Wᵢⱼ statisticᵢⱼ, for "cityblock" and "mismatch"."""
    pairs, metric, weights = 2 * squareform(W, checks=False), "cityblock", 1.0
    if statistic == "mismatch":
        metric, (points, (weights, *_)) = "hamming", np.hsplit(points, 2)
    return weights * np.array([pairs @ pdist(column[:, None], metric) for column in points.T])
