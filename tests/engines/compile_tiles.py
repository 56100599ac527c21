"""Compile the engine's own launches for a card that is not there, and print what each needs as JSON.

Usage: python -m tests.engines.compile_tiles CAPABILITY SHARED_MEMORY, without TRITON_INTERPRET.
"""

import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import numpy as np
import torch
import triton
from scipy import sparse
from triton.backends.compiler import GPUTarget

from wellposed.engines.cpu import CpuEngine
from wellposed.engines.cuda import launch, operands
from wellposed.engines.cuda.card import Card
from wellposed.engines.cuda.engine import CudaEngine
from wellposed.kernels import Categorical, Gaussian, Laplacian, Matern, Periodic, Polynomial


def describe(compiled):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True
        )
    return {
        "shared_memory": compiled.metadata.shared,
        "spilled": sum(map(int, re.findall(r"(?:STACK|LOCAL):(\d+)", usage))),
        "products": sorted(set(re.findall(r"\b(?:wgmma\.mma_async|mma\.sync)\S*", compiled.asm["ptx"]))),
    }


def launches(engine):
    def matrix(kernel, n_features, precision=np.float32):
        points = np.full((40, n_features), 0.5)
        return engine.matrix(kernel, points, points, precision)

    def update(n_columns):
        halves = operands.split_for_products(torch.ones(n_columns, 1024), left=True)
        launch.add_product(torch.zeros(n_columns, n_columns), halves, halves)

    one, many, rows = np.ones((40, 1)), np.ones((40, 32)), sparse.eye_array(40, format="csr")
    return {
        "split: 9 features": lambda: matrix(Gaussian(), 9).product(one),
        "split: 28 features": lambda: matrix(Matern(nu=2.5), 28).product(one),
        "split: 90 features": lambda: matrix(Gaussian(), 90).product(one),
        "split: 440 features": lambda: matrix(Gaussian(), 440).product(one),
        "split: 32 outputs": lambda: matrix(Polynomial(), 40).product(many),
        "split: block": lambda: matrix(Gaussian(), 440).dense(),
        "split: aligned update": lambda: update(256),
        "split: unaligned update": lambda: update(255),
        "differences": lambda: matrix(Laplacian(p=1), 9).product(one),
        "float64": lambda: matrix(Matern(nu=2.5), 9, np.float64).product(one),
        "float64 block": lambda: matrix(Gaussian(), 9, np.float64).dense(),
        "composite": lambda: matrix(2.0 * Matern() + Periodic() * Categorical(), 9).product(one),
        "sparse": lambda: engine.matrix(Gaussian(), rows, rows).dense(),
    }


def main(capability, shared_memory):
    target, run, compiled = GPUTarget("cuda", capability, 32), triton.JITFunction.run, []
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: target
        )
    )
    # A warm-up specializes and compiles exactly as a launch does, and then stops.
    triton.JITFunction.run = lambda *args, warmup, **kwargs: compiled.append(
        run(*args, warmup=True, **kwargs)
    )
    card = Card(torch.device("cpu"), "absent", divmod(capability, 10), 100, shared_memory, 2**30)
    report = {}
    for name, start in launches(CudaEngine(card, CpuEngine(1))).items():
        start()
        report[name] = describe(compiled.pop())
    print(json.dumps(report))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
