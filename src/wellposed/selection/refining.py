"""Learning a kernel whose form is settled: the user's, with something "auto", or one for wide sparse rows."""

import dataclasses
import time
from collections.abc import Callable

import numpy as np
from scipy import sparse

from wellposed.selection.descent import Descent
from wellposed.selection.surface import Candidate
from wellposed.selection.validator import WORTHWHILE, Score, Validator

_MOST_STRETCHES = 6
FIRST_RIDGE = 0.05


@dataclasses.dataclass
class Refiner:
    """Each start is refined by the descent and judged by a trial. More parameters must win clearly."""

    descent: Descent
    validator: Validator
    # Whether the descent has seen the rows that judge it.
    overlaps: bool
    tell: Callable[[Score], None]
    best: Score = dataclasses.field(init=False)

    def learn(self, starts: list[Candidate]) -> Score:
        if len(starts[0].kernel.leaves) == 1:
            self.best = self._try(starts[0])
            for start in starts[1:]:
                self._challenge(start._replace(ridge=self.best.candidate.ridge))
        else:
            self.best = self.validator(self.descent.explore(starts))
            self.tell(self.best)
            if not self.overlaps:
                self._challenge(self.best.candidate, margin=1.0)
        sample, each = self.descent.sample, self.best.candidate._replace(freedom="each")
        if not sparse.issparse(sample.X):
            added = self.descent.surface(each).size - self.descent.surface(self.best.candidate).size
            if 0 < added <= sample.n_rows / 2:
                self._challenge(each, margin=0.5, added=added)
        return self.best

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

    def _try(self, start: Candidate) -> Score:
        self.tell(score := self.validator(self.descent.refine(start)))
        return score

    def _challenge(self, start: Candidate, margin: float = 0.0, added: int = 0) -> None:
        if time.monotonic() > self.descent.deadline:
            return
        score, sample = self._try(start), self.descent.sample
        # Akaike's correction, for `added` parameters that were fitted to the rows that judge them.
        handicap = np.exp(self.overlaps * 1.5 * added / sample.n_rows / sample.n_outputs**0.5)
        if self.validator.prefers(score, self.best, margin, handicap):
            self.best = score
