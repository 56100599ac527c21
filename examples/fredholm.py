"""Shaw's integral equation with 0.1% noise, and three ways to choose how far to regularize."""

import numpy as np

from examples import figures
from examples.integral_equations import add_noise, shaw
from wellposed import diagnostics, plots, solve


def main():
    t, A, f = shaw(200)
    g, noise_level = add_noise(A @ f, 1e-3)
    results = {
        "CG, discrepancy": solve(A, g, noise_level=noise_level),
        "cut-off, GCV": solve(A, g, "cutoff", rule="gcv"),
        "Tikhonov, L-curve": solve(A, g, "direct", rule="lcurve"),
    }

    figure, (picard, corner, solutions) = figures.panels(3)
    plots.picard(diagnostics.spectrum(A, g), picard).set(title="Picard plot")
    plots.l_curve(results["Tikhonov, L-curve"], corner).set(title="L-curve")
    solutions.plot(t, f, color="silver", linewidth=5, label="truth")
    for name, result in results.items():
        error = np.linalg.norm(result.solution - f) / np.linalg.norm(f)
        solutions.plot(t, result.solution, label=f"{name}: {error:.0%}")
    solutions.set(title="Solutions and their errors", xlabel="t", ylim=(-0.2, 3))
    solutions.legend(loc="upper left")
    figures.save(figure, "fredholm")


if __name__ == "__main__":
    main()
