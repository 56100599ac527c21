"""Whole fits on the GPU engine, against the CPU's direct solution of the same problem."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

from tests.engines.reference import assert_close, normal
from wellposed import KernelClassifier, KernelRegressor
from wellposed.kernels import Gaussian, Laplacian
from wellposed.solvers import Falkon

torch = pytest.importorskip("torch")
X, X_NEW = normal(150, 3), normal(20, 3)
Y = 5 + np.sin(X[:, :2]) + 0.1 * normal(150, 2)
PROBLEM = {"kernel": Gaussian(), "penalty": 1e-3, "centers": X[:40]}


def check_fit(X=X, y=Y[:, 0], sample_weight=None, **changes):
    ours = KernelRegressor(**PROBLEM | changes, device="cuda", random_state=0).fit(X, y, sample_weight)
    exactly = {"solver": "direct", "precision": "float64", "device": "cpu"}
    exact = KernelRegressor(**PROBLEM | changes | exactly).fit(X, y, sample_weight)
    assert_close(ours.predict(X_NEW) - 5, exact.predict(X_NEW) - 5, 1e-3)
    return ours


@pytest.mark.parametrize(
    "changes",
    [
        {"solver": "direct"},
        {"solver": "direct", "centers": "all"},
        {"solver": "direct", "centers": X[np.arange(40) // 2], "penalty": 0.0},
        {"solver": Falkon(0), "precision": "float32", "tol": 1e-4},
        {"solver": Falkon(150), "precision": "float64", "kernel": Laplacian(2.0)},
    ],
    ids=["direct", "exact", "repeated centres", "float32", "float64"],
)
def test_solvers(gpu, changes):
    check_fit(**changes)


def test_weights_and_outputs(gpu):
    check_fit(y=Y, sample_weight=np.arange(150) % 3, solver=Falkon(150), precision="float32")


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_classification(gpu, loss):
    labels = np.digitize(Y[:, 0], [4.7, 5.3])
    ours, expected = (
        KernelClassifier(**PROBLEM | {"centers": X[:16]}, loss=loss, device=device, random_state=0)
        .fit(X[:60], labels[:60])
        .decision_function(X_NEW)
        for device in ("cuda", "cpu")
    )
    assert_close(ours, expected, 1e-2)


def test_sparse_rows(gpu):
    rows = sparse.csr_array(X[:30] * (X[:30] > 0))
    assert sparse.issparse(check_fit(rows, Y[:30, 0], centers=rows[:10], solver="direct").centers_)


def test_a_float32_factor_solves_the_stated_problem(pressed_gpu):
    check_fit(solver=Falkon(150), precision="float32", tol=1e-4)


def test_tensors_go_in_and_come_out(gpu, monkeypatch):
    expected = KernelRegressor(**PROBLEM, device="cpu").fit(X, Y).predict(X_NEW)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    rows, targets, new = (torch.tensor(A, device=gpu.card.device) for A in (X, Y, X_NEW))
    predictions = KernelRegressor(**PROBLEM, device="cuda").fit(rows, targets).predict(new)
    assert predictions.device == new.device
    assert_close(predictions.cpu().numpy(), expected, 1e-6)


def test_a_model_fitted_on_a_gpu_predicts_without_pytorch(gpu):
    model = check_fit(solver="direct")
    script = """
import pickle, sys
model, X = pickle.load(sys.stdin.buffer)
pickle.dump(model.predict(X), sys.stdout.buffer)
assert "torch" not in sys.modules
"""
    output = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps((model, X_NEW)))
    assert_close(pickle.loads(output), model.predict(X_NEW), 1e-12)


def test_the_benchmark_of_products_runs(gpu, capsys):
    from benchmarks.gpu import main

    main(["products", "--shrink", "10000"])
    assert capsys.readouterr().out.count("entries/s") == 3


def test_the_default_kernel_of_many_terms(gpu):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((120, 2))
    targets = 2 * rows[:, 0] + (rows[:, 1] > 0) + 0.05 * rng.standard_normal(120)
    host = KernelRegressor(random_state=0, device="cpu").fit(rows, targets)
    card = KernelRegressor(host.kernel_, penalty=host.penalty_, device="cuda").fit(rows, targets)
    assert len(host.kernel_.leaves) > 2
    np.testing.assert_allclose(card.predict(rows + 0.1), host.predict(rows + 0.1), atol=1e-2)
