"""Five methods, each with its theoretical parameters, all learn at the rate n^(−2r/(2r+1))."""

import numpy as np

from examples import figures
from examples.known_problem import METHODS, R, draw, estimator, excess_risk, slope

THEORY = -2 * R / (2 * R + 1)


def risks(sizes, repeats):
    """Each method's mean excess risk at each size."""
    rng, found = np.random.default_rng(0), np.zeros((len(METHODS), len(sizes)))
    for j, n in enumerate(sizes):
        for X, y in (draw(n, rng) for _ in range(repeats)):
            found[:, j] += [excess_risk(estimator(method, n).fit(X, y)) / repeats for method in METHODS]
    return dict(zip(METHODS, found, strict=True))


def main():
    sizes = 2 ** np.arange(10, 18)
    figure, ax = figures.panels(1, width=5.5, height=3.8)
    for (method, risk), marker in zip(risks(sizes, 2).items(), "osD^+", strict=True):
        print(label := f"{method}: slope {slope(sizes, risk):.3f}")
        ax.loglog(sizes, risk, marker=marker, markersize=5, label=label)
    ax.loglog(sizes, 2 * risk[0] * (sizes / sizes[0]) ** THEORY, "k:", label=f"theory: slope {THEORY:.3f}")
    ax.set(title=f"Learning rates at r = {R}", xlabel="n", ylabel="excess risk")
    ax.legend(loc="lower left", fontsize=8)
    figures.save(figure, "rates")


if __name__ == "__main__":
    main()
