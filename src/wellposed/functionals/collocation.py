"""Nonlinear equations by Gauss-Newton steps, after Chen, Hosseini, Owhadi and Stuart (2021)."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from wellposed.alerts import warn
from wellposed.data.functionals import Functionals
from wellposed.data.rows import Array
from wellposed.estimators.regressor import KernelRegressor
from wellposed.functionals.equations import Equation
from wellposed.functionals.linear import stack
from wellposed.parameters import check_count, check_positive
from wellposed.selection.functionals.blocks import block_sizes
from wellposed.solvers import Status
from wellposed.solvers.base import Method, Step
from wellposed.solvers.driver import iterate

_MOST_HALVINGS = 12
# Equations are not solved while a residual is above this, in the units of `tol`.
_UNSOLVED = 1e-2
# What is "auto" in the kernel is kept as it is once the error is below this.
_SETTLED = 1e-4


class _System:
    """Some equations. An iterate x holds all their arguments, equation by equation."""

    layout = np.empty(0, int)

    def __init__(self, equations: Sequence[Equation], model: KernelRegressor) -> None:
        self.equations, self.model = equations, model
        self.functionals = stack(*(L for equation in equations for L in equation.functionals)).merged()
        counts = np.array([len(equation.functionals[0]) for equation in equations])
        self._weights = np.repeat(counts.mean() / counts, counts)  # Each equation counts the same.
        self._edges = np.cumsum(counts * [len(equation.functionals) for equation in equations])[:-1]
        self._sizes: tuple[Any, Array] = None, np.empty(0)

    def split(self, x: Array) -> list[Array]:
        """Each equation's arguments, as functionals × rows."""
        pairs = zip(self.equations, np.split(x, self._edges), strict=True)
        return [own.reshape(len(equation.functionals), -1) for equation, own in pairs]

    def residuals(self, x: Array) -> list[Array]:
        return list(map(Equation.__call__, self.equations, self.split(x)))

    def slopes(self, x: Array) -> Array:
        """Like x, the derivative of each argument's residual."""
        slopes = list(map(Equation.slopes, self.equations, self.split(x)))
        for number, (own, residuals) in enumerate(zip(slopes, self.residuals(x), strict=True)):
            if not (finite := np.isfinite(own).all(axis=0) & np.isfinite(residuals)).all():
                raise ValueError(
                    f"Equation {number} or its slope is not finite in row {finite.argmin()}. "
                    "Give collocate an `initial` function at which it is."
                )
        return np.concatenate(slopes, axis=None)

    def linearized(self, x: Array, slopes: Array, new: Array) -> Array:
        """The residuals at `new`, by their tangents at x."""
        changes = [own.sum(axis=0) for own in self.split(slopes * (new - x))]
        return np.concatenate(self.residuals(x)) + np.concatenate(changes)

    def solve(self, x: Array, slopes: Array) -> Array:
        """Fit the tangents at x, and give the arguments of that fit."""
        pairs = zip(self.equations, self.split(slopes), strict=True)
        rows = stack(*(sum(map(Functionals.__mul__, equation.functionals, own)) for equation, own in pairs))
        self.model.fit(rows, -self.linearized(x, slopes, 0 * x), self._weights)
        return self.model.predict(self.functionals)

    def measure(self, slopes: Array, x: Array) -> Callable[[Array], float]:
        """From residuals to the largest root mean square of an equation's, over the size of its terms.

        That is the size which the kernel expects for a function as large as x's. So it is not zero for u = 0.
        """
        if self._sizes[0] != (kernel := self.model.kernel_):
            self._sizes = kernel, np.sqrt(block_sizes(kernel, self.functionals))
        sizes = self._sizes[1]
        amplitude = max(_rms(row) for own in self.split(x / sizes) for row in own)
        terms = [own.sum(axis=0) for own in self.split(abs(slopes) * sizes * amplitude)]
        edges, units = np.cumsum(list(map(len, terms)))[:-1], np.array(list(map(_rms, terms))).clip(1e-100)
        return lambda residuals: float(np.max(list(map(_rms, np.split(residuals, edges))) / units))


@dataclass(eq=False, repr=False)
class GaussNewton(Method[_System]):
    """Each step fits the linearized equations, and is shortened if it would raise their residuals.

    Its error is how far the residuals are from their tangents, which is zero if they are linear.
    """

    def iterates(self, problem: _System, start: Step | None, tol: float) -> Iterator[Step]:
        assert start is not None
        x = start.solution
        while True:
            new = problem.solve(x, slopes := problem.slopes(x))
            size, expected = problem.measure(slopes, new), problem.linearized(x, slopes, new)
            before, after = (np.concatenate(problem.residuals(each)) for each in (x, new))
            error = float(np.nan_to_num(size(after - expected), nan=np.inf))
            yield Step(new, error)
            if error < _SETTLED:
                problem.model.set_params(kernel=problem.model.kernel_)
            # A step may leave what even its own linear fit leaves.
            bound = max(size(before), 2 * size(expected))
            trials = [x + (new - x) / 2**k for k in range(_MOST_HALVINGS)]
            for x in trials:
                if size(np.concatenate(problem.residuals(x))) < bound:
                    break
            else:
                return


def collocate(
    kernel: Any,
    equations: Sequence[Equation],
    *,
    initial: Any = None,
    penalty: float = 0.0,
    tol: float = 1e-8,
    max_iter: int = 30,
    **options: Any,
) -> KernelRegressor:
    """The function of least norm in the kernel's space that satisfies some equations, which may be nonlinear.

    Each step replaces residual(L f) by its tangent, and fits that with a `KernelRegressor`.

    Parameters
    ----------
    kernel : Kernel or "auto"
        It must be smooth enough for the equations' derivatives.
    equations : list of Equation
        Each counts the same, whatever its units and its number of rows.
    initial : a fitted KernelRegressor or a number, optional
        The function to start from. By default, zero.
    penalty : float, default=0
        The weight of ‖f‖². Zero solves the equations as closely as rounding allows.
    tol : float, default=1e-8
        The steps end when the tangents are this near the residuals, as a share of the equations' terms.
    max_iter : int, default=30
    **options
        Other parameters of `KernelRegressor`, such as `centers`. `fit_intercept` is False unless it is given.

    Returns
    -------
    KernelRegressor
        The last step's fit. Its `result_.status` is "converged", "max_iter" or "stalled", and the last two
        warn. `result_.error` is the worst equation's root mean square residual, as a share of its terms.
    """
    equations = [equations] if isinstance(equations, Equation) else list(equations)
    if not (equations and all(isinstance(equation, Equation) for equation in equations)):
        raise TypeError("collocate takes a kernel, and then a list of one Equation or more.")
    check_positive("tol", tol, or_zero=True)
    check_count("max_iter", max_iter)
    # One seed gives every step the same centres.
    options = {"fit_intercept": False, "random_state": 0} | options
    system = _System(equations, model := KernelRegressor(kernel, penalty=penalty, **options))
    if hasattr(initial, "predict"):
        start = initial.predict(system.functionals)
    else:
        start = system.functionals.of_one * float(initial or 0)
    _, result = iterate(
        GaussNewton(),
        system,
        tol=tol,
        max_iter=max_iter,
        start=Step(start),
        counted=True,
        verbose=model.verbose,
    )
    residuals = np.concatenate(system.residuals(result.solution))
    error = np.inf
    if np.isfinite(residuals).all():
        error = system.measure(system.slopes(result.solution), result.solution)(residuals)
    status = result.status
    if result.converged:
        status = Status.STALLED if error > _UNSOLVED else model.result_.status
    model.result_ = dataclasses.replace(
        model.result_, status=status, n_iter=result.n_iter, error=error, solver=result.solver
    )
    model.n_iter_ = result.n_iter
    if not model.result_.converged:
        remedy = (
            "Raise max_iter, or give"
            if status == Status.MAX_ITER
            else "Check that they have a solution, and try more points, other lengths or"
        )
        warn(
            f"collocate did not solve the equations: after {result.n_iter} steps their residual is "
            f"{error:.1e} of their terms. {remedy} a better `initial`.",
            ConvergenceWarning,
        )
    return model.set_params(kernel=kernel)


def _rms(values: Array) -> float:
    with np.errstate(over="ignore"):
        return float(np.sqrt(np.mean(values**2)))
