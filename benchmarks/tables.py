"""Default fits to raw tables, beside CatBoost and LightGBM if they import.

python -m benchmarks.tables [TABLE ...] [--rows 5000] [--peers catboost lightgbm] [--cache FILE]

The error is the RMSE over the target's standard deviation, or the log loss. Every side has one thread, and
the time is CPU time. The search was developed on the first six tables, and only checked on the others.
"""

import argparse
import json
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.metrics import log_loss

from benchmarks import datasets
from benchmarks.harness import rmse
from wellposed import KernelClassifier, KernelRegressor

DEVELOPED = ["ames", "churn", "diamonds", "bikeshare", "adult", "insteval"]
CHECKED = ["credit_data", "hpc_jobs", "hotel_rates", "loans", "flights", "movies"]


def load(name, most_rows):
    """The first quarter of the shuffled rows, at most 5,000, is for testing."""
    X = pd.read_parquet(datasets.path(f"tables/{name}.parquet")).sample(frac=1, random_state=0)
    y, cut = X.pop("target"), min(len(X) // 4, 5000)
    y = y.to_numpy(float if y.dtype.kind in "iuf" else str)
    return datasets.Split(X[cut:][:most_rows], y[cut:][:most_rows], X[:cut], y[:cut])


def for_boosting(split):
    """Dates as time, hour, weekday and day of the year, and text as categories."""
    columns = {}
    for name, column in pd.concat([split.X_train, split.X_test]).items():
        if column.dtype.kind == "M":
            parts = column.astype("int64"), column.dt.hour, column.dt.dayofweek, column.dt.dayofyear
            columns |= {f"{name}_{number}": part for number, part in enumerate(parts)}
        elif column.dtype.kind in "iufb":
            columns[name] = column.astype(float)
        else:
            columns[name] = pd.Categorical(pd.factorize(column)[0] + 1)
    X = pd.DataFrame({f"x{number}": np.array(c) for number, c in enumerate(columns.values())})
    X = X.astype(
        {new: "category" for new, c in zip(X, columns.values(), strict=True) if c.dtype == "category"}
    )
    return split._replace(X_train=X[: len(split.y_train)], X_test=X[len(split.y_train) :])


def fit_wellposed(X, y, classifies, seed=0):
    return (KernelClassifier if classifies else KernelRegressor)(random_state=seed).fit(X, y)


def fit_catboost(X, y, classifies):
    import catboost

    kind, cut = catboost.CatBoostClassifier if classifies else catboost.CatBoostRegressor, len(y) // 8
    levels = list(X.select_dtypes("category"))
    model = kind(cat_features=levels, verbose=False, allow_writing_files=False)
    return model.fit(X[cut:], y[cut:], eval_set=(X[:cut], y[:cut]), early_stopping_rounds=50)


def fit_lightgbm(X, y, classifies):
    import lightgbm

    kind, cut = lightgbm.LGBMClassifier if classifies else lightgbm.LGBMRegressor, len(y) // 8
    model = kind(n_estimators=2000, learning_rate=0.05, verbose=-1)
    stop = lightgbm.early_stopping(50, verbose=False)
    return model.fit(X[cut:], y[cut:], eval_set=[(X[:cut], y[:cut])], callbacks=[stop])


PEERS = {"catboost": fit_catboost, "lightgbm": fit_lightgbm}


def measure(fit, split):
    """The test error, and the seconds that the fit took: by the clock, and over all its threads."""
    classifies, began = split.y_train.dtype.kind == "U", (time.perf_counter(), time.process_time())
    model = fit(split.X_train, split.y_train, classifies)
    seconds = time.perf_counter() - began[0], time.process_time() - began[1]
    if classifies:
        return log_loss(split.y_test, model.predict_proba(split.X_test), labels=model.classes_), *seconds
    return rmse(model.predict(split.X_test), split.y_test) / split.y_train.std(), *seconds


def measure_peer(peer, name, split, cache):
    known = json.loads(cache.read_text()) if cache and cache.exists() else {}
    if (key := f"{peer} {name} {len(split.y_train)}") not in known:
        known[key] = measure(PEERS[peer], for_boosting(split))
        if cache:
            cache.write_text(json.dumps(known))
    return known[key]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="*", default=DEVELOPED + CHECKED)
    parser.add_argument("--rows", type=int, default=5000, help="the most training rows")
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=list(PEERS))
    parser.add_argument("--cache", type=Path, help="a file that keeps the peers' results")
    options = parser.parse_args()
    ratios = {peer: {} for peer in options.peers if find_spec(peer)}
    for name in options.tables:
        split = load(name, options.rows)
        results = {"wellposed": measure(fit_wellposed, split)}
        for peer, by_table in ratios.items():
            results[peer] = measure_peer(peer, name, split, options.cache)
            by_table[name] = np.divide(results["wellposed"], results[peer])
        cells = (
            f"{side} {error:.4f} in {wall:.1f} s ({cpu:.1f} of CPU)"
            for side, (error, wall, cpu) in results.items()
        )
        print(f"{name}, {len(split.y_train):,} rows: {'; '.join(cells)}", flush=True)
    for peer, by_table in ratios.items():
        for label, names in {"developed": DEVELOPED, "checked": CHECKED, "all": list(by_table)}.items():
            if group := [by_table[name] for name in names if name in by_table]:
                (error, wall, cpu), worst = gmean(group), np.max(group, axis=0)[0]
                print(
                    f"Over {peer}, {label}: error {error:.3f} (worst {worst:.3f}), "
                    f"time {wall:.2f}, CPU {cpu:.2f}"
                )


if __name__ == "__main__":
    main()
