"""The tiles compile for real cards, which needs no card."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(not all(map(importlib.util.find_spec, ["torch", "triton"])), reason="needs the gpu extra")
@pytest.mark.parametrize(
    ("capability", "shared_memory", "instruction"),
    # Consumer cards run the code of sm_80 in the least shared memory of any supported card.
    [(80, 101_376, "mma.sync"), (90, 232_448, "wgmma.mma_async")],
)
def test_tiles_fit_use_tensor_cores_and_do_not_spill(capability, shared_memory, instruction):
    command = [sys.executable, "-m", "tests.engines.compile_tiles", str(capability), str(shared_memory)]
    environment = {**os.environ, "TRITON_INTERPRET": "0"}
    report = json.loads(subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[2]))
    assert len(report) == 13
    for name, tile in report.items():
        assert tile["shared_memory"] <= shared_memory, name
        assert tile["spilled"] == 0, name
        on_halves = any(line.startswith(instruction) and "f32.f16.f16" in line for line in tile["products"])
        assert on_halves == name.startswith("split"), name
