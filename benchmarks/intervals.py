"""The coverage of intervals, overall and in each fifth of the predictions.

python -m benchmarks.intervals [--rows N] [table ...]. The tables are Parquet files in WELLPOSED_DATA/tables.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

from benchmarks.datasets import path
from wellposed import KernelRegressor

NOISES = {
    "even": lambda X, rng: 0.3 * rng.normal(size=len(X)),
    "funnel": lambda X, rng: 0.2 * np.exp(X[:, 2]) * rng.normal(size=len(X)),
    "skewed": lambda X, rng: 0.3 * rng.exponential(size=len(X)),
    "heavy": lambda X, rng: 0.2 * rng.standard_t(3, size=len(X)),
    "none": lambda X, rng: 0,
}


def rows_of(name):
    if name in NOISES:
        rng = np.random.default_rng(0)
        X = rng.uniform(-2, 2, (20_000, 3))
        return pd.DataFrame(X), pd.Series(np.sin(2 * X[:, 0]) + X[:, 1] ** 2 + NOISES[name](X, rng))
    table = pd.read_parquet(path(f"tables/{name}.parquet")).sample(frac=1, random_state=0)
    return table.drop(columns="target"), table["target"]


def report(name, n_rows):
    X, y = rows_of(name)
    n_test = min(len(y) // 4, 5000)
    train, actual = slice(n_test, n_test + n_rows), y.to_numpy()[:n_test]
    model = KernelRegressor(random_state=0).fit(X[train], y[train])
    mean, std = model.predict(X[:n_test], return_std=True)
    fifths = np.array_split(np.argsort(mean), 5)
    bounds = {f"{share:.0%}": model.predict_interval(X[:n_test], share) for share in (0.5, 0.95, 0.99)}
    for label, (low, high) in (bounds | {"±1.96 std": (mean - 1.96 * std, mean + 1.96 * std)}).items():
        inside = (low <= actual) & (actual <= high)
        shares = " ".join(f"{inside[rows].mean():.1%}" for rows in fifths)
        rest = f"below {np.mean(actual < low):.1%}  width {np.mean(high - low):.3g}"
        print(f"{name:12} {label:10} {inside.mean():.1%}  fifths {shares}  {rest}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=["diamonds", "ames", "bikeshare"], help=", ".join(NOISES))
    parser.add_argument("--rows", type=int, default=5000)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "X: ")  # Unseen levels and new gaps.
    for name in arguments.names:
        report(name, arguments.rows)
