"""At the same accuracy, each method after Tikhonov's takes less computation."""

import bisect
import time

import numpy as np

from examples import figures
from examples.known_problem import METHODS, draw, estimator, excess_risk, slope


def iterations_to_match(method, X, y):
    """The fewest iterations that are as accurate as Tikhonov."""
    wanted, model = excess_risk(estimator("Tikhonov", len(X)).fit(X, y)), estimator(method, len(X))

    def enough(t):
        return excess_risk(model.set_params(max_iter=t).fit(X, y)) <= wanted

    return bisect.bisect_left(range(model.max_iter), True, lo=1, key=enough)


def measure(method, X, y):
    """Seconds and excess risk, with every row as a centre for all but FALKON. Little of K is cached."""
    model = estimator(method, len(X), centers="all")
    if method in ("Landweber", "Chebyshev"):
        model.set_params(max_iter=iterations_to_match(method, X, y))
    if method != "Tikhonov":
        model.set_params(max_memory=9000 * len(X))
    seconds = []
    while len(seconds) < 3 and sum(seconds) < 1:
        began = time.perf_counter()
        model.fit(X, y)
        seconds.append(time.perf_counter() - began)
    return min(seconds), excess_risk(model)


def main():
    sizes = np.array([3000, 4200, 6000, 8500, 12_000])
    data = [draw(n, np.random.default_rng(0)) for n in sizes]
    figure, (cost, accuracy) = figures.panels(2, width=4.4, height=3.6)
    for method, marker in zip(METHODS, "osD^+", strict=True):
        measure(method, *data[0])  # The first fit loads compiled code.
        seconds, risk = np.transpose([measure(method, X, y) for X, y in data])
        print(f"{method}: {seconds[-1]:.2f} s for a risk of {risk[-1]:.1e} at n = {sizes[-1]:,}")
        cost.loglog(sizes, seconds, marker=marker, label=f"{method}: $n^{{{slope(sizes, seconds):.1f}}}$")
        accuracy.loglog(sizes, risk, marker=marker)
    cost.set(title="Time to fit", ylabel="seconds")
    accuracy.set(title="Accuracy, on as many powers of ten", ylabel="excess risk")
    spread = np.sqrt(np.divide(*cost.get_ylim()[::-1]))
    accuracy.set_ylim(risk.mean() / spread, risk.mean() * spread)
    for ax in (cost, accuracy):
        ax.set_xticks(sizes[::2], [f"{n:,}" for n in sizes[::2]])
        ax.set_xticks([], minor=True)
        ax.set_xlabel("n")
    figure.legend(loc="outside right center")
    figures.save(figure, "costs")


if __name__ == "__main__":
    main()
