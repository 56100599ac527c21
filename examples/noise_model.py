"""Learning is an inverse problem whose data and operator both carry noise of size 1/√n."""

import numpy as np

from examples import figures
from examples.known_problem import AXES, EIGENVALUES, TARGET, draw, slope
from wellposed.kernels import Linear
from wellposed.operators import SamplingOperator


def noise(n, rng):
    """How far Sₙ*y and Sₙ*Sₙ lie from their values with infinite data."""
    X, y = draw(n, rng)
    S = SamplingOperator(Linear(), X, centers=AXES)
    data = S.H @ y / n - np.sqrt(EIGENVALUES) * TARGET
    operator = S.H @ (S @ AXES) / n - np.diag(EIGENVALUES)
    return np.linalg.norm(data), np.linalg.norm(operator, 2)


def main():
    rng, sizes = np.random.default_rng(0), 2 ** np.arange(5, 15)
    norms = np.array([[noise(n, rng) for _ in range(20)] for n in sizes])
    figure, ax = figures.panels(1, width=5.5, height=3.8)
    names = ["data, ‖Sₙ*y − S*f‖", "operator, ‖Sₙ*Sₙ − S*S‖"]
    for name, values in zip(names, norms.transpose(2, 1, 0), strict=True):
        print(label := f"{name}: slope {slope(sizes, values.mean(axis=0)):.2f}")
        ax.loglog(sizes, values.mean(axis=0), "o-", label=label)
        ax.fill_between(sizes, *np.quantile(values, [0.1, 0.9], axis=0), alpha=0.15)
    ax.loglog(sizes, 1 / np.sqrt(sizes), "k:", label="1/√n")
    ax.set(title="The noise that sampling adds", xlabel="n", ylabel="norm")
    ax.legend()
    figures.save(figure, "noise_model")


if __name__ == "__main__":
    main()
