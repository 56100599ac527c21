"""Whole fits on real data, beside scikit-learn and Falkon: `python -m benchmarks.fits [case ...]`."""

from functools import partial

from threadpoolctl import threadpool_limits

from benchmarks import contenders, datasets
from benchmarks.contenders import Task, describe, nystrom_contenders
from benchmarks.datasets import with_indicators
from benchmarks.harness import compare, main, rmse
from wellposed.kernels import Gaussian

# The length scale and penalty of each data set, which is standardised.
SETTINGS = {
    "kin40k": (2.0, 1e-7),
    "protein": (0.8, 1e-6),
    "airline_nyc13": (1.5, 1e-6),
    "pol": (3.0, 1e-6),
    "ijcnn1": (4.0, 1e-7),
}


def real_task(name, centers=2048):
    length, penalty = SETTINGS[name]
    return Task(datasets.standardised(datasets.load(name)), Gaussian(length), penalty, centers)


def tabular(name):
    task = real_task(name)
    exact = contenders.regressor(task, solver="direct").fit(*task.data[:2])
    note = f"; the direct solution's error is {rmse(exact.predict(task.data.X_test), task.data.y_test):.5f}"
    return compare(describe(name, task), nystrom_contenders(task), note=note)


def fashion_mnist():
    task = Task(with_indicators(datasets.load("fashion_mnist")), Gaussian(6.0), 1e-7, 4096)
    return compare(describe("fashion_mnist", task), nystrom_contenders(task))


def text(name):
    data = datasets.movie_reviews() if name == "movie_reviews" else with_indicators(datasets.sector())
    task = Task(data, Gaussian(1.5), 1e-6, 4096)
    return compare(describe(name, task), nystrom_contenders(task))


def exact(rows):
    task = real_task("kin40k", "all")
    X, y, *test = (part.astype(float) for part in task.data)
    task = task._replace(data=datasets.Split(X[:rows], y[:rows], *test))

    def on_one_thread():
        threadpool_limits(1)
        return contenders.kernel_ridge(task)

    peers = {"KernelRidge": lambda: contenders.kernel_ridge(task)}
    if rows > 10_000:  # SciPy 1.17's threaded OpenBLAS crashes on a matrix this large with AVX-512.
        peers = {"KernelRidge, one thread": on_one_thread} if rows <= 20_000 else {}
    return compare(describe("kin40k", task), {"wellposed": lambda: contenders.ours(task)} | peers)


def many_rows(rows):
    task = Task(datasets.synthetic(rows, 9), Gaussian(2.0), 1e-6, 4096)
    return compare(describe("synthetic", task), {"wellposed": lambda: contenders.ours(task)})


CASES = {
    **{name: partial(tabular, name) for name in SETTINGS},
    "fashion_mnist": fashion_mnist,
    **{f"sparse_{name}": partial(text, name) for name in ("movie_reviews", "sector")},
    **{f"exact_{rows}_rows": partial(exact, rows) for rows in (200, 2000, 20_000, 36_000)},
    **{f"many_{rows}_rows": partial(many_rows, rows) for rows in (200_000, 2_000_000, 20_000_000)},
}

if __name__ == "__main__":
    main(CASES)
