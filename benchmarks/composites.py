"""Sums and products of kernels: `python -m benchmarks.composites`. The forecasts need statsmodels.

`single` uses no composite, so that it also runs on an earlier release, chosen with PYTHONPATH.
"""

import timeit
from functools import partial

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as gp

from benchmarks.harness import Job, compare, main, rmse
from wellposed import KernelRegressor, kernels
from wellposed.engines.cpu import CpuEngine
from wellposed.kernels import Gaussian, Laplacian, Matern, Polynomial

X = np.random.default_rng(0).normal(size=(100_000, 9))
Z, V = X[:2000].copy(), X[:2000, :1].copy()


def milliseconds(function, repeat=7):
    return 1e3 * min(timeit.repeat(function, number=1, repeat=repeat))


def product_time(kernel, precision):
    return milliseconds(partial(CpuEngine().matrix(kernel, X, Z, precision).product, V))


def single():
    print("\nK v for 100,000 rows, 2,000 centres and 9 features, and one row's prediction")
    for kernel in (Gaussian(3.0), Matern(3.0), Matern(3.0, nu=2.5), Laplacian(9.0, p=1), Polynomial()):
        rough, exact = (product_time(kernel, precision) for precision in (np.float32, np.float64))
        model = KernelRegressor(kernel, penalty=1e-3, centers="all").fit(Z, V[:, 0])
        one = 1e3 * milliseconds(partial(model.predict, X[:1]), repeat=2000)
        print(f"  {kernel!r:<52} float32 {rough:6.1f} ms  float64 {exact:6.1f} ms  one row {one:4.0f} µs")


def three_terms():
    print("\nK v for three terms, over the sum of their separate products (target: at most 1.2)")
    cases = {
        "own columns": (
            Matern(3.0, columns=[0, 1]),
            Gaussian(3.0, columns=[2]),
            kernels.Periodic(1.0, period=2.0, columns=[2]),
        ),
        "all columns": (Gaussian(3.0), Matern(3.0), Laplacian(9.0, p=1)),
    }
    for name, (a, b, c) in cases.items():
        for precision in (np.float32, np.float64):
            apart = sum(product_time(term, precision) for term in (a, b, c))
            forms = {"2a + 3b + c/2": 2 * a + 3 * b + 0.5 * c, "2a + b c": 2 * a + b * c, "a b c": a * b * c}
            ratios = (f"{form}: {product_time(k, precision) / apart:.2f}" for form, k in forms.items())
            print(f"  {name}, {precision.__name__}.", "   ".join(ratios))


def mauna_loa():
    from statsmodels.datasets import co2

    months = co2.load().data.co2.resample("MS").mean().dropna()
    return (months.index.year + months.index.month / 12).to_numpy(), months.to_numpy(), 60


def sea_temperature():
    from statsmodels.datasets import elnino

    values = elnino.load().data.to_numpy()[:, 1:].ravel()
    return 1950 + np.arange(len(values)) / 12, values, 60


def equipment_orders():
    from statsmodels.datasets import elec_equip

    values = elec_equip.load().data.to_numpy().ravel()
    return 1995 + np.arange(len(values)) / 12, values, 24


def forecast(series):
    years, y, ahead = series()

    def ours():
        seasons = Gaussian("auto") * kernels.Periodic("auto", period=1.0)
        return KernelRegressor(Gaussian("auto") + seasons, random_state=0)

    def theirs():
        """The kernel of scikit-learn's example on Mauna Loa."""
        seasons = 4.0 * gp.RBF(100.0) * gp.ExpSineSquared(1.0, 1.0, periodicity_bounds="fixed")
        noise = 0.01 * gp.RBF(0.1) + gp.WhiteKernel(0.01)
        return GaussianProcessRegressor(
            2500.0 * gp.RBF(50.0) + seasons + 0.25 * gp.RationalQuadratic() + noise
        )

    def job(build):
        past, mean = years[:-ahead, None], y[:-ahead].mean()
        return Job(
            lambda: build().fit(past, y[:-ahead] - mean).predict(years[-ahead:, None]) + mean,
            lambda predicted: rmse(predicted, y[-ahead:]),
        )

    contenders = {"wellposed": partial(job, ours), "GaussianProcessRegressor": partial(job, theirs)}
    return compare(f"{series.__name__}: the last {ahead} months", contenders)


if __name__ == "__main__":
    forecasts = {
        each.__name__: partial(forecast, each) for each in (mauna_loa, sea_temperature, equipment_orders)
    }
    # The forecasts fork, and so come before this process starts any threads.
    main(forecasts | {"single": single, "three_terms": three_terms})
