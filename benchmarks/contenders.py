"""The same regression problem, as a Job for each library. A peer is used only if it imports."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from benchmarks.datasets import Split, synthetic
from benchmarks.harness import Job, rmse
from wellposed import KernelRegressor
from wellposed.kernels import Gaussian, Laplacian, Linear, Matern, Polynomial


class Task(NamedTuple):
    """`centers` is "all", or how many of the first rows are centres. There is no intercept."""

    data: Split
    kernel: Any
    penalty: float
    centers: Any

    @property
    def center_points(self):
        return self.data.X_train[: self.centers]

    @property
    def alpha(self):
        return self.penalty * self.data.X_train.shape[0]

    def job(self, fit, predict=lambda model, X: model.predict(X), *, timing="fit"):
        """Time `fit()`, or with timing="predict" the predictions for the test rows."""
        X, y = self.data.X_test, self.data.y_test
        if timing == "predict":
            model = fit()
            return Job(lambda: predict(model, X), lambda predicted: rmse(predicted, y))
        return Job(fit, lambda model: rmse(predict(model, X), y))


def make_task(rows, features, centers, outputs=1, kernel=Gaussian, dtype=np.float32, n_test=2000):
    data = Split(*(part.astype(dtype, copy=False) for part in synthetic(rows, features, outputs, n_test)))
    return Task(data, kernel(features**0.5), 0.1 / rows, centers)


def describe(name, task):
    rows, features = task.data.X_train.shape
    return f"{name}: {rows:,} × {features:,}, centers={task.centers}"


def regressor(task, kind=KernelRegressor, **options):
    centers = task.centers if isinstance(task.centers, str) else task.center_points
    return kind(
        task.kernel, penalty=task.penalty, centers=centers, fit_intercept=False, random_state=0, **options
    )


def ours(task, timing="fit", **options):
    return task.job(lambda: regressor(task, **options).fit(*task.data[:2]), timing=timing)


def pairwise_options(kernel):
    """The kernel in the words of `sklearn.metrics.pairwise`, or None if it has no name there."""
    length = kernel.length_scale
    match kernel:
        case Gaussian():
            return {"kernel": "rbf", "gamma": 0.5 / length**2}
        case Laplacian(p=1):
            return {"kernel": "laplacian", "gamma": 1 / length}
        case Polynomial(degree=degree, coef0=coef0):
            return {"kernel": "poly", "gamma": 1 / length**2, "degree": degree, "coef0": coef0}
        case Linear():
            return {"kernel": "linear"}
    return None


def nystroem(task):
    """scikit-learn's features for the task's centres."""
    from sklearn.gaussian_process import kernels
    from sklearn.kernel_approximation import Nystroem

    matern = kernels.Matern(task.kernel.length_scale, nu=getattr(task.kernel, "nu", 0.5))
    options = pairwise_options(task.kernel) or {"kernel": matern}
    return Nystroem(n_components=task.centers, random_state=0, **options).fit(task.center_points)


def fit_on_nystroem(task, linear_model):
    from sklearn.pipeline import make_pipeline

    features, (X, y, *_) = nystroem(task), task.data
    return make_pipeline(features, linear_model.fit(features.transform(X), y))


def nystroem_ridge(task, timing="fit"):
    from sklearn.linear_model import Ridge

    ridge = Ridge(task.alpha, fit_intercept=False, copy_X=False)
    return task.job(lambda: fit_on_nystroem(task, ridge), timing=timing)


def kernel_ridge(task, timing="fit"):
    from sklearn.kernel_ridge import KernelRidge

    model = KernelRidge(task.alpha, **pairwise_options(task.kernel))
    return task.job(lambda: model.fit(*task.data[:2]), timing=timing)


def himalaya(task):
    from himalaya.kernel_ridge import KernelRidge

    parameters = pairwise_options(task.kernel)
    model = KernelRidge(task.alpha, parameters.pop("kernel"), parameters, warn=False)
    return task.job(lambda: model.fit(*task.data[:2]))


def falkon(task, timing="fit"):
    """Falkon with its default 20 iterations, in the data's precision."""
    import falkon
    import torch
    from falkon.center_selection import FixedSelector
    from falkon.sparse import SparseTensor

    def tensor(X):
        if not sparse.issparse(X):
            return torch.from_numpy(X)
        X = sparse.csr_matrix(X)
        X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
        return SparseTensor.from_scipy(X)

    options = falkon.FalkonOptions(use_cpu=True, keops_active="no")
    length, kernels = task.kernel.length_scale, falkon.kernels
    match task.kernel:
        case Gaussian():
            kernel = kernels.GaussianKernel(length, opt=options)
        case Matern(nu=nu):
            kernel = kernels.MaternKernel(length, nu, opt=options)
        case Laplacian(p=2):
            kernel = kernels.LaplacianKernel(length, opt=options)
        case Polynomial(degree=degree, coef0=coef0):
            kernel = kernels.PolynomialKernel(coef0, 1 / length**2, degree, opt=options)
        case _:
            raise ImportError("Falkon has no such kernel")
    X, y = tensor(task.data.X_train), tensor(task.data.y_train.reshape(len(task.data.y_train), -1))
    selector = FixedSelector(tensor(task.center_points))
    model = falkon.Falkon(kernel, task.penalty, task.centers, selector, options=options)
    return task.job(lambda: model.fit(X, y), lambda model, X: model.predict(tensor(X)).numpy(), timing=timing)


def nystrom_contenders(task, timing="fit", **options):
    contenders = {"wellposed": lambda: ours(task, timing, **options)}
    # Nystroem holds two n × M arrays.
    if task.data.X_train.shape[0] * task.centers * task.data.X_train.dtype.itemsize < 4e9:
        contenders["Nystroem + Ridge"] = lambda: nystroem_ridge(task, timing)
    return contenders | {"Falkon": lambda: falkon(task, timing)}
