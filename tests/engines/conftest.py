"""The engines under test. With WELLPOSED_TEST_DEVICE=cuda the GPU is real; otherwise Triton interprets."""

import dataclasses
import os

import pytest

from wellposed.engines import cuda
from wellposed.engines.cpu import CpuEngine

CONSUMER = {"capability": (8, 9), "shared_memory": 101_376}
DEVICE = os.environ.get("WELLPOSED_TEST_DEVICE")
if DEVICE is None:
    # Triton reads this as it is imported.
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture
def open_gpu(monkeypatch):
    """Opens a GPU engine, on a card with some properties changed. `device="cuda"` then opens the same."""
    if DEVICE is None:
        torch = pytest.importorskip("torch")
        pytest.importorskip("triton")
    from wellposed.engines.cuda import launch, triangles
    from wellposed.engines.cuda.card import Card

    # Small enough that small problems have several of each.
    monkeypatch.setattr(triangles, "PANEL", 128)
    monkeypatch.setattr(launch, "CHUNK", 256)
    if DEVICE is None:
        card = Card(torch.device("cpu"), "interpreter", (9, 0), 132, shared_memory=232_448, memory=2**31)
    else:
        card = Card.open(DEVICE)

    def open_engine(**changes):
        monkeypatch.setattr(Card, "open", lambda _: dataclasses.replace(card, **changes))
        return cuda.open_engine("cuda", CpuEngine(1))

    return open_engine


@pytest.fixture
def gpu(open_gpu):
    return open_gpu()


@pytest.fixture(params=["hurried", "compact"])
def pressed_gpu(request, open_gpu, monkeypatch):
    """A card that lacks the time or the room for a factor in float64."""
    if request.param == "hurried":
        monkeypatch.setattr("wellposed.engines.cuda.engine._PATIENCE_SECONDS", 0)
    else:
        monkeypatch.setattr(
            "wellposed.engines.cuda.engine.CudaEngine._has_room_for_float64", lambda *_: False
        )
    return open_gpu(**CONSUMER)


@pytest.fixture(params=["numpy", "compiled", "gpu"])
def engine(request):
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
    engine = CpuEngine(2)
    engine.expect(2**40 if request.param == "compiled" else 0)
    return engine
