"""What only the GPU engine does: small cards, streaming, tensors, and saying what is missing."""

import subprocess
import sys
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from tests.engines.conftest import CONSUMER, DEVICE
from tests.engines.reference import assert_close, assert_matrix_is, gram, normal
from wellposed.data.dataset import Dataset
from wellposed.data.rows import Mapped
from wellposed.engines import cuda, select_engine
from wellposed.engines.cuda.tensors import TensorRows, like
from wellposed.kernels import Gaussian, Linear

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(("n_features", "n_outputs"), [(84, 1), (90, 1), (3, 70)])
def test_the_tiles_of_a_consumer_card(open_gpu, n_features, n_outputs):
    X, Z, kernel = normal(50, n_features), normal(70, n_features), Gaussian(np.sqrt(n_features))
    matrix = open_gpu(**CONSUMER).matrix(kernel, X, Z, np.float32)
    assert_matrix_is(matrix, gram(kernel, X, Z), 5e-6, n_outputs)


@pytest.mark.parametrize("n_features", [9, 28, 90])
def test_split_halves_are_as_good_as_float32(gpu, n_features):
    X, Z, kernel = normal(128, n_features), normal(256, n_features), Gaussian(np.sqrt(n_features) * 0.7)
    exact = gram(kernel, X, Z) @ normal(256, 1)
    error = gpu.matrix(kernel, X, Z, np.float32).product(normal(256, 1)) - exact
    assert np.linalg.norm(error) < 2e-6 * np.linalg.norm(exact)


@pytest.fixture
def truncating_gpu(gpu, monkeypatch):
    """The interpreter adds as tensor cores do: it cuts the sum to 24 bits after every 16 products."""
    if DEVICE is not None:
        return gpu
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    def dot(_, a, b, start, *options):
        total = start.data.astype(float)
        for k in range(0, len(b.data), 16):
            total += a.data[:, k : k + 16].astype(float) @ b.data[k : k + 16].astype(float)
            total = (total.view(np.int64) >> 29 << 29).view(float)
        return TensorHandle(total.astype(np.float32), start.dtype.scalar)

    monkeypatch.setattr(InterpreterBuilder, "create_dot", dot)
    return gpu


@pytest.mark.parametrize("kernel", [Gaussian(), Linear()], ids=repr)
def test_truncation_does_not_grow_with_the_number_of_features(truncating_gpu, kernel):
    Z = normal(30, 2000)
    Z *= 6 / np.linalg.norm(Z, axis=1, keepdims=True)
    K = truncating_gpu.matrix(kernel, Z, Z, np.float32).dense()
    assert_close(K, gram(kernel, Z, Z), 2e-5 if isinstance(kernel, Gaussian) else 1e-6)


@pytest.mark.parametrize(("cache_bytes", "rows_read_again"), [(0, 400), (10_000, 272), (10**6, 0)])
def test_rows_that_do_not_fit_are_streamed(gpu, monkeypatch, cache_bytes, rows_read_again):
    monkeypatch.setattr("wellposed.engines.cuda.matrix._MOST_ROWS", 128)
    X, Z, V, w, read = normal(400, 2), normal(9, 2), normal(9, 1), normal(400) ** 2, []
    source = Mapped(lambda rows: read.append(len(rows)) or rows, X)
    matrix, K = gpu.matrix(Gaussian(), source, Z, np.float32, cache_bytes=cache_bytes), gram(Gaussian(), X, Z)
    for _ in range(2):
        read.clear()
        assert_close(matrix.normal(V, np.zeros(1), w).adjoint, K.T * w @ K @ V, 5e-6)
    assert sum(read) == rows_read_again
    assert max(read, default=0) <= 128


def test_a_copy_waits_only_for_the_work_before_last(gpu, monkeypatch):
    log = []

    class Event:
        def record(self, _):
            self.after = log[-1]

        def synchronize(self):
            log.append(f"wait for {self.after}")

    stream = SimpleNamespace(wait_stream=lambda _: None)
    streams = SimpleNamespace(Event=Event, stream=nullcontext, current_stream=lambda _: stream)
    monkeypatch.setattr(torch, "get_device_module", lambda _: streams)
    monkeypatch.setattr("wellposed.engines.cuda.card._copy_stream", lambda _: stream)
    for i, _ in enumerate(gpu.card.overlapped(partial(log.append, f"copy {i}") for i in range(3))):
        log.append(f"work {i}")
    expected = "copy 0, work 0, copy 1, work 1, wait for work 0, copy 2, work 2, wait for work 2"
    assert ", ".join(log) == expected


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", "int32"])
def test_a_tensor_is_read_where_it_lies(gpu, monkeypatch, dtype):
    tensor = torch.tensor(2 * normal(3, 40), device=gpu.card.device).to(getattr(torch, dtype)).T
    rows = TensorRows(tensor.requires_grad_(tensor.is_floating_point()))
    X = rows[:].copy()
    assert np.array_equal(rows[np.array([1, 7])], X[[1, 7]])
    assert rows.tensor.data_ptr() == tensor.data_ptr()
    with monkeypatch.context() as patch:
        patch.delattr(TensorRows, "__getitem__")
        assert_matrix_is(gpu.matrix(Gaussian(3.0), rows, X[:9]), gram(Gaussian(3.0), X, X[:9]), 1e-12)
    assert np.array_equal(rows[:], X)


@pytest.mark.parametrize("value", [0.0, np.nan, np.inf, -np.inf])
def test_a_tensor_is_checked_where_it_lies(gpu, value):
    tensor = torch.tensor([[1.0, value], [2.0, 3.0]], device=gpu.card.device)
    assert TensorRows(tensor).is_finite() == (value == 0)


def test_results_follow_a_cuda_tensor_to_its_device(gpu, monkeypatch):
    values, labels, tensor = normal(4), np.array(["a", "b"]), torch.ones(4, 2, device=gpu.card.device)
    assert like(values, np.ones((4, 2))) is values
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    assert like(values, tensor).device == tensor.device
    assert like(values, tensor).tolist() == values.tolist()
    assert like(labels, tensor) is labels


def test_a_float32_factor_keeps_the_true_metric(pressed_gpu):
    Z, B = normal(140, 4), normal(140, 2)
    basis = pressed_gpu.basis(Gaussian(), Z)
    expected = basis.whiten(gram(Gaussian(), Z, Z) @ basis.coefficients(B))
    assert_close(basis.metric(B), expected, 1e-8)
    assert abs(expected - B).max() > 1e-7
    assert pressed_gpu.basis(Gaussian(), Z, exact=True).metric(B) is B


def test_float32_hides_no_direction_of_a_nearly_singular_matrix(pressed_gpu):
    Z, kernel = normal(140, 2), Gaussian(2.0)
    basis = pressed_gpu.basis(kernel, Z)
    features = basis.whiten(gram(kernel, basis.centers, Z))
    metric = basis.metric(np.eye(len(basis.kept)))
    assert_close(features.T @ np.linalg.solve(metric, features), gram(kernel, Z, Z), 1e-6)
    spectrum = np.linalg.eigvalsh(metric)
    assert 0.5 < spectrum[0] <= spectrum[-1] < 2


def test_a_failed_factorization_is_tried_again_with_more_margin(gpu):
    matrix = np.array([[1.0, 1.0], [1.0, 1.0 - 1e-13]])
    assert_close(gpu.symmetric(matrix).inverse(0.0)(np.ones((2, 1))).sum(0), np.ones(1), 1e-3)


def test_the_global_tf32_switch_changes_nothing(gpu):
    def solve():
        basis, data = gpu.basis(Gaussian(), normal(140, 4)), Dataset(normal(50, 4), normal(50, 1))
        return basis.covariance(data, np.float32, centered=True).matrix.inverse(1e-4)(np.ones((140, 1)))

    expected, before = solve(), torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        assert_close(solve(), expected, 1e-9)
    finally:
        torch.set_float32_matmul_precision(before)


def test_120_000_centres_fit_on_80_gigabytes(open_gpu, monkeypatch):
    monkeypatch.setattr("wellposed.engines.cuda.triangles.PANEL", 1024)
    engine = open_gpu(memory=int(0.95 * 79e9), capability=(9, 0))
    assert 4 * 120_000**2 < engine.basis_bytes(120_000, np.float32) < engine.memory
    assert engine.basis_bytes(40_000, np.float32) > 6 * 40_000**2


def test_running_out_of_memory_is_foreseen(gpu):
    with pytest.raises(MemoryError, match=r"2,000,000 centres needs .* TB of GPU memory"):
        gpu.basis(Gaussian(), np.zeros((2_000_000, 1)))


@pytest.mark.skipif(DEVICE is None, reason="takes a real card")
def test_the_last_rows_of_a_matrix_with_more_than_2_to_the_31_entries(gpu, monkeypatch):
    monkeypatch.setattr("wellposed.engines.cuda.launch.CHUNK", 16384)
    X, Z, V = normal(600_000, 9), normal(40_000, 9), normal(40_000, 1)
    F = gpu.matrix(Gaussian(2.0), X, Z, np.float32).product(V)
    assert_close(F[-99:], gram(Gaussian(2.0), X[-99:], Z) @ V, 5e-6)


def test_without_a_card_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert not cuda.is_available()
    with pytest.raises(RuntimeError, match="a CUDA build of PyTorch"):
        select_engine("cuda")


def test_without_the_extra_the_error_says_what_to_install():
    script = """
import sys
from wellposed.engines import cuda, select_engine
from wellposed.engines.cuda import tensors
assert not tensors.is_cuda_tensor([1.0]) and not {"torch", "triton"} & set(sys.modules)
sys.modules["torch"] = None
assert not cuda.is_available()
select_engine("cuda")
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stderr.strip().endswith("torch is not installed. Run: pip install 'wellposed[gpu]'")
