"""The GPU engine on a real card, beside Falkon's fastest mode if that imports.

Usage: python -m benchmarks.gpu [products] [fits] [accuracy] [scale] [--shrink FACTOR]
"""

import argparse
import math
import statistics
import time
import warnings
from unittest import mock

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning

from benchmarks import datasets, published
from benchmarks.fits import SETTINGS
from benchmarks.harness import rmse
from wellposed import KernelRegressor
from wellposed.engines import select_engine
from wellposed.engines.cuda.engine import CudaEngine
from wellposed.kernels import Gaussian

# No more centres than InCoreFalkon gets right, and a fiftieth of TAXI's rows.
SHAPES = {
    name: shape._replace(n_rows=min(shape.n_rows, 20_000_000), n_centers=min(shape.n_centers, 40_000))
    for name, shape in published.SHAPES.items()
    if name != "YELP"
}
# Those of Falkon's own benchmarks, by the number of features.
ITERATIONS = {90: 20, 18: 20, 28: 12, 9: 10, 440: 10}
PRODUCT_TARGETS = {9: 3.5e12, 28: 3.0e12, 90: 1.5e12}


def shrunk(shape, factor):
    return shape._replace(n_rows=shape.n_rows // factor, n_centers=shape.n_centers // factor)


def timed(function, *args):
    """Seconds and result. Each function here returns only once the card has finished."""
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, result


def fit(split, n_centers, length_scale, penalty, device="cuda", **options):
    centers = split.X_train[:n_centers]
    options |= {"penalty": penalty, "centers": centers, "fit_intercept": False, "verbose": False}
    return KernelRegressor(Gaussian(length_scale), device=device, **options).fit(split.X_train, split.y_train)


def fit_ours(shape, split):
    settings = shape.n_centers, shape.length_scale, shape.penalty
    return fit(split, *settings, solver="falkon", max_iter=ITERATIONS[shape.n_features]).predict


def fit_falkon(shape, split):
    import falkon

    X, Y = (torch.from_numpy(A).reshape(shape.n_rows, -1).cuda() for A in (split.X_train, split.y_train))
    options = falkon.FalkonOptions(pc_epsilon_32=1e-6)
    model = falkon.InCoreFalkon(
        falkon.kernels.GaussianKernel(shape.length_scale, opt=options),
        shape.penalty,
        shape.n_centers,
        center_selection=falkon.center_selection.FixedSelector(X[: shape.n_centers].clone()),
        maxiter=ITERATIONS[shape.n_features],
        options=options,
    ).fit(X, Y)
    torch.cuda.synchronize()
    return lambda X_test: model.predict(torch.from_numpy(X_test).cuda()).cpu().numpy()


def measure(fitter, shape, split):
    """The seconds of a warm-up on a tenth of the rows and centres, then of the fit, and its test error."""
    small = shrunk(shape, 10)
    few = split._replace(X_train=split.X_train[: small.n_rows], y_train=split.y_train[: small.n_rows])
    first, _ = timed(fitter, small, few)
    seconds, predict = timed(fitter, shape, split)
    error = rmse(predict(split.X_test), split.y_test)
    del predict
    torch.cuda.empty_cache()
    return first, seconds, error


def describe(first, seconds, error):
    return f"{seconds:6.2f} s, RMSE {error:.5f} (warm-up {first:.1f} s)"


def products(shrink):
    """K V for 1,000,000 rows and 50,000 centres, from host vector to host vector."""
    for n_features, target in PRODUCT_TARGETS.items():
        X = datasets.synthetic(1_000_000 // shrink, n_features).X_train
        Z, kernel = X[: 50_000 // shrink], Gaussian(math.sqrt(n_features))
        V = np.random.default_rng(0).standard_normal((len(Z), 1))
        engine = select_engine("cuda")
        matrix = engine.matrix(kernel, X, Z, np.float32, cache_bytes=engine.memory)
        exact = kernel(X[-256:], Z) @ V
        error = np.linalg.norm(matrix.product(V)[-256:] - exact) / np.linalg.norm(exact)
        rate = len(X) * len(Z) / statistics.median(timed(matrix.product, V)[0] for _ in range(5))
        print(
            f"{n_features:3} features: {rate:.2e} entries/s (target {target:.1e}), error {error:.1e} (2e-6)"
        )


def fits(shrink):
    """Whole fits from host arrays, with the same centres and penalty, and no more iterations than Falkon."""
    try:
        from falkon import InCoreFalkon  # noqa: F401

        has_peer = True
    except ImportError:
        has_peer = False
    speedups = []
    for name, full in SHAPES.items():
        shape = shrunk(full, shrink)
        split = shape.synthetic()
        ours = measure(fit_ours, shape, split)
        print(f"{name:13} wellposed    {describe(*ours)}")
        if has_peer:
            theirs = measure(fit_falkon, shape, split)
            speedups.append(theirs[1] / ours[1])
            print(f"{'':13} InCoreFalkon {describe(*theirs)}: {speedups[-1]:.1f}× (target 5×)")
    if has_peer:
        print(f"Geometric mean: {statistics.geometric_mean(speedups):.1f}× (target 8×)")


def accuracy(shrink):
    """Real data with 2,048 centres, against the float64 direct solution on the CPU."""
    for name, settings in SETTINGS.items():
        try:
            split = datasets.standardised(datasets.load(name))
        except FileNotFoundError as error:
            print(f"{name:13} skipped: {error}")
            continue
        rows, n_centers = slice(None, None, shrink), max(2048 // shrink, 1)
        split = datasets.Split(*(part[rows] for part in split))
        exact, ours = (
            rmse(fit(split, n_centers, *settings, device, solver=solver).predict(split.X_test), split.y_test)
            for device, solver in (("cpu", "direct"), ("cuda", "auto"))
        )
        print(f"{name:13} RMSE {ours:.5f}, exact {exact:.5f}: {ours / exact - 1:+.2%} (target 0.5%)")


def scale(shrink):
    """Many centres, rows streamed from the host, and one pass over very many rows."""
    shape = shrunk(SHAPES["HIGGS"], shrink)
    split = shape.synthetic()
    many = shape._replace(n_centers=120_000 // shrink)
    print(f"HIGGS with {many.n_centers:,} centres: {describe(*measure(fit_ours, many, split))}")

    resident, matrix = measure(fit_ours, shape, split)[1], CudaEngine.matrix
    with mock.patch.object(CudaEngine, "matrix", lambda *args, cache_bytes=0: matrix(*args)):
        streamed = measure(fit_ours, shape, split)[1]
    print(f"HIGGS streamed: {streamed:.2f} s, {resident / streamed:.0%} of the resident speed (target 85%)")

    X = np.random.default_rng(0).standard_normal((10**8 // shrink, 9), dtype=np.float32)
    Z = X[: 100_000 // shrink]
    engine, step = select_engine("cuda"), (np.ones((len(Z), 1)), np.zeros(1))
    engine.matrix(Gaussian(), Z, Z, np.float32).normal(*step)
    seconds, _ = timed(engine.matrix(Gaussian(), X, Z, np.float32).normal, *step)
    print(f"One streamed pass over {len(X):,} × 9 rows with {len(Z):,} centres: {seconds:.1f} s")
    print(f"Scaled to 10⁹ rows, not measured: {seconds * 1e9 / len(X):.0f} s")


def main(arguments=None):
    parts = {part.__name__: part for part in (products, fits, accuracy, scale)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="part", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--shrink", type=int, default=1, help="divide the rows and centres, for a small card")
    options = parser.parse_args(arguments)
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"there is no part {min(unknown)!r}")
    print(f"{select_engine('cuda').card.name}, PyTorch {torch.__version__}")
    warnings.simplefilter("ignore", ConvergenceWarning)  # The iteration counts are Falkon's.
    for name in options.parts or parts:
        print(f"\n{parts[name].__doc__}")
        parts[name](options.shrink)


if __name__ == "__main__":
    main()
