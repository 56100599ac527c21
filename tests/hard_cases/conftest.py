"""Every engine, and on it every solver with exact and with Nyström centres.

The GPU's interpreter and the cluster are slow, so solvers and cases take turns there.
The cluster's shards run in this thread.
WELLPOSED_TEST_ALL=1 runs every combination, and the shards on workers.
"""

import os
import zlib
from collections import Counter

import pytest
from distributed import Client, LocalCluster

from tests.engines.conftest import open_gpu  # noqa: F401
from tests.hard_cases.routes import METHODS, Route, Site
from wellposed.engines.cpu.threads import blas_threads

SITES = ["numpy", "compiled", "gpu", "cluster"]
# These share no factor with the number of methods or of cases, so that all of them get turns.
_ONE_IN = {"gpu": 13, "cluster": 3}
_EVERYTHING = "WELLPOSED_TEST_ALL" in os.environ


def pytest_collection_modifyitems(config, items):
    turns, left_out = Counter(), set()
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        if _EVERYTHING or not ("route" in params or "name" in params):
            continue
        if params.get("site") in _ONE_IN:
            test = item.function, params["site"]
            if (turns[test] + zlib.crc32(item.originalname.encode())) % _ONE_IN[params["site"]]:
                left_out.add(item)
            turns[test] += 1
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(scope="module", autouse=True)
def _one_blas_thread():
    """More only slow such small matrices down. The engines keep their own threads."""
    with blas_threads(1):
        yield


@pytest.fixture(scope="module")
def workers():
    threads = {"n_workers": 2, "threads_per_worker": 1, "processes": False}
    loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(**threads, **loopback, scheduler_kwargs={"dashboard": False}) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(workers):
    with workers.as_current():
        yield workers


@pytest.fixture(params=SITES)
def site(request, monkeypatch):
    """Sends small problems where large ones go: to the engine, and in float32 if that will do."""
    if request.param != "numpy":
        monkeypatch.setattr("wellposed.problems.learning.COMPILE_ENTRIES", 0)
        monkeypatch.setattr("wellposed.problems.model._TINY_WORK", 0)
    if request.param == "compiled":
        monkeypatch.setattr("wellposed.engines.cpu.engine.COMPILE_ENTRIES", 0)
        monkeypatch.setattr("wellposed.problems.exact._HELD_ENTRIES", 0)
    if request.param == "gpu":
        request.getfixturevalue("open_gpu")()
        monkeypatch.setattr("wellposed.engines.cuda.is_available", lambda: True)
    if request.param == "cluster" and _EVERYTHING:
        request.getfixturevalue("client")
    return Site(request.param)


@pytest.fixture(params=METHODS, ids="-".join)
def route(request, site):
    return Route(site, *request.param)
