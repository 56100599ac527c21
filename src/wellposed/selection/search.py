"""The search for a kernel and a ridge, on a sample of the rows."""

import dataclasses
import math
import sys
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array
from wellposed.engines.base import Engine
from wellposed.kernels import Kernel, Linear, Matern, builtin
from wellposed.parameters import is_auto
from wellposed.problems.posterior import MOST_LINEAR_FEATURES
from wellposed.selection.centers import Request, Residuals, Selector, Uniform, axes, uniform_centers
from wellposed.selection.descent import FEW_ROWS, Descent
from wellposed.selection.families import Tournament, dot_kernels, scalings
from wellposed.selection.judge import WORTHWHILE, Judge, Verdict
from wellposed.selection.samples import feature_scales, merge_copies, read_sample
from wellposed.selection.settings import Settings
from wellposed.selection.sizes import sample_rows
from wellposed.selection.surface import Candidate
from wellposed.selection.trials import Fold, HoldOut, LeaveOneOut, LogisticHoldOut, centered_gram
from wellposed.selection.validation import Folds, splits

_ROWS_PER_CENTER = 12
_LEAST_SAMPLE = 10_000
_LEAST_ROWS = 4
# A fit with M centres resolves about as much as an exact fit to this many times M rows.
_RESOLVED_ROWS = 3
_MOST_FOLDS = 5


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
        self.rng = np.random.default_rng([self.settings.seed, 12])
        self._size = sample_rows(
            self.data, max(_LEAST_SAMPLE, _ROWS_PER_CENTER * self.trial_count), self.engine
        )
        drawn = read_sample(self.data, self._size, self.rng)
        self.sample = merge_copies(drawn, self._size)
        # Past a point, more rows only make the penalty too small to solve with, and change nothing else.
        self.effective_rows = self.sample.n_rows * min(self.n_rows / drawn.n_rows, 32)
        spread = np.sqrt(self.sample.moments.variance)
        self.units = np.ones(len(spread)) if self.settings.classifies else np.where(spread > 0, spread, 1.0)
        self.feasible = self.sample.n_rows >= _LEAST_ROWS and bool(spread.any())
        self._median: Array | None = None
        self._spreads: Array | None = None
        if not sparse.issparse(self.sample.X):
            self._median, self._spreads = feature_scales(self.sample.X[:])
        self.few = self.sample.n_rows <= FEW_ROWS

    @cached_property
    def given_ridge(self) -> float | None:
        """Whatever the penalty is for the logistic loss, it says little about that for least squares."""
        if is_auto(self.settings.penalty) or self.settings.loss == "logistic":
            return None
        return max(float(np.mean(self.settings.penalty)) * self.effective_rows, 1e-9)

    def guess(self) -> Candidate:
        """The choice when there is too little to validate on."""
        kernel = self.settings.kernel
        if kernel in ("linear", "polynomial"):
            kernel = dot_kernels(kernel, self.sample.X, self._spreads)[0]
        elif isinstance(kernel, str):
            kernel = builtin.BY_NAME.get(kernel, Matern)(scalings(self.sample.X, self._spreads)[0])
        return Candidate(kernel, self.given_ridge or 0.01 * self._size_of(kernel))

    def run(self) -> Verdict:
        kernel = self.settings.kernel
        if isinstance(kernel, Kernel):
            return self._with_best_ridge(kernel)
        if kernel in ("linear", "polynomial"):
            verdicts = map(self._with_best_ridge, dot_kernels(kernel, self.sample.X, self._spreads))
            return min(verdicts, key=lambda verdict: verdict.error)
        tournament = Tournament(self._descent(), self.judge, self.few, self._tell)
        best = tournament.run(kernel, scalings(self.sample.X, self._spreads))
        if len(best.ridges) == 1 and self.given_ridge is None:
            self._tell(best := self.judge.path(best.candidate))
        # The descent's own criterion says less about the right length in these cases.
        unusual = self._user_validates or self.settings.scoring or not self.settings.fit_intercept
        if unusual or (self._spreads is None and not self.few):
            tournament.best = best
            best = tournament.stretch()
        return best

    def logistic_path(self, candidate: Candidate) -> tuple[Verdict, Dataset]:
        """The best ridge for the logistic loss, and the rows that chose it."""
        folds = self._folds(min(self.trial_count, 2048))
        judge = Judge(LogisticHoldOut(folds, self.settings, self.engine), self.settings, self.units, False)
        # The logistic loss is flatter than the squared, and wants a smaller ridge.
        ridge = max(candidate.ridge, 0.01 * self._size_of(candidate.kernel)) / 16
        return judge.path(candidate._replace(ridge=ridge)), judge.trials.held_out

    def place_centers(self, verdict: Verdict) -> tuple[Verdict, Selector]:
        """Move the centres to where the fit is bad, if that helps, and drop those that would gain nothing."""
        selector: Selector = Residuals(model=verdict.outcome.models[verdict.chosen], errors=self.judge.errors)
        moved = self._with_centers(verdict, selector, self.trial_count)
        if self.judge.prefers(moved, verdict, margin=1.0, handicap=WORTHWHILE):
            return moved, dataclasses.replace(selector, count=self.count)
        fewer = self._with_centers(verdict, Uniform(), self.trial_count // 2)
        gains = fewer.error - verdict.error >= (WORTHWHILE - 1) * abs(verdict.error)
        return verdict, Uniform(
            self.count if gains or self.count < 2 * self.trial_count else self.trial_count
        )

    def _with_centers(self, verdict: Verdict, selector: Selector, count: int) -> Verdict:
        request = Request(
            count, verdict.candidate.kernel, 0.0, self.engine, np.random.default_rng(self.settings.seed)
        )
        folds = [Fold(rows, held_out, selector.select(rows, request)) for rows, held_out in self._splits]
        trials = HoldOut(folds, self.judge.settings, self.engine)
        verdict = dataclasses.replace(self.judge, trials=trials, fixed_ridge=True)(verdict.candidate)
        self._tell(verdict, f", {count} centres by {type(selector).__name__}")
        return verdict

    @cached_property
    def judge(self) -> Judge:
        squared = dataclasses.replace(self.settings, loss="squared")
        if self._on_axes:
            trials: Any = HoldOut(self._folds(self.trial_count), squared, self.engine)
        elif self.few and self.count >= self.sample.n_rows / 2 and is_auto(self.settings.validation):
            trials = LeaveOneOut(self.sample, self.settings.fit_intercept)
        else:
            trials = HoldOut(self._folds(self.trial_count), squared, self.engine)
        return Judge(trials, squared, self.units, self.given_ridge is not None)

    @property
    def _on_axes(self) -> bool:
        """Whether a linear kernel is tried on its features, where one huge column cannot drown the rest."""
        kernel, n_features = self.settings.kernel, self.data.n_features
        linear = isinstance(kernel, Linear) or kernel == "linear"
        narrow = n_features <= min(self.sample.n_rows // 2, MOST_LINEAR_FEATURES)
        return linear and narrow and is_auto(self.settings.centers) and self._spreads is not None

    @property
    def _user_validates(self) -> bool:
        return isinstance(self.settings.validation, Dataset | Folds)

    @cached_property
    def _splits(self) -> list[tuple[Dataset, Dataset]]:
        validation, seed, n = self.settings.validation, self.settings.seed, self.sample.n_rows
        if self._user_validates:
            return [
                (
                    merge_copies(read_sample(training, self._size, self.rng), self._size),
                    read_sample(held, 20_000, self.rng),
                )
                for training, held in splits(self.data, validation, seed, _MOST_FOLDS if self.few else 1)
            ]
        if self.few and is_auto(validation):
            fold = self.rng.permutation(n) % min(n, _MOST_FOLDS - 1)
            validation = Folds(
                [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]
            )
        pairs = splits(self.sample, validation, seed, _MOST_FOLDS)
        return [(training.in_memory(), held_out) for training, held_out in pairs]

    def _folds(self, count: int) -> list[Fold]:
        def centers(training: Dataset) -> Any:
            if self._on_axes:
                return axes(training, np.random.default_rng(self.settings.seed))
            if hasattr(given := self.settings.centers, "shape") and given.shape:
                return given[np.arange(count) * given.shape[0] // count] if count < given.shape[0] else given
            # The same seed makes the fewer centres of one trial resemble those of another.
            rng = np.random.default_rng(self.settings.seed)
            return "all" if training.n_rows <= count else uniform_centers(training, count, rng)

        return [Fold(training, held_out, centers(training)) for training, held_out in self._splits]

    def _descent(self) -> Descent:
        rows = self.sample if self.few else self._splits[-1][0]
        X = (
            rows.X
            if self._median is None
            else (rows.X - self._median).astype(np.result_type(rows.X[:1], np.float32))
        )
        Y = ((rows.targets() - rows.moments.mean) / self.units).round(6)
        if Y.shape[1] > 64:
            Y = Y @ np.linalg.svd(Y[:2000], full_matrices=False)[2][:64].T
        ridges = (self.given_ridge,) * 2 if self.given_ridge else (self._least_ridge(), 100.0)
        density = min(1.0, _RESOLVED_ROWS * self.count / rows.n_rows)
        weights = None if rows.weights is None else rows.row_weights() / rows.row_weights().mean()
        return Descent(Dataset(X, Y, weights), ridges, density, self.rng, self.deadline)

    def _least_ridge(self) -> float:
        solver = self.settings.solver
        if is_auto(solver) or solver.needs_penalty:
            return 1e-8 if self.few else 1e-5
        # A kernel that needs a tiny ridge would need more iterations than an early-stopped solver has.
        reached = solver.resolution(self.settings.max_iter or solver.default_max_iter)
        return float(np.clip(3 * reached * self.effective_rows, 0.03, 10))

    def _with_best_ridge(self, kernel: Kernel) -> Verdict:
        if self.given_ridge is not None:
            return self.judge(Candidate(kernel, self.given_ridge))
        candidate = Candidate(kernel, 0.1 * (size := self._size_of(kernel)))
        if self._on_axes and isinstance(kernel, Linear):
            # The best ridge may be set by any feature's variance, down to the least.
            variances = kernel.embed(self.sample.X[:]).var(axis=0)
            decades = max(0.0, math.log10(size / np.min(variances, where=variances > 0, initial=size)))
            sizes = size * 10.0 ** -np.arange(0, min(decades, 30) + 1, 4)
            verdicts = (self.judge.path(Candidate(kernel, 0.1 * each), each) for each in sizes)
            self._tell(verdict := min(verdicts, key=lambda verdict: verdict.error))
            return verdict
        if not self.judge.trials.spectral:
            rows = read_sample(self.sample, FEW_ROWS, self.rng)
            first = dataclasses.replace(self.judge, trials=LeaveOneOut(rows, self.settings.fit_intercept))
            candidate = first.path(candidate, size).candidate
        self._tell(verdict := self.judge.path(candidate, size))
        return verdict

    def _size_of(self, kernel: Kernel) -> float:
        """The variance of the kernel's features, to the nearest power of ten."""
        rows = self.sample.take(np.arange(0, self.sample.n_rows, 1 + self.sample.n_rows // 200))
        variance = np.median(centered_gram(kernel, rows.X, rows.row_weights()).diagonal())
        return 10.0 ** round(math.log10(variance)) if variance > 0 else 1.0

    def _tell(self, verdict: Verdict, remark: str = "") -> None:
        if self.settings.verbose:
            penalty = verdict.candidate.ridge / self.effective_rows
            line = f"Search: {verdict.candidate}{remark}, penalty {penalty:.1e}: error {verdict.error:.4g}"
            print(line, file=sys.stderr)
