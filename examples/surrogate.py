"""A surrogate that learns from gradients, and picks the points at which to run an expensive model next."""

import numpy as np
from scipy.stats import norm, qmc

from wellposed import KernelRegressor

LOW, HIGH, LEAST = np.array([-5, 0]), np.array([10, 15]), 5 / (4 * np.pi)


def branin(X):
    """Branin's function, which has three equal minima, and its gradient."""
    x, y = X.T
    valley, ripple = y - 5.1 * (x / np.pi / 2) ** 2 + 5 * x / np.pi - 6, 10 * (1 - 1 / (8 * np.pi))
    by_x = 2 * valley * (5 / np.pi - 5.1 * x / (2 * np.pi**2)) - ripple * np.sin(x)
    return valley**2 + ripple * np.cos(x) + 10, np.column_stack([by_x, 2 * valley])


def minimize(seed, n_runs, use_gradients):
    """Start from four points. Then always run the candidate whose expected improvement is greatest."""
    rng = np.random.default_rng(seed)
    X = qmc.scale(qmc.LatinHypercube(2, seed=rng).random(4), LOW, HIGH)
    while True:
        y, G = branin(X)
        model = KernelRegressor(random_state=0).fit(X, y, gradients=G if use_gradients else None)
        if len(X) == n_runs:
            return X, model
        near_best = X[y.argmin()] + rng.normal(size=(500, 2)) * np.geomspace(0.01, 1, 500)[:, None]
        candidates = np.vstack([rng.uniform(LOW, HIGH, (2000, 2)), near_best.clip(LOW, HIGH)])
        mean, std = model.predict(candidates, return_std=True)
        z = (y.min() - mean) / (std + 1e-12)
        X = np.vstack([X, candidates[np.argmax(std * (z * norm.cdf(z) + norm.pdf(z)))]])


def main(n_runs=16, n_seeds=5):
    from examples.figures import panels, save

    figure, (surface, progress) = panels(2, width=4.2)
    for label, use_gradients in (("values alone", False), ("values and gradients", True)):
        runs = [minimize(seed, n_runs, use_gradients) for seed in range(n_seeds)]
        gaps = np.median([np.minimum.accumulate(branin(X)[0]) - LEAST for X, _ in runs], axis=0)
        progress.semilogy(np.arange(1, n_runs + 1), gaps, "o-", markersize=3, label=label)
        print(f"With {label}, {n_runs} runs end {gaps[-1]:.1e} above the minimum (median of {n_seeds})")
    progress.set(xlabel="runs", ylabel="best value above the minimum", title=f"Median of {n_seeds} starts")
    progress.legend(frameon=False)
    (X, model), mesh = runs[0], np.meshgrid(*np.linspace(LOW, HIGH, 120).T)
    heights = model.predict(np.reshape(mesh, (2, -1)).T).reshape(120, 120)
    surface.contourf(*mesh, np.log(heights.clip(LEAST)), 20, cmap="Blues_r")
    surface.plot(*X[:4].T, "ks", markersize=4, label="first four", clip_on=False)
    surface.plot(*X[4:].T, "o", color="C1", markersize=4, label="picked", clip_on=False)
    surface.set(title=f"The surrogate after {n_runs} runs with gradients", xlabel="x₀", ylabel="x₁")
    surface.legend(loc="upper right")
    save(figure, "surrogate")


if __name__ == "__main__":
    main()
