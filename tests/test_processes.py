"""What only a fresh process can show: imports, the compile cache, forks, other processors and Ctrl-C."""

import os
import platform
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from wellposed.atomic import replacing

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


def test_a_damaged_cache_is_repaired_and_a_full_disk_does_no_harm(tmp_path):
    """With a small function in place of the loop over K, which takes seconds to compile."""
    code = """
        import os, pathlib, resource, signal
        from wellposed.engines.cpu.compiling import _compile
        from wellposed.engines.cpu.packing import round_up

        def cached():
            function = _compile.__wrapped__(round_up, "test")
            assert function(13, 8) == 16
            return bool(function.stats.cache_hits)

        def flip(data):
            return data[:900] + bytes([data[900] ^ 1]) + data[901:]

        assert [cached(), cached()] == [False, True]
        damages = [(suffix, lambda data, n=n: data[:n]) for suffix in ("nbi", "nbc") for n in (0, 40)]
        for suffix, damage in [*damages, ("nbc", flip)]:
            (file,) = pathlib.Path(os.environ["NUMBA_CACHE_DIR"]).rglob(f"*.{suffix}")
            file.write_bytes(damage(file.read_bytes()))
            assert [cached(), cached()] == [False, True]
        file.write_bytes(b"")
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        print(cached(), cached())
    """
    pytest.importorskip("resource")
    assert finish(start(textwrap.dedent(code), NUMBA_CACHE_DIR=str(tmp_path))).strip() == "False False"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_while_another_thread_holds_a_lock():
    code = """
        import os, signal, threading, threadpoolctl, time
        from functools import cached_property
        from wellposed.cluster import worker
        from wellposed.data.dataset import Dataset
        from wellposed.engines.cpu import compiling, threads

        def fit():
            KernelRegressor(Gaussian(), penalty=1e-3).fit(X[:99], X[:99, 0]).predict(X[:9])
            with worker._lock:
                compiling.specialized(threads.add_up, "never_called")
            with compiling.global_compiler_lock, shared.lock if shared else worker._lock:
                return not threads._limits

        def hold(lock, held):
            with threads.blas_threads(1), lock:
                held.set()
                time.sleep(0.1)

        members = vars(Dataset).values()
        locks = [m.lock for m in members if isinstance(m, cached_property) and hasattr(m, "lock")]
        locks += [worker._lock, threads._limits_lock, compiling._lock, compiling.global_compiler_lock]
        if shared := getattr(threadpoolctl.OpenBLASController, "_SHARED_STATE", None):
            locks.append(shared.lock)
        fit()
        for lock in locks:
            threading.Thread(target=hold, args=(lock, held := threading.Event())).start()
            held.wait()
            if os.fork() == 0:
                signal.alarm(60)
                os._exit(0 if fit() else 1)
            assert os.wait()[1] == 0, lock
        print(len(locks))
    """
    assert int(finish(start(LARGE_FIT + textwrap.dedent(code))).split()[-1]) >= 4


def test_a_save_removes_what_a_killed_one_left_but_not_a_live_ones_files(tmp_path):
    code = f"""
        import time
        from wellposed.atomic import replacing
        with replacing({str(tmp_path / "model")!r}) as temporary:
            temporary.with_name("the writer's own").touch()
            print(temporary, flush=True)
            time.sleep(300)
    """
    with start(textwrap.dedent(code)) as other:
        try:
            theirs = Path(other.stdout.readline().strip())
            with replacing(tmp_path / "model") as outer, replacing(tmp_path / "model"):
                assert outer.exists()
            assert theirs.exists()
        finally:
            other.kill()
    with replacing(tmp_path / "model") as temporary:
        temporary.write_text("new")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("model", "new")]


def test_any_thread_can_cap_blas():
    code = """
        from concurrent.futures import ThreadPoolExecutor
        from wellposed.engines.cpu import threads

        def most():
            with threads.blas_threads(1):
                return max(threads._blas_counts(), default=1)

        print(most(), ThreadPoolExecutor(1).submit(most).result())
    """
    assert finish(start(textwrap.dedent(code), OPENBLAS_NUM_THREADS="2")).split() == ["1", "1"]
