"""Time taken over `time_budget`, for every loss and solver: python -m benchmarks.budgets [seconds] [rows]."""

import sys
import time

import numpy as np

from wellposed import KernelClassifier, KernelRegressor
from wellposed.solvers import BY_NAME


def main(budget: float, n_rows: int) -> None:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows + 2000, 8))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] / 2 + 0.1 * rng.standard_normal(len(X))
    classes = np.digitize(y, np.quantile(y, np.arange(1, 8) / 8))
    cases = [(KernelRegressor, {"solver": name}, y) for name in ("auto", *BY_NAME)]
    cases += [(KernelRegressor, {"loss": name}, np.exp(y / 2)) for name in ("huber", "poisson", "quantile")]
    cases += [(KernelClassifier, {"loss": name}, classes) for name in ("squared", "logistic")]
    for kind, options, targets in cases:
        for _ in range(2):  # The first fit may compile.
            began = time.perf_counter()
            model = kind(time_budget=budget, random_state=0, **options).fit(X[:n_rows], targets[:n_rows])
            if (share := (time.perf_counter() - began) / budget) < 1.2:
                break
        score = model.score(X[n_rows:], targets[n_rows:])
        print(
            f"{kind.__name__} {options}: {share:.2f} of the budget, {len(model.dual_coef_)} centres, "
            f"{model.result_.status}, test score {score:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 2.0, int(sys.argv[2]) if sys.argv[2:] else 30_000)
