"""The error of `solve` on ill-posed problems, over the least error on its solver's path.

python -m benchmarks.ill_posed [default] [large] [tiny] [correlated] [others] [rules] [well_posed]

Of `others`, only Green's function was used in fitting the constants of `wellposed.inverse`.
"""

import sys
import warnings
from collections import defaultdict
from itertools import islice, product

import numpy as np
from scipy import sparse
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from sklearn.exceptions import ConvergenceWarning

from examples.integral_equations import add_noise, phillips, shaw
from wellposed import solve
from wellposed.inverse.filters import fitted_shares
from wellposed.inverse.matrices import as_operator
from wellposed.problems.linear import LinearProblem
from wellposed.solvers import BY_NAME

NOISES = (0.0, 1e-6, 1e-4, 1e-3, 1e-2, 1e-1)
FORMS = (np.asarray, sparse.csr_array, aslinearoperator)
# Relative errors below this count as equal.
EXACT = 1e-7


def midpoints(n):
    return (np.arange(n) + 0.5) / n


def integral(kernel, n, m=None):
    """The midpoint rule for ∫ kernel(s, t) f(t) dt on [0, 1], at m values of s."""
    return kernel(midpoints(m or n)[:, None], midpoints(n)) / n


def blur(n, width=0.03, m=None):
    return integral(lambda s, t: np.exp(-((s - t) ** 2) / (2 * width**2)), n, m)


def image_blur(n):
    side = round(n**0.5)
    return np.kron(*2 * [blur(side, 1.2 / side)])


def tomography(n, rays_per_pixel=1.5):
    """Parallel beams. Each pixel is divided between the two nearest rays of each angle."""
    side = round(n**0.5)
    x, y = (axis.ravel() - (side - 1) / 2 for axis in np.indices((side, side)))
    width, views = int(1.5 * side) + 2, []
    for angle in np.pi * midpoints(round(rays_per_pixel * side / 1.5)):
        ray, part = np.divmod(x * np.cos(angle) + y * np.sin(angle) + (width - 1) / 2, 1)
        places = np.append(ray, ray + 1).astype(int), np.tile(np.arange(side**2), 2)
        views.append(sparse.csr_array((np.append(1 - part, part), places), (width, side**2)))
    return sparse.vstack(views, format="csr")


def heat(s, t):
    lag = np.maximum(s - t + 0.5 / len(t), 1e-9)
    return lag**-1.5 * np.exp(-1 / (4 * lag))


# Each has a function of n that gives A, and the dimension of f's domain.
PROBLEMS = {
    "blur": (blur, 1),
    "blur, tall": (lambda n: blur(n, 0.02, 2 * n), 1),
    "blur, wide": (lambda n: blur(n, 0.02, n // 2), 1),
    "2-D blur": (image_blur, 2),
    "first derivative": (lambda n: np.tri(n) / n, 1),
    "second derivative": (lambda n: np.tri(n) @ np.tri(n) / n**2, 1),
    "Shaw": (lambda n: shaw(n)[1], 1),
    "Phillips": (lambda n: phillips(n)[1], 1),
    "tomography": (lambda n: tomography(n).toarray(), 2),
}
OTHERS = {
    "gravity": (lambda n: integral(lambda s, t: (0.25**2 + (s - t) ** 2) ** -1.5, n), 1),
    "heat": (lambda n: integral(heat, n), 1),
    "Baart": (lambda n: integral(lambda s, t: np.exp(np.pi / 2 * s * np.cos(np.pi * t)), n), 1),
    "Foxgood": (lambda n: integral(np.hypot, n), 1),
    "Hilbert": (lambda n: 1 / (1 + np.add.outer(np.arange(n), np.arange(n))), 1),
    "Laplace transform": (lambda n: integral(lambda s, t: np.exp(-50 * s * t), n), 1),
    "Green's function": (lambda n: integral(lambda s, t: np.minimum(s, t) - s * t, n), 1),
    "motion blur": (lambda n: integral(lambda s, t: 1.0 * (abs(s - t) < 0.04), n), 1),
}


def solutions(n, dimension, rng):
    """Smooth bumps, a sine, blocks, and a random walk."""
    t = midpoints(round(n ** (1 / dimension)))

    def bumps():
        return sum(np.exp(-(((t - rng.uniform(0.2, 0.8)) / rng.uniform(0.07, 0.2)) ** 2)) for _ in range(2))

    def blocks():
        return rng.uniform(0, 1, 6)[np.searchsorted(np.sort(rng.uniform(0, 1, 5)), t)]

    for make in (bumps, lambda: np.sin(np.pi * t), blocks, lambda: rng.standard_normal(len(t)).cumsum()):
        yield make() if dimension == 1 else np.outer(make(), make()).ravel()


def least_error(A, g, f, name):
    """The least error among a solver's iterates, or among its penalties."""
    solver, operator = BY_NAME[name](), as_operator(A)
    if solver.needs_penalty:
        U, s, V = operator.svd
        penalties = np.append(s**2 * 0.999, np.geomspace(10 * s[0] ** 2, 1e-10 * s[-1] ** 2, 300))
        path = V @ (fitted_shares(solver, s**2, penalties, 2) * (U.T @ g / s)[:, None])
        return np.linalg.norm(path - f[:, None], axis=0).min()
    least = np.inf
    for step in islice(
        solver.iterates(LinearProblem(operator, g[:, None], 0.0), None, 0.0), solver.default_max_iter
    ):
        error = np.linalg.norm(step.solution[:, 0] - f)
        if error > 5 * least:
            break
        least = min(least, error)
    return least


def error_ratio(A, f, noise, seed, solver="cg", rule="auto", correlation=0.0):
    exact = A @ f
    errors = lfilter([1], [1, -correlation], np.random.default_rng(seed).standard_normal(len(exact)))
    level = noise * np.linalg.norm(exact)
    g = exact + level * errors / np.linalg.norm(errors)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        found = solve(A, g, solver, rule=rule, noise_level=level if rule == "discrepancy" else None).solution
    floor = EXACT * np.linalg.norm(f)
    return max(np.linalg.norm(found - f), floor) / max(least_error(A, g, f, solver), floor)


def sweep(problems, sizes, noises=NOISES, seed=0, **options):
    """The ratios for each problem. The forms of A take turns."""
    rng, ratios = np.random.default_rng(seed), defaultdict(list)
    for (name, (make, dimension)), n in product(problems.items(), sizes):
        A = make(n)
        for f, noise in product(solutions(A.shape[1], dimension, rng), noises):
            form = FORMS[rng.integers(3)] if isinstance(A, np.ndarray) else lambda A: A
            ratios[name].append(error_ratio(form(A), f, noise, rng.integers(2**32), **options))
    return ratios


def report(label, ratios):
    ratios = np.ravel(ratios)
    print(
        f"| {label} | {len(ratios)} | {np.median(ratios):.2f} | {ratios.max():.2f} | {np.sum(ratios > 5)} |",
        flush=True,
    )


def default(problems=PROBLEMS, seed=0):
    for name, ratios in sweep(problems, (64, 144, 256), seed=seed).items():
        report(name, ratios)


def tiny():
    report("all, 36 unknowns", list(sweep(PROBLEMS, [36]).values()))


def correlated():
    """Neighbouring errors have a correlation of 0.6."""
    report("all, correlated noise", list(sweep(PROBLEMS, [144], NOISES[3:], correlation=0.6).values()))


def others():
    default(OTHERS, seed=1)


def _function(apply, n, adjoint=None):
    return LinearOperator((n, n), apply, adjoint or apply, dtype=float)


LARGE = {
    "blur": (lambda n: _function(lambda v: gaussian_filter(v, 8, mode="constant"), n), 1),
    "2-D blur": (
        lambda n: _function(lambda v: gaussian_filter(v.reshape(80, 80), 2, mode="constant").ravel(), n),
        2,
    ),
    "first derivative": (lambda n: _function(np.cumsum, n, lambda u: u[::-1].cumsum()[::-1]), 1),
    "Shaw": (lambda n: shaw(n // 8)[1], 1),
    "Phillips": (lambda n: phillips(n // 8)[1], 1),
    "tomography": (lambda n: tomography(n // 4), 2),
}


def large():
    """Sizes at which the noise is weighed without an SVD."""
    for name, ratios in sweep(LARGE, [80 * 80], (1e-3, 1e-2, 1e-1)).items():
        report(f"{name}, large", ratios)


def rules(solvers=("cg", "direct", "cutoff", "iterated_tikhonov", "chebyshev")):
    for solver, rule in product(solvers, ("discrepancy", "gcv", "lcurve")):
        ratios = sweep(PROBLEMS, [100], NOISES[3:], solver=solver, rule=rule)
        report(f"{solver}, {rule}", list(ratios.values()))


def well_posed():
    """The largest relative difference from lstsq."""
    rng, worst = np.random.default_rng(0), 0.0
    shapes = [(5, 5), (100, 3), (60, 60), (300, 200), (50, 120), (1500, 700)]
    for (m, n), noise, form in product(shapes, NOISES, FORMS):
        A = rng.standard_normal((m, n)) + (m == n) * 3 * n**0.5 * np.eye(m, n)
        g, _ = add_noise(A @ rng.standard_normal(n), noise, rng.integers(2**32))
        expected = np.linalg.lstsq(A, g)[0]
        worst = max(worst, np.linalg.norm(solve(form(A), g).solution - expected) / np.linalg.norm(expected))
    print(f"Well-posed systems differ from lstsq by at most {worst:.1e}")


CASES = {case.__name__: case for case in (default, large, tiny, correlated, others, rules, well_posed)}

if __name__ == "__main__":
    print("| Problem | Cases | Median | Worst | Over 5 |")
    for case in sys.argv[1:] or CASES:
        CASES[case]()
