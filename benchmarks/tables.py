"""Default fits to raw tables, beside CatBoost, LightGBM and xRFM if they import.

python -m benchmarks.tables [TABLE ...] [--rows 5000] [--peers catboost lightgbm xrfm] [--cache FILE]

The error is the RMSE over the target's standard deviation, or the log loss. Every side uses every core.
The search was developed on the first group of tables, and only checked on the others.
"""

import argparse
import json
import time
import warnings
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import sklearn.datasets
from scipy.stats import gmean
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import datasets
from benchmarks.harness import rmse
from wellposed import KernelClassifier, KernelRegressor

DEVELOPED = ["ames", "churn", "diamonds", "bikeshare", "adult", "insteval"]
CHECKED = ["credit_data", "hpc_jobs", "hotel_rates", "loans", "flights", "movies"]
PACKAGED = ["diabetes", "breast_cancer", "digits", "fair", "randhie", "anes96"]
GROUPS = {"developed": DEVELOPED, "checked": CHECKED, "the twelve": DEVELOPED + CHECKED, "packaged": PACKAGED}


def read(name):
    """A table with its `target`, from the data folder, scikit-learn or statsmodels."""
    if name not in PACKAGED:
        return pd.read_parquet(datasets.path(f"tables/{name}.parquet"))
    if loader := getattr(sklearn.datasets, f"load_{name}", None):
        frame = loader(as_frame=True).frame
        return frame if name == "diabetes" else frame.astype({"target": str})
    source = import_module(f"statsmodels.datasets.{name}").load_pandas()
    return source.exog.assign(target=source.endog)


def load(name, most_rows):
    """The first quarter of the shuffled rows, at most 5,000, is for testing."""
    X = read(name).sample(frac=1, random_state=0)
    y, cut = X.pop("target"), min(len(X) // 4, 5000)
    y = y.to_numpy(float if y.dtype.kind in "iuf" else str)
    return datasets.Split(X[cut:][:most_rows], y[cut:][:most_rows], X[:cut], y[:cut])


def for_boosting(split):
    """Dates as time, hour, weekday and day of the year, and text as categories."""
    columns = {}
    for name, column in pd.concat([split.X_train, split.X_test]).items():
        if column.dtype.kind == "M":
            parts = column.astype("int64"), column.dt.hour, column.dt.day_of_week, column.dt.day_of_year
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


def fit_wellposed(X, y, classifies):
    return (KernelClassifier if classifies else KernelRegressor)(random_state=0).fit(X, y)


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


def fit_xrfm(X, y, classifies):
    """On standardised numbers and indicators of the commonest levels, validated on an eighth of the rows."""
    from xrfm import xRFM

    levels = OneHotEncoder(handle_unknown="ignore", max_categories=100, sparse_output=False)
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    encoder = make_column_transformer((levels, list(X.select_dtypes("category"))), remainder=numbers).fit(X)
    classes, codes = np.unique(y, return_inverse=True)
    mean, scale = (0, 1) if classifies else (y.mean(), y.std())
    targets, cut = codes if classifies else np.float32((y[:, None] - mean) / scale), len(y) // 8

    def encode(rows):
        return np.float32(encoder.transform(rows))

    model, features = xRFM(device="cpu", random_state=0, verbose=False), encode(X)
    model.fit(features[cut:], targets[cut:], features[:cut], targets[:cut])
    return SimpleNamespace(
        classes_=classes,
        predict=lambda rows: mean + scale * np.ravel(model.predict(encode(rows))),
        predict_proba=lambda rows: model.predict_proba(encode(rows)),
    )


PEERS = {"catboost": fit_catboost, "lightgbm": fit_lightgbm, "xrfm": fit_xrfm}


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
    parser.add_argument("tables", nargs="*", default=DEVELOPED + CHECKED + PACKAGED)
    parser.add_argument("--rows", type=int, default=5000, help="the most training rows")
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=list(PEERS))
    parser.add_argument("--cache", type=Path, help="a file that keeps the peers' results")
    options = parser.parse_args()
    ratios = {peer: {} for peer in options.peers if find_spec(peer)}
    warnings.filterwarnings("ignore", "X: ")  # Levels that only the test rows have.
    measure(fit_wellposed, load("bikeshare", 3000))  # To warm up.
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
        for label, names in GROUPS.items():
            if group := [by_table[name] for name in names if name in by_table]:
                (error, wall, cpu), worst = gmean(group), np.max(group, axis=0)[0]
                print(
                    f"Over {peer}, {label}: error {error:.3f} (worst {worst:.3f}), "
                    f"time {wall:.2f}, CPU {cpu:.2f}"
                )


if __name__ == "__main__":
    main()
