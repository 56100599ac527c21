"""What only a fresh process can show: imports, the compile cache, forks, other processors and Ctrl-C."""

import os
import platform
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

LARGE_FIT = """
import numpy as np
from tests.reference import tikhonov
from wellposed import KernelRegressor
from wellposed.kernels import Gaussian, Laplacian, Matern

X = np.random.default_rng(0).standard_normal((30_000, 3))

def check(kernel=Gaussian(1.0)):
    model = KernelRegressor(kernel, penalty=1e-5, centers=300, solver="falkon", random_state=0)
    model.fit(X, np.sin(X[:, 0]))
    exact = tikhonov(kernel, X, np.sin(X[:, 0]), 1e-5, model.centers_)
    assert abs(model.predict(X)[:999] - exact(X[:999])).mean() < 2e-4
"""


def start(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.Popen(
        command,
        cwd=Path(__file__).parent.parent,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0, output
    return output


def test_small_fits_import_no_compiler_and_no_extra():
    code = """
        import sys, numpy as np, wellposed
        X = np.random.default_rng(0).random((400, 3))
        wellposed.KernelRegressor().fit(X, X[:, 0]).predict(X)
        heavy = {"numba", "torch", "triton", "dask", "matplotlib", "typer", "duckdb"}
        print(sorted(heavy & sys.modules.keys()))
    """
    assert finish(start(textwrap.dedent(code))).strip() == "[]"


def test_processes_share_a_cold_cache_and_later_ones_compile_nothing(tmp_path):
    cache = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
    racing = [
        start(LARGE_FIT + f"check({kernel})", **cache) for kernel in ("Gaussian()", "Matern()", "Gaussian()")
    ]
    assert "data saved" in "".join(map(finish, racing))
    later = finish(start(LARGE_FIT + "check(Gaussian([0.9, 1.1, 1.2])); check(Matern(1.1))", **cache))
    assert "data loaded" in later
    assert "data saved" not in later


def test_with_nowhere_to_cache():
    nowhere = "from numba.core import caching; caching.CacheImpl._locator_classes = []\n"
    assert finish(start(nowhere + LARGE_FIT + "check()", NUMBA_DEBUG_CACHE="1")) == ""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 features")
@pytest.mark.parametrize(("features", "width"), [("+avx,+avx2,+fma", 32), ("+sse2", 16)])
def test_narrower_vectors(tmp_path, features, width):
    """16 bytes is also the code that Arm runs, which uses no instruction of x86's own."""
    code = (
        "check(); check(Laplacian(3.0))\nfrom wellposed.engines.cpu import simd\nprint(simd.register_bytes())"
    )
    process = start(
        LARGE_FIT + code, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES=features, NUMBA_CACHE_DIR=str(tmp_path)
    )
    assert finish(process).strip() == str(width)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_after_a_fit():
    code = """
        import os
        check()
        if os.fork() == 0:
            check()
            os._exit(0)
        print(os.wait()[1])
    """
    assert finish(start(LARGE_FIT + textwrap.dedent(code))).split()[-1] == "0"


def test_ctrl_c_ends_a_long_fit_and_keeps_the_earlier_model():
    code = """
        model = KernelRegressor(Laplacian(1.0), penalty=1e-5, centers=300).fit(X, X[:, 0])
        before = model.predict(X[:9])
        try:
            model.set_params(centers="all", solver="landweber", max_iter=10**6, early_stopping=False)
            model.set_params(verbose=True).fit(X, X[:, 1])
        except KeyboardInterrupt:
            print("kept:", (model.predict(X[:9]) == before).all())
    """
    process = start(
        "import signal; signal.signal(2, signal.default_int_handler)" + LARGE_FIT + textwrap.dedent(code)
    )
    assert "iteration" in process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert "kept: True" in finish(process)
