"""When `centers="auto"` takes every row, and what a fit says when it cannot."""

import warnings

import numpy as np
import pytest

from wellposed import KernelRegressor
from wellposed.data.dataset import Dataset
from wellposed.engines import select_engine
from wellposed.kernels import Gaussian, Matern
from wellposed.selection import sizes
from wellposed.selection.planning import choose
from wellposed.selection.request import Request

X = np.random.default_rng(0).random((40_000, 2))
y = np.sin(150 * X[:, 0]) * np.cos(120 * X[:, 1])


def planned_centers(X, kernel, **options):
    request = Request.from_params(KernelRegressor(kernel, **options).get_params(), X.shape[1], 1)
    centers = choose(request, Dataset(X, X[:, :1]), select_engine("cpu")).plan.centers
    return len(X if centers is None else centers)


def test_detail_takes_every_row_and_a_smooth_noisy_surface_does_not():
    assert planned_centers(X, Matern(0.02), penalty=1e-9) == len(X)
    assert planned_centers(X, Gaussian(0.3), penalty=1e-5) < 2000
    assert planned_centers(X, Matern(0.02), penalty=1e-9, centers=500) == 500


def test_many_wide_rows_keep_their_centres():
    assert planned_centers(np.random.default_rng(0).random((500_000, 8)), Matern(1.0), penalty=1e-7) == 10_240


@pytest.mark.parametrize("limit", [{"max_memory": "30MB"}, {"time_budget": 0.05}])
def test_a_limit_that_costs_accuracy_is_reported(limit):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        KernelRegressor(Matern(0.02), penalty=1e-7, **limit).fit(X, y)
        told = [str(warning.message) for warning in caught if "More would" in str(warning.message)]
        caught.clear()
        KernelRegressor(Gaussian(0.3), penalty=1e-5, **limit).fit(X, X[:, 0] + np.sign(np.sin(1e6 * y)))
    assert len(told) == 1
    assert next(iter(limit)) in told[0]
    assert not any("More would" in str(warning.message) for warning in caught)


def test_a_stream_goes_on_from_a_fit_to_every_row(monkeypatch):
    model = KernelRegressor(Matern(0.3), penalty=1e-7).fit(X[:2000], np.sin(5 * X[:2000, 0]))
    monkeypatch.setattr(sizes, "_CPU_CENTERS", 300)
    model.partial_fit(X[2000:2500], np.sin(5 * X[2000:2500, 0]))
    assert len(model.centers_) == 300
    assert model.score(X[-500:], np.sin(5 * X[-500:, 0])) > 0.999
