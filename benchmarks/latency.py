"""Compiling, and predicting: `python -m benchmarks.latency`."""

import os
import subprocess
import sys
import tempfile
import timeit

import numpy as np

from benchmarks.datasets import synthetic
from benchmarks.harness import main
from wellposed import KernelRegressor
from wellposed.engines.cpu import CpuEngine
from wellposed.kernels import Gaussian

# The time that Numba spends compiling or loading code, with its import.
FIRST_FIT = """
import time
from benchmarks.datasets import synthetic
from wellposed import KernelRegressor
from wellposed.kernels import Gaussian

began = time.perf_counter()
from numba.core import event
importing = time.perf_counter() - began
with event.install_timer("numba:compiler_lock", lambda seconds: print(importing + seconds)):
    KernelRegressor({}, centers=1000, random_state=0).fit(*synthetic(100_000, 9)[:2])
"""


def compiling():
    for kind, arguments in {"given": "Gaussian(2.0), penalty=1e-6", "chosen": "'auto'"}.items():
        with tempfile.TemporaryDirectory() as cache:
            command, environment = (
                [sys.executable, "-c", FIRST_FIT.format(arguments)],
                os.environ | {"NUMBA_CACHE_DIR": cache},
            )
            cold, warm = (float(subprocess.check_output(command, env=environment)) for _ in range(2))
        print(f"A first large fit, {kind} kernel: {cold:.2f} s compiling, {warm:.2f} s in a later process")


def seconds(function, *arguments, repeat=3):
    return np.median(timeit.repeat(lambda: function(*arguments), number=1, repeat=repeat))


def predicting():
    X, y, batch, _ = synthetic(10_000, 10, n_test=200_000)
    model = KernelRegressor(Gaussian(2.0), penalty=1e-4, centers="all").fit(X, y)
    print(
        f"10,000 centres, 10 features. One row: {1e3 * seconds(model.predict, batch[:1], repeat=1001):.3f} ms"
    )
    for precision in ("auto", "float32", "float64"):
        model.set_params(precision=precision)
        print(f"200,000 rows, precision={precision!r}: {seconds(model.predict, batch):.3f} s")
        if precision != "auto":
            matrix = CpuEngine().matrix(model.kernel_, batch, model.centers_, getattr(np, precision))
            print(f"  the engine's product alone: {seconds(matrix.product, model.dual_coef_[:, None]):.3f} s")


if __name__ == "__main__":
    main({"compiling": compiling, "predicting": predicting})
