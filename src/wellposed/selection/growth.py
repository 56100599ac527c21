"""How many centres a fit gains by, and where they go, judged from trials with fewer."""

import dataclasses
import math

import numpy as np

from wellposed.selection.centers import CenterRequest, Residuals, Selector, Uniform
from wellposed.selection.search import Search
from wellposed.selection.trials import Fold, HoldOut
from wellposed.selection.validator import WORTHWHILE, Score

# Centres are doubled while that should lower the squared error by this share. Each doubling gains this much
# of what the one before did. Both are rough: see `python -m benchmarks.tables --rows 1000000`.
_LEAST_GAIN, _GAIN_DECAY = 0.005, 0.6
_ROUND_COUNT = 128


def place_centers(search: Search, score: Score) -> tuple[Score, Selector]:
    """As many centres as held-out rows gain by, where the fit is bad if that helps.

    Each doubling is taken to gain a fixed share of what the one before did, from that of the trial on.
    """
    fewer = _with_centers(search, score, Uniform(), search.trial_count // 2)
    gain = (fewer.error - score.error) / (abs(score.error) or 1.0)
    economical = search.request.searches_kernel and search.request.time_budget == math.inf
    least = _LEAST_GAIN if economical else _LEAST_GAIN / 5
    doublings = math.log(least / max(gain, least), _GAIN_DECAY)
    # More rows than the trial had can support more centres.
    growth = 2**doublings * math.sqrt(search.n_rows / search.folds[-1].training.n_rows)
    count = min(search.count, _ROUND_COUNT * math.ceil(growth * search.trial_count / _ROUND_COUNT))
    if gain > 2 * least or not economical:
        selector = Residuals(model=score.outcome.models[score.chosen], errors=search.validator.errors)
        moved = _with_centers(search, score, selector, search.trial_count)
        if search.validator.prefers(moved, score, margin=1.0, handicap=WORTHWHILE):
            return moved, dataclasses.replace(selector, count=count)
    return score, Uniform(count)


def _with_centers(search: Search, score: Score, selector: Selector, count: int) -> Score:
    rng = np.random.default_rng(search.request.seed)
    wanted = CenterRequest(count, score.candidate.kernel, 0.0, search.engine, rng)
    folds = [Fold(rows, held, selector.select(rows, wanted)) for rows, held, _ in search.folds]
    trials = HoldOut(folds, search.request, search.engine, search.deadline)
    score = dataclasses.replace(search.validator, trials=trials, fixed_ridge=True)(score.candidate)
    search.tell(score, f", {count} centres by {type(selector).__name__}")
    return score
