import pickle
import subprocess
import sys

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from tests.reference import gaussian, smooth_problem, tikhonov
from wellposed import KernelRegressor
from wellposed.engines.cpu import CpuEngine
from wellposed.estimators.checkpoint import Checkpoint
from wellposed.kernels import Gaussian
from wellposed.solvers import Falkon

rng = np.random.default_rng(0)
X = rng.standard_normal((3000, 3))
y = np.sin(X[:, 0] * X[:, 1])

KILLED_FIT = """
import os, pickle, signal, sys
from wellposed.estimators.checkpoint import Checkpoint

save = Checkpoint.save

def save_and_die(self, state):
    self._next_write = 0
    save(self, state)
    if state["n_iter"] == 4:
        os.kill(os.getpid(), signal.SIGKILL)

Checkpoint.save = save_and_die
model, X, y = pickle.load(sys.stdin.buffer)
model.fit(X, y)
"""


def regressor(path, **changes):
    settings = {"penalty": 1e-6, "centers": 200, "solver": Falkon(0), "tol": 1e-8, "random_state": 0}
    return KernelRegressor(Gaussian(1.0), checkpoint=path, **settings | changes)


@pytest.mark.parametrize(
    "changes",
    [{}, {"solver": "sgd", "penalty": "auto", "max_iter": 9, "tol": None, "early_stopping": False}],
    ids=["falkon", "sgd"],
)
def test_a_killed_fit_resumes_to_the_same_answer(tmp_path, monkeypatch, changes):
    model = regressor(tmp_path / "fit.ckpt", **changes)
    killed = subprocess.run([sys.executable, "-c", KILLED_FIT], input=pickle.dumps((model, X, y)))
    assert killed.returncode == -9
    steps = []
    monkeypatch.setattr(Checkpoint, "save", lambda _, state: steps.append(int(state["n_iter"])))
    np.testing.assert_array_equal(model.fit(X, y).dual_coef_, regressor(None, **changes).fit(X, y).dual_coef_)
    assert steps[0] == 5


def test_an_unseeded_fit_resumes_with_its_own_seed(tmp_path):
    first = regressor(tmp_path / "fit.ckpt", random_state=None).fit(X, y)
    second = regressor(tmp_path / "fit.ckpt", random_state=None).fit(X, y)
    np.testing.assert_array_equal(first.dual_coef_, second.dual_coef_)


def test_other_data_or_settings_are_refused(tmp_path):
    path = tmp_path / "fit.ckpt"
    regressor(path).fit(X, y)
    written, changed = path.read_bytes(), X.copy()
    changed[1234, 1] += 1e-9
    for model, data, cause in [
        (regressor(path), (changed, y), "other data"),
        (regressor(path), (X, y, np.arange(len(y))), "other data"),
        (regressor(path, penalty=2e-6), (X, y), "other settings"),
        (regressor(path, random_state=1), (X, y), "other settings"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.fit(*data)
    assert path.read_bytes() == written


def test_a_foreign_file_is_not_overwritten(tmp_path):
    (path := tmp_path / "notes.txt").write_text("precious")
    with pytest.raises(ValueError, match="not a whole checkpoint"):
        regressor(path).fit(X, y)
    assert path.read_text() == "precious"


def test_a_solve_begins_again_if_rounding_has_kept_other_centres(tmp_path, monkeypatch):
    X, y = smooth_problem(500)
    options = {"penalty": 1e-5, "centers": X[:60], "solver": Falkon(0), "random_state": 0}
    with pytest.warns(ConvergenceWarning):
        KernelRegressor(Gaussian(1.0), max_iter=1, checkpoint=tmp_path / "state", **options).fit(X, y)
    basis = CpuEngine.basis
    monkeypatch.setattr(CpuEngine, "basis", lambda *given, **_: basis(*given, kept=np.arange(1, 60)))
    model = KernelRegressor(Gaussian(1.0), checkpoint=tmp_path / "state", **options).fit(X, y)
    assert abs(model.predict(X) - tikhonov(gaussian(1.0), X, y, 1e-5, X[1:60])(X)).max() < 2e-3
