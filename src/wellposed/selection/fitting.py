"""From decided settings to a fitted model, with the squared loss."""

import dataclasses

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.engines.base import Engine
from wellposed.problems.exact import ExactProblem
from wellposed.problems.learning import LearningProblem
from wellposed.problems.model import Model
from wellposed.problems.nystrom import NystromProblem
from wellposed.selection.costs import choose_solver
from wellposed.selection.settings import Settings
from wellposed.solvers import Result
from wellposed.solvers.driver import DEFAULT_TOL, Journal, run


def pose(settings: Settings, data: Dataset, engine: Engine) -> LearningProblem:
    options = {
        "fit_intercept": settings.fit_intercept,
        "precision": settings.precision,
        "seed": settings.seed,
    }
    if isinstance(settings.centers, str):
        return ExactProblem(data, settings.kernel, settings.penalty, engine, **options)
    return NystromProblem(data, settings.kernel, settings.centers, settings.penalty, engine, **options)  # type: ignore[arg-type]


def fit_least_squares(
    settings: Settings,
    data: Dataset,
    engine: Engine,
    *,
    previous: Model | None = None,
    journal: Journal | None = None,
) -> tuple[Model, Result]:
    """`previous` is a model to start from."""
    problem = pose(settings, data, engine)
    solver = choose_solver(settings.solver, problem, DEFAULT_TOL if settings.tol is None else settings.tol)
    result = run(
        solver,
        problem,
        max_iter=settings.max_iter,
        tol=settings.tol,
        journal=journal,
        verbose=settings.verbose,
    )
    model = problem.model(result.solution)
    used = vars(problem).get("precision", np.float64) if "matrix" in vars(problem) else np.float64
    return model, dataclasses.replace(result, solution=model.coefficients, precision=np.dtype(used).name)
