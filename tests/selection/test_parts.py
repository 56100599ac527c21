"""The search's numerical parts, against brute force."""

from functools import partial

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.model_selection import TimeSeriesSplit

from wellposed import KernelRegressor
from wellposed.data.dataset import Dataset
from wellposed.kernels import Categorical, Constant, Gaussian, Laplacian, Matern, Periodic, Polynomial
from wellposed.selection.criteria import leave_one_out, marginal_likelihood
from wellposed.selection.surface import Candidate, Surface
from wellposed.selection.trials import LeaveOneOut
from wellposed.selection.validation import hold_out

rng = np.random.default_rng(0)
X, Y, WEIGHTS = rng.standard_normal((25, 3)), rng.standard_normal((25, 2)), rng.uniform(0.5, 2, 25)
MIXED = "auto" * Matern(["auto", 2.0], columns=[2, 0]) * Periodic("auto", period=[1.1, 2.3, 3.1])
MIXED += Polynomial(2, length_scale="auto") * Categorical("auto", columns=[0, 1]) + Gaussian(2.0)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_leave_one_out_is_a_fit_without_each_row(fit_intercept):
    ridges = np.array([1e-6, 0.3])
    outcome = LeaveOneOut(Dataset(X, Y, WEIGHTS), fit_intercept).run(Matern(), ridges)
    for ridge, predictions in zip(ridges, outcome.predictions, strict=True):
        for row in range(0, 25, 6):
            weights = WEIGHTS * (np.arange(25) != row)
            model = KernelRegressor(Matern(), penalty=ridge / weights.sum(), fit_intercept=fit_intercept)
            np.testing.assert_allclose(predictions[row], model.fit(X, Y, weights).predict(X)[row], atol=1e-8)


@pytest.mark.parametrize(
    "criterion", [partial(marginal_likelihood, Y=Y), partial(leave_one_out, Y=Y, weights=WEIGHTS)]
)
@pytest.mark.parametrize(
    ("kernel", "freedom"),
    [
        (Gaussian(), "common"),
        (Laplacian(p=1), "common"),
        (Laplacian(p=1), "each"),
        (Matern(), "each"),
        (Laplacian(), "each"),
        (MIXED, "common"),
        (MIXED, "each"),
    ],
)
def test_the_criteria_have_the_right_gradients(criterion, kernel, freedom):
    start = kernel.map_leaves(
        lambda leaf: Constant(0.7) if isinstance(leaf, Constant) else leaf.with_auto_as(1.2)
    )
    request = kernel if kernel.has_auto else None
    surface = Surface(Candidate(start, 0.1, freedom), Dataset(X.round(1), Y, WEIGHTS), (1e-3, 10), request)
    theta, rows = 0.2 * np.random.default_rng(1).standard_normal(surface.size), None
    expected = approx_fprime(theta, lambda theta: surface.at(theta, rows, criterion)[0], 1e-6)
    np.testing.assert_allclose(surface.at(theta, rows, criterion)[1], expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_held_out_rows_represent_sorted_classes_and_spare_a_small_one(seed):
    labels = np.repeat([0, 1, 2], [100, 50, 2])
    training, held_out = hold_out(Dataset(np.arange(152)[:, None], np.eye(3)[labels]), "auto", seed)
    np.testing.assert_allclose(held_out.Y.sum(axis=0), [20, 10, 0.4], atol=1)
    np.testing.assert_array_equal(np.flatnonzero(training.row_weights() == 0), held_out.X[:, 0])


def test_a_splitters_gap_is_kept():
    numbers = np.arange(20)[:, None]
    training, held_out = hold_out(Dataset(numbers, numbers), TimeSeriesSplit(3, gap=2), 0)
    assert list(np.flatnonzero(training.row_weights())) == list(range(13))
    assert list(held_out.X[:, 0]) == list(range(15, 20))
