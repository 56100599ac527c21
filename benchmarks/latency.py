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

FIT_THRICE = """
import timeit
from benchmarks.datasets import synthetic
from wellposed import KernelRegressor
from wellposed.kernels import Gaussian

data = synthetic(100_000, 9)
model = KernelRegressor(Gaussian(2.0), penalty=1e-6, centers=1000, random_state=0)
first, *later = timeit.repeat(lambda: model.fit(*data[:2]), number=1, repeat=3)
print(first - min(later))
"""


def compiling():
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        for state in ("cold", "warm"):
            extra = float(subprocess.check_output([sys.executable, "-c", FIT_THRICE], env=environment))
            print(f"On a {state} cache, a process's first large fit takes {extra:.2f} s longer than its next")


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
