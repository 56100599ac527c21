"""Beyond a plain fit: uncertainty, gradients, classification and automatic choices."""

from functools import partial
from itertools import product

import numpy as np

from benchmarks import contenders
from benchmarks.contenders import describe, make_task
from benchmarks.harness import Job, compare, named, rmse
from wellposed import KernelClassifier, KernelRegressor


def standard_deviation(name):
    """A fit, and the mean and standard deviation for the test rows."""
    task = make_task(5000, 6, "all", dtype=np.float64)
    (X, y, X_test, y_test), length = task.data, task.kernel.length_scale

    def job(mean_and_std):
        return Job(mean_and_std, lambda both: rmse(both[0], y_test))

    def ours():
        return job(lambda: contenders.regressor(task).fit(X, y).predict(X_test, return_std=True))

    def scikit_learn():
        from sklearn.gaussian_process import GaussianProcessRegressor, kernels

        process = GaussianProcessRegressor(kernels.RBF(length), alpha=task.alpha, optimizer=None)
        return job(lambda: process.fit(X, y).predict(X_test, return_std=True))

    def gpytorch():
        import gpytorch
        import torch

        class Process(gpytorch.models.ExactGP):
            def forward(self, x):
                return gpytorch.distributions.MultivariateNormal(torch.zeros_like(x[:, 0]), self.kernel(x))

        def run():
            process = Process(
                torch.from_numpy(X), torch.from_numpy(y), gpytorch.likelihoods.GaussianLikelihood()
            )
            process.kernel = gpytorch.kernels.RBFKernel()
            process.double().eval().initialize(
                **{"kernel.lengthscale": length, "likelihood.noise": task.alpha}
            )
            with torch.no_grad(), gpytorch.settings.fast_pred_var():
                posterior = process(torch.from_numpy(X_test))
                return posterior.mean.numpy(), posterior.stddev.numpy()

        return job(run)

    peers = {"GaussianProcessRegressor": scikit_learn, "GPyTorch": gpytorch}
    return compare(describe(name, task), {"wellposed": ours} | peers)


def gradients(name):
    task = make_task(10_000, 12, 2000, n_test=20_000)

    def ours():
        model = contenders.regressor(task).fit(*task.data[:2])
        return Job(lambda: model.predict_gradient(task.data.X_test))

    def falkon():
        import falkon
        import torch

        options = falkon.FalkonOptions(use_cpu=True, keops_active="no")
        kernel = falkon.kernels.GaussianKernel(task.kernel.length_scale, opt=options)
        X, Z = torch.from_numpy(task.data.X_test).requires_grad_(), torch.from_numpy(task.center_points)
        return Job(lambda: torch.autograd.grad(kernel.mmv(X, Z, torch.ones(len(Z), 1), opt=options).sum(), X))

    return compare(describe(name, task), {"wellposed": ours, "Falkon, by autograd": falkon})


def with_classes(task):
    """The class is the largest output, or the sign of the only one."""
    train, test = (y.argmax(axis=1) if y.ndim == 2 else (y > 0) * 1 for y in task.data[1::2])
    return task._replace(data=task.data._replace(y_train=train, y_test=test))


def classify_squared(name):
    """Our fit also calibrates probabilities, which the peer does not give."""
    from sklearn.linear_model import RidgeClassifier

    task = with_classes(make_task(50_000, 20, 1500, 8))
    X, y, X_test, y_test = task.data

    def job(fit):
        return lambda: Job(fit, lambda model: np.mean(model.predict(X_test) != y_test))

    ridge = RidgeClassifier(task.alpha, fit_intercept=False, copy_X=False)
    sides = {
        "wellposed": job(lambda: contenders.regressor(task, KernelClassifier).fit(X, y)),
        "Nystroem + RidgeClassifier": job(lambda: contenders.fit_on_nystroem(task, ridge)),
    }
    return compare(describe(name, task), sides)


def classify_logistic(name, *shape):
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss

    task = with_classes(make_task(*shape))
    X, y, X_test, y_test = task.data

    def job(fit):
        return lambda: Job(fit, lambda model: log_loss(y_test, model.predict_proba(X_test)))

    def peer(solver, tol):
        model = LogisticRegression(
            C=0.5 / task.alpha, solver=solver, fit_intercept=False, tol=tol, max_iter=1000
        )
        return job(lambda: contenders.fit_on_nystroem(task, model))

    ours = job(lambda: contenders.regressor(task, KernelClassifier, loss="logistic").fit(X, y))
    # At its default tolerance of 1e-4, scikit-learn stops far from the solution.
    settings = product(("lbfgs", "newton-cg"), (1e-4, 1e-5, 1e-6))
    peers = {f"Nystroem + {solver}, {tol:.0e}": peer(solver, tol) for solver, tol in settings}
    return compare(describe(name, task), {"wellposed": ours} | peers)


def tune_penalty(name):
    from sklearn.linear_model import RidgeCV

    task, alphas = make_task(4000, 8, "all", 5, dtype=np.float64), np.logspace(-4, 2, 13)

    def himalaya():
        from himalaya.kernel_ridge import KernelRidgeCV

        gamma = contenders.pairwise_options(task.kernel)["gamma"]
        model = KernelRidgeCV(alphas, "rbf", {"gamma": gamma}, cv=3, warn=False)
        return task.job(lambda: model.fit(*task.data[:2]))

    def scikit_learn():
        fewer = task._replace(centers=2000)
        return task.job(lambda: contenders.fit_on_nystroem(fewer, RidgeCV(alphas, fit_intercept=False)))

    ours = partial(contenders.ours, task._replace(penalty="auto"))
    sides = {"wellposed": ours, "himalaya": himalaya, "Nystroem + RidgeCV": scikit_learn}
    return compare(describe(name, task), sides)


def tune_kernel(name):
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import RidgeCV
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline

    task = make_task(20_000, 10, 1000)
    pipeline = make_pipeline(Nystroem(n_components=1000, random_state=0), RidgeCV(np.logspace(-5, 1, 7)))
    models = {
        "wellposed": KernelRegressor("gaussian", centers=1000, random_state=0),
        "GridSearchCV": GridSearchCV(pipeline, {"nystroem__gamma": np.logspace(-3, 0, 5)}, cv=3),
    }
    sides = {side: partial(task.job, partial(model.fit, *task.data[:2])) for side, model in models.items()}
    return compare(describe(name, task), sides)


CASES = named(standard_deviation, gradients, classify_squared, tune_penalty, tune_kernel) | {
    "classify_logistic": partial(classify_logistic, "classify_logistic", 60_000, 14, 1200),
    "classify_softmax": partial(classify_logistic, "classify_softmax", 30_000, 14, 800, 5),
}
