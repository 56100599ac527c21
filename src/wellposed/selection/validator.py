"""Comparing candidates by their errors on held-out rows."""

import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array
from wellposed.losses import Loss
from wellposed.selection.request import Request
from wellposed.selection.surface import Candidate, typical_value
from wellposed.selection.trials import Outcome, Trials

_WIDE_PATH = 10.0 ** np.arange(-9, 3.1, 1 / 3)
_NARROW_PATH = 4.0 ** np.arange(-2, 3)
_MOST_EXTENSIONS = 2
# A smaller ratio of errors is not worth more search, or more centres.
WORTHWHILE = 1.003


class Score(NamedTuple):
    """How a candidate did on the held-out rows, along a path of ridges."""

    candidate: Candidate  # With the ridge that was chosen.
    ridges: Array
    outcome: Outcome
    errors: Array  # For each ridge.
    losses: Array  # For each ridge, each held-out row and each output.
    chosen: int

    @property
    def error(self) -> float:
        return float(self.errors[self.chosen])

    @property
    def predictions(self) -> Array:
        return self.outcome.predictions[self.chosen]


@dataclass
class Validator:
    """Scores candidates by trials under `loss`."""

    trials: Trials
    loss: Loss
    request: Request
    units: Array  # The size of each output.
    fixed_ridge: bool
    deadline: float

    def __call__(self, candidate: Candidate) -> Score:
        """The candidate at its own ridge, or at the best if that costs no more."""
        if self.trials.spectral and self.trials.held_out.n_rows <= 1000 and not self.fixed_ridge:
            return self.path(candidate)
        return self._weigh(candidate, np.array([candidate.ridge]))

    def path(self, candidate: Candidate, size: float | None = None) -> Score:
        """The candidate at the best of many ridges. `size` is that of the kernel's values."""
        if self.trials.spectral:
            size = size or typical_value(candidate.kernel, self.trials.held_out)
            step = 1 + self.trials.held_out.n_outputs // 50
            return self._weigh(candidate, np.union1d(size * _WIDE_PATH[::step], candidate.ridge))
        for _ in range(1 + _MOST_EXTENSIONS):
            score = self._weigh(candidate, candidate.ridge * _NARROW_PATH)
            candidate = score.candidate
            if _gain_at_end(score) <= (WORTHWHILE - 1) * abs(score.error) or time.monotonic() > self.deadline:
                break
        return score

    def prefers(self, challenger: Score, holder: Score, margin: float = 0.0, handicap: float = 1.0) -> bool:
        """Whether the challenger is better by `margin` standard errors, with its losses times `handicap`."""
        if self.request.scoring is not None and challenger.error != holder.error:
            return challenger.error < holder.error
        new, old = (score.losses[score.chosen].mean(axis=1) for score in (challenger, holder))
        return self._significant(old - handicap * new, margin)

    def ridge_for_each_output(self, score: Score) -> Array:
        """The place of each output's ridge: the shared one, unless another is clearly better for it."""
        places = np.full(score.losses.shape[2], score.chosen)
        for output, losses in enumerate(score.losses.transpose(2, 0, 1)):
            best = np.argmin(losses @ self._shares)
            if self._significant(losses[score.chosen] - losses[best], margin=1.5):
                places[output] = best
        return places

    @property
    def _shares(self) -> Array:
        return self.trials.held_out.row_weights() / self.trials.held_out.moments.total_weight

    def _significant(self, gains: Array, margin: float) -> bool:
        mean = (shares := self._shares) @ gains
        return bool(mean > margin * np.linalg.norm(shares * (gains - mean)) + 1e-14)

    def _weigh(self, candidate: Candidate, ridges: Array) -> Score:
        outcome, held_out = self.trials.run(candidate.kernel, ridges), self.trials.held_out
        losses = np.array([self._losses(predictions, held_out) for predictions in outcome.predictions])
        errors = losses.mean(axis=2) @ self._shares
        scoring = self.request.scoring
        scores = errors if scoring is None else np.array([scoring(p, held_out) for p in outcome.predictions])
        scores = np.where(np.isnan(scores), np.inf, scores)
        best = int(np.lexsort((errors, scores))[0])
        own = int(np.argmin(abs(np.log(ridges / candidate.ridge))))
        # Where the path is flat, its least point is chance, and the ridge that was learned is a better guess.
        if scoring is None and not self._significant((losses[own] - losses[best]).mean(axis=1), margin=0.5):
            best = own
        return Score(candidate._replace(ridge=float(ridges[best])), ridges, outcome, scores, losses, best)

    def _losses(self, predictions: Array, held_out: Dataset) -> Array:
        if self.loss.quadratic:
            return self.errors(predictions, held_out.targets()) ** 2
        return self.loss.errors(predictions, held_out.targets())

    def errors(self, predictions: Array, targets: Array) -> Array:
        # A score beyond ±1 is no mistake in a classifier.
        return ((predictions.clip(-1, 1) if self.request.classifies else predictions) - targets) / self.units


def _gain_at_end(score: Score) -> float:
    """If the chosen ridge is at an end of the path, how much better it is than its neighbour."""
    errors, last = score.errors, len(score.errors) - 1
    if score.chosen == 0:
        return errors[1] - errors[0]
    return errors[last - 1] - errors[last] if score.chosen == last else 0.0
