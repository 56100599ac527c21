"""The number of iterations regularizes as a penalty does, and one run gives the whole path."""

import numpy as np

from examples import figures
from wellposed import KernelRegressor, diagnostics, plots
from wellposed.kernels import Gaussian
from wellposed.solvers import Chebyshev, Direct, Landweber, Nesterov, SpectralCutoff


def target(X):
    return np.sin(3 * X[:, 0]) * np.exp(-(X[:, 0] ** 2) / 4)


def main():
    rng, kernel = np.random.default_rng(0), Gaussian(0.5)
    X, X_held = rng.uniform(-3, 3, (100, 1)), rng.uniform(-3, 3, (2000, 1))
    y, y_held = (target(points) + 0.3 * rng.standard_normal(len(points)) for points in (X, X_held))
    validated = {"validation": (X_held, y_held), "random_state": 0}
    tikhonov = KernelRegressor(kernel, **validated).fit(X, y)
    landweber = KernelRegressor(kernel, solver="landweber", **validated).fit(X, y)
    too_long = KernelRegressor(kernel, solver="cg", max_iter=150, early_stopping=False).fit(X, y)

    figure, ((fits, by_iteration, by_penalty), (filters, spectrum, dimension)) = figures.panels(3, 2)
    grid = np.linspace(-3, 3, 400)[:, None]
    fits.plot(X, y, ".", color="silver")
    fits.plot(grid, too_long.predict(grid), color="C3", linewidth=0.8, label="CG, not stopped")
    fits.plot(grid, tikhonov.predict(grid), linewidth=3, label=f"Tikhonov, λ = {tikhonov.penalty_:.1g}")
    fits.plot(grid, landweber.predict(grid), label=f"Landweber, t = {landweber.n_iter_}")
    fits.set(title="Two ways to the same fit", xlabel="x", ylim=(-1.6, 2.6))
    fits.legend(loc="upper left")
    plots.path(landweber, by_iteration).set(title="Landweber", yscale="linear", ylim=(0, 0.35))
    plots.path(tikhonov, by_penalty).set(title="Tikhonov", yscale="linear", ylim=(0, 0.35))
    by_penalty.invert_xaxis()

    sigma = np.logspace(-4, 0, 400)
    settings = {
        "Tikhonov, λ = 0.01": (Direct(), {"penalty": 0.01}),
        "cut-off, λ = 0.01": (SpectralCutoff(), {"penalty": 0.01}),
        "Landweber, t = 100": (Landweber(), {"n_iter": 100}),
        "Chebyshev, t = 15": (Chebyshev(), {"n_iter": 15}),
        "Nesterov, t = 26": (Nesterov(), {"n_iter": 26}),
    }
    factors = {
        name: diagnostics.filter_factors(s, sigma, **options) for name, (s, options) in settings.items()
    }
    plots.filters(sigma, factors, filters).set(title="Filters")
    filters.legend(loc="upper left", fontsize=7)
    eigenvalues = diagnostics.kernel_spectrum(kernel, X)
    plots.spectrum(eigenvalues, spectrum).set(title="Spectrum of K/n")
    plots.effective_dimension(eigenvalues, ax=dimension).set(title="Effective dimension")
    for name, model in (("Tikhonov", tikhonov), ("Landweber", landweber)):
        print(f"{name}: held-out error {np.mean((model.predict(X_held) - y_held) ** 2):.4f}")
    figures.save(figure, "early_stopping")


if __name__ == "__main__":
    main()
