"""The intercept of a fit to functionals. It enters row i as Lᵢ 1, which is zero for a derivative."""

import dataclasses
from collections.abc import Callable

import numpy as np

from wellposed.data.columns import dots
from wellposed.data.dataset import Dataset
from wellposed.data.functionals import Functionals
from wellposed.data.rows import Array
from wellposed.engines.base import Engine
from wellposed.fitting.plan import Plan
from wellposed.problems.model import Model
from wellposed.solvers import Result

# Weights that cancel, as in a difference of values, leave less than this share of their size.
_CANCELLED = 1e-12


def intercept_shares(X: Functionals) -> Array:
    """Lᵢ 1 for each row, as a column."""
    sizes = dataclasses.replace(X, weights=abs(X.weights)).of_one
    return np.where(abs(shares := X.of_one) > _CANCELLED * sizes, shares, 0.0)[:, None]


def best_constant(data: Dataset) -> Array:
    """The constant function that fits each output best."""
    weighted = data.row_weights()[:, None] * (shares := intercept_shares(data.X[:]))
    return weighted[:, 0] @ data.targets() / (np.vdot(weighted, shares) or 1.0)


def variance_about_constant(data: Dataset) -> Array:
    errors = data.targets() - intercept_shares(data.X[:]) * best_constant(data)
    return np.average(errors**2, axis=0, weights=data.row_weights())


def fit_with_intercept(
    fit: Callable[[Plan, Dataset], tuple[Model, Result]], plan: Plan, data: Dataset, engine: Engine
) -> tuple[Model, Result]:
    """With no intercept, fit y and also the shares m. Then f_y − b f_m is the best fit to y − b m.

    Each different penalty needs its own f_m. Where no penalty decides b, it is the best constant.
    """
    plan, start, t = dataclasses.replace(plan, fit_intercept=False), best_constant(data), data.n_outputs
    penalty, held_out = np.broadcast_to(plan.penalty, t), plan.stopping.held_out
    distinct, twins = np.unique(penalty, return_inverse=True)
    if held_out or not (penalty.any() and intercept_shares(data.X[:]).any()):
        distinct = distinct[:0]

    def shifted(rows: Dataset) -> Dataset:
        shares = intercept_shares(Functionals.of(rows.X[:]))
        targets = np.hstack([rows.targets() - shares * start, np.tile(shares, len(distinct))])
        return Dataset(rows.X, targets, rows.weights)

    stopping, both = (
        dataclasses.replace(plan.stopping, held_out=held_out and shifted(held_out)),
        shifted(data),
    )
    model, result = fit(
        dataclasses.replace(plan, penalty=np.append(penalty, distinct), stopping=stopping), both
    )
    C, b = model.coefficients[:, :t], np.zeros(t)
    if len(distinct):
        b = _best_multiples(model, both, penalty, t + twins, engine)
        C = C - b * model.coefficients[:, t + twins]
    return Model(model.kernel, model.centers, C, start + b), dataclasses.replace(
        result, solution=C, penalty=plan.penalty
    )


def _best_multiples(model: Model, data: Dataset, penalty: Array, twins: Array, engine: Engine) -> Array:
    """For each of the first outputs, the multiple of its twin whose removal leaves the least objective."""
    C, values = model.coefficients, model.predict(data.X, engine)
    at_centers = values if model.centers is data.X else model.predict(model.centers, engine)
    errors, shares = data.targets() - values, data.row_weights()[:, None] / data.moments.total_weight

    def with_twins(outputs: Array) -> Array:
        """The inner product whose squared norm is the objective. That of two functions is cᵀ K c′."""
        misfit = dots(shares * errors[:, outputs], errors[:, twins])
        return misfit + penalty * dots(C[:, outputs], at_centers[:, twins])

    slope, curvature = with_twins(np.arange(len(twins))), with_twins(twins)
    return np.divide(slope, curvature, out=np.zeros(len(twins)), where=(curvature > 0) & (penalty > 0))
