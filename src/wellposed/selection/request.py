"""What the user asked for: an estimator's parameters, checked and typed. None stands for "auto"."""

import copy
import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import check_array, check_random_state

from wellposed import solvers
from wellposed.data.rows import Array, Points, as_points
from wellposed.fitting.plan import Plan, Scoring
from wellposed.kernels import Custom, Kernel, Precomputed, as_kernel, builtin
from wellposed.kernels.free import with_auto_amplitudes
from wellposed.losses import Loss, as_loss
from wellposed.parameters import check_choice, check_count, check_positive, given, is_auto, is_count, on_host
from wellposed.problems import precision
from wellposed.selection.centers import Selector
from wellposed.solvers.falkon import Fastest

# A count of at least the number of rows means every row.
ALL_ROWS = sys.maxsize


@dataclass(frozen=True, eq=False)
class Request:
    """What to fit, with gaps that `planning.choose` fills."""

    kernel: Kernel | str  # A family's name, or "auto" for any family.
    loss: Loss
    penalty: float | Array | None
    centers: int | Selector | Points | None
    solver: solvers.Solver
    max_iter: int | None
    tol: float | None
    early_stopping: bool | None
    time_budget: float
    fit_intercept: bool
    precision: precision.PrecisionPolicy
    seed: int
    verbose: bool | int | None
    validation: Any = "auto"  # As `check_validation` returns it.
    scoring: Scoring | None = None
    classifies: bool = False
    categorical: tuple[int, ...] = ()  # The features that are codes of levels, and no magnitudes.
    periods: dict[int, float] = field(default_factory=dict)  # Of the features that go round a cycle.
    times: tuple[int, ...] = ()  # The features that are the times of dates.

    @classmethod
    def from_params(cls, params: Mapping[str, Any], n_features: int, n_outputs: int) -> "Request":
        kernel, budget = _kernel(params["kernel"], n_features), params["time_budget"]
        if (max_iter := given(params["max_iter"])) is not None:
            check_count("max_iter", max_iter)
        if (tol := given(params["tol"])) is not None:
            check_positive("tol", tol, or_zero=True)
        if budget is not None:
            check_positive("time_budget", budget)
        check_choice("early_stopping", params["early_stopping"], ("auto", True, False))
        check_choice("fit_intercept", params["fit_intercept"], (True, False))
        check_choice("precision", params["precision"], precision.BY_NAME)
        request = cls(
            kernel=kernel,
            loss=as_loss(params["loss"], **{k: v for k, v in params.items() if k != "loss"}),
            penalty=_penalty(on_host(params["penalty"]), n_outputs),
            centers=_centers(
                on_host(params["centers"]), 1 if isinstance(kernel, Precomputed) else n_features
            ),
            solver=_solver(params["solver"]),
            max_iter=max_iter,
            tol=tol,
            early_stopping=given(params["early_stopping"]),
            time_budget=budget or math.inf,
            fit_intercept=bool(params["fit_intercept"]),
            precision=precision.BY_NAME[params["precision"]],
            seed=as_seed(params["random_state"]),
            verbose=params["verbose"],
        )
        if not request.loss.quadratic:
            _check_newton(request, f"loss={params['loss']!r}")
        return request

    @property
    def given_points(self) -> Points | None:
        """The centres, if they were given as points."""
        return None if isinstance(self.centers, int | Selector) else self.centers

    @property
    def regularizes_by_stopping(self) -> bool:
        """Whether the number of iterations takes the place of a penalty."""
        return self.penalty is None and not self.solver.needs_penalty

    @property
    def searches_kernel(self) -> bool:
        return isinstance(self.kernel, str) or self.kernel.has_auto

    @property
    def needs_search(self) -> bool:
        return self.searches_kernel or (self.penalty is None and self.solver.needs_penalty)

    def plan(self, kernel: Kernel, penalty: float | Array, centers: Points | None, **others: Any) -> Plan:
        """A plan with this request's intercept, precision and seed."""
        shared: dict[str, Any] = {
            name: getattr(self, name) for name in ("fit_intercept", "precision", "seed")
        }
        return Plan(kernel, penalty, centers, **shared, **others)


def rewinder(random_state: Any) -> Callable[[], None]:
    """A function that puts the generator behind `random_state` back in the state that it has now."""
    if isinstance(random_state, np.random.Generator):
        return partial(setattr, random_state.bit_generator, "state", random_state.bit_generator.state)
    if random_state is None or isinstance(random_state, np.random.RandomState):
        generator = check_random_state(random_state)
        return partial(generator.set_state, generator.get_state(legacy=False))
    return lambda: None


def _check_newton(request: Request, loss: str) -> None:
    if not request.solver.gives_tikhonov:
        raise ValueError(f"{loss} is solved by Newton steps, not by {request.solver}. Use solver='auto'.")
    if request.early_stopping:
        raise ValueError(f"{loss} is regularized by its penalty, and cannot stop early.")
    if request.loss.classifies and np.ndim(request.penalty):  # type: ignore[arg-type]
        raise ValueError(f"{loss} takes one penalty for all the classes.")


def _kernel(kernel: Any, n_features: int) -> Kernel | str:
    if callable(kernel):
        kernel = as_kernel(kernel, n_features)
        kernel.check()
        kernel.check_features(n_features)
        kernel = kernel.map_leaves(
            lambda leaf: (copy.copy if isinstance(leaf, Custom) else copy.deepcopy)(leaf)
        )
        return with_auto_amplitudes(kernel) if kernel.has_auto else kernel
    check_choice("kernel", kernel, ("auto", *builtin.BY_NAME, "precomputed"))
    return Precomputed() if kernel == "precomputed" else kernel


def _penalty(penalty: Any, n_outputs: int) -> float | Array | None:
    if is_auto(penalty):
        return None
    if np.shape(penalty) not in ((), (n_outputs,)):
        raise ValueError(f"penalty has shape {np.shape(penalty)}, but y has {n_outputs} outputs.")
    for value in np.ravel(penalty).tolist():
        check_positive("penalty", value, or_zero=True)
    return np.array(penalty, dtype=float) if np.ndim(penalty) else float(penalty)


def _centers(centers: Any, n_features: int) -> Any:
    if isinstance(centers, str):
        if centers not in ("auto", "all"):
            raise ValueError(f"centers must be 'auto', 'all', a count or points, not {centers!r}.")
        return ALL_ROWS if centers == "all" else None
    if isinstance(centers, Selector):
        centers.check()
        return copy.copy(centers)
    if centers is None or np.isscalar(centers):
        check_count("centers", centers)
        return np.asarray(centers).item()
    points = as_points(check_array(centers, accept_sparse="csr", input_name="centers"))
    if points.shape[1] != n_features:
        raise ValueError(f"centers has {points.shape[1]} features, but X has {n_features}.")
    return points


def _solver(solver: Any) -> solvers.Solver:
    if isinstance(solver, solvers.Solver):
        solver.check()
        return copy.deepcopy(solver)
    check_choice("solver", solver, ("auto", *solvers.BY_NAME))
    return Fastest() if is_auto(solver) else solvers.BY_NAME[solver]()


def as_seed(random_state: Any) -> int:
    if is_count(random_state, least=0) and random_state < 2**32:
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31 - 1))
    return int(check_random_state(random_state).randint(2**31 - 1))
