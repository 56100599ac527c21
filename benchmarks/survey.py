"""Every feature on synthetic data of many shapes, beside its peers: `python -m benchmarks.survey [case ...]`.

`benchmarks.command` covers the command, and `benchmarks.scale` files and Dask.
"""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.ndimage import gaussian_filter
from scipy.sparse.linalg import LinearOperator, lsqr

from benchmarks import contenders, datasets
from benchmarks.contenders import Task, nystrom_contenders
from benchmarks.fits import describe
from benchmarks.harness import Job, compare, main, measure, rmse
from wellposed import solve
from wellposed.kernels import Gaussian, Laplacian, Linear, Matern, Polynomial
from wellposed.solvers import Falkon


def make_task(rows, features, centers, outputs=1, kernel=Gaussian, dtype=np.float32, n_test=2000):
    data = datasets.Split(
        *(part.astype(dtype, copy=False) for part in datasets.synthetic(rows, features, outputs, n_test))
    )
    return Task(data, kernel(features**0.5), 0.1 / rows, centers)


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


def preconditioned_sgd(name, passes=4):
    task = make_task(12_000, 100, "all", 10)._replace(penalty="auto")

    def eigenpro():
        import torch
        from eigenpro2.kernels import gaussian
        from eigenpro2.models import KernelModel

        X, y = map(torch.from_numpy, task.data[:2])

        def fit():
            model = KernelModel(partial(gaussian, bandwidth=task.kernel.length_scale), X, y.shape[1], "cpu")
            # Its default of 665 eigenvectors takes minutes to find.
            model.fit(X, y, epochs=passes, mem_gb=2, top_q=100, run_epoch_eval=False)
            return model

        return task.job(fit, lambda model, X: model.forward(torch.from_numpy(X)).numpy())

    ours = partial(contenders.ours, task, solver="eigenpro", max_iter=passes, early_stopping=False)
    return compare(describe(name, task), {"wellposed": ours, "EigenPro": eigenpro})


def blur(side):
    def apply(image):
        return gaussian_filter(image.reshape(side, side), 2, mode="constant").ravel()

    return LinearOperator((side**2, side**2), apply, apply, dtype=float)


def inverse_problem(name, make, n_iter=50):
    """The same iterate from `solve` and from SciPy. The error is the norm of the residual."""
    rng = np.random.default_rng(0)
    A = make(rng)
    g = rng.standard_normal(A.shape[0])

    def job(run):
        return Job(run, lambda f: np.linalg.norm(A @ f - g))

    sides = {
        "wellposed": lambda: job(lambda: solve(A, g, max_iter=n_iter).solution),
        "lsqr": lambda: job(lambda: lsqr(A, g, atol=0, btol=0, conlim=0, iter_lim=n_iter)[0]),
    }
    return compare(f"{name}: {A.shape[0]:,} × {A.shape[1]:,}", sides)


def choice(name, *shape, **options):
    """How solver="auto" does against each choice that it could have made."""
    task = make_task(*shape, **options)
    rows, exact = len(task.data.y_train), task.centers == "all"
    sizes = (
        [rows // 40, rows // 20, rows // 10, rows // 5]
        if exact
        else [task.centers * k for k in (0, 2, 4, 8, 16, 32)]
    )
    solvers = ["auto", "direct", *(Falkon(size) for size in sizes if size <= rows)]
    seconds = [measure(partial(contenders.ours, task, solver=solver)).seconds for solver in solvers]
    best = int(np.argmin(seconds[1:])) + 1
    print(
        f"\n{describe(name, task)}\n  auto takes {seconds[0]:.3g} s, "
        f"{seconds[0] / seconds[best]:.2f}× the time of {solvers[best]}"
    )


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
_OPERATORS = {
    "solve_small": lambda rng: rng.standard_normal((300, 200)),
    "solve_dense": lambda rng: rng.standard_normal((6000, 3000)),
    "solve_sparse": lambda rng: sparse.random_array((200_000, 100_000), density=2e-4, format="csr", rng=rng),
    "solve_operator": lambda _: blur(512),
}
_CHOICES = {
    "choice_few_rows": ((6000, 20, 1500), {}),
    "choice_many_rows": ((300_000, 6, 700), {}),
    "choice_wide": ((25_000, 200, 1200), {"kernel": Matern}),
    "choice_outputs": ((30_000, 10, 1000, 100), {}),
    "choice_exact": ((7000, 10, "all"), {"kernel": Laplacian}),
}
CASES = {
    **{name: partial(fit, name, *shape, **options) for name, (shape, options) in _FITS.items()},
    **{
        case.__name__: partial(case, case.__name__)
        for case in (linear, sparse_text, standard_deviation, gradients, preconditioned_sgd)
    },
    **{name: partial(inverse_problem, name, make) for name, make in _OPERATORS.items()},
    **{name: partial(choice, name, *shape, **options) for name, (shape, options) in _CHOICES.items()},
}

if __name__ == "__main__":
    main(CASES)
