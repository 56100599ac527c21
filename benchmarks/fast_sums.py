"""Exact fits in one to three dimensions: `python -m benchmarks.fast_sums`.

The target is a draw from a Gaussian process with the kernel that the fit is given, plus noise. An error is
the RMSE against the draw itself, at new points.
"""

import sys
import time
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from benchmarks.harness import Job, PeakMemory, compare, main, rmse
from benchmarks.products import blas_flops
from wellposed import KernelRegressor
from wellposed.engines.base import Allowance
from wellposed.engines.cpu import CpuEngine
from wellposed.kernels import Matern

LENGTH, NOISE, N_TEST = 0.05, 0.1, 10_000
LAYOUTS = ("uniform", "clustered")


def points(layout, n, d):
    """In the unit cube, or in twenty clusters whose widths run from 0.003 to 0.1."""
    rng = np.random.default_rng(0)
    if layout == "uniform":
        return rng.random((n, d))
    middles, cluster = rng.random((20, d)), rng.integers(20, size=n)
    return middles[cluster] + np.geomspace(0.003, 0.1, 20)[cluster, None] * rng.standard_normal((n, d))


def draw(X):
    """A sum of waves with the spectrum of the Matérn 3/2 kernel."""
    rng, d = np.random.default_rng(1), X.shape[1]
    frequencies, directions = np.geomspace(0.1, 300, 160), rng.standard_normal((160, d))
    powers = frequencies**d / (3 + frequencies**2) ** (1.5 + d / 2)
    waves = directions * (frequencies / LENGTH / np.linalg.norm(directions, axis=1))[:, None]
    X, f = X.T.astype(np.float32), np.zeros(len(X))
    for wave, height in zip(waves.astype(np.float32), np.sqrt(2 * powers / powers.sum()), strict=True):
        f += height * np.cos(wave @ X + 2 * np.pi * rng.random())
    return f


def problem(layout, n, d, noise=NOISE):
    """X and y, and new points with the true values there."""
    X = points(layout, n + N_TEST, d)
    f = draw(X)
    return X[:n], f[:n] + noise * np.random.default_rng(2).standard_normal(n), X[n:], f[n:]


def fit(X, y, ridge=NOISE**2):
    return KernelRegressor(kernel=Matern(LENGTH), penalty=ridge / len(X), centers="all").fit(X, y)


def true_error(model, X, y, ridge=NOISE**2):
    """What `tol` bounds, from the residuals of 100 rows with no fast sums and none of the library's code."""
    c, residuals = model.dual_coef_, []
    for i in range(0, len(X), len(X) // 100):
        r = np.sqrt(3) / LENGTH * cdist(X[i, None], X)[0]
        residuals.append(y[i] - model.intercept_ - ((1 + r) * np.exp(-r)) @ c - ridge * c[i])
    return np.sqrt(np.mean(np.square(residuals)) / (ridge * np.mean(c * y)))


def million():
    X, y, new, true = problem("uniform", 10**6, 2)
    score = partial(rmse, actual=true)

    def vecchia(neighbors):
        """Its predictions regress on their own neighbours, so the training rows need next to none."""
        import gpboost

        def run():
            options = {"gp_approx": "vecchia", "num_neighbors": 1, "vecchia_ordering": "none"}
            model = gpboost.GPModel(gp_coords=X, cov_function="matern", cov_fct_shape=1.5, **options)
            model.set_prediction_data(num_neighbors_pred=neighbors)
            given = {"cov_pars": np.array([NOISE**2, 1.0, LENGTH]), "predict_response": False}
            return model.predict(y=y, gp_coords_pred=new, **given)["mu"]

        return Job(run, score)

    contenders = {"wellposed": lambda: Job(lambda: fit(X, y).predict(new), score)}
    contenders["GPBoost, 300 neighbours"] = partial(vecchia, 300)
    note = f" (float32 matrix product: {blas_flops(np.float32) / 1e9:.0f} GFLOP/s)"
    return compare("Fit 1,000,000 points in 2-D, and predict 10,000", contenders, slack=0.01, note=note)


def scaling(d, layout):
    fit(*problem(layout, 25_000, d)[:2])  # Loads the compiled code.
    print(f"\n{d}-D, {layout}")
    seconds = []
    for n in 10**5, 10**6:
        X, y, _, _ = problem(layout, n, d)
        with (peak := PeakMemory()):
            began = time.perf_counter()
            model = fit(X, y)
            seconds.append(time.perf_counter() - began)
        print(
            f"  {n:>9,} points {seconds[-1]:7.2f} s {peak.megabytes:6.0f} MB {model.n_iter_:4} iterations"
            f"  true error {true_error(model, X, y):.1e}",
            flush=True,
        )
    print(f"  {seconds[1] / seconds[0]:.1f}× the time")


def errors():
    """Fast sums must leave the true error below `tol`, whether the residual is noise or is smooth."""
    print("\nThe true error of fits on 50,000 points in 2-D, for tol=0.001")
    for layout in LAYOUTS:
        for noise in 0.0, NOISE:
            X, y, _, _ = problem(layout, 50_000, 2, noise)
            found = {ridge: true_error(fit(X, y, ridge), X, y, ridge) for ridge in (1e-6, 1e-2, 1.0, 100.0)}
            print(
                f"  {layout}, noise {noise}:", ", ".join(f"{e:.0e} at ridge {r:g}" for r, e in found.items())
            )


def products():
    """The cost model beside the truth. The dense time is scaled up from a few rows."""
    print(f"\n{'One product':<25}{'dense':>9}{'set-up':>9}{'fast':>9}  dense / fast: found, expected")
    for d, n in (1, 10**6), (2, 20_000), (2, 10**5), (2, 10**6), (3, 30_000), (3, 10**5):
        for layout in LAYOUTS:
            X, v, engine, kernel = points(layout, n, d), np.ones((n, 1)), CpuEngine(), Matern(LENGTH)
            allowance = Allowance(1e-4, NOISE**2)
            few = engine.matrix(kernel, X[: min(1000, 2 * 10**8 // n)], X)
            matrix = engine.matrix(kernel, X, X, cache_bytes=1).relaxed(allowance)
            _, dense, first, fast = (_seconds(each.product, v) for each in (few, few, matrix, matrix))
            dense *= n / 2 / few.shape[0]
            expected = n**2 / 2 * engine.entry_seconds(d, 1, np.float64)
            expected /= engine.product_seconds(kernel, X, X, 1, np.float64, allowance)
            times = "".join(f"{each:9.3f}" for each in (dense, first - fast, fast))
            print(f"{n:>9,} {layout:<10} {d}-D {times} {dense / fast:12.1f}{expected:10.1f}", flush=True)


def _seconds(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


if __name__ == "__main__":
    if "--cpu" in sys.argv:  # On a shared machine, CPU seconds are steadier than the clock's.
        sys.argv.remove("--cpu")
        time.perf_counter = time.process_time
    growth = {f"scaling_{d}d_{layout}": partial(scaling, d, layout) for d in (1, 2, 3) for layout in LAYOUTS}
    main({"million": million, "errors": errors, "products": products} | growth)
