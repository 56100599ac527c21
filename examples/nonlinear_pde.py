"""Two nonlinear partial differential equations, solved from scattered points with no mesh."""

import numpy as np

from wellposed.functionals import Equation, collocate, derivative, laplacian, value
from wellposed.kernels import Gaussian

VISCOSITY = 0.02


def waves(X):
    """The elliptic problem's solution, and minus its Laplacian."""
    slow, fast = (np.sin(k * np.pi * X).prod(axis=1) for k in (1, 4))
    return slow + 2 * fast, 2 * np.pi**2 * (slow + 32 * fast)


def elliptic(inside, edge):
    """−Δu + u³ = f in the unit square, with u given on its edge."""
    u, source = waves(inside)
    f, g = source + u**3, waves(edge)[0]
    equations = [
        Equation(lambda u, lap: u**3 - lap - f, value(inside), laplacian(inside)),
        Equation(lambda u: u - g, value(edge)),
    ]
    return collocate(Gaussian(0.2), equations)


def shock(X):
    """The solution of Burgers' equation at points (t, x), by the Cole-Hopf transformation."""
    nodes, weights = np.polynomial.hermite.hermgauss(80)
    angles = np.pi * (X[:, 1:] - np.sqrt(4 * VISCOSITY * X[:, :1]) * nodes)
    heat = weights * np.exp(-np.cos(angles) / (2 * np.pi * VISCOSITY))
    return -np.sum(heat * np.sin(angles), axis=1) / heat.sum(axis=1)


def burgers(inside, edge, **options):
    """uₜ + u uₓ = ν uₓₓ, with u = −sin πx at t = 0, and u = 0 at x = ±1."""
    g = -np.sin(np.pi * edge[:, 1])
    diffusion = derivative(inside, 0) - VISCOSITY * derivative(inside, 1, 1)
    equations = [
        Equation(lambda rest, u, u_x: rest + u * u_x, diffusion, value(inside), derivative(inside, 1)),
        Equation(lambda u: u - g, value(edge)),
    ]
    return collocate(Gaussian([18**-0.5, 800**-0.5]), equations, **options)


def square(n_inside, n_each_side, rng, sides=4):
    """Random points in the unit square, and on its sides. The side where the first feature is 1 is last."""
    edge = rng.random((4, n_each_side, 2))
    edge[0, :, 0], edge[1, :, 1], edge[2, :, 1], edge[3, :, 0] = 0, 0, 1, 1
    return rng.random((n_inside, 2)), edge[:sides].reshape(-1, 2)


def grid(size):
    return np.stack(np.meshgrid(*[np.linspace(0, 1, size)] * 2), axis=-1).reshape(-1, 2)


def strip(X):
    """From the unit square to times in [0, 1] and places in [−1, 1]."""
    return X * [1, 2] - [0, 1]


def main():
    from examples.figures import panels, save

    rng, size = np.random.default_rng(0), 150
    problems = [
        ("−Δu + u³ = f", "xy", elliptic, square(900, 31, rng), grid(size), lambda X: waves(X)[0]),
        (
            "Burgers' equation",
            "tx",
            burgers,
            [*map(strip, square(1000, 67, rng, 3))],
            strip(grid(size)),
            shock,
        ),
    ]
    figure, rows = panels(2, 2, width=4.2)
    for (title, names, solve, points, X, exact), (left, right) in zip(problems, rows, strict=True):
        model = solve(*points)
        errors = (solution := model.predict(X)) - exact(X)
        summary = f"RMS error {np.sqrt(np.mean(errors**2)):.1e} after {model.n_iter_} steps"
        print(f"{title}: {summary}")
        mesh = X.T.reshape(2, size, size)
        figure.colorbar(left.pcolormesh(*mesh, solution.reshape(size, size), cmap="RdBu_r"))
        logs = np.log10(abs(errors) + 1e-16).reshape(size, size)
        figure.colorbar(right.pcolormesh(*mesh, logs, vmin=logs.max() - 4), label="log₁₀ |error|")
        left.plot(*np.vstack(points).T, "k.", markersize=1)
        left.set(title=title, xlabel=names[0], ylabel=names[1])
        right.set(title=summary, xlabel=names[0])
    save(figure, "nonlinear_pde")


if __name__ == "__main__":
    main()
