"""Each solver beside the same method elsewhere, and `solve` beside SciPy."""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.ndimage import gaussian_filter
from scipy.sparse.linalg import LinearOperator, lsqr, minres

from benchmarks import contenders
from benchmarks.contenders import describe, make_task, nystrom_contenders
from benchmarks.harness import Job, compare, named
from wellposed import solve


def direct(name):
    task = make_task(40_000, 24, 1000, dtype=np.float64)
    return compare(describe(name, task), nystrom_contenders(task, solver="direct"))


def on_stored_kernel(task, coefficients):
    """A fit that builds K with scikit-learn, and finds `coefficients(K, y)`."""
    from sklearn.metrics import pairwise_kernels

    (X, y, *_), options = task.data, contenders.pairwise_options(task.kernel)
    kernel = partial(pairwise_kernels, Y=X, metric=options.pop("kernel"), **options)
    return task.job(lambda: coefficients(kernel(X), y), lambda c, X_test: kernel(X_test) @ c)


def iteration(name, solver, n_iter):
    """No peer has the gradient methods, so their recurrence runs on a stored K, with our step for free."""
    task = make_task(15_000, 7, "all")._replace(penalty="auto")
    options = {"solver": solver, "max_iter": n_iter, "early_stopping": False}

    def recurrence():
        used = contenders.regressor(task, **options | {"max_iter": 1}).fit(*task.data[:2]).result_.solver

        def coefficients(K, y):
            c, move, residual, change, step = 0 * y, 0 * y, y, 0 * y, used.step_size / len(y)
            for u, omega, v in map(used.schedule, range(1, n_iter + 1)):
                move = u * move + step * (omega * residual + v * change)
                c, change = c + move, -(K @ move)
                residual = residual + change
            return c

        return on_stored_kernel(task, coefficients)

    def krylov():
        return on_stored_kernel(task, lambda K, y: minres(K, y, rtol=0, maxiter=n_iter)[0])

    peer = {"rbf_kernel + minres": krylov} if solver == "cg" else {"rbf_kernel + NumPy": recurrence}
    return compare(describe(name, task), {"wellposed": partial(contenders.ours, task, **options)} | peer)


def stochastic(name, passes=5):
    from sklearn.linear_model import SGDRegressor

    task = make_task(60_000, 7, 800)
    peer = SGDRegressor(penalty=None, fit_intercept=False, max_iter=passes, tol=None, random_state=0)
    options = {"solver": "sgd", "max_iter": passes, "early_stopping": False}
    sides = {
        "wellposed": partial(contenders.ours, task._replace(penalty="auto"), **options),
        "Nystroem + SGDRegressor": lambda: task.job(lambda: contenders.fit_on_nystroem(task, peer)),
    }
    return compare(describe(name, task), sides)


def eigenpro(name, passes=4):
    task = make_task(12_000, 100, "all", 10)._replace(penalty="auto")

    def peer():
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
    return compare(describe(name, task), {"wellposed": ours, "EigenPro": peer})


def cutoff(name):
    """The peer is told how many eigenvalues are above the penalty."""
    task = make_task(3000, 7, "all", dtype=np.float64)._replace(penalty=1e-5)
    rank = np.count_nonzero(np.linalg.eigvalsh(task.kernel(task.data.X_train)) >= task.alpha)

    def coefficients(K, y):
        from sklearn.utils.extmath import randomized_svd

        U, s, _ = randomized_svd(K, rank, random_state=0)
        return U @ (U.T @ y / s)

    sides = {
        "wellposed": partial(contenders.ours, task, solver="cutoff"),
        "rbf_kernel + randomized_svd": partial(on_stored_kernel, task, coefficients),
    }
    return compare(describe(name, task), sides)


def iterated_tikhonov(name, n_iter=4):
    task = make_task(3000, 7, "all", dtype=np.float64)._replace(penalty=1e-3)

    def coefficients(K, y):
        from sklearn.kernel_ridge import KernelRidge

        c = 0 * y
        for _ in range(n_iter):
            c += KernelRidge(task.alpha, kernel="precomputed").fit(K, y - K @ c).dual_coef_
        return c

    options = {"solver": "iterated_tikhonov", "max_iter": n_iter, "early_stopping": False}
    sides = {
        "wellposed": partial(contenders.ours, task, **options),
        "KernelRidge, repeated": partial(on_stored_kernel, task, coefficients),
    }
    return compare(describe(name, task), sides)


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


_OPERATORS = {
    "solve_small": lambda rng: rng.standard_normal((300, 200)),
    "solve_dense": lambda rng: rng.standard_normal((6000, 3000)),
    "solve_sparse": lambda rng: sparse.random_array((200_000, 100_000), density=2e-4, format="csr", rng=rng),
    "solve_operator": lambda _: blur(512),
}
_ITERATIONS = {"cg": 30, "chebyshev": 60, "nesterov": 60, "landweber": 200}
CASES = {
    **named(direct, stochastic, eigenpro, cutoff, iterated_tikhonov),
    **{solver: partial(iteration, solver, solver, n_iter) for solver, n_iter in _ITERATIONS.items()},
    **{name: partial(inverse_problem, name, make) for name, make in _OPERATORS.items()},
}
