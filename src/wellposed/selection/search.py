"""The search for a kernel and a ridge, on a sample of the rows."""

import dataclasses
import math
import sys
from functools import cached_property
from typing import Any

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.engines.base import Engine
from wellposed.kernels import Kernel, Linear, Matern, builtin
from wellposed.parameters import is_auto
from wellposed.problems.posterior import MOST_LINEAR_FEATURES
from wellposed.selection.centers import Request, Residuals, Selector, Uniform, axes, uniform_centers
from wellposed.selection.descent import FEW_ROWS, Descent
from wellposed.selection.families import Tournament
from wellposed.selection.samples import Sample, read_sample
from wellposed.selection.scales import dot_kernels, scalings
from wellposed.selection.settings import Settings
from wellposed.selection.sizes import sample_rows
from wellposed.selection.surface import Candidate
from wellposed.selection.trials import Fold, HoldOut, LeaveOneOut, LogisticHoldOut, Trials
from wellposed.selection.validator import WORTHWHILE, Score, Validator

_ROWS_PER_CENTER = 12
_LEAST_SAMPLE = 10_000
# A fit with M centres resolves about as much as an exact fit to this many times M rows.
_RESOLVED_ROWS = 3
_DOT_FAMILIES = ("linear", "polynomial")


@dataclasses.dataclass
class Search:
    """`count` centres are planned for the final fit, and trials have at most `trial_count`."""

    settings: Settings
    data: Dataset
    engine: Engine
    n_rows: int  # Those with any weight.
    count: int
    trial_count: int
    deadline: float

    def __post_init__(self) -> None:
        size = sample_rows(self.data, max(_LEAST_SAMPLE, _ROWS_PER_CENTER * self.trial_count), self.engine)
        self.sample = Sample(self.settings, self.data, self.n_rows, size)

    @cached_property
    def given_ridge(self) -> float | None:
        """Whatever the penalty is for the logistic loss, it says little about that for least squares."""
        if is_auto(self.settings.penalty) or self.settings.loss == "logistic":
            return None
        return max(float(np.mean(self.settings.penalty)) * self.sample.effective_rows, 1e-9)

    def guess(self) -> Candidate:
        """The choice when there is too little to validate on."""
        kernel, sample = self.settings.kernel, self.sample
        if kernel in _DOT_FAMILIES:
            kernel = dot_kernels(kernel, sample.rows.X, sample.spreads)[0]
        elif isinstance(kernel, str):
            kernel = builtin.BY_NAME.get(kernel, Matern)(scalings(sample.rows.X, sample.spreads)[0])
        return Candidate(kernel, self.given_ridge or 0.01 * sample.size_of(kernel))

    def run(self) -> Score:
        kernel, sample = self.settings.kernel, self.sample
        if isinstance(kernel, Kernel):
            return self._with_best_ridge(kernel)
        if kernel in _DOT_FAMILIES:
            scores = map(self._with_best_ridge, dot_kernels(kernel, sample.rows.X, sample.spreads))
            return min(scores, key=lambda score: score.error)
        tournament = Tournament(self._descent(), self.validator, overlaps=sample.is_small, tell=self._tell)
        best = tournament.run(kernel, scalings(sample.rows.X, sample.spreads))
        if len(best.ridges) == 1 and self.given_ridge is None:
            self._tell(best := self.validator.path(best.candidate))
        # The descent's own criterion says less about the right length in these cases.
        unusual = sample.has_users_split or self.settings.scoring or not self.settings.fit_intercept
        if unusual or (sample.spreads is None and not sample.is_small):
            return tournament.stretch(best)
        return best

    def logistic_path(self, candidate: Candidate) -> tuple[Score, Dataset]:
        """The best ridge for the logistic loss, and the rows that chose it."""
        trials = LogisticHoldOut(self._folds(min(self.trial_count, 2048)), self.settings, self.engine)
        validator = Validator(trials, self.settings, self.sample.units, fixed_ridge=False)
        # The logistic loss is flatter than the squared, and wants a smaller ridge.
        ridge = max(candidate.ridge, 0.01 * self.sample.size_of(candidate.kernel)) / 16
        return validator.path(candidate._replace(ridge=ridge)), trials.held_out

    def place_centers(self, score: Score) -> tuple[Score, Selector]:
        """Move the centres to where the fit is bad, if that helps, and drop those that would gain nothing."""
        selector: Selector = Residuals(model=score.outcome.models[score.chosen], errors=self.validator.errors)
        moved = self._with_centers(score, selector, self.trial_count)
        if self.validator.prefers(moved, score, margin=1.0, handicap=WORTHWHILE):
            return moved, dataclasses.replace(selector, count=self.count)
        fewer = self._with_centers(score, Uniform(), self.trial_count // 2)
        gains = fewer.error - score.error >= (WORTHWHILE - 1) * abs(score.error)
        worth_all = gains or self.count < 2 * self.trial_count
        return score, Uniform(self.count if worth_all else self.trial_count)

    def _with_centers(self, score: Score, selector: Selector, count: int) -> Score:
        rng = np.random.default_rng(self.settings.seed)
        request = Request(count, score.candidate.kernel, 0.0, self.engine, rng)
        folds = [Fold(rows, held, selector.select(rows, request)) for rows, held in self.sample.splits]
        trials = HoldOut(folds, self.validator.settings, self.engine)
        score = dataclasses.replace(self.validator, trials=trials, fixed_ridge=True)(score.candidate)
        self._tell(score, f", {count} centres by {type(selector).__name__}")
        return score

    @cached_property
    def validator(self) -> Validator:
        squared = dataclasses.replace(self.settings, loss="squared")
        nearly_exact = self.sample.is_small and self.count >= self.sample.rows.n_rows / 2
        trials: Trials
        if nearly_exact and is_auto(self.settings.validation) and not self._on_axes:
            trials = LeaveOneOut(self.sample.rows, self.settings.fit_intercept)
        else:
            trials = HoldOut(self._folds(self.trial_count), squared, self.engine)
        return Validator(trials, squared, self.sample.units, fixed_ridge=self.given_ridge is not None)

    @property
    def _on_axes(self) -> bool:
        """Whether a linear kernel is tried on its features, where one huge column cannot drown the rest."""
        kernel, n_features = self.settings.kernel, self.data.n_features
        linear = isinstance(kernel, Linear) or kernel == "linear"
        narrow = n_features <= min(self.sample.rows.n_rows // 2, MOST_LINEAR_FEATURES)
        return linear and narrow and is_auto(self.settings.centers) and self.sample.spreads is not None

    def _folds(self, count: int) -> list[Fold]:
        return [Fold(rows, held, self._trial_centers(rows, count)) for rows, held in self.sample.splits]

    def _trial_centers(self, training: Dataset, count: int) -> Any:
        # The same seed makes the fewer centres of one trial resemble those of another.
        given, rng = self.settings.centers, np.random.default_rng(self.settings.seed)
        if self._on_axes:
            return axes(training, rng)
        if getattr(given, "shape", ()):
            return given[np.arange(count) * given.shape[0] // count] if count < given.shape[0] else given
        return "all" if training.n_rows <= count else uniform_centers(training, count, rng)

    def _descent(self) -> Descent:
        rows = self.sample.for_descent()
        ridges = (self.given_ridge,) * 2 if self.given_ridge else (self._least_ridge(), 100.0)
        density = min(1.0, _RESOLVED_ROWS * self.count / rows.n_rows)
        return Descent(rows, ridges, density, self.sample.rng, self.deadline)

    def _least_ridge(self) -> float:
        solver = self.settings.solver
        if is_auto(solver) or solver.needs_penalty:
            return 1e-8 if self.sample.is_small else 1e-5
        # A kernel that needs a tiny ridge would need more iterations than an early-stopped solver has.
        reached = solver.resolution(self.settings.max_iter or solver.default_max_iter)
        return float(np.clip(3 * reached * self.sample.effective_rows, 0.03, 10))

    def _with_best_ridge(self, kernel: Kernel) -> Score:
        if self.given_ridge is not None:
            return self.validator(Candidate(kernel, self.given_ridge))
        size = self.sample.size_of(kernel)
        if self._on_axes and isinstance(kernel, Linear):
            score = self._linear_path(kernel, size)
        else:
            score = self.validator.path(self._first_guess(kernel, size), size)
        self._tell(score)
        return score

    def _linear_path(self, kernel: Linear, size: float) -> Score:
        """The best ridge may be set by any feature's variance, down to the least."""
        variances = kernel.embed(self.sample.rows.X[:]).var(axis=0)
        decades = max(0.0, math.log10(size / np.min(variances, where=variances > 0, initial=size)))
        sizes = size * 10.0 ** -np.arange(0, min(decades, 30) + 1, 4)
        scores = (self.validator.path(Candidate(kernel, 0.1 * each), each) for each in sizes)
        return min(scores, key=lambda score: score.error)

    def _first_guess(self, kernel: Kernel, size: float) -> Candidate:
        """Where each ridge is costly to try, the path starts from the best one for a few rows."""
        candidate = Candidate(kernel, 0.1 * size)
        if self.validator.trials.spectral:
            return candidate
        rows = read_sample(self.sample.rows, FEW_ROWS, self.sample.rng)
        quick = dataclasses.replace(self.validator, trials=LeaveOneOut(rows, self.settings.fit_intercept))
        return quick.path(candidate, size).candidate

    def _tell(self, score: Score, remark: str = "") -> None:
        if self.settings.verbose:
            penalty = score.candidate.ridge / self.sample.effective_rows
            line = f"Search: {score.candidate}{remark}, penalty {penalty:.1e}: error {score.error:.4g}"
            print(line, file=sys.stderr)
