"""A file larger than the memory allowed, and a Dask cluster: `python -m benchmarks.scale [case ...]`."""

import os
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

from benchmarks import contenders, datasets
from benchmarks.contenders import Task
from benchmarks.harness import compare, main, measure, rmse
from wellposed.kernels import Gaussian


def on_disk(n_rows=10_000_000, n_features=100):
    """4 GB of float32. The file is read through the system's cache, so the disk's speed is not measured."""
    with tempfile.TemporaryDirectory() as folder:
        data = datasets.synthetic(n_rows, n_features)
        np.save(file := Path(folder) / "X.npy", data.X_train)
        task = Task(data._replace(X_train=np.load(file, mmap_mode="r")), Gaussian(10.0), 1e-6, 512)
        loaded = task._replace(data=data)
        comparison = compare(
            f"on_disk: {n_rows:,} × {n_features}, centers=512",
            {
                "mapped, max_memory=1GB": lambda: contenders.ours(task, max_memory="1GB"),
                "in memory, max_memory=1GB": lambda: contenders.ours(loaded, max_memory="1GB"),
                "in memory, no bound": lambda: contenders.ours(loaded),
            },
        )
    print(f"  The mapped file runs at {comparison.ratio:.0%} of the best speed in memory.")


def hdf5(n_rows=2_000_000, n_features=28):
    import h5py

    data = datasets.synthetic(n_rows, n_features)
    task = Task(data, Gaussian(5.0), 1e-6, 2048)
    with tempfile.TemporaryDirectory() as folder:
        with h5py.File(path := Path(folder) / "X.h5", "w") as file:
            file.create_dataset("X", data=data.X_train, chunks=(50_000, n_features))

        def stored():
            return contenders.ours(task._replace(data=data._replace(X_train=h5py.File(path)["X"])))

        compare(
            f"hdf5: {n_rows:,} × {n_features}, centers=2048",
            {"HDF5": stored, "in memory": lambda: contenders.ours(task)},
        )


def cluster(n_rows=2_000_000):
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    task = Task(datasets.synthetic(n_rows, 9), Gaussian(2.0), 1e-6, 4096)
    local = measure(lambda: contenders.ours(task, n_jobs=2))
    print(f"\ncluster: {n_rows:,} × 9, centers=4096")
    print(f"  two local threads     {local.seconds:6.2f} s  error {local.error:.5f}")
    model, environment = contenders.regressor(task), os.environ.copy()
    for n_workers in (1, 2):
        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with LocalCluster(n_workers=n_workers, **options) as workers, Client(workers) as client:
            warnings.filterwarnings("ignore", "Sending large graph")
            X, y = client.persist([da.from_array(A, n_rows // 8) for A in task.data[:2]])
            wait([X, y])
            client.rebalance()
            model.fit(X[::100], y[::100])  # Loads the compiled code on each worker.
            began = time.perf_counter()
            model.fit(X, y)
            seconds = time.perf_counter() - began
        error = rmse(model.predict(task.data.X_test), task.data.y_test)
        print(
            f"  {n_workers} × one-thread worker {seconds:6.2f} s  error {error:.5f}",
            flush=True,
        )
    os.environ.clear()
    os.environ.update(environment)


if __name__ == "__main__":
    main({"on_disk": on_disk, "hdf5": hdf5, "cluster": cluster})
