"""A sum of kernels that fast sums cannot take whole, as parts that each have near-linear products."""

import dataclasses
import math
from typing import Any

from wellposed.data.rows import Array, Points, Rows, blocks
from wellposed.engines.base import Allowance, Engine, Precision
from wellposed.engines.cpu.multipole.costs import Estimate
from wellposed.engines.cpu.multipole.stationary import Stationary
from wellposed.kernels.base import Constant, Kernel, Product, Sum
from wellposed.kernels.forms import Form


@dataclasses.dataclass(frozen=True)
class Split:
    estimates: list[Estimate]  # For the parts that are functions of distances.
    trends: list[list[Any]]  # The factors of each other part: constants, and at most one linear kernel.

    @classmethod
    def of(cls, engine: Engine, kernel: Kernel, X: Rows, Z: Points, precision: Precision) -> "Split | None":
        if type(kernel) is not Sum:
            return None
        stationary, trends = [], []
        for part in kernel.kernels:
            factors = list(part.kernels) if type(part) is Product else [part]
            varying = [factor for factor in factors if type(factor) is not Constant]
            if not varying or (len(varying) == 1 and varying[0].is_linear):
                trends.append(factors)
            elif own := Stationary.of(Form(part.trace), Z):
                stationary.append(own)
            else:
                return None
        estimates = [Estimate(engine, own, X, Z, precision, n_parts=len(stationary)) for own in stationary]
        return cls(estimates, trends) if estimates else None

    def relaxed(self, allowance: Allowance) -> "Split":
        own = allowance._replace(share=allowance.share / math.sqrt(len(self.estimates)))
        return Split([estimate.relaxed(own) for estimate in self.estimates], self.trends)

    @property
    def setup_seconds(self) -> float:
        return sum(estimate.setup_seconds for estimate in self.estimates)

    def product_seconds(self, n_columns: int = 1) -> float:
        return sum(estimate.product_seconds(n_columns) for estimate in self.estimates)

    def add_trends(self, V: Array, F: Array) -> None:
        """Add their share of K V to F."""
        X, Z = self.estimates[0].X, self.estimates[0].Z
        for factors in self.trends:
            amplitude = math.prod(factor.amplitude for factor in factors if type(factor) is Constant)
            if not (linear := next((factor for factor in factors if factor.is_linear), None)):
                F += amplitude * V.sum(axis=0)
                continue
            weights = amplitude * sum(_embed(linear, Z[rows]).T @ V[rows] for rows in blocks(Z))
            for rows in blocks(X):
                F[rows] += _embed(linear, X[rows]) @ weights


def _embed(linear: Any, X: Points) -> Array:
    return linear.embed(linear.select_columns(X))
