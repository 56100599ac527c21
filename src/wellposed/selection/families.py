"""The order in which kernels are tried: the scaling of the features, their lengths, a map, the family."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from wellposed.kernels import FormulaKernel, Gaussian, Laplacian, Matern, builtin
from wellposed.selection.descent import FEW_ROWS, Descent
from wellposed.selection.surface import Candidate
from wellposed.selection.validator import WORTHWHILE, Score, Validator

_MOST_MAPPED_FEATURES = 300
_MOST_CITYBLOCK_FEATURES = 300
_MOST_CITYBLOCK_LENGTHS = 32
_MOST_STRETCHES = 6
FIRST_RIDGE = 0.05


@dataclasses.dataclass
class Tournament:
    """Each challenger starts from the best so far, and a more flexible one must win clearly."""

    descent: Descent
    validator: Validator
    # Whether the descent has seen the rows that judge it.
    overlaps: bool
    tell: Callable[[Score], None]
    best: Score = dataclasses.field(init=False)

    def run(self, name: str, lengths: list[Any]) -> Score:
        sample = self.descent.sample
        n, d, few = sample.n_rows, sample.n_features, sample.n_rows <= FEW_ROWS
        family = builtin.BY_NAME.get(name, Matern)
        self._try_starts([Candidate(family(length), FIRST_RIDGE) for length in lengths])
        common = each = self.best.candidate
        dense, any_family = not sparse.issparse(sample.X) and d > 1, name not in builtin.BY_NAME
        if dense and d <= n / 2:
            each = self._challenge(common._replace(freedom="each"))
        maps = dense and (d * d <= n / 2 if few else d <= _MOST_MAPPED_FEATURES)
        if maps and not self.overlaps:
            self._challenge(each._replace(freedom="map"))
        if any_family:
            self._try_smoothness()
        # A map flatters a rough family on the rows that it was fitted to, so there the family comes first.
        if maps and self.overlaps:
            self._challenge(self.best.candidate._replace(freedom="map"))
        rough = not isinstance(self.best.candidate.kernel, Gaussian)
        if any_family and dense and rough and d <= _MOST_CITYBLOCK_FEATURES:
            self._try_cityblock(common, each)
        return self.best

    def learn(self, starts: list[Candidate]) -> Score:
        """Learn what is "auto" in the user's kernel."""
        if len(starts[0].kernel.leaves) == 1:
            self._try_starts(starts)
        else:
            self.best = self.validator(self.descent.explore(starts))
            self.tell(self.best)
            if not self.overlaps:
                self._challenge(self.best.candidate, margin=1.0)
        sample, each = self.descent.sample, self.best.candidate._replace(freedom="each")
        added = self.descent.surface(each).size - self.descent.surface(self.best.candidate).size
        if 0 < added <= sample.n_rows / 2 and not sparse.issparse(sample.X):
            self._challenge(each)
        return self.best

    def _try_starts(self, starts: list[Candidate]) -> None:
        self.best = self._try(starts[0])
        for start in starts[1:]:
            self._challenge(start._replace(ridge=self.best.candidate.ridge))

    def _try_smoothness(self) -> None:
        start = self.best
        self._challenge(_in_family(start.candidate, Laplacian(), 2.0), effort=0.6)
        if self.best is start:
            smoother = self._challenge(_in_family(start.candidate, Matern(nu=2.5), 0.7), effort=0.6)
            if self.best is not start:
                self._challenge(_in_family(smoother, Gaussian(), 0.7), effort=0.6)

    def _try_cityblock(self, common: Candidate, each: Candidate) -> None:
        """Rough along each axis but not across them, it suits tables whose columns act separately."""
        d, learned = self.descent.sample.n_features, self.best.candidate.freedom != "common"
        starts = [each, common] if learned and d <= _MOST_CITYBLOCK_LENGTHS else [common]
        for start in starts[: 1 if self.overlaps else 2]:
            self._challenge(_in_family(start, Laplacian(p=1), 2 * d**0.5), effort=0.6, margin=1.0)

    def stretch(self, start: Score) -> Score:
        """Move all the lengths while the held-out rows gain by it, since they can differ from the others."""
        best, weigh = start, self.validator if self.validator.fixed_ridge else self.validator.path
        for factor in (2.0, 0.5):
            for _ in range(_MOST_STRETCHES):
                if time.monotonic() > self.descent.deadline:
                    break
                surface = self.descent.surface(best.candidate._replace(freedom="common"))
                kernel = surface.candidate(surface.by_kind(common=-np.log(factor))).kernel
                self.tell(score := weigh(best.candidate._replace(kernel=kernel)))
                if not self.validator.prefers(score, best, margin=0.5, handicap=WORTHWHILE):
                    break
                best = score
            if best is not start:
                break
        return best

    def _try(self, start: Candidate, effort: float = 1.0) -> Score:
        self.tell(score := self.validator(self.descent.refine(start, effort)))
        return score

    def _challenge(self, start: Candidate, effort: float = 1.0, margin: float = 0.0) -> Candidate:
        if time.monotonic() > self.descent.deadline:
            return start
        score = self._try(start, effort)
        added = self._n_parameters(start) - self._n_parameters(self.best.candidate)
        # Akaike's correction, for parameters that were fitted to the judges themselves.
        sample = self.descent.sample
        handicap = np.exp(self.overlaps * 1.5 * added / sample.n_rows / sample.n_outputs**0.5)
        if self.validator.prefers(score, self.best, max(margin, 0.5 * (added > 0)), handicap):
            self.best = score
        return score.candidate

    def _n_parameters(self, candidate: Candidate) -> int:
        d = self.descent.sample.n_features
        return {"common": 1, "each": d, "map": d * (d + 1) // 2}[candidate.freedom]


def _in_family(candidate: Candidate, family: FormulaKernel, stretch: float) -> Candidate:
    old = candidate.kernel
    kernel = dataclasses.replace(family, length_scale=old.length_scale * stretch, linear_map=old.linear_map)
    return candidate._replace(kernel=kernel)
