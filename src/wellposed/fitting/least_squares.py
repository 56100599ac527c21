"""Running a plan with the squared loss."""

import dataclasses
from contextlib import nullcontext
from typing import Any

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.engines.base import Engine
from wellposed.engines.cpu.threads import blas_threads
from wellposed.fitting.early_stopping import held_out_watch, in_tolerable_precision
from wellposed.fitting.plan import Plan
from wellposed.kernels import Precomputed
from wellposed.problems.exact import ExactProblem
from wellposed.problems.learning import LearningProblem
from wellposed.problems.model import Model
from wellposed.problems.nystrom import NystromProblem
from wellposed.problems.projected import ProjectedProblem
from wellposed.solvers import Result
from wellposed.solvers.base import Step
from wellposed.solvers.driver import Journal, iterate
from wellposed.solvers.stopping import Watch


def pose(plan: Plan, data: Dataset, engine: Engine) -> LearningProblem:
    """The plan's least-squares problem: exact, in Nyström features, or in the centres' own coefficients."""
    penalty = np.broadcast_to(np.asarray(plan.penalty, dtype=float), data.n_outputs)
    options = (penalty, engine, plan.fit_intercept, plan.precision, plan.seed)
    if plan.centers is None:
        data = data.in_memory()
        return ExactProblem(data, plan.kernel, data.X, *options)
    if not plan.solver.needs_factor and penalty.any():
        raise ValueError(
            f"{type(plan.solver).__name__} takes a penalty only with centers='all'. With other centres "
            "the number of passes regularizes: leave penalty at 'auto', or use solver='falkon'."
        )
    kind = NystromProblem if plan.solver.needs_factor else ProjectedProblem
    # Only a converged, preconditioned solve is blind to a basis that is not quite orthonormal.
    return kind(data, plan.kernel, plan.centers, *options, exact_basis=not plan.solver.preconditioned)


def fit_least_squares(
    plan: Plan, data: Dataset, engine: Engine, previous: Model | None, journal: Journal | None
) -> tuple[LearningProblem, Result]:
    """The problem as the solver left it, and the result in that problem's coordinates."""
    stopping = plan.stopping
    # BLAS's threads spin after each call, which pays only where the work is an eigendecomposition.
    with nullcontext() if plan.solver.decomposes(np.ravel(plan.penalty)) else blas_threads(1):
        solver, problem = plan.solver.prepare(pose(plan, data, engine), stopping.tol)
        watch, start = None, None
        if solver.iterative:
            problem = in_tolerable_precision(problem, solver, stopping)
            watch = Watch(problem, problem.scale**2 / data.n_outputs)
        if stopping.held_out is not None:
            watch = held_out_watch(problem, solver, stopping)
        if previous is not None and (solver.iterative or solver.preconditioned):
            start = _warm_start(problem, previous)
        if start is None and stopping.held_out is not None and solver.preconditioned:
            start = Step(np.zeros_like(problem.rhs))  # A head start would skip the smoothest iterates.
        hooks: dict[str, Any] = {"start": start, "watch": watch, "journal": journal, "verbose": plan.verbose}
        return iterate(solver, problem, **stopping.limits, **hooks)


def _warm_start(problem: LearningProblem, previous: Model) -> Step | None:
    if isinstance(previous.kernel, Precomputed) and previous.centers.max() < problem.data.n_rows:
        previous = dataclasses.replace(previous, kernel=problem.kernel)
    if not problem.can_start_from(previous) or (x := problem.coordinates(previous)) is None:
        return None
    # A model of other targets can be a worse start than nothing.
    probe = problem.data.sample(512, problem.rng("warm start")).in_memory()
    errors = probe.targets() - problem.model(x).predict(probe.X, problem.engine)
    weights = probe.row_weights()
    return Step(x * (weights @ errors**2 <= 2 * weights @ (probe.targets() - problem.offset) ** 2))
