"""The course of the default kernel's descent: where it starts, where it forks, and which terms it drops."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import cast

import numpy as np

from wellposed.data.rows import Array
from wellposed.kernels import FormulaKernel, Gaussian, Laplacian, Matern, builtin
from wellposed.selection.descent import FEW_ROWS
from wellposed.selection.mixture.columns import Columns
from wellposed.selection.mixture.descent import BATCH_ROWS, Minibatch, MixtureDescent
from wellposed.selection.mixture.model import Mixture
from wellposed.selection.mixture.smooth import Smooth
from wellposed.selection.mixture.summands import Effects, Interactions, Summand, Trend
from wellposed.selection.scales import feature_scales, scalings
from wellposed.selection.surface import Candidate
from wellposed.solvers.progress import stage

_TITLE = "Learning the kernel"
# From rough to smooth, each with the length at which it is most like the others.
_FAMILIES = [(Laplacian(), 2.0), (Matern(nu=1.5), 1.0), (Matern(nu=2.5), 0.75), (Gaussian(), 0.55)]
_FIRST_FAMILY, _FIRST_RIDGE = _FAMILIES[2][0], 0.2
_SMALL_RIDGE = 0.005
_EFFECT_DECAYS = (0.5, 2.0)
# With more columns, or fewer rows for each, there is only the smooth term, with no warp.
_MOST_COLUMNS, _ROWS_PER_COLUMN = 300, 5
_ROWS_FOR_OWN_LENGTHS = 10
# The warps and the other terms count as two parameters for each column, and as at least this many.
_LEAST_PARAMETERS = 12
_SWEEP_RIDGE = 1e-4
_COARSE_STEPS, _FORK_STEPS = 25, 8
# In the coarse steps no term may fade below this share, so that each finds its lengths before it is judged.
_LEAST_SHARE = 0.03
# Up to this many numbers, fast sums can take a single stationary term. Other terms must gain this much more.
_FEW_NUMBERS, _FAST_SUMS_MARGIN = 3, 0.03
# A series keeps a trend that has this share of the variance, though it does nothing between its rows.
_TREND_SHARE = 0.05


@dataclass
class Learner:
    """`name` is a family's, or "auto" for the whole mixture. `effort` is a factor on the number of steps."""

    name: str
    descent: MixtureDescent
    ridges: tuple[float, float]  # The least and the most.
    effort: float
    deadline: float
    tell: Callable[[str], None]
    best: Mixture = field(init=False)
    _keeps_trend: bool = field(init=False, default=False)

    @property
    def columns(self) -> Columns:
        return self.descent.columns

    def run(self) -> Candidate:
        descent, columns, began = self.descent, self.columns, time.monotonic()
        n, d = columns.n_rows, len(columns.numbers)

        def after(share: float) -> float:
            return began + share * (self.deadline - began)

        # Small random batches find the broad shape cheaply. Patches then show the detail.
        coarse = descent.anywhere(BATCH_ROWS // 2)
        self.best = plain = self._plain_start(coarse)
        if self.name == "auto" and columns.width <= min(_MOST_COLUMNS, n / _ROWS_PER_COLUMN):
            self.best = self._full_start()
        self.best.least_share = _LEAST_SHARE
        self._advance(plain, coarse, _COARSE_STEPS, after(0.25))
        self.best.least_share = 0.0
        if self._has_trend():
            plain = self._with_any_trend(plain, coarse)
        for mixture in dict.fromkeys([self.best, plain]):
            if 1 < d <= _MOST_COLUMNS and (n > FEW_ROWS or d * d <= n / 2):
                mixture.smooth.allow_map()
        broad = plain.keeping()
        fine = descent.patches(lambda: self.best) if n > FEW_ROWS else descent.anywhere()
        middle, steps = fine if n > FEW_ROWS else coarse, self._steps()
        self._advance(plain, middle, steps // 3, after(0.5))
        if self.name == "auto":
            self._simplify(plain, middle, after(0.7))
        with stage(_TITLE, 0.7):
            descent.descend(self.best, fine, steps - steps // 3, self.deadline, cools=True)
        if n > FEW_ROWS and time.monotonic() < after(1.2):
            self._localize_effects()
            if d == columns.width <= _FEW_NUMBERS:
                self._try_broad(broad, fine)
        if n <= min(FEW_ROWS, _ROWS_FOR_OWN_LENGTHS * d) and d > 1 and time.monotonic() < self.deadline:
            self._try_one_length(fine)
        self.tell(str(self.best))
        return self.best.candidate(columns)

    def _advance(self, plain: Mixture, batches: Iterator[Minibatch], steps: int, deadline: float) -> None:
        """The plain kernel keeps up with the mixture, on half of its batches."""
        with stage(_TITLE, 0.15):
            self.descent.descend(
                self.best, batches, steps, deadline, rival=None if plain is self.best else plain
            )

    def _has_trend(self) -> bool:
        pairs = zip(self.best.terms, self.best.shares, strict=True)
        is_series = len(self.columns.cycles) > 0 or self.columns.width == 1
        return is_series and any(isinstance(term, Trend) and share > _TREND_SHARE for term, share in pairs)

    def _with_any_trend(self, plain: Mixture, batches: Iterator[Minibatch]) -> Mixture:
        """The plain kernel of a series: a trend and detail, unless one slow curve is clearly likelier."""
        with_trend = self.best.keeping(lambda term: isinstance(term, Smooth | Trend))
        with_trend.smooth.straighten(self.columns)
        self._keeps_trend = True
        if not len(self.columns.cycles):
            loss, loss_without = self._race([with_trend, plain], batches)
            self._keeps_trend = loss < loss_without + self._margin(2)
        return with_trend if self._keeps_trend else plain

    def _steps(self) -> int:
        """More rows and more columns have more to teach."""
        growth = (self.columns.n_rows / 5000) ** 0.75 * min(1, self.columns.width / 8)
        return round(36 * np.clip(growth * self.effort, 1, 6 * self.effort))

    def _full_start(self) -> Mixture:
        columns = self.columns
        smooth = Smooth(columns, 0.35, _FIRST_FAMILY)
        # The other terms take the broad shape, so with few columns this one starts at the detail.
        smooth.scales.start *= max(1, min(columns.n_rows, BATCH_ROWS // 2) ** (1 / columns.width) / 10)
        terms = [smooth, Effects(columns, 0.3)]
        terms += [Interactions(columns, 0.25)] if columns.width > 1 else []
        terms += [Trend(columns, 0.1)] if len(columns.numbers) else []
        return Mixture(terms, _FIRST_RIDGE, self.ridges)

    def _plain_start(self, batches: Iterator[Minibatch]) -> Mixture:
        """The smooth term alone and with no warp, at the likeliest scaling of the numbers."""
        family = builtin.BY_NAME.get(self.name)
        starts = self._plain_starts(family() if family else _FIRST_FAMILY)
        if len(starts) == 1:
            return starts[0]
        return starts[np.argmin(self._race([start.keeping() for start in starts], batches, _FORK_STEPS // 2))]

    def _plain_starts(self, family: FormulaKernel) -> list[Mixture]:
        columns = self.columns
        X, starts = columns.X[:: 1 + columns.n_rows // 4000, columns.numbers], []
        for lengths in scalings(X, feature_scales(X)) if X.size else [1.0]:
            term = Smooth(columns, 1.0, family)
            term.straighten(columns, lengths)
            starts.append(Mixture([term], _FIRST_RIDGE, self.ridges))
        return starts

    def _simplify(self, plain: Mixture, batches: Iterator[Minibatch], deadline: float) -> None:
        """Race the next smoother and rougher family and the plain kernel, and go on the way that wins."""
        # The smooth term is the first. Its family cannot matter if it has all but faded.
        moves = [-1, 1] if len(self.columns.numbers) and self.best.shares[0] > _LEAST_SHARE else []
        is_rival = plain is not self.best
        while time.monotonic() < deadline:
            place = _place(self.best)
            moves = [move for move in moves if 0 <= place + move < len(_FAMILIES)]
            forks = [self.best, *(self._in_family(self.best, place + move, batches) for move in moves)]
            margins = [0.0] + [self._margin(0)] * len(moves)
            if is_rival:
                forks.append(plain := self._in_family(plain, place, batches))
                margins.append(-self._plain_margin)
            if len(forks) == 1:
                break
            losses = self._race(forks, batches)
            if is_rival and self.columns.n_rows <= FEW_ROWS:
                losses[-1] = min(losses[-1], losses[0] + self._gain_in_prediction(plain, batches))
            for fork, loss in zip(forks, losses, strict=True):
                self.tell(f"{fork}: loss {loss:.4f}")
            winner = int(np.argmin(losses + margins))
            self.best = forks[winner]
            if winner == 0:
                break
            # Only a smoother family can make up for what the plain kernel has lost by.
            is_rival &= winner <= len(moves) and moves[winner - 1] > 0
            moves = [-1, 1] if winner > len(moves) else [moves[winner - 1]]
        if time.monotonic() < deadline:
            self._drop_idle_terms(batches)

    def _gain_in_prediction(self, plain: Mixture, batches: Iterator[Minibatch]) -> float:
        """How much lower the best mixture's leave-one-out error is than the plain kernel's, in nats.

        Where the noise varies, warps raise the likelihood by taking the noisy places for detail.
        """
        shared = [minibatch._replace(is_patch=True) for minibatch in dict.fromkeys(islice(batches, 4))]
        return float(np.diff(self.descent.losses([self.best, plain], shared))[0])

    def _drop_idle_terms(self, batches: Iterator[Minibatch]) -> None:
        shared = list(dict.fromkeys(islice(batches, 3)))
        for kind in (Interactions, Effects, Trend, Smooth):
            idle = [term for term in self.best.terms if type(term) is kind and not self._is_kept(term)]
            if idle and self.best.shares[self.best.terms.index(idle[0])] < 0.1:
                fewer = self.best.keeping(lambda term, kind=kind: type(term) is not kind)  # type: ignore[misc]
                with_it, without = self.descent.losses([self.best, fewer], shared)
                self.best = fewer if without < with_it + self._margin(0) / 2 else self.best

    def _try_broad(self, broad: Mixture, patches: Iterator[Minibatch]) -> None:
        """Go back to the kernel from random batches, if the patches have shown no detail beyond it.

        A patch cannot tell how much wider than itself a smooth, noisy function should be averaged.
        """
        fine_loss, broad_loss = self._race([self.best, broad], patches, 0)
        if broad_loss < fine_loss + self._margin(self.columns.width):
            self.best = broad
            self.descent.descend(broad, self.descent.anywhere(), 2 * _FORK_STEPS, self.deadline, cools=True)

    def _try_one_length(self, batches: Iterator[Minibatch]) -> None:
        """With few rows for each column, their own lengths may fit only the noise."""
        starts = self._plain_starts(self.best.smooth.family if self._has_smooth else _FIRST_FAMILY)
        for start in starts:
            start.smooth.scales.tie()
            start.scale_ridge(self.best.ridge / start.ridge)
        losses = self._race(starts, batches, 3 * _FORK_STEPS)
        (own,) = self._race([self.best], batches, 0)
        self.tell(f"one length: loss {losses.min():.4f}, against {own:.4f}")
        if losses.min() < own + self._margin(len(self.columns.numbers)):
            self.best = starts[np.argmin(losses)]

    @property
    def _has_smooth(self) -> bool:
        return isinstance(self.best.terms[0], Smooth)

    def _localize_effects(self) -> None:
        """Within a patch almost any function is additive. More rows tell if the effects hold throughout."""
        place = int(self.best.shares.argmax())
        if not (isinstance(self.best.terms[place], Effects) and (share := self.best.shares[place]) > 0.8):
            return
        forks = [self.best]
        for decay in _EFFECT_DECAYS:
            forks.append(fork := self.best.keeping())
            fork.terms[place] = Interactions.around(cast(Effects, fork.terms[place]), self.columns, decay)
            fork.scale_ridge(1 / (share / decay + 1 - share))
        minibatch = next(self.descent.anywhere(3 * BATCH_ROWS))._replace(is_patch=True)
        losses = [self.descent.losses([fork], [minibatch])[0] for fork in forks]
        self.tell(f"effects that fade: losses {np.round(losses, 4)}")
        self.best = forks[np.argmin(losses)]

    def _race(self, mixtures: list[Mixture], batches: Iterator[Minibatch], steps: int = _FORK_STEPS) -> Array:
        """The mixtures' losses, after a few steps of each on the same batches."""
        self.descent.descend_each(mixtures, list(islice(batches, steps)))
        count = 4 if self.columns.n_rows <= 10_000 else 8
        return self.descent.losses(mixtures, list(dict.fromkeys(islice(batches, count))))

    def _is_kept(self, term: Summand) -> bool:
        return self._keeps_trend and isinstance(term, Trend)

    def _in_family(self, mixture: Mixture, place: int, batches: Iterator[Minibatch]) -> Mixture:
        """A copy in another family.

        A rough family can take the noise for signal, with long lengths and hardly any ridge. A smoother one
        cannot, so it may have to start from shorter lengths and a larger ridge.
        """
        (family, length), old = _FAMILIES[place], _place(mixture)
        is_doubtful, forks = place > old and mixture.ridge < _SMALL_RIDGE, []
        for shorter, ridge_factor in [(1, 1), (1, 10), (2, 10), (2, 100), (4, 100)][
            : 5 if is_doubtful else 1
        ]:
            forks.append(fork := mixture.keeping())
            fork.smooth.family = family
            fork.smooth.scales.start[: len(self.columns.numbers)] *= shorter * _FAMILIES[old][1] / length
            fork.scale_ridge(ridge_factor)
        return forks[np.argmin(self.descent.losses(forks, [next(batches)])) if is_doubtful else 0]

    @property
    def _is_sweep(self) -> bool:
        """A noise-free grid. No row lies between its settings, where a warp's kinks would spoil the fit."""
        columns = self.columns
        if self.best.ridge > _SWEEP_RIDGE or len(columns.numbers) < columns.width:
            return False
        return all(3 * len(np.unique(columns.X[:, column])) <= columns.n_rows for column in columns.numbers)

    @property
    def _plain_margin(self) -> float:
        if self._is_sweep:
            return math.inf
        columns = self.columns
        is_map = len(columns.numbers) == columns.width <= _FEW_NUMBERS and columns.n_rows > 10_000
        least = 0 if self._keeps_trend else _LEAST_PARAMETERS  # A trend with detail is hardly simpler.
        return self._margin(max(least, 2 * columns.width)) + _FAST_SUMS_MARGIN * is_map

    def _margin(self, parameters: float) -> float:
        """The least gain that counts, in nats a target. It allows for parameters fitted to the same rows."""
        return 0.002 + (1 + parameters) / self.columns.n_rows / math.sqrt(self.columns.n_outputs)


def _place(mixture: Mixture) -> int:
    return [family for family, _ in _FAMILIES].index(mixture.smooth.family)
