"""Priors and bounds in `solve`: how good the chosen strength is, and the speed beside PyLops.

python -m benchmarks.priors [speed] [quality] [strength]

PyLops has no bounds of its own, so its companion PyProximal supplies them. The peers' steps and counts are
picked by hand for each problem. The satellite comes from deblur_images.npz.
"""

import time
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.ndimage import gaussian_filter
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from benchmarks import datasets, ill_posed
from benchmarks.harness import Comparison, Job, main, measure
from examples.deblurring import chart
from examples.integral_equations import add_noise
from examples.tomography import phantom, projector
from wellposed import solve
from wellposed.priors import Smoothness, Sparsity, TotalVariation

SHAPE, POSITIVE = (256, 256), (0, None)


class Task(NamedTuple):
    A: Any
    f: np.ndarray
    g: np.ndarray
    noise_level: float
    gain: float  # ‖A‖², which the peers are given.

    def psnr(self, x):
        return 10 * np.log10(self.f.max() ** 2 / np.mean((x - self.f) ** 2))

    def objective(self, prior, penalty, x):
        image = x.reshape(SHAPE)
        down, across = np.diff(image, axis=0, append=image[-1:]), np.diff(image, axis=1, append=image[:, -1:])
        if isinstance(prior, TotalVariation):
            value = np.sum(np.hypot(down, across) if prior.isotropic else abs(down) + abs(across))
        else:
            value = abs(x).sum() if prior else x @ x
        return np.sum((self.A @ x - self.g) ** 2) + penalty * value


def image_blur(side, width):
    def apply(image):
        return gaussian_filter(image.reshape(side, side), width, mode="constant").ravel()

    return LinearOperator((side**2, side**2), apply, apply, dtype=float)


@cache
def task(name):
    """With 1% noise."""
    if name == "satellite":
        with np.load(datasets.path("deblur_images.npz")) as images:
            A, f = image_blur(256, 3), images["satellite"].astype(float).ravel()
    else:
        A, f = projector(256, np.arange(0, 180, 4)), phantom(256)
    v = np.ones(len(f))
    for _ in range(10):
        v = A.T @ (A @ (v / np.linalg.norm(v)))
    return Task(A, f, *add_noise(A @ f, 0.01), 1.01 * np.linalg.norm(v))


def _operators(task):
    """A, and the differences along each axis, for PyLops."""
    import pylops

    A = aslinearoperator(task.A)
    differences = [pylops.FirstDerivative(SHAPE, axis, kind="forward") for axis in (0, 1)]
    return pylops.FunctionOperator(A.matvec, A.rmatvec, *A.shape), differences


def fista(task, penalty, n_iter=300):
    """‖f‖₁ with no bounds."""
    from pylops.optimization.sparsity import fista

    return fista(_operators(task)[0], task.g, niter=n_iter, eps=penalty, alpha=1 / task.gain, tol=0)[0]


def positive_fista(task, penalty, n_iter=300):
    """‖f‖² with f ≥ 0."""
    import pyproximal

    class Positive(pyproximal.Box):
        def prox(self, x, tau):
            return np.maximum(x / (1 + tau * penalty), 0)

    misfit, start = pyproximal.L2(_operators(task)[0], task.g), np.zeros(len(task.f))
    return pyproximal.optimization.primal.ProximalGradient(
        misfit, Positive(), start, tau=1 / task.gain, niter=n_iter, acceleration="fista"
    )


def split_bregman(task, penalty, coupling, n_iter=40, inner=5):
    """Anisotropic total variation with no bounds. `coupling` is the splitting's weight over ‖A‖²."""
    from pylops.optimization.sparsity import splitbregman

    A, differences = _operators(task)
    weights = {"epsRL1s": 2 * [(penalty / 2) ** 0.5], "lambdaRL1s": 2 * [coupling * task.gain]}
    counts = {"niter_outer": n_iter, "niter_inner": 1, "iter_lim": inner}
    return splitbregman(A, task.g, differences, tol=0, **weights, **counts)[0].ravel()


def primal_dual(task, penalty, step, n_iter=200):
    """Isotropic total variation with f ≥ 0. `step` is the primal step times ‖A‖²."""
    import pylops
    import pyproximal

    (A, differences), scale = _operators(task), (task.gain / 8) ** 0.5
    stack = pylops.VStack([A, *(scale * D for D in differences)])
    terms = [pyproximal.L2(b=task.g), pyproximal.L21(2, penalty / 2 / scale)]
    both = pyproximal.VStack(terms, nn=[len(task.g), 2 * len(task.f)])
    return pyproximal.optimization.primaldual.PrimalDual(
        pyproximal.Box(0), both, stack, np.zeros(len(task.f)), step / task.gain, 1 / step, niter=n_iter
    )


ISOTROPIC = {"prior": TotalVariation(SHAPE), "bounds": POSITIVE}
ANISOTROPIC = {"prior": TotalVariation(SHAPE, isotropic=False)}
# The task, our options, the peer, and the penalty at which the peer does best.
PEERS = {
    "satellite, sparsity": ("satellite", {"prior": Sparsity()}, fista, 1e-3),
    "satellite, f ≥ 0": ("satellite", {"bounds": POSITIVE}, positive_fista, 1e-5),
    "satellite, anisotropic TV": ("satellite", ANISOTROPIC, partial(split_bregman, coupling=5e-3), 2.4e-4),
    "satellite, TV, f ≥ 0": ("satellite", ISOTROPIC, partial(primal_dual, step=150, n_iter=400), 1e-5),
    "phantom, anisotropic TV": ("phantom", ANISOTROPIC, partial(split_bregman, coupling=1e-2), 4.0),
    "phantom, TV, f ≥ 0": ("phantom", ISOTROPIC, partial(primal_dual, step=25), 4.0),
}


def speed(name):
    """The time to reach the objective with which the peer ends."""
    which, options, peer, penalty = PEERS[name]
    problem = task(which)
    objective = partial(problem.objective, options.get("prior"), penalty)
    ours = partial(solve, problem.A, problem.g, penalty=penalty, **options)
    theirs = measure(lambda: _operators(problem) and Job(partial(peer, problem, penalty), objective))
    if theirs is None:
        raise ImportError("PyLops or PyProximal is missing.")
    n_iter = ours(tol=0, callback=lambda x: objective(x) <= theirs.error).n_iter
    own = measure(lambda: Job(lambda: ours(max_iter=n_iter).solution, objective))
    ratio = theirs.seconds / own.seconds
    print(
        f"{name}: {own.seconds:.2f} s in {n_iter} iterations, peer {theirs.seconds:.2f} s, {ratio:.1f}×",
        flush=True,
    )
    return Comparison({"wellposed": own, "PyLops": theirs}, ratio)


def quality():
    """Peak signal-to-noise ratios: ours from the noise level, and the peers' around their best penalties."""
    for name, (which, options, peer, penalty) in PEERS.items():
        problem, began = task(which), time.perf_counter()
        result = solve(problem.A, problem.g, noise_level=problem.noise_level, **options)
        seconds = time.perf_counter() - began
        theirs = ", ".join(f"{problem.psnr(peer(problem, penalty * k)):.2f}" for k in (0.5, 1, 2))
        own = f"{problem.psnr(result.solution):.2f} dB at {result.penalty:.2g} in {seconds:.1f} s"
        print(f"{name}: {own}; peer {theirs} dB around {penalty:g}", flush=True)


def _strength_cases(rng):
    """A label, A, f and our options. The rule was designed on other problems."""
    side = 50
    grid, motion = (side, side), sparse.diags_array(7 * [1 / 7], offsets=range(-3, 4), shape=(side, side))
    operators = [
        sparse.kron(sparse.eye_array(side), motion, "csr"),
        projector(side, np.arange(0, 120, 5)),  # A limited angle.
        sparse.eye_array(side**2),
    ]
    clouds = gaussian_filter(rng.standard_normal(grid), 3).ravel()
    images = [chart().reshape(side, 4, side, 4).mean(axis=(1, 3)).ravel(), (clouds / clouds.max()).clip(0)]
    for A, f in product(operators, images):
        yield "Images, total variation", A, f, {"prior": TotalVariation(grid), "bounds": POSITIVE}
        yield "Images, smoothness", A, f, {"prior": Smoothness(grid)}
    for name in ("gravity", "heat", "Green's function", "motion blur"):
        A, (bumps, _, blocks, walk) = ill_posed.OTHERS[name][0](120), ill_posed.solutions(120, 1, rng)
        yield "Signals, total variation", A, blocks, {"prior": TotalVariation()}
        yield "Signals, smoothness", A, bumps, {"prior": Smoothness(order=2)}
        yield "Signals, smoothness", A, walk, {"prior": Smoothness()}
        yield "Signals, bounds alone", A, bumps, {"bounds": POSITIVE}
    for rows in (60, 100, 150, 250):
        A, f = rng.choice([-1.0, 1.0], (rows, 150)), rng.standard_normal(150) * (rng.random(150) < 0.07)
        yield "Sparse vectors", A, f, {"prior": Sparsity()}


def strength():
    """The loss in dB to the best penalty on a grid, with the noise level and without."""
    rng, losses = np.random.default_rng(1), {}
    for (label, A, f, options), noise in product(list(_strength_cases(rng)), (0.005, 0.05)):
        g, level = add_noise(A @ f, noise, rng.integers(2**32))
        chosen = [solve(A, g, noise_level=known, **options) for known in (level, None)]
        reach = 2 if label.startswith("Images") else 10
        penalties = chosen[0].penalty * 2.0 ** np.arange(-reach, reach + 1)
        others = solve(
            A, np.tile(g[:, None], len(penalties)), penalty=penalties, tol=5e-3, max_iter=1500, **options
        )
        errors = np.linalg.norm([*(result.solution for result in chosen), *others.solution.T] - f, axis=1)
        losses.setdefault(label, []).append(20 * np.log10(errors[:2] / errors.min()))
    print("| Problems | Cases | With `noise_level`: median | Worst | Without: median | Worst |")
    for label, values in losses.items():
        figures = np.transpose([np.median(values, axis=0), np.max(values, axis=0)]).ravel()
        print(f"| {label} | {len(values)} | {' | '.join(f'{value:.2f}' for value in figures)} |")


if __name__ == "__main__":
    cases = {f"speed: {name}": partial(speed, name) for name in PEERS}
    main(cases | {case.__name__: case for case in (quality, strength)})
