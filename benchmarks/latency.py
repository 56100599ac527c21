"""Start-up, compiling, and predicting one row: `python -m benchmarks.latency`."""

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

FIT_TWICE = """
import timeit
from benchmarks.datasets import synthetic
from wellposed import KernelRegressor
from wellposed.kernels import Gaussian

data, model = synthetic(100_000, 9), KernelRegressor(Gaussian(2.0), penalty=1e-6, centers=1000, random_state=0)
first, *later = timeit.repeat(lambda: model.fit(*data[:2]), number=1, repeat=3)
print(first - min(later))
"""


def compiling():
    with tempfile.TemporaryDirectory() as cache:
        for state in ("cold", "warm"):
            extra = subprocess.check_output(
                [sys.executable, "-c", FIT_TWICE], env=os.environ | {"NUMBA_CACHE_DIR": cache}
            )
            print(
                f"A process's first large fit takes {float(extra):.2f} s longer than its next, on a {state} cache"
            )


def predicting():
    data = synthetic(10_000, 10, n_test=200_000)
    model = KernelRegressor(Gaussian(2.0), penalty=1e-4, centers="all").fit(*data[:2])

    def seconds(function, repeat):
        return np.median(timeit.repeat(function, number=1, repeat=repeat))

    print(
        f"One row, 10,000 centres, 10 features: {1e3 * seconds(lambda: model.predict(data.X_test[:1]), 1001):.3f} ms"
    )
    for precision in ("auto", "float32", "float64"):
        batch = seconds(lambda p=precision: model.set_params(precision=p).predict(data.X_test), 3)
        line = f"200,000 rows, precision={precision!r}: {batch:.3f} s"
        if precision != "auto":
            matrix = CpuEngine().matrix(model.kernel_, data.X_test, model.centers_, getattr(np, precision))
            line += f"; the engine's product alone: {seconds(lambda m=matrix: m.product(model.dual_coef_[:, None]), 3):.3f} s"
        print(line)


if __name__ == "__main__":
    main({"compiling": compiling, "predicting": predicting})
