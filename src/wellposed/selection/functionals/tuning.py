"""The order in which kernels are tried for functionals: on a small sample first, and then on a larger one."""

import dataclasses
import sys
from functools import cached_property

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.functionals import Functionals
from wellposed.data.rows import Array
from wellposed.engines.base import Engine
from wellposed.fitting.functionals import best_constant, intercept_shares
from wellposed.kernels import Kernel, Matern
from wellposed.parameters import named_rng
from wellposed.selection.functionals.blocks import block_sizes, sample_rows, without_implied_rows
from wellposed.selection.functionals.likelihood import LEAST_RIDGE, FunctionalSurface, Guess, Likelihood
from wellposed.selection.functionals.starts import functional_starts, stretched
from wellposed.selection.request import Request

# The most rows and points of a sample: to compare starts, to refine the best, and with the kernel held still.
_SMALL, _LARGE, _STILL = (220, 800), (1000, 2000), (1000, 16_000)
# With many rows at each point, a large fit is worth more rows in those, so that they hold enough points.
_LEAST_POINTS, _MOST_ROWS = 90, 2400
_FIRST_RIDGE, _MOST_RIDGE = 1e-3, 100.0
# Above this ridge the data is noisy, and the blocks may differ in how noisy they are.
_NOISY = 1e-6
_FAR_MORE = 4  # Times the sample's rows.
_NEARLY = 5.0  # In log likelihood.
_APART = 1e-3  # With this factor on the lengths, different points are unrelated.
_STRETCH, _MOST_STRETCHES = 1.4, 3


@dataclasses.dataclass
class FunctionalSearch:
    """Held-out rows cannot compare blocks in different units, so the marginal likelihood decides."""

    request: Request
    data: Dataset  # In memory, with merged functionals.
    engine: Engine
    deadline: float

    def run(self) -> tuple[Guess, Array]:
        """The likeliest kernel and noise, and each output's variance in units of that kernel."""
        final = self._likelihood(_STILL)
        if not self.request.searches_kernel:
            best = self._with_block_noise(
                final, final.improve(Guess(self._starts[0], _FIRST_RIDGE, None), 12)
            )
        elif len(self._rows(_STILL)) > len(self._rows(_LARGE)):
            best = self._stretch(final, final.improve(self._explore()._replace(freedom=None), 12))
        else:
            best = self._explore()
        is_sample = self.data.n_rows > _FAR_MORE * final.sample.n_rows
        if self.request.penalty is None and is_sample and np.isfinite(best.cost):
            best = final.with_most_noise(best)
        return best, final.signal(best) * self._units**2

    def _explore(self) -> Guess:
        small, large = self._likelihood(_SMALL), self._likelihood(_LARGE)
        best = self._best([small.improve(Guess(start, _FIRST_RIDGE), 6) for start in self._starts])
        best = self._challenge(small, best, best._replace(freedom="each"))
        rivals = [best := self._with_block_noise(small, best)]
        for rougher in self._rougher(best):
            # A few rows can miss a kink, so a family that is nearly as likely is judged on more.
            if (rival := self._best([small.improve(rougher, 6)])).cost < min(
                r.cost for r in rivals
            ) + _NEARLY:
                rivals.append(rival)
            else:
                break
        rivals = sorted(rivals, key=lambda rival: rival.cost)[:2]
        evaluations = 20 if len(self._rows(_LARGE)) <= _SMALL[0] else 8
        return self._best(
            [self._refine(large, r, evaluations) for r in rivals if r.cost <= rivals[0].cost + _NEARLY]
        )

    def _refine(self, likelihood: Likelihood, best: Guess, evaluations: int) -> Guess:
        """More rows may bring some steep derivatives. Unless those count as noise, all lengths shrink."""
        if self._has_blocks:
            trial, added = likelihood.improve(self._noisy(best), evaluations), self.data.X[:].blocks.max()
            if trial.cost + added < likelihood.improve(best._replace(freedom=None), 1).cost:
                return trial
        return likelihood.improve(best, evaluations)

    def _with_block_noise(self, likelihood: Likelihood, best: Guess) -> Guess:
        """Give each block its own noise, if that is likelier: exact values may have noisy gradients."""
        if not self._has_blocks or best.ridge < _NOISY:
            return best
        return self._challenge(likelihood, best, self._noisy(best))

    @property
    def _has_blocks(self) -> bool:
        """Whether there are several blocks whose noise is to be learned."""
        return self.request.penalty is None and bool(self.data.X[:].blocks.any())

    def _noisy(self, guess: Guess) -> Guess:
        """A start with noise in all but plain values. A descent can lower noise, but not raise it from 0."""
        X = self.data.X[:]
        are_values = np.bincount(X.blocks, ~X.are_values) == 0
        noise = guess.ridge * (1.0 if guess.factors is None else guess.factors)
        noise = np.maximum(noise, np.where(are_values, 0.0, _FIRST_RIDGE))
        return guess._replace(ridge=_FIRST_RIDGE, factors=noise / _FIRST_RIDGE)

    def _rougher(self, best: Guess) -> list[Guess]:
        """The Matérn kernels that the functionals allow, if the family is left to choose."""
        if not (isinstance(self.request.kernel, str) and self.request.kernel == "auto"):
            return []
        lengths, order = 2 * best.kernel.length_scale, self.data.X[:].order
        return [best._replace(kernel=Matern(lengths, nu=nu)) for nu in (2.5, 1.5, 0.5) if nu > order]

    def _stretch(self, likelihood: Likelihood, start: Guess) -> Guess:
        """Move all the learned lengths together. It needs no gradient, and so suits rows with many points."""
        best, request = start, self.request.kernel
        for factor in (1 / _STRETCH, _STRETCH) if self.request.searches_kernel else ():
            for _ in range(_MOST_STRETCHES):
                moved = stretched(best.kernel, None if isinstance(request, str) else request, factor)
                if (trial := likelihood.improve(best._replace(kernel=moved), 6)).cost >= best.cost:
                    break
                best = trial
            if best is not start:
                break
        return best

    def _challenge(self, likelihood: Likelihood, best: Guess, start: Guess) -> Guess:
        """Akaike's rule: each added parameter, but for a redundant one, must gain 1 in log likelihood."""
        added = FunctionalSurface(start, likelihood).size - FunctionalSurface(best, likelihood).size - 1
        if not 0 < added < likelihood.sample.n_rows / 3:
            return best
        trial = self._best([likelihood.improve(start, 15)])
        return trial if trial.cost + added < best.cost else best

    def _best(self, guesses: list[Guess]) -> Guess:
        for guess in guesses if self.request.verbose else []:
            print(
                f"Search: {guess.kernel!r}, ridge {guess.ridge:.1e}: cost {guess.cost:.1f}", file=sys.stderr
            )
        return min(guesses, key=lambda guess: guess.cost)

    @cached_property
    def _starts(self) -> list[Kernel]:
        return functional_starts(self.request.kernel, self.data)

    def _rows(self, limits: tuple[int, int]) -> Array:
        (rows, points), n = limits, self.data.n_rows
        if limits != _SMALL and n > _FAR_MORE * _MOST_ROWS:
            rows = int(np.clip(_LEAST_POINTS * n / len(self.data.X[:].points), rows, _MOST_ROWS))
        return sample_rows(self.data, rows, points, self.request.seed)

    @cached_property
    def _targets(self) -> Array:
        constant = best_constant(self.data) * self.request.fit_intercept
        return self.data.targets() - intercept_shares(self.data.X[:]) * constant

    @cached_property
    def _units(self) -> Array:
        """Each output's size, so that all count alike."""
        rows = self._rows(_SMALL)
        sizes = block_sizes(self._starts[0], self.data.X[rows])
        units = np.sqrt(np.mean(self._targets[rows] ** 2 / sizes[:, None], axis=0))
        return np.where(units > 0, units, 1.0)

    def _likelihood(self, limits: tuple[int, int]) -> Likelihood:
        request, rows, weights = self.request, self._rows(limits), self.data.row_weights()
        X: Functionals = self.data.X[rows]
        sample = Dataset(
            dataclasses.replace(X.merged(), blocks=X.blocks),
            self._targets[rows] / self._units,
            weights[rows] / weights.mean(),
        )
        sample = without_implied_rows(sample, stretched(self._starts[0], None, _APART))
        ridges = (LEAST_RIDGE / 10, _MOST_RIDGE)
        if request.penalty is not None:
            ridges = (max(float(np.mean(request.penalty)) * len(weights), ridges[0]),) * 2
        # With targets of zero, no kernel is likelier than another.
        deadline = self.deadline if sample.targets().any() else -np.inf
        return Likelihood(
            sample,
            ridges,
            1.0,
            named_rng(request.seed, "likelihood"),
            deadline,
            None if isinstance(request.kernel, str) else request.kernel,
            engine=self.engine,
            fit_intercept=request.fit_intercept,
            is_absolute=request.penalty is not None,
        )
