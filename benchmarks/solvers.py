"""The iterative solvers: acceleration, overhead, and EigenPro on Fashion-MNIST.

python -m benchmarks.solvers [acceleration] [overhead] [fashion]
"""

import itertools
import resource
import sys
import time
import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from benchmarks import datasets
from wellposed import KernelClassifier, KernelRegressor
from wellposed.data.dataset import Dataset
from wellposed.engines.cpu import CpuEngine
from wellposed.fitting import Plan
from wellposed.fitting.least_squares import pose
from wellposed.kernels import Gaussian
from wellposed.solvers import BY_NAME
from wellposed.solvers.driver import run
from wellposed.solvers.stopping import Watch

METHODS = ["landweber", "chebyshev", "nesterov", "cg"]


def real_data(name):
    data = datasets.standardised(datasets.load(name))
    return data, Gaussian(np.sqrt(data.X_train.shape[1]) / 2)


def acceleration(n_rows=4000):
    """The first iteration with the error that Landweber has at t, or how near the method comes."""
    print("data      error       t      4√t  chebyshev nesterov  cg")
    for name in ("kin40k", "protein", "pol"):
        data, kernel = real_data(name)
        model = KernelRegressor(kernel, centers="all", validation=(data.X_test[:2000], data.y_test[:2000]))
        model.set_params(random_state=0)
        paths = []
        for solver in METHODS:
            model.set_params(solver=solver, max_iter=2500 if solver == "landweber" else 200, tol=0)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                paths.append(model.fit(data.X_train[:n_rows], data.y_train[:n_rows]).result_.path)
        for kind, t in itertools.product(("training", "validation"), (25, 400, 2500)):
            slow, *fast = (getattr(path, f"{kind}_error") for path in paths)
            if t <= len(slow):
                counts = "".join(f"{_first_below(errors / slow[t - 1]):10}" for errors in fast)
                print(f"{name:10}{kind:12}{t:<7}{4 * np.sqrt(t):<5.0f}{counts}")


def _first_below(ratios):
    return str(1 + np.argmax(ratios <= 1)) if ratios.min() <= 1 else f"{ratios.min() - 1:+.1%}"


def overhead(n_iter=40):
    """The time of the iteration, with its path recorded, over the time that it spends in kernel products."""
    data, kernel = real_data("kin40k")
    X, Y = data.X_train, data.y_train.reshape(-1, 1)
    for precision in ("float64", "float32"):
        cases = {"exact, 20,000 rows": (20_000, None), f"{len(X):,} rows, 1,000 centres": (len(X), X[:1000])}
        for label, (n_rows, centers) in cases.items():
            plan = Plan(kernel, 0.0, centers, solver=BY_NAME["cg"]())
            problem = pose(plan, Dataset(X[:n_rows], Y[:n_rows]), CpuEngine())
            problem, spent = problem.replace(precision=getattr(np, precision)), []
            for name in ("product", "normal"):
                setattr(problem.matrix, name, _clocked(getattr(problem.matrix, name), spent))
            ratios = []
            for solver in METHODS:
                with problem.engine.limits():
                    run(BY_NAME[solver](), problem, max_iter=1, counted=True)
                    spent.clear()
                    began, watch = time.perf_counter(), Watch(problem, np.ones(1))
                    run(BY_NAME[solver](), problem, max_iter=n_iter, tol=0, watch=watch, counted=True)
                ratios.append(f"{solver} {(time.perf_counter() - began) / sum(spent):.3f}")
            print(f"{label}, {precision}, {1e3 * np.median(spent):.0f} ms a product:", ", ".join(ratios))


def _clocked(function, spent):
    def call(*arguments):
        began = time.perf_counter()
        result = function(*arguments)
        spent.append(time.perf_counter() - began)
        return result

    return call


def fashion(passes=4):
    """Run it alone, since it reports the peak memory of the process."""
    data, began = datasets.load("fashion_mnist"), time.perf_counter()
    model = KernelClassifier(Gaussian(5.0), centers="all", solver="eigenpro", random_state=0, verbose=True)
    model.set_params(max_iter=passes, early_stopping=False).fit(data.X_train, data.y_train)
    seconds, accuracy = time.perf_counter() - began, model.score(data.X_test, data.y_test)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{model.result_.solver}, {len(model.centers_):,} centres, {passes} passes:")
    print(f"{accuracy:.2%} in {seconds:.0f} s, at a peak of {peak / 1e9:.2f} GB")


CASES = {
    "fashion": fashion,
    "acceleration": acceleration,
    "overhead": overhead,
}

if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        try:
            CASES[case]()
        except FileNotFoundError as error:
            print(f"{case} skipped: {error}")
