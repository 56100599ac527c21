"""Learning a kernel's free parameters and the ridge by gradient descent on small exact fits."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array
from wellposed.kernels import Kernel
from wellposed.kernels.forms import AnchoredForm, Form
from wellposed.selection.criteria import leave_one_out, marginal_likelihood
from wellposed.selection.surface import Candidate, Surface

# Up to here, every step sees all the rows.
FEW_ROWS = 1000
_PATCH_ROWS = 400
_PATCHES_AT_ONCE = 10
_STEPS = {"common": 60, "each": 300, "map": 500}
_EVALUATIONS = {"common": 8, "each": 20, "map": 20}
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

    def refine(self, start: Candidate, effort: float = 1.0) -> Candidate:
        """A better candidate of the same family and freedom."""
        surface = self.surface(start)
        if self.sample.n_rows <= FEW_ROWS:
            _, theta = self._on_all_rows(surface, max(6, round(effort * _EVALUATIONS[start.freedom])))
        else:
            steps = effort * _STEPS[start.freedom] * np.clip(self.sample.n_rows / 10_000, 0.25, 1)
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
        precision = surface.by_kind(ridge=0.02, amplitude=0.02, common=0.1, each=0.5, mixing=20.0)
        # The first step of L-BFGS has length 1 in these units.
        unit = surface.by_kind(ridge=2.0, amplitude=2.0, common=0.7, each=1.0, mixing=0.3)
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
        theta, mean, square = np.zeros((3, surface.size))
        d, weights = self.sample.n_features, self.sample.row_weights()
        # Noise adds up over many parameters, so each takes smaller steps.
        rate = 0.1 * surface.by_kind(
            ridge=1, amplitude=1, common=1, each=min(1, (32 / d) ** 0.5), mixing=min(d**-0.5, 5 / d)
        )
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
            gradient /= 1.0 if by_likelihood else usual_loss + 1e-12
            mean += 0.1 * (gradient - mean)
            square += 0.02 * (gradient**2 - square)
            direction = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.98**step)) + 1e-7)
            cooling = min(1, 2.02 - 2 * step / steps)
            theta[:] = np.clip(theta - rate * cooling * direction, *surface.bounds)
        return theta

    def _patches(self, latest: Callable[[], Kernel]) -> Iterator[Array]:
        """Neighbours show how the fit behaves at its real density, which rows drawn at random do not."""
        n = self.sample.n_rows
        reach = min(n, round(_PATCH_ROWS / self.density))
        while sparse.issparse(self.sample.X):
            yield np.sort(self.rng.choice(n, _PATCH_ROWS, replace=False))
        while True:
            points = AnchoredForm(Form(latest().trace), self.sample.X).coordinates
            points = points.clip(-1e4, 1e4).astype(np.float32)
            count = _PATCHES_AT_ONCE * (1 + points.shape[1] // 128)
            seeds = points[self.rng.integers(n, size=count)]
            # Squared distances, but for each seed's own norm, which does not change their order.
            for row in np.einsum("ij,ij->i", points, points) - 2 * seeds @ points.T:
                near = np.sort(np.argpartition(row, reach - 1)[:reach])
                yield self.rng.choice(near, _PATCH_ROWS, replace=False)
