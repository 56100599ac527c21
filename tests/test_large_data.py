"""Sparse, on-disk and Dask data give the model that the same rows give in memory."""

import tracemalloc

import h5py
import numpy as np
import pytest
import zarr
from scipy import sparse

from wellposed import KernelClassifier, KernelRegressor
from wellposed.data import store
from wellposed.kernels import Gaussian, Laplacian, Linear, Matern, Polynomial


def sparse_rows(n, d, density, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d)) * (rng.random((n, d)) < density)
    X[:, 0] = rng.standard_normal(n)  # A feature that every row has.
    X[::50] = 0
    return X, np.sin(X[:, :20].sum(axis=1))


@pytest.mark.parametrize(
    "kernel", [Gaussian(3.0), Laplacian(6.0), Laplacian(9.0, p=1), Matern(4.0), Linear(), Polynomial(2)]
)
@pytest.mark.parametrize(("rows", "centers"), [(300, "all"), (22_000, 400)])
def test_sparse_matches_dense(kernel, rows, centers):
    X, y = sparse_rows(rows, 120, 0.04)
    model = KernelRegressor(kernel, penalty=1e-3, centers=centers, random_state=0, tol=1e-6)
    expected = model.fit(X, y).predict(X[:200])
    model.fit(sparse.coo_matrix(X), y)
    assert sparse.issparse(model.centers_)
    np.testing.assert_allclose(model.predict(sparse.csr_array(X[:200])), expected, atol=1e-5)
    np.testing.assert_allclose(model.predict(X[:200]), expected, atol=1e-5)


@pytest.mark.parametrize("n_features", [10**7, 2**40])
def test_very_wide_sparse_rows_stay_sparse(n_features):
    X, y = sparse_rows(20_000, 100, 0.05)
    narrow = sparse.csr_array(X)
    indices = narrow.indices.astype(np.int64) * (n_features // 100)
    wide = sparse.csr_array((narrow.data, indices, narrow.indptr.astype(np.int64)), (len(X), n_features))
    model = KernelRegressor(Gaussian(3.0), penalty=1e-4, centers=500, random_state=0, tol=1e-6)
    np.testing.assert_allclose(model.fit(wide, y).predict(wide), model.fit(X, y).predict(X), atol=1e-5)


def test_sparse_column_of_timestamps():
    X, y = sparse_rows(20_000, 50, 0.05)
    shifted = X + 1.7e9 * np.eye(50)[0]
    model = KernelRegressor(Gaussian(3.0), penalty=1e-4, centers=500, random_state=0, tol=1e-6)
    expected = model.fit(X, y).predict(X[:50])
    model.fit(sparse.csr_array(shifted), y)
    np.testing.assert_allclose(model.predict(sparse.csr_array(shifted[:50])), expected, atol=1e-4)


@pytest.fixture(params=["memmap", "hdf5", "zarr"])
def on_disk(request, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_WINDOW_BYTES", 20_000)
    with h5py.File(tmp_path / "data.h5", "w") as file:

        def write(name, array):
            chunks = (777, *array.shape[1:])
            if request.param == "hdf5":
                return file.create_dataset(name, data=array, chunks=chunks)
            if request.param == "zarr":
                return zarr.create_array(tmp_path / name, data=array, chunks=chunks)
            np.save(tmp_path / name, array)
            return np.load(tmp_path / f"{name}.npy", mmap_mode="r")

        yield write


@pytest.mark.parametrize("estimator", [KernelRegressor, KernelClassifier])
def test_files_match_memory(on_disk, estimator):
    rng = np.random.default_rng(0)
    X = rng.integers(-100, 100, (20_000, 4)).astype(np.int16)
    y, weights = np.round(np.sin(X.sum(axis=1) / 80)).astype(np.int8), rng.integers(0, 3, len(X))
    model = estimator(Gaussian(60.0), penalty=1e-5, centers=450, random_state=0)
    expected = model.fit(X, y, weights).dual_coef_, model.predict(X)
    stored = on_disk("X", X)
    model.fit(stored, on_disk("y", y), on_disk("w", weights))
    np.testing.assert_allclose(model.dual_coef_, expected[0], rtol=1e-9)
    np.testing.assert_allclose(model.predict(stored), expected[1], rtol=1e-9)


def test_nan_in_a_file_is_placed(on_disk):
    X = np.ones((3000, 2))
    X[2345, 1] = np.nan
    with pytest.raises(ValueError, match="NaN at row 2345, column 1"):
        KernelRegressor(Gaussian()).fit(on_disk("X", X), X[:, 0])


def test_max_memory_bounds_a_fit_of_a_larger_file(tmp_path):
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, (400_000, 50))
    X[:] = np.random.default_rng(0).standard_normal(X.shape, dtype=np.float32)
    model = KernelRegressor(Gaussian(8.0), penalty=1e-5, centers=200, max_memory="60MB", n_jobs=2)
    model.fit(X[:50_000], X[:50_000, 0])  # Compiling is not the fit's memory.
    tracemalloc.start()
    score = model.fit(X, X[:, 0]).score(X, X[:, 0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert score > 0.9
    assert peak < 60e6
