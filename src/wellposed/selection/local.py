"""Leave-one-out predictions at the data's real density, from exact fits to patches of neighbouring rows."""

from itertools import islice

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array
from wellposed.engines.cpu import CpuEngine, lapack
from wellposed.kernels import Kernel
from wellposed.kernels.forms import AnchoredForm, Form
from wellposed.selection.criteria import precision_for
from wellposed.selection.patches import cells, with_surroundings
from wellposed.selection.surface import typical_value
from wellposed.selection.trials import Outcome, Trials

# The rows of a cell, those of its patch, and the most cells: with up to three features, and with more.
_SIZES = {True: (160, 400, 32), False: (1024, 1536, 12)}
_LEAST_ROWS, _ENTRY_BYTES = 200, 32


class LocalLeaveOneOut(Trials):
    """The rows of some cells, each predicted by the exact fit to the other rows in and around its cell.

    The first `kernel` decides which rows are neighbours, so that all later ones are judged on the same.
    """

    spectral = False
    rows: Array

    def __init__(
        self,
        sample: Dataset,
        kernel: Kernel,
        fit_intercept: bool,
        engine: CpuEngine,
        rng: np.random.Generator,
    ) -> None:
        self.sample, self.fit_intercept, self.engine = sample, fit_intercept, engine
        cell_rows, rows, most = _SIZES[sample.n_features <= 3]
        while rows > _LEAST_ROWS and not engine.holds(_ENTRY_BYTES * engine.threads.count * rows**2):
            cell_rows, rows, most = cell_rows // 2, rows // 2, 2 * most
        points = AnchoredForm(Form(kernel.trace), sample.X).coordinates.clip(-1e4, 1e4).astype(np.float32)
        own = list(islice(cells(points, rows if sample.n_rows <= rows else cell_rows, rng), most))
        self.patches = [(len(cell), with_surroundings(points, cell, rows)) for cell in own]
        self.rows = np.concatenate(own)
        self.held_out = sample.take(self.rows)

    def run(self, kernel: Kernel, ridges: Array) -> Outcome:
        size, sample = typical_value(kernel, self.sample) or 1.0, self.sample
        Y, weights = sample.targets() - sample.moments.mean * self.fit_intercept, sample.row_weights()
        precision = precision_for(ridges.min() / size)
        self.engine.expect(sample.n_rows**2)

        def leave_out(patch: tuple[int, Array]) -> Array:
            """For each ridge and each of the cell's rows: the errors, and then their variance."""
            count, rows = patch[0], patch[1][::-1]  # With the cell last, less of the inverse is needed.
            X, results = sample.X[rows], []
            K = self.engine.matrix(kernel, X, X, precision).dense() / precision(size) + self.fit_intercept
            for ridge in ridges / size:
                L = _factor(K, ridge / weights[rows].clip(1e-6))
                whitened = np.asfortranarray(Y[rows], L.dtype)
                lapack.trsm(L, whitened)
                lapack.trtri(corner := L[-count:, -count:])
                corner = np.tril(corner)
                variances = 1 / np.einsum("ij,ij->j", corner, corner)[:, None]
                results.append(np.hstack([corner.T @ whitened[-count:] * variances, size * variances])[::-1])
            return np.array(results, float)

        results = np.concatenate(list(self.engine.threads.map(leave_out, self.patches)), axis=1)
        errors, totals = results[..., :-1], results[..., -1]
        noise = ridges[:, None] / weights[self.rows].clip(1e-6)

        def variances(chosen: Array) -> tuple[Array, Array]:
            places = abs(np.log(chosen[:, None] / ridges)).argmin(axis=1)
            return (totals - noise)[places].T.clip(0), np.arange(len(self.rows))

        squares = np.mean(errors**2, axis=2) * (noise / totals) ** 2
        training_error = np.average(squares, axis=1, weights=weights[self.rows])
        return Outcome(self.held_out.targets() - errors, training_error, variances, [])


def _factor(K: Array, noise: Array) -> Array:
    """The Cholesky factor of K plus the noise, or plus more if rounding has made that indefinite."""
    for jitter in (0.0, *10.0 ** np.arange(-12, 1, 2)):
        L = K.copy().T
        np.fill_diagonal(L, K.diagonal() + noise + jitter)
        if lapack.potrf(L):
            return L
    raise ValueError("The kernel is not positive semi-definite, or its values overflow.")
