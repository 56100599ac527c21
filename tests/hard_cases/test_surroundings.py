"""Sorted data, huge matrices, derived quantities, and settings made elsewhere in the process."""

import ctypes

import numpy as np
import pytest
import scipy
from joblib import Parallel, cpu_count, delayed
from numpy.testing import assert_allclose

from tests.hard_cases.answers import assert_right, by_differences
from tests.hard_cases.routes import only
from tests.reference import smooth_problem
from wellposed import KernelClassifier, KernelRegressor
from wellposed.engines.cpu import CpuEngine, lapack
from wellposed.kernels import Gaussian, Laplacian


def test_centres_cover_sorted_rows(site):
    X = np.linspace(0, 1, 10 * site.n_rows)[:, None]
    model = site.fit(X, X[:, 0], kernel=Gaussian(0.1), penalty=1e-6, centers=20)
    assert np.histogram(model.centers_, 5, (0, 1))[0].tolist() == [4] * 5


@only("direct", "cg", "nesterov", "eigenpro")
@pytest.mark.filterwarnings("ignore:.*may still have been falling")
def test_a_class_of_two_after_sorted_classes_is_learnt(site, route):
    labels = np.repeat([0, 1, 2], [site.n_rows // 2, site.n_rows // 2, 2])
    X = 0.3 * smooth_problem(len(labels), 2)[0] + 8 * np.eye(3, 2)[labels]
    options = {"solver": route.solver, "centers": "all" if route.centers == "exact" else X[::-4]}
    model = site.fit(X, labels, kind=KernelClassifier, kernel=Gaussian(2.0), max_iter=20, **options)
    assert site.predict(model, X).tolist() == labels.tolist()


def test_more_entries_than_a_32_bit_index_holds():
    X, y = smooth_problem(1100, 2)
    model = KernelRegressor(Gaussian(0.3), penalty=1e-3, centers="all", precision="float32").fit(X, y)
    many = np.tile(X, (1800, 1))
    assert len(many) * len(X) > 2**31
    assert_allclose(model.predict(many)[-len(X) :], model.predict(X), atol=1e-4)


def test_the_variance_and_the_gradient_at_training_points(site, route):
    X, y = smooth_problem(site.n_rows // 2)
    X, y, kernel = X.repeat(2, axis=0), y.repeat(2), Laplacian(2.0)
    model = route.fit(X, y, kernel=kernel, penalty=0 if route.solver == "eigenpro" else 1e-14, tol=None)
    Z = model.centers_
    std = np.asarray(model.predict(site.rows(Z), return_std=True)[1])
    assert np.all((std >= 0) & (std < 1e-4))
    # At its own centre, a cusp adds the mean of its slopes, which is zero.
    differences = Z[:, None] - Z
    distances = np.maximum(np.linalg.norm(differences, axis=2), 1e-300)
    pulls = by_differences(kernel)(Z, Z) * model.dual_coef_
    expected = -np.einsum("ij,ijk->ik", pulls, differences / distances[..., None]) / 2
    assert_allclose(model.predict_gradient(site.rows(Z)), expected, atol=1e-8)


@only("direct", "falkon", "nesterov")
@pytest.mark.parametrize("site", ["gpu"], indirect=True)
def test_with_tf32_on_and_no_memory_to_pin(site, route, monkeypatch, request):
    import torch

    def refuse(*_):
        raise RuntimeError("CUDA error: out of memory")

    monkeypatch.setattr(torch.Tensor, "pin_memory", refuse)
    before = torch.get_float32_matmul_precision()
    request.addfinalizer(lambda: torch.set_float32_matmul_precision(before))
    torch.set_float32_matmul_precision("medium")
    X, y = smooth_problem(site.n_rows)
    assert_right(site, route.fit(X, y), X, y)


def test_joblibs_workers_share_the_cores():
    counts = Parallel(n_jobs=2)(delayed(lambda: CpuEngine().threads.count)() for _ in range(2))
    assert sum(counts) <= max(2, cpu_count())


@pytest.mark.parametrize(
    ("blas", "size"),
    [({"has ilp64": True}, 4), ({"cython blas ilp64": False}, 4), ({"cython blas ilp64": True}, 8)],
)
def test_lapack_is_given_integers_of_the_size_that_scipy_reports(monkeypatch, blas, size):
    monkeypatch.setattr(scipy, "show_config", lambda mode: {"Build Dependencies": {"blas": blas}})
    monkeypatch.setattr(lapack, "_Integer", lapack._integer_type())
    given = []
    monkeypatch.setattr(lapack, "_routine", lambda _: lambda *pointers: given.extend(pointers))
    lapack.potrf(np.eye(3))
    _, order, _, leading, info = given
    assert [ctypes.sizeof(pointer._obj) for pointer in (order, leading, info)] == [size] * 3
