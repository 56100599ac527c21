"""An estimator's parameters, checked, and with names turned into objects."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import check_array, check_random_state

from wellposed import solvers
from wellposed.data.rows import as_points
from wellposed.kernels import Custom, Kernel, Precomputed, builtin
from wellposed.parameters import check_choice, check_count, check_positive, is_auto, is_count, on_host
from wellposed.selection.centers import Selector


@dataclass(frozen=True, eq=False)
class Settings:
    """What to fit. Tuning returns a copy in which `kernel`, `penalty` and `centers` are all decided."""

    kernel: Any = "auto"  # "auto", a family's name, or a Kernel.
    penalty: Any = "auto"  # "auto", a number, or one for each output.
    centers: Any = "auto"  # "auto", "all", a count, a Selector, or points.
    solver: Any = "auto"  # "auto" or a Solver.
    max_iter: int | None = None
    tol: float | None = None
    early_stopping: Any = "auto"
    validation: Any = "auto"
    scoring: Any = None  # None, or a function from predictions and their Dataset to an error.
    time_budget: float | None = None
    loss: Any = "squared"
    classifies: bool = False
    fit_intercept: bool = True
    precision: str = "auto"
    verbose: bool | int | None = None
    seed: int = 0

    @property
    def problem_options(self) -> dict[str, Any]:
        return {"fit_intercept": self.fit_intercept, "precision": self.precision, "seed": self.seed}

    @classmethod
    def from_params(cls, params: Mapping[str, Any], n_features: int, n_outputs: int) -> "Settings":
        given = {field.name: params[field.name] for field in dataclasses.fields(cls) if field.name in params}
        kernel = _kernel(params["kernel"], n_features)
        settings = dataclasses.replace(
            cls(**given),
            kernel=kernel,
            penalty=_penalty(on_host(params["penalty"]), n_outputs),
            centers=_centers(
                on_host(params["centers"]), 1 if isinstance(kernel, Precomputed) else n_features
            ),
            solver=_solver(params["solver"]),
            max_iter=None if is_auto(params["max_iter"]) else params["max_iter"],
            tol=None if is_auto(params["tol"]) else params["tol"],
            seed=_seed(params["random_state"]),
        )
        if settings.max_iter is not None:
            check_count("max_iter", settings.max_iter)
        if settings.tol is not None:
            check_positive("tol", settings.tol, or_zero=True)
        if settings.time_budget is not None:
            check_positive("time_budget", settings.time_budget)
        check_choice("loss", settings.loss, ("squared", "logistic"))
        if settings.loss == "logistic":
            _check_logistic(settings)
        check_choice("early_stopping", settings.early_stopping, ("auto", True, False))
        check_choice("fit_intercept", settings.fit_intercept, (True, False))
        check_choice("precision", settings.precision, ("auto", "float32", "float64"))
        return settings


def needs_factor(solver: Any) -> bool:
    """Whether this solver, or "auto", holds an M × M matrix."""
    return is_auto(solver) or solver.needs_factor


def rewinder(random_state: Any) -> Callable[[], None]:
    """A function that puts the generator behind `random_state` back in the state that it has now."""
    if isinstance(random_state, np.random.Generator):
        return partial(setattr, random_state.bit_generator, "state", random_state.bit_generator.state)
    if random_state is None or isinstance(random_state, np.random.RandomState):
        generator = check_random_state(random_state)
        return partial(generator.set_state, generator.get_state(legacy=False))
    return lambda: None


def _check_logistic(settings: Settings) -> None:
    if not (is_auto(settings.solver) or isinstance(settings.solver, solvers.Falkon | solvers.Direct)):
        raise ValueError(
            f"loss='logistic' is solved by Newton steps, not by {settings.solver}. Use solver='auto'."
        )
    if settings.early_stopping is True:
        raise ValueError("loss='logistic' is regularized by its penalty, and cannot stop early.")
    if np.ndim(settings.penalty):
        raise ValueError("loss='logistic' takes one penalty for all the classes.")


def _kernel(kernel: Any, n_features: int) -> Any:
    if isinstance(kernel, Kernel):
        kernel.check()
        kernel.check_features(n_features)
        return copy.copy(kernel) if isinstance(kernel, Custom) else copy.deepcopy(kernel)
    if isinstance(kernel, type):
        raise ValueError(f"kernel must be an object such as {kernel.__name__}(), not the class itself.")
    if callable(kernel):
        return Custom(kernel)
    check_choice("kernel", kernel, ("auto", *builtin.BY_NAME, "precomputed"))
    return Precomputed() if kernel == "precomputed" else kernel


def _penalty(penalty: Any, n_outputs: int) -> Any:
    if is_auto(penalty):
        return penalty
    if np.shape(penalty) not in ((), (n_outputs,)):
        raise ValueError(f"penalty has shape {np.shape(penalty)}, but y has {n_outputs} outputs.")
    for value in np.ravel(penalty).tolist():
        check_positive("penalty", value, or_zero=True)
    return np.array(penalty, dtype=float) if np.ndim(penalty) else float(penalty)


def _centers(centers: Any, n_features: int) -> Any:
    if isinstance(centers, str):
        if centers not in ("auto", "all"):
            raise ValueError(f"centers must be 'auto', 'all', a count or points, not {centers!r}.")
        return centers
    if isinstance(centers, Selector):
        centers.check()
        return copy.copy(centers)
    if centers is None or np.isscalar(centers):
        check_count("centers", centers)
        return centers
    points = as_points(check_array(centers, accept_sparse="csr", input_name="centers"))
    if points.shape[1] != n_features:
        raise ValueError(f"centers has {points.shape[1]} features, but X has {n_features}.")
    return points


def _solver(solver: Any) -> Any:
    if isinstance(solver, solvers.Solver):
        solver.check()
        return copy.deepcopy(solver)
    check_choice("solver", solver, ("auto", *solvers.BY_NAME))
    return solver if is_auto(solver) else solvers.BY_NAME[solver]()


def _seed(random_state: Any) -> int:
    if is_count(random_state, least=0) and random_state < 2**32:
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31 - 1))
    return int(check_random_state(random_state).randint(2**31 - 1))
