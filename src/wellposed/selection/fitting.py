"""From decided settings to a fitted model, with the squared loss."""

import dataclasses
from contextlib import nullcontext

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.engines.base import Engine
from wellposed.engines.cpu.threads import blas_threads
from wellposed.kernels import Precomputed
from wellposed.parameters import is_auto
from wellposed.problems.exact import ExactProblem
from wellposed.problems.learning import LearningProblem
from wellposed.problems.model import Model
from wellposed.problems.nystrom import NystromProblem
from wellposed.problems.projected import ProjectedProblem
from wellposed.selection.costs import choose_solver
from wellposed.selection.settings import Settings, needs_factor
from wellposed.selection.stopping import Stopping, held_out_watch, tolerable_blur
from wellposed.selection.validation import hold_out
from wellposed.solvers import Direct, Falkon, IteratedTikhonov, Result, Solver, SpectralCutoff
from wellposed.solvers.base import Step
from wellposed.solvers.driver import Journal, run
from wellposed.solvers.stopping import Watch


def pose(settings: Settings, data: Dataset, engine: Engine) -> LearningProblem:
    options = settings.problem_options
    if isinstance(settings.centers, str):
        return ExactProblem(data, settings.kernel, settings.penalty, engine, **options)
    factored = needs_factor(settings.solver)
    if not factored and np.any(settings.penalty):
        raise ValueError(
            f"{type(settings.solver).__name__} takes a penalty only with centers='all'. With other centres "
            "the number of passes regularizes: leave penalty at 'auto', or use solver='falkon'."
        )
    kind = NystromProblem if factored else ProjectedProblem
    problem = kind(data, settings.kernel, settings.centers, settings.penalty, engine, **options)
    if factored and not (is_auto(settings.solver) or isinstance(settings.solver, Falkon)):
        # Only a converged, preconditioned solve is blind to a basis that is not quite orthonormal.
        problem.basis = engine.basis(settings.kernel, settings.centers, exact=True)
    return problem


def fit_least_squares(
    settings: Settings,
    data: Dataset,
    engine: Engine,
    *,
    previous: Model | None = None,
    journal: Journal | None = None,
) -> tuple[Model, Result]:
    """`previous` is a model to start from."""
    # BLAS's threads spin after each call, which pays only where the work is an eigendecomposition.
    penalties = set(np.ravel(settings.penalty).tolist())
    tikhonov = is_auto(settings.solver) or isinstance(settings.solver, Direct)
    spectral = isinstance(settings.solver, SpectralCutoff | IteratedTikhonov)
    decomposes = spectral or (tikhonov and (len(penalties) > 1 or 0 in penalties))
    with nullcontext() if decomposes else blas_threads(1):
        return _fit(settings, data, engine, previous, journal)


def _fit(
    settings: Settings, data: Dataset, engine: Engine, previous: Model | None, journal: Journal | None
) -> tuple[Model, Result]:
    stopping, held_out = Stopping.of(settings, data), None
    if stopping.early:
        data, held_out = hold_out(data, settings.validation, settings.seed)
    problem = pose(settings, data, engine)
    wanted = Falkon() if stopping.early and is_auto(settings.solver) else settings.solver
    solver = choose_solver(wanted, problem, stopping.tol)
    watch = None
    if solver.iterative:
        _choose_precision(problem, solver, stopping)
        watch = Watch(problem, problem.scale**2 / data.n_outputs)
    if held_out is not None:
        watch = held_out_watch(problem, held_out, solver, settings)
    start = _warm_start(problem, solver, previous)
    if start is None and stopping.early and isinstance(solver, Falkon):
        start = Step(np.zeros_like(problem.rhs))  # A head start would skip the smoothest iterates.
    result = run(
        solver,
        problem,
        max_iter=stopping.max_iter,
        tol=stopping.tol,
        start=start,
        watch=watch,
        counted=stopping.counted,
        journal=journal,
        verbose=settings.verbose,
    )
    model = problem.model(result.solution)
    used = np.float64 if isinstance(solver, Direct | SpectralCutoff | IteratedTikhonov) else problem.precision
    result.solution, result.precision, result.penalty = model.coefficients, used.__name__, settings.penalty
    return model, result


def _choose_precision(problem: LearningProblem, solver: Solver, stopping: Stopping) -> None:
    """An iteration that stops early never reaches the eigenvalues that float32 blurs."""
    if (blur := tolerable_blur(problem, solver, stopping)) > 0:
        problem.resolution += blur
    elif problem.allowed_precision == "auto":
        problem.precision = np.float64


def _warm_start(problem: LearningProblem, solver: Solver, previous: Model | None) -> Step | None:
    if previous is None or not (solver.iterative or isinstance(solver, Falkon)):
        return None
    if isinstance(previous.kernel, Precomputed) and previous.centers.max() < problem.data.n_rows:
        previous = dataclasses.replace(previous, kernel=problem.kernel)
    shapes = (previous.centers.shape[1], len(previous.intercept))
    if previous.kernel != problem.kernel or shapes != (problem.data.n_features, problem.data.n_outputs):
        return None
    if (x := problem.coordinates(previous)) is None:
        return None
    # A model of other targets can be a worse start than nothing.
    probe = problem.data.sample(512, problem.rng(8)).in_memory()
    errors = probe.targets() - problem.model(x).predict(probe.X, problem.engine)
    weights = probe.row_weights()
    return Step(x * (weights @ errors**2 <= 2 * weights @ (probe.targets() - problem.offset) ** 2))
