"""The search for a kernel and a ridge, on a sample of the rows."""

import dataclasses
import math
import sys
import time
from functools import cached_property
from typing import Any

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Points
from wellposed.engines.base import Engine
from wellposed.engines.cpu import CpuEngine
from wellposed.engines.neighborhoods import has_neighborhoods
from wellposed.kernels import FormulaKernel, Gaussian, Kernel, Laplacian, Matern, builtin
from wellposed.losses import Squared
from wellposed.parameters import is_auto
from wellposed.selection.centers import axes, uniform_centers
from wellposed.selection.descent import FEW_ROWS, Descent
from wellposed.selection.local import LocalLeaveOneOut
from wellposed.selection.mixture.columns import Columns
from wellposed.selection.mixture.descent import MixtureDescent
from wellposed.selection.mixture.learning import Learner
from wellposed.selection.refining import FIRST_RIDGE, Refiner
from wellposed.selection.request import Request
from wellposed.selection.samples import Sample, read_sample
from wellposed.selection.scales import dot_kernels, scalings
from wellposed.selection.sizes import sample_rows
from wellposed.selection.starts import starting_kernels
from wellposed.selection.surface import Candidate
from wellposed.selection.trials import Fold, HoldOut, LeaveOneOut, NewtonHoldOut, Trials
from wellposed.selection.validator import Score, Validator
from wellposed.uncertainty.posterior import MOST_DENSE_ROWS, MOST_LINEAR_FEATURES

_ROWS_PER_CENTER = 20
_LEAST_SAMPLE, _MOST_SAMPLE = 10_000, 2**18
# A fit with M centres resolves about as much as an exact fit to this many times M rows.
_RESOLVED_ROWS = 3
# With a time budget, the descent may take this many times as many steps, in this share of the search's time.
_BUDGET_EFFORT, _DESCENT_SHARE = 3.0, 0.7
# Labels are level over whole regions, which the likelihood takes for a lack of noise. The ridge is kept above
# this while it is the criterion, and is then chosen by leave-one-out errors.
_LEAST_LABEL_RIDGE = 0.1
_LEAST_FIRST_RIDGE = 0.01
_DOT_FAMILIES = ("linear", "polynomial")


@dataclasses.dataclass
class Search:
    """`count` centres are planned for the final fit, and trials have at most `trial_count`.

    Kernels are compared by least squares. `under_loss` then tunes the winner under any other loss.
    """

    request: Request
    data: Dataset
    engine: Engine
    n_rows: int  # Those with any weight.
    count: int
    trial_count: int
    deadline: float  # For least squares.

    def __post_init__(self) -> None:
        size = max(_LEAST_SAMPLE, _ROWS_PER_CENTER * self.trial_count, min(self.count, _MOST_SAMPLE))
        self.sample = Sample(self.request, self.data, self.n_rows, sample_rows(self.data, size, self.engine))
        self._learned: Kernel | None = None

    @cached_property
    def given_ridge(self) -> float | None:
        """The penalty of another loss says little about that of least squares."""
        if self.request.penalty is None or not self.request.loss.quadratic:
            return None
        return max(float(np.mean(self.request.penalty)) * self.sample.effective_rows, 1e-9)

    def guess(self) -> Candidate:
        """The choice when there is too little to validate on."""
        kernel, sample = self.request.kernel, self.sample
        if isinstance(kernel, str) and kernel in _DOT_FAMILIES:
            kernel = dot_kernels(kernel, sample.rows.X, sample.spreads)[0]
        elif isinstance(kernel, str):
            kernel = builtin.BY_NAME.get(kernel, Matern)(scalings(sample.rows.X, sample.spreads)[0])
        elif self._starts:
            kernel = self._starts[0]
        return Candidate(kernel, self.given_ridge or 0.01 * sample.size_of(kernel))

    def run(self) -> Score:
        kernel, sample = self.request.kernel, self.sample
        if isinstance(kernel, Kernel) and not kernel.has_auto:
            return self._with_best_ridge(kernel)
        if isinstance(kernel, str) and kernel in _DOT_FAMILIES:
            scores = map(self._with_best_ridge, dot_kernels(kernel, sample.rows.X, sample.spreads))
            return min(scores, key=lambda score: score.error)
        if self._learns_mixture:
            candidate = self._learn_mixture()
            self._learned = candidate.kernel
            self.tell(best := self.validator(candidate))
            # The descent's ridge stands, unless it met its bound or each output may want its own.
            several = self.data.n_outputs > 1 and not self.request.classifies
            doubted = several or self._distrusts_descent or candidate.ridge < 2 * self._ridges[0]
        else:
            starts = self._starts or [family(scalings(sample.rows.X, None)[0]) for family in self._families]
            best, doubted = (
                self._refiner().learn([Candidate(k, FIRST_RIDGE * self._size) for k in starts]),
                True,
            )
        if doubted and len(best.ridges) == 1 and not self.validator.fixed_ridge:
            self.tell(best := self.validator.path(best.candidate))
        if self._distrusts_descent or (sample.spreads is None and not sample.is_small):
            return self._refiner().stretch(best)
        return best

    @property
    def _learns_mixture(self) -> bool:
        kernel, spreads = self.request.kernel, self.sample.spreads
        is_dense = spreads is not None and bool(spreads.any())
        return is_dense and isinstance(kernel, str) and kernel not in _DOT_FAMILIES

    def _learn_mixture(self) -> Candidate:
        request, descent = self.request, self._descent
        columns = Columns(descent.sample, request.categorical, request.periods, request.times)
        if not columns.width:  # Only held-out rows vary.
            return self.guess()
        steps = MixtureDescent(columns, descent.density, self.sample.rng, self._host.threads)
        now, effort = time.monotonic(), 1.0 if self.deadline == math.inf else _BUDGET_EFFORT
        deadline = now + _DESCENT_SHARE * (self.deadline - now)
        ridges = descent.ridges
        if request.classifies and self.sample.is_small and self.given_ridge is None:
            ridges = max(ridges[0], _LEAST_LABEL_RIDGE), ridges[1]
        return Learner(str(request.kernel), steps, ridges, effort, deadline, self._say).run()

    @cached_property
    def _host(self) -> CpuEngine:
        """For patches, which are too small for a GPU or a cluster."""
        return host if isinstance(host := self.engine.host, CpuEngine) else CpuEngine(1)

    @property
    def _families(self) -> list[type[FormulaKernel]]:
        named = builtin.BY_NAME.get(str(self.request.kernel))
        return [named] if named else [Matern, Laplacian, Gaussian]

    def _refiner(self, validator: Validator | None = None, deadline: float | None = None) -> Refiner:
        descent = dataclasses.replace(self._descent, deadline=deadline or self.deadline)
        return Refiner(descent, validator or self.validator, self.sample.is_small, self.tell)

    @property
    def _distrusts_descent(self) -> bool:
        """Whether the descent's own criterion says less than usual about what the user wants."""
        return bool(self.sample.has_users_split or self.request.scoring or not self.request.fit_intercept)

    @cached_property
    def _starts(self) -> list[Kernel]:
        """For a kernel object with something "auto", where its descent may start."""
        if isinstance(kernel := self.request.kernel, str) or not kernel.has_auto:
            return []
        # A third is the variance of a Gaussian whose length is the typical distance.
        variance = (self.given_ridge or FIRST_RIDGE) / FIRST_RIDGE / 3
        return starting_kernels(kernel, self.sample.rows.X, self.sample.spreads, variance)

    @cached_property
    def _size(self) -> float:
        """That of the values of the kernels that the descent starts from."""
        return self.sample.size_of(self._starts[0]) if self._starts else 1.0

    def under_loss(self, start: Score, count: int, deadline: float) -> tuple[Score, Validator]:
        """Tune the ridge, and any searched lengths, under the request's loss, with `count` centres."""
        request, sample, candidate = self.request, self.sample, start.candidate
        loss = request.loss.with_widths(self._true_held_out, start.predictions)
        units = loss.penalty_unit(sample.rows)
        folds = [Fold(rows, held, self._trial_centers(rows, count)) for rows, held in sample.splits]
        trials = NewtonHoldOut(loss, units, folds, request, self.engine, deadline)
        validator = Validator(trials, loss, request, sample.units, fixed_ridge=True, deadline=deadline)
        if request.penalty is None:
            # Least squares may interpolate, where Newton's method would be slow to start.
            ridge = max(candidate.ridge, _LEAST_FIRST_RIDGE * sample.size_of(candidate.kernel))
            score = validator.path(candidate._replace(ridge=ridge))
        else:
            ridge = max(float(np.mean(request.penalty / units)) * sample.effective_rows, 1e-9)
            score = validator(candidate._replace(ridge=ridge))
        self.tell(score, f", {loss.error_name}")
        if not request.searches_kernel or request.kernel in _DOT_FAMILIES or loss.classifies:
            return score, validator
        stretched = self._refiner(validator, deadline).stretch(score)
        if stretched is score or request.penalty is not None or time.monotonic() > deadline:
            return stretched, validator
        return validator.path(stretched.candidate), validator

    @property
    def _true_held_out(self) -> Dataset:
        """The rows that the least-squares trials predict, with their own targets."""
        if (rows := self.validator.trials.rows) is not None:
            return self.sample.rows.take(rows)
        targets = np.vstack([held_out.targets() for _, held_out in self.sample.splits])
        return dataclasses.replace(self.validator.trials.held_out, Y=targets)

    @cached_property
    def validator(self) -> Validator:
        request, sample = self.request, self.sample
        nearly_exact = sample.is_small and self.count >= sample.rows.n_rows / 2
        trials: Trials
        if nearly_exact and is_auto(request.validation) and not self._on_axes:
            trials = LeaveOneOut(sample.for_least_squares(sample.rows), request.fit_intercept)
        elif self._is_local:
            rows, first = sample.for_least_squares(sample.rows), self._learned or self.guess().kernel
            trials = LocalLeaveOneOut(rows, first, request.fit_intercept, self._host, sample.rng)
        else:
            trials = HoldOut(self.folds, request, self.engine, self.deadline)
        if not (request.loss.quadratic or request.classifies):  # A score needs the true targets.
            request = dataclasses.replace(request, scoring=None)
        # A composite keeps the likelihood's ridge. One that interpolates better may extrapolate wildly.
        likelihoods = bool(self._starts) and len(self._starts[0].leaves) > 1 and not self._distrusts_descent
        fixed_ridge = self.given_ridge is not None or likelihoods
        return Validator(trials, Squared(), request, sample.units, fixed_ridge, self.deadline)

    @cached_property
    def _is_local(self) -> bool:
        """Whether every row will be a centre, so that exact fits to patches can stand for the final one."""
        if self.count < self.n_rows or not is_auto(self.request.validation):
            return False
        is_large = self.n_rows > MOST_DENSE_ROWS and self.sample.spreads is not None
        return self._learns_mixture or (
            is_large and has_neighborhoods(self.guess().kernel, self.sample.rows.X)
        )

    @property
    def _on_axes(self) -> bool:
        """Whether a linear kernel is tried on its features, where one huge column cannot drown the rest."""
        kernel, n_features = self.request.kernel, self.data.n_features
        linear = kernel == "linear" if isinstance(kernel, str) else kernel.is_linear
        narrow = n_features <= min(self.sample.rows.n_rows // 2, MOST_LINEAR_FEATURES)
        return linear and narrow and self.request.centers is None and self.sample.spreads is not None

    @cached_property
    def folds(self) -> list[Fold]:
        pairs = (map(self.sample.for_least_squares, pair) for pair in self.sample.splits)
        return [Fold(rows, held, self._trial_centers(rows, self.trial_count)) for rows, held in pairs]

    def _trial_centers(self, training: Dataset, count: int) -> Points | None:
        # The same seed makes the fewer centres of one trial resemble those of another.
        given, rng = self.request.given_points, np.random.default_rng(self.request.seed)
        if self._on_axes:
            return axes(training, rng)
        if given is not None:
            return given[np.arange(count) * given.shape[0] // count] if count < given.shape[0] else given
        return None if training.n_rows <= count else uniform_centers(training, count, rng)

    @cached_property
    def _descent(self) -> Descent:
        rows = self.sample.for_descent(every_row=self.sample.is_small or self._is_local)
        density = min(1.0, _RESOLVED_ROWS * self.count / rows.n_rows)
        request = self.request.kernel if isinstance(self.request.kernel, Kernel) else None
        return Descent(rows, self._ridges, density, self.sample.rng, self.deadline, request)

    @property
    def _ridges(self) -> tuple[float, float]:
        return self.given_ridge or self._size * self._least_ridge(), self.given_ridge or self._size * 100

    def _least_ridge(self) -> float:
        solver = self.request.solver
        if solver.needs_penalty:
            return 1e-8 if self.sample.is_small else 1e-5
        # A kernel that needs a tiny ridge would need more iterations than an early-stopped solver has.
        reached = solver.resolution(self.request.max_iter or solver.default_max_iter)
        return float(np.clip(3 * reached * self.sample.effective_rows, 0.03, 10))

    def _with_best_ridge(self, kernel: Kernel) -> Score:
        if self.given_ridge is not None:
            return self.validator(Candidate(kernel, self.given_ridge))
        size = self.sample.size_of(kernel)
        if self._on_axes:
            score = self._linear_path(kernel, size)
        else:
            score = self.validator.path(self._first_guess(kernel, size), size)
        self.tell(score)
        return score

    def _linear_path(self, kernel: Any, size: float) -> Score:
        """The best ridge may be set by any feature's variance, down to the least."""
        variances = kernel.anchor(self.sample.rows.X[:]).points.var(axis=0)
        decades = max(0.0, math.log10(size / np.min(variances, where=variances > 0, initial=size)))
        sizes = size * 10.0 ** -np.arange(0, min(decades, 30) + 1, 4)
        scores = (self.validator.path(Candidate(kernel, 0.1 * each), each) for each in sizes)
        return min(scores, key=lambda score: score.error)

    def _first_guess(self, kernel: Kernel, size: float) -> Candidate:
        """Where each ridge is costly to try, the path starts from the best one for a few rows."""
        candidate = Candidate(kernel, 0.1 * size)
        if self.validator.trials.spectral:
            return candidate
        if isinstance(trials := self.validator.trials, LocalLeaveOneOut):  # They keep the real density.
            rows = trials.sample.take(np.sort(trials.patches[0][1][:FEW_ROWS]))
        else:
            rows = read_sample(self.sample.for_least_squares(self.sample.rows), FEW_ROWS, self.sample.rng)
        quick = dataclasses.replace(self.validator, trials=LeaveOneOut(rows, self.request.fit_intercept))
        return quick.path(candidate, size).candidate

    def tell(self, score: Score, remark: str = "") -> None:
        penalty = score.candidate.ridge / self.sample.effective_rows
        self._say(f"{score.candidate}{remark}, penalty {penalty:.1e}: error {score.error:.4g}")

    def _say(self, line: str) -> None:
        if self.request.verbose:
            print(f"Search: {line}", file=sys.stderr)
