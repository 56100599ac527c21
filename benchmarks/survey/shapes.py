"""Fits and predictions with given settings, for every kernel and many shapes."""

from functools import partial

import numpy as np

from benchmarks import contenders, datasets
from benchmarks.contenders import Task, describe, make_task, nystrom_contenders
from benchmarks.harness import compare, named
from wellposed.kernels import Gaussian, Laplacian, Linear, Matern, Polynomial


def fit(name, *shape, timing="fit", **options):
    task = make_task(*shape, **options)
    if task.centers != "all":
        return compare(describe(name, task), nystrom_contenders(task, timing))
    peers = {"KernelRidge": lambda: contenders.kernel_ridge(task, timing)}
    if task.data.y_train.ndim == 2:
        peers["himalaya"] = lambda: contenders.himalaya(task)
    return compare(describe(name, task), {"wellposed": lambda: contenders.ours(task, timing)} | peers)


def linear(name):
    from sklearn.linear_model import Ridge

    task = make_task(1_000_000, 100, "auto", kernel=lambda _: Linear(), dtype=np.float64)
    ridge = Ridge(task.alpha, fit_intercept=False)
    peer = {"Ridge": lambda: task.job(lambda: ridge.fit(*task.data[:2]))}
    return compare(describe(name, task), {"wellposed": lambda: contenders.ours(task)} | peer)


def sparse_text(name):
    task = Task(datasets.synthetic_text(20_000, 10**6), Gaussian(12.0), 1e-5, 1500)
    return compare(describe(name, task), nystrom_contenders(task))


def in_float64(name):
    task = make_task(50_000, 16, 1500, dtype=np.float64)
    return compare(describe(name, task), nystrom_contenders(task, precision="float64"))


_FITS = {
    "rows_100": ((100, 5, "all"), {"dtype": np.float64}),
    "rows_1000": ((1000, 5, "all"), {"dtype": np.float64}),
    "rows_8000": ((8000, 12, "all"), {"dtype": np.float64}),
    "rows_10000": ((10_000, 12, 500), {}),
    "rows_100000": ((100_000, 12, 1500), {}),
    "rows_10000000": ((10_000_000, 4, 40), {}),
    "features_1": ((50_000, 1, 1000), {}),
    "features_50": ((50_000, 50, 1500), {}),
    "features_300": ((30_000, 300, 1500), {}),
    "features_3000": ((10_000, 3000, 1000), {}),
    "outputs_20": ((50_000, 16, 1500, 20), {}),
    "outputs_1000": ((20_000, 16, 1500, 1000), {}),
    "outputs_1000_exact": ((4000, 16, "all", 1000), {"dtype": np.float64}),
    "float64": ((50_000, 16, 1500), {"dtype": np.float64}),
    "kernel_laplacian": ((50_000, 16, 1500), {"kernel": Laplacian}),
    "kernel_l1": ((50_000, 16, 1500), {"kernel": lambda root: Laplacian(root**2, p=1)}),
    "kernel_matern32": ((50_000, 16, 1500), {"kernel": Matern}),
    "kernel_matern52": ((50_000, 16, 1500), {"kernel": partial(Matern, nu=2.5)}),
    "kernel_polynomial": ((50_000, 16, 900), {"kernel": lambda root: Polynomial(length_scale=root)}),
    "predict_1_row": ((5000, 10, "all"), {"timing": "predict", "n_test": 1}),
    "predict_batch": ((10_000, 10, 2000), {"timing": "predict", "n_test": 100_000}),
    "predict_wide": ((5000, 500, 2000, 10), {"timing": "predict", "n_test": 20_000}),
}
CASES = {name: partial(fit, name, *shape, **options) for name, (shape, options) in _FITS.items()}
CASES |= named(in_float64, linear, sparse_text)
