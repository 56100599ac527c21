"""Learning a kernel's free parameters and the ridge by gradient descent on small exact fits."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import islice

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array
from wellposed.kernels import Kernel
from wellposed.kernels.forms import AnchoredForm, Form
from wellposed.selection.adam import Variable
from wellposed.selection.criteria import leave_one_out, marginal_likelihood
from wellposed.selection.patches import PATCHES_PER_METRIC, cells
from wellposed.selection.surface import Candidate, Surface

# Up to here, every step sees all the rows.
FEW_ROWS = 1000
_PATCH_ROWS = 400
_STEPS = {"common": 60, "each": 200}
_EVALUATIONS = {"common": 8, "each": 20}
# In `explore`, the rows and the evaluations of the likelihood: for each start, and then for the best.
_TRIAL, _FINAL = (250, 16), (FEW_ROWS, 50)


@dataclasses.dataclass
class Descent:
    sample: Dataset  # In memory, with standardised targets.
    ridges: tuple[float, float]  # The least and the most.
    density: float  # The share of the rows that is about as dense as the final fit can resolve.
    rng: np.random.Generator
    deadline: float
    request: Kernel | None = None  # What is "auto" in it is learned. Without one, every length is.

    def surface(self, start: Candidate) -> Surface:
        return Surface(start, self.sample, self.ridges, self.request)

    def refine(self, start: Candidate) -> Candidate:
        """A better candidate of the same family and freedom."""
        surface = self.surface(start)
        if self.sample.n_rows <= FEW_ROWS:
            _, theta = self._on_all_rows(surface, _EVALUATIONS[start.freedom])
        else:
            steps = _STEPS[start.freedom] * np.clip(self.sample.n_rows / 10_000, 0.25, 1)
            theta = self._on_patches(surface, max(30, round(steps)))
        # Rounding keeps the last digits of the data from showing in the choice.
        return surface.candidate(theta.round(3))

    def explore(self, starts: list[Candidate]) -> Candidate:
        """The most likely candidate that is found from any of several starts, on a few hundred rows.

        A sum's terms can share the signal in ways that interpolate equally well. The likelihood tells them
        apart where held-out rows do not, and prefers those that extrapolate.
        """
        order = self.rng.permutation(self.sample.n_rows)

        def descend(start: Candidate, n_rows: int, evaluations: int) -> tuple[float, Candidate]:
            surface = Surface(start, self.sample.take(np.sort(order[:n_rows])), self.ridges, self.request)
            value, theta = self._on_all_rows(surface, evaluations)
            return value, surface.candidate(theta.round(3))

        _, best = min((descend(start, *_TRIAL) for start in starts), key=lambda trial: trial[0])
        return descend(best, *_FINAL)[1]

    def _on_all_rows(self, surface: Surface, evaluations: int) -> tuple[float, Array]:
        """Maximise the marginal likelihood, with a prior that holds the features' lengths together."""
        precision = surface.by_kind(ridge=0.02, amplitude=0.02, common=0.1, each=0.5)
        # The first step of L-BFGS has length 1 in these units.
        unit = surface.by_kind(ridge=2.0, amplitude=2.0, common=0.7, each=1.0)
        seen = [(np.inf, np.zeros(surface.size))]

        @cache
        def objective(*scaled: float) -> tuple[float, Array]:
            if len(seen) > evaluations or time.monotonic() > self.deadline:
                raise TimeoutError
            theta = np.array(scaled) * unit
            value, gradient = surface.at(
                theta, None, partial(marginal_likelihood, Y=surface.sample.targets())
            )
            seen.append((value + precision @ theta**2 / 2, theta))
            return seen[-1][0], (gradient + precision * theta) * unit

        bounds = surface.bounds.T / unit[:, None]
        with suppress(TimeoutError, np.linalg.LinAlgError):
            steepest = abs(objective(*np.zeros(surface.size))[1]).max() + 1e-9
            minimize(
                lambda scaled: tuple(part / steepest for part in objective(*scaled)),
                np.zeros(surface.size),
                jac=True,
                method="L-BFGS-B",
                bounds=bounds,
                options={"gtol": 0.3 / steepest, "ftol": 1e-4 / steepest},
            )
        return min(seen, key=lambda pair: pair[0])

    def _on_patches(self, surface: Surface, steps: int) -> Array:
        """Minimise the leave-one-out error by Adam, on a new patch of neighbouring rows at each step.

        A composite keeps to the likelihood, as in `explore`, and half its rows are drawn from anywhere.
        """
        d, weights = self.sample.n_features, self.sample.row_weights()
        # Noise adds up over many parameters, so each takes smaller steps.
        rate = 0.1 * surface.by_kind(ridge=1, amplitude=1, common=1, each=min(1, (32 / d) ** 0.5))
        theta = (variable := Variable(surface.size, rate)).value
        by_likelihood = len(surface.start.kernel.leaves) > 1
        usual_loss, patches = 0.0, self._patches(lambda: surface.candidate(theta).kernel)
        for step, rows in zip(range(1, steps + 1), patches, strict=False):
            if time.monotonic() > self.deadline:
                break
            criterion = partial(leave_one_out, Y=self.sample.Y[rows], weights=weights[rows])
            if by_likelihood:
                rows = np.union1d(rows[::2], self.rng.choice(self.sample.n_rows, _PATCH_ROWS // 2))
                criterion = partial(marginal_likelihood, Y=self.sample.Y[rows])
            try:
                value, gradient = surface.at(theta, rows, criterion)
            except np.linalg.LinAlgError:
                break
            usual_loss += (value - usual_loss) / min(step, 10)
            gradient *= 1.0 if by_likelihood else len(rows) / 2 / (usual_loss + 1e-12)
            variable.step(gradient, cooling=min(1, 2.02 - 2 * step / steps))
            theta[:] = np.clip(theta, *surface.bounds)
        return theta

    def _patches(self, latest: Callable[[], Kernel]) -> Iterator[Array]:
        """Neighbours show how the fit behaves at its real density, which rows drawn at random do not."""
        n = self.sample.n_rows
        while sparse.issparse(self.sample.X):
            yield np.sort(self.rng.choice(n, _PATCH_ROWS, replace=False))
        while True:
            rows = self.rng.permutation(n)[: max(round(n * self.density), _PATCH_ROWS)]
            points = AnchoredForm(Form(latest().trace), self.sample.X[rows]).coordinates
            for cell in islice(cells(points, _PATCH_ROWS, self.rng), PATCHES_PER_METRIC):
                yield rows[cell]
