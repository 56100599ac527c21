"""Running a plan. Nothing is chosen here."""

from functools import partial

from wellposed.data.dataset import Dataset
from wellposed.data.functionals import are_functionals
from wellposed.engines.base import Engine
from wellposed.fitting.functionals import fit_with_intercept
from wellposed.fitting.least_squares import fit_least_squares
from wellposed.fitting.plan import Plan, Stopping
from wellposed.fitting.smooth import fit_smooth
from wellposed.problems.model import Model
from wellposed.solvers import Result
from wellposed.solvers.driver import Journal

__all__ = ["Plan", "Stopping", "fit"]


def fit(
    plan: Plan, data: Dataset, engine: Engine, previous: Model | None = None, journal: Journal | None = None
) -> tuple[Model, Result]:
    """The model for this plan, and how its solve ended. `previous` is a model to start from."""
    if plan.fit_intercept and are_functionals(data.X):
        return fit_with_intercept(partial(fit, engine=engine, journal=journal), plan, data, engine)
    method = fit_least_squares if plan.loss.quadratic else fit_smooth
    problem, result = method(plan, data, engine, previous, journal)
    model = problem.model(result.solution)
    result.solution, result.penalty = model.coefficients, plan.penalty
    result.precision = problem.precision.__name__
    return model, result
