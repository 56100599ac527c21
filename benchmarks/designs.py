"""The coverage of 95% intervals between the points of noise-free designs: python -m benchmarks.designs."""

import numpy as np

from wellposed import KernelRegressor

RESPONSES = {
    "wave": lambda a, b: np.sin(6 * b + 1.5 * a) + 2 * a**2,
    "decay": lambda a, b: np.exp(-(1 + 2 * a) * b) * np.cos(5 * b),
    "valley": lambda a, b: (3 * b - 4 * (a - 0.4) ** 2 - 1) ** 2 + np.cos(7 * a),
    "kink": lambda a, b: abs(b - 0.3 - 0.2 * a) + np.sqrt(a + 0.1),
}
GRIDS = [(3, 100), (4, 60), (6, 40), (8, 8), (15, 15), (4, 12, 4), (5, 300)]


def main() -> None:
    rng = np.random.default_rng(0)
    for steps in GRIDS:
        X = np.stack(np.meshgrid(*(np.linspace(0, 1, count) for count in steps)), -1).reshape(-1, len(steps))
        between, shares = rng.random((1000, len(steps))), []
        for name, response in RESPONSES.items():
            model = KernelRegressor(random_state=0).fit(X, response(*X.T[:2]))
            mean, std = model.predict(between, return_std=True)
            shares.append(f"{name} {np.mean(abs(mean - response(*between.T[:2])) < 1.96 * std):.0%}")
        print(" × ".join(map(str, steps)), *shares, sep="  ", flush=True)


if __name__ == "__main__":
    main()
