"""The boxes that fast sums put around clustered points, and the work that they save."""

import numpy as np
from matplotlib.collections import PatchCollection
from matplotlib.patches import Rectangle

from examples.figures import panels, save
from wellposed.engines.base import Allowance
from wellposed.engines.cpu import CpuEngine
from wellposed.engines.cpu.multipole.tree import Tree
from wellposed.kernels import Matern


def clusters(n, d):
    rng = np.random.default_rng(1)
    middles, cluster = rng.uniform(0.2, 0.8, (8, d)), rng.integers(8, size=n)
    return middles[cluster] + np.geomspace(0.01, 0.1, 8)[cluster, None] * rng.standard_normal((n, d))


def entries(X):
    """The cost of a product in a fit with a noise variance of 0.01, in entries of K."""
    matrix = CpuEngine().matrix(Matern(0.05), X, X).relaxed(Allowance(1e-4, 0.01))
    return matrix.sums(slice(0, len(X))).entries


def main():
    figure, (left, right) = panels(2)
    X = clusters(20_000, 2)
    boxes = Tree(X.T.copy(), [len(X)], lambda *_: 128).boxes
    leaves = [Rectangle(box["corner"], box["width"], box["width"]) for box in boxes if not box["n_children"]]
    left.plot(*X.T, ",", color="C0")
    left.add_collection(PatchCollection(leaves, facecolor="none", edgecolor="k", lw=0.3, zorder=3))
    left.set(title="Boxes follow the points", xlim=(0, 1), ylim=(0, 1), aspect="equal")

    sizes = np.array([20_000, 70_000, 250_000, 1_000_000])
    right.loglog(sizes, sizes**2 / 2, "k--", label="dense")
    for d in 3, 2, 1:
        right.loglog(sizes, [entries(clusters(n, d)) for n in sizes], "o-", label=f"fast sums, {d}-D")
    right.set(title="The work in one product", xlabel="rows", ylabel="kernel values, or their equivalent")
    right.legend(frameon=False)
    save(figure, "fast_sums")


if __name__ == "__main__":
    main()
