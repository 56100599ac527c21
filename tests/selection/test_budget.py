"""A time budget is kept. The clock is simulated: only iterations take time."""

import time

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from tests.reference import smooth_problem
from wellposed import KernelClassifier, KernelRegressor
from wellposed.kernels import Gaussian
from wellposed.solvers import BY_NAME, Falkon
from wellposed.solvers.newton import Newton

X, y = smooth_problem(1500)


@pytest.fixture
def clock(monkeypatch):
    """Each step of any solver takes a second."""
    now = [0.0]

    def slowed(iterates):
        def slow(*arguments):
            for step in iterates(*arguments):
                now[0] += 1
                yield step

        return slow

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    for kind, iterates in [(kind, kind.iterates) for kind in [*BY_NAME.values(), Newton]]:
        monkeypatch.setattr(kind, "iterates", slowed(iterates))
    return now


@pytest.mark.parametrize("solver", ["landweber", "nesterov", "cg", "sgd", "iterated_tikhonov"])
def test_an_iteration_stops_at_the_budget_with_its_best_iterate(clock, solver):
    penalty = 0.1 if solver == "iterated_tikhonov" else "auto"
    model = KernelRegressor(
        Gaussian(), penalty=penalty, centers=100, solver=solver, time_budget=6, random_state=0
    )
    assert model.fit(X, y).result_.status == "time_budget"
    assert clock[0] <= 9
    assert model.score(X, y) > 0.3


@pytest.mark.parametrize("loss", ["logistic", "huber", "quantile", "poisson"])
def test_a_search_and_its_newton_steps_share_the_budget(clock, loss):
    kind, targets = (KernelClassifier, y > 0) if loss == "logistic" else (KernelRegressor, np.exp(y))
    model = kind("gaussian", loss=loss, centers=60, time_budget=60, random_state=0).fit(X, targets)
    assert clock[0] <= 90
    assert model.score(X, targets) > 0.7


def test_a_solve_that_is_stopped_far_from_its_solution_warns(clock):
    model = KernelRegressor(Gaussian(0.3), penalty=1e-8, centers="all", solver=Falkon(1), time_budget=2)
    with pytest.warns(ConvergenceWarning, match="time_budget"):
        model.fit(X, y)
    assert model.n_iter_ == 3
