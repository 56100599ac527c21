"""The solvers give the same iterates on the compiled CPU path, in float32, and on the GPU."""

import pytest
from numpy.testing import assert_allclose

from tests.engines.conftest import gpu, open_gpu  # noqa: F401
from tests.solvers import dense
from wellposed.solvers import SGD, EigenPro

SOLVERS = ["nesterov", "cg", SGD(batch_size=30), EigenPro(batch_size=30), "iterated_tikhonov"]


@pytest.mark.parametrize("nystrom", [False, True])
@pytest.mark.parametrize("solver", SOLVERS, ids=["nesterov", "cg", "sgd", "eigenpro", "iterated"])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_engine_does_not_change_the_iterates(device, solver, nystrom, request, monkeypatch):
    case = dense.make_case(nystrom, weighted=True, n=60)
    options = {"penalty": 0.01 * (solver == "iterated_tikhonov")}
    expected = case.residual(solver, 2, device="cpu", **options)
    if device == "cuda":
        request.getfixturevalue("gpu")
    monkeypatch.setattr("wellposed.engines.cpu.engine.COMPILE_ENTRIES", 0)
    monkeypatch.setattr("wellposed.problems.exact._HELD_ENTRIES", 0)
    options["precision"] = "float64" if solver == "cg" else "float32"
    assert_allclose(case.residual(solver, 2, device=device, **options), expected, atol=1e-4)
