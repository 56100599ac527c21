"""Fits on a real cluster: separate processes, on loopback."""

import os
import signal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

from wellposed import KernelClassifier, KernelRegressor
from wellposed.cluster import worker
from wellposed.cluster.engine import ShardedMatrix
from wellposed.cluster.rows import ShardedRows
from wellposed.kernels import Gaussian
from wellposed.solvers import Falkon

rng = np.random.default_rng(0)
X = rng.standard_normal((30_000, 4))
y = np.sin(X[:, 0] * X[:, 1]) + 0.1 * rng.standard_normal(len(X))
weights = rng.integers(0, 3, len(X))
SETTINGS = {
    "kernel": Gaussian(1.0),
    "penalty": 1e-5,
    "centers": 300,
    "solver": "falkon",
    "tol": 1e-6,
    "random_state": 0,
}


@pytest.fixture(scope="module")
def cluster():
    environment = os.environ.copy()  # Dask sets thread counts in this process's environment.
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        yield cluster
    os.environ.clear()
    os.environ.update(environment)


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


@pytest.fixture(scope="module")
def expected():
    return KernelRegressor(**SETTINGS).fit(X, y, weights).predict(X)


@pytest.mark.parametrize("chunks", [(30_000, 4), ((1, 0, 20_000, 9_999), 3), (150, 4)])
def test_any_chunking_matches_memory(client, expected, chunks):
    lazy = da.from_array(X, chunks)
    model = KernelRegressor(**SETTINGS).fit(lazy, da.from_array(y, 7000), weights)
    predictions = model.predict(lazy)
    assert isinstance(predictions, da.Array)
    np.testing.assert_allclose(predictions.compute(), expected, atol=1e-5)
    assert not any(client.run(lambda: len(worker._prepared)).values())


def test_without_a_cluster(expected):
    lazy = da.from_array(X, (9000, 4))
    model = KernelRegressor(**SETTINGS).fit(lazy, y, da.from_array(weights, 4000))
    np.testing.assert_allclose(model.predict(lazy).compute(), expected, atol=1e-5)


def test_an_exact_fit_takes_a_sparse_inverse_factor():
    settings = SETTINGS | {"centers": "all", "penalty": 1e-3, "solver": Falkon(0, neighbors=24)}
    model = KernelRegressor(**settings).fit(da.from_array(X[:500], 200), y[:500])
    direct = KernelRegressor(**settings | {"solver": "direct"}).fit(X[:500], y[:500])
    np.testing.assert_allclose(model.predict(X[:500]), direct.predict(X[:500]), atol=1e-5)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_classifier_on_a_data_frame(client, loss):
    frame = pd.DataFrame(X[:6000], columns=list("abcd")).assign(
        label=np.array(["u", "v", "w"])[np.digitize(y[:6000], [-0.3, 0.3])]
    )
    lazy = dd.from_pandas(frame, npartitions=3)
    model = KernelClassifier(**SETTINGS | {"centers": 100, "penalty": 1e-3}, loss=loss)
    local = model.fit(frame[list("abcd")], frame.label).predict_proba(frame[list("abcd")])
    model.fit(lazy[list("abcd")], lazy.label)
    np.testing.assert_allclose(model.predict_proba(lazy[list("abcd")]).compute(), local, atol=1e-4)
    assert list(model.predict(lazy[list("abcd")]).compute()) == list(model.classes_[local.argmax(axis=1)])
    with pytest.raises(ValueError, match="feature names"):
        model.predict(lazy[list("bacd")])


def test_lazy_predictions_outlive_a_new_fit(client):
    model = KernelRegressor(**SETTINGS).fit(X[:500], y[:500])
    expected = model.predict(X[:100], return_std=True)
    lazy = model.predict(da.from_array(X[:100], 30), return_std=True)
    model.fit(X[:500], -y[:500])
    np.testing.assert_allclose(da.compute(*lazy), expected, atol=1e-8)


def test_nan_is_placed(client):
    bad = X.copy()
    bad[23_456, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 23456, column 2"):
        KernelRegressor(**SETTINGS).fit(da.from_array(bad, (10_000, 4)), y)


def test_only_samples_of_the_rows_reach_the_client(client, monkeypatch):
    fetched, read = [], ShardedRows.__getitem__
    monkeypatch.setattr(ShardedRows, "__getitem__", lambda *args: fetched.append(read(*args)) or fetched[-1])
    KernelRegressor(**SETTINGS).fit(da.from_array(X, (10_000, 4)), y)
    assert sum(map(len, fetched)) < len(X) * 0.7


def test_a_killed_worker_changes_nothing(client, monkeypatch):
    lazy = da.from_array(X, (5000, 4))
    undisturbed = KernelRegressor(**SETTINGS).fit(lazy, y, weights)
    calls, normal = [], ShardedMatrix.normal

    def kill_on_third_pass(*args):
        calls.append(None)
        if len(calls) == 3:
            os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)
        return normal(*args)

    monkeypatch.setattr(ShardedMatrix, "normal", kill_on_third_pass)
    model = KernelRegressor(**SETTINGS).fit(lazy, y, weights)
    assert len(calls) > 3
    np.testing.assert_array_equal(model.dual_coef_, undisturbed.dual_coef_)
