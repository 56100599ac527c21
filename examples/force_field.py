"""A molecule's energy surface, learned from the forces on its atoms.

python -m examples.force_field [FOLDER [rmd17_ethanol.npz]]

The file holds R_train, E_train, F_train, R_test, E_test and F_test, in Å and eV, from the revised MD17 data
of Christensen and von Lilienfeld. Without it, a cluster of five atoms joined by Morse bonds is simulated.
"""

import sys

import numpy as np

from wellposed import KernelRegressor
from wellposed.functionals import derivative


def describe(R):
    """Features that ignore position and rotation, 1 / distance for each pair of atoms, and their Jacobian.

    R is molecules × atoms × 3, and the Jacobian is molecules × (atoms · 3) × pairs.
    """
    first, second = np.triu_indices(R.shape[1], 1)
    bonds = R[:, first] - R[:, second]
    features = 1 / np.linalg.norm(bonds, axis=2)
    signs = np.eye(R.shape[1])[second] - np.eye(R.shape[1])[first]
    jacobian = np.einsum("pa,mpk->makp", signs, bonds * features[..., None] ** 3)
    return features, jacobian.reshape(len(R), -1, len(first))


def forces(R):
    """By the chain rule, each component of a force is minus a directional derivative in the features."""
    features, jacobian = describe(R)
    return -derivative(features, direction=jacobian)


def errors(model, data):
    """The test errors of the energies and the forces. Forces leave a constant open, which is set here."""
    offset = np.mean(data["E_train"] - model.predict(describe(data["R_train"])[0]))
    energies = model.predict(describe(data["R_test"])[0]) + offset
    return energies - data["E_test"], model.predict(forces(data["R_test"])) - data["F_test"].ravel()


def simulated(n_train=60, n_test=300):
    shape = np.array([[0, 0, 0], [1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) * 0.7
    R = shape + 0.08 * np.random.default_rng(0).normal(size=(n_train + n_test, 5, 3))
    features, jacobian = describe(R)
    decay = np.exp(1.5 * (1 / describe(shape[None])[0] - 1 / features))
    E = np.sum((1 - decay) ** 2, axis=1)
    F = np.einsum("mcp,mp->mc", jacobian, 3 * (1 - decay) * decay / features**2).reshape(R.shape)
    parts = {"train": slice(n_train), "test": slice(n_train, None)}
    return {
        f"{k}_{part}": v[rows] for k, v in {"R": R, "E": E, "F": F}.items() for part, rows in parts.items()
    }


def main():
    from examples.figures import panels, save

    data, source = (np.load(sys.argv[2]), "Ethanol") if sys.argv[2:] else (simulated(), "A simulated cluster")
    R = data["R_train"]
    print(f"{source}: {len(R):,} geometries, and {R.size:,} force equations")
    models = {
        "energies": KernelRegressor(random_state=0).fit(describe(R)[0], data["E_train"]),
        "forces": KernelRegressor(random_state=0).fit(forces(R), data["F_train"].ravel()),
    }
    figure, axes = panels(2, width=4.2)
    for name, model in models.items():
        for ax, misses, unit in zip(axes, errors(model, data), ("meV", "meV/Å"), strict=True):
            label = f"fitted to {name}: mean {1000 * abs(misses).mean():.3g} {unit}"
            ax.hist(np.log10(1000 * abs(misses) + 1e-9), np.linspace(-2, 3.5, 56), alpha=0.6, label=label)
            ax.set(xlabel=f"log₁₀ |test error| in {unit}", yticks=[])
            print(label)
    for ax, quantity in zip(axes, ("energies", "forces"), strict=True):
        ax.set(title=f"{source}: {quantity}", ylim=(0, 1.3 * ax.get_ylim()[1]))
        ax.legend(frameon=False, loc="upper left")
    save(figure, "force_field")


if __name__ == "__main__":
    main()
