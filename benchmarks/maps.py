"""Exact fits on every row, and their uncertainty: `python -m benchmarks.maps`."""

import time
import warnings
from functools import partial

import numpy as np
from scipy.interpolate import RBFInterpolator

from benchmarks import datasets
from benchmarks.harness import Job, compare, main, named, rmse
from examples.terrain import elevations
from wellposed import KernelRegressor
from wellposed.data.dataset import Dataset
from wellposed.engines import select_engine
from wellposed.fitting import Plan
from wellposed.fitting.least_squares import pose
from wellposed.kernels import Gaussian, Laplacian, Matern
from wellposed.solvers import Falkon
from wellposed.solvers.probe import Probe
from wellposed.uncertainty.local import LocalProcess

FAMILIES = {"protein": "laplacian", "pol": "matern", "kin40k": "gaussian"}
# A kernel, the dimension and the ridge.
FIELDS = [
    (Matern(0.05, nu=2.5), 2, 1e-6),
    (Matern(0.1), 2, 0.01),
    (Matern(0.5), 2, 0.1),
    (Laplacian(0.3), 2, 1e-3),
    (Gaussian(0.05), 2, 0.01),
    (Matern(0.1), 1, 0.1),
    (Matern(0.3), 3, 0.01),
]


def timed(function, *arguments, **options):
    began = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - began


def terrain_split():
    X, y = elevations()
    train, test = np.split(np.random.default_rng(0).permutation(len(y)), [100_000])
    return X[train], y[train], X[test], y[test]


def terrain(_):
    X, y, new, true = terrain_split()

    def job(fit_and_predict):
        return lambda: Job(fit_and_predict, partial(rmse, actual=true))

    def ours(*arguments, **options):
        return job(lambda: KernelRegressor(*arguments, random_state=0, **options).fit(X, y).predict(new))

    contenders = {
        "wellposed, all given": ours(Matern(5.0, nu=2.5), penalty=1e-9),
        "wellposed, kernel given": ours(Matern(5.0, nu=2.5)),
        "wellposed, default": ours(),
        "RBFInterpolator": job(lambda: RBFInterpolator(X, y, neighbors=50)(new)),
    }
    compare("Fit 100,000 pixels of terrain, and predict the other 38,632", contenders)


def intervals(_):
    X, y, new, true = terrain_split()
    distances = [np.linalg.norm(points - [170, 200], axis=1) for points in (X, new)]
    X, y, is_outside = X[distances[0] > 20], y[distances[0] > 20], distances[1] > 20
    model, fit_seconds = timed(KernelRegressor(random_state=0).fit, X, y)
    low, high = model.predict_interval(new)
    std, covered = model.predict(new, return_std=True)[1], (low <= true) & (true <= high)
    print(f"\nThe terrain with a hole of radius 20: {model.kernel_}")
    for name, rows in ("Outside", is_outside), ("Inside", ~is_outside), ("Its middle", distances[1] < 5):
        print(f"  {name:<11} std {np.median(std[rows]):6.2f}, coverage {covered[rows].mean():.1%}")
    anywhere = np.random.default_rng(0).random((100_000, 2)) * X.max(axis=0)
    seconds = timed(model.predict, anywhere, True)[1], timed(model.sample_y, anywhere, 10)[1]
    print(f"  Fit {fit_seconds:.1f} s; 100,000 deviations {seconds[0]:.1f} s; ten draws {seconds[1]:.1f} s")
    given = KernelRegressor(model.kernel_, penalty=model.penalty_)
    seconds = timed(given.fit, X, y)[1], timed(given.predict, anywhere, True)[1]
    print(f"  With that kernel and penalty given: fit {seconds[0]:.1f} s; deviations {seconds[1]:.1f} s")


def deviations(_):
    print("\nLocal standard deviations over the dense ones, for 5,000 rows with a hole: least, median, most")
    rng = np.random.default_rng(0)
    for kernel, d, ridge in FIELDS:
        X, new = rng.random((8000, d)), rng.random((500, d))
        X = X[np.linalg.norm(X - 0.5, axis=1) > 0.1][:5000]
        model = KernelRegressor(kernel, penalty=ridge / 5000, fit_intercept=False).fit(X, X[:, 0])
        C, process = (
            model.predict(new, return_cov=True)[1],
            LocalProcess(kernel, X, None, select_engine("cpu")),
        )
        order, factor, std = process.correlation(new, ridge / 5000)
        C = C[np.ix_(order, order)]
        dense, drawn = np.sqrt(C.diagonal()), factor.covariance(np.eye(len(new)))
        error = np.linalg.norm((drawn - C) / np.outer(dense, dense)) / np.linalg.norm(
            C / np.outer(dense, dense)
        )
        ratios = np.quantile(std / dense, [0, 0.5, 1]).round(3)
        print(
            f"  {kernel!r:<36} {d}-D, ridge {ridge:<6g} {ratios}; error of the draws' covariance {error:.1%}"
        )


def tuned(name, n_rows=None):
    """A table, with the kernel of its family and the ridge that a search finds."""
    split = datasets.standardised(datasets.load(name))
    with warnings.catch_warnings(action="ignore"):
        model = KernelRegressor(FAMILIES[name], max_iter=1, random_state=0).fit(*split[:2])
    X, y = split.X_train[:n_rows], split.y_train[:n_rows]
    return split._replace(X_train=X, y_train=y), model.kernel_, model.penalty_ * len(split.y_train)


def table(name):
    (X, y, new, true), kernel, ridge = tuned(name)

    def job(solver):
        model = KernelRegressor(kernel, penalty=ridge / len(y), centers="all", solver=solver, random_state=0)
        return Job(lambda: model.fit(X, y), lambda fitted: rmse(fitted.predict(new), true))

    contenders = {"wellposed": partial(job, "auto"), "landmarks alone": partial(job, Falkon(neighbors=0))}
    return compare(f"{name}, with all {len(y):,} rows", contenders)


def preconditioners(_):
    """The probe's estimates beside the truth."""
    print("\nIterations for 6,000 rows, found/expected, by rank and neighbours")
    X = np.random.default_rng(0).random((6000, 3))
    fields = [(X[:, :d], np.sin(7 * X[:, 0]) + X[::-1, 0] * ridge**0.5, k, ridge) for k, d, ridge in FIELDS]
    tables = [
        (*split[:2], kernel, ridge) for split, kernel, ridge in (tuned(name, 6000) for name in FAMILIES)
    ]
    for X, y, kernel, ridge in fields + tables:
        probe = Probe(pose(Plan(kernel, ridge / 6000, None), Dataset(X, y[:, None]), select_engine("cpu")))
        print(f"  {type(kernel).__name__:<10} {X.shape[1]:2}-D", end="")
        for rank, count in (0, 24), (0, 48), (256, 24), (256, 48), (512, 0):
            model = KernelRegressor(kernel, penalty=ridge / 6000, solver=Falkon(rank, count), max_iter=300)
            with warnings.catch_warnings(action="ignore"):
                found = model.fit(X, y).n_iter_
            expected = probe.with_neighbors(rank, count) if count else probe.with_landmarks(rank)
            print(f"   {rank}, {count}: {found:3}/{np.log(2000) * expected:<4.0f}", end="", flush=True)
        print()


if __name__ == "__main__":
    main(
        named(terrain, intervals, deviations, preconditioners)
        | {name: partial(table, name) for name in FAMILIES}
    )
