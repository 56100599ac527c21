"""Write version_1/models: a file of each kind, and its answers. This needs the code that wrote version 1."""

import tempfile
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from tests.model_file import test_version_1
from wellposed import KernelClassifier, KernelRegressor, load
from wellposed.centers import KMeans, LeverageScores, PivotedCholesky, Uniform
from wellposed.cli.app import app
from wellposed.kernels import Gaussian, Laplacian, Linear, Matern, Polynomial
from wellposed.model_file.container import VERSION

FOLDER = test_version_1.FOLDER / "models"
rng = np.random.default_rng(1)
X = rng.normal(size=(2400, 3))
y = np.sin(X[:, 0]) + X[:, 1] + 0.1 * rng.normal(size=len(X))
labels = np.array(["low", "middle", "high"])[np.digitize(y, [-0.5, 0.5])]
NEW, BATCH = slice(2380, 2400), slice(2340, 2380)


def regressor(kernel=None, kind=KernelRegressor, **options):
    return kind(kernel or Gaussian(2.0), **{"penalty": 1e-3, "centers": 10, "random_state": 0} | options)


def classifier(**options):
    return regressor(kind=KernelClassifier, **options)


def estimators():
    A, b = X[:40], y[:40]
    yield "logistic_classifier", classifier(loss="logistic").fit(A, labels[:40])
    yield "binary_logistic_classifier", classifier(loss="logistic", class_weight={1: 2.0}).fit(A, 1 * (b > 0))
    yield "polynomial", regressor(Polynomial(2, 0.5), centers=PivotedCholesky(8), solver="cg").fit(A, b)
    yield "linear", regressor(Linear(), centers=Uniform(8), solver="cutoff").fit(A, b)
    mapped = Gaussian([1.0, 2.0, 3.0], linear_map=rng.normal(size=(3, 2)))
    yield "linear_map", regressor(mapped, centers=KMeans(8), solver="falkon").fit(A, b)
    several = regressor(Matern(2.0, nu=2.5), centers="all", calibrate_std=True)
    yield "weighted_outputs", several.fit(A, np.column_stack([b, 9 * b**2]), np.arange(40) % 3)
    sparse_model = regressor(Laplacian(3.0, p=1), centers=LeverageScores(10))
    yield "sparse", sparse_model.fit(sparse.csr_array(A.clip(0)), b)
    yield "precomputed", regressor("precomputed", centers="all").fit(Gaussian(2.0)(A), b)


def streams():
    states = {
        "rows": (40, {"centers": X[:10]}),
        "summary": (2300, {"centers": X[:10]}),
        "stepping": (2300, {"centers": X[:10], "solver": "landweber", "penalty": 0.0, "max_iter": 3}),
    }
    for state, (rows, options) in states.items():
        options["early_stopping"] = False
        models = regressor(**options), classifier(**options)
        for part in np.array_split(np.arange(rows), [rows * 19 // 20]):
            models[0].partial_fit(X[part], y[part])
            models[1].partial_fit(X[part], labels[part], classes=np.unique(labels))
        for kind, model in zip(("regressor", "classifier"), models, strict=True):
            assert (model.stream_.rows is not None) == (state == "rows")
            assert (model.stream_.summary is not None) == (state == "summary")
            yield f"stream_{state}_{kind}", model
    yield "stream_after_fit", regressor().fit(X[:40], y[:40])
    yield "stream_auto_rows", KernelRegressor(random_state=0).partial_fit(X[:50], y[:50])
    yield "stream_auto_summary", KernelRegressor(centers=16, random_state=0).partial_fit(X[:2300], y[:2300])


def write_table(path, rows):
    """Numbers with and without gaps, dates in two forms, few and many levels; new rows add unseen ones."""
    lines = ["size,gappy,colour,town,time,day,y,label"]
    for n in range(rows.start, rows.stop):
        unseen = rows is NEW and n % 5 == 0
        cells = [
            "" if unseen else f"{X[n, 0]:.3f}",
            "" if n % 7 == 0 else f"{X[n, 1]:.3f}",
            "violet" if unseen else ["red", "grün", "blue", ""][n % 4],
            f"town {99 if unseen else n % 31}",
            "" if n % 11 == 0 else str(np.datetime64("2024-01-01T00:00:00") + 5 * 3600 * (n % 200)),
            f"{1 + n % 28:02}/{1 + n % 12:02}/2023",
        ]
        lines.append(",".join([*cells, f"{y[n]:.3f}", labels[n]]))
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def write_from_command(scratch):
    write_table(scratch / "train.csv", slice(0, 200))
    write_table(FOLDER / "new.csv", NEW)
    np.savez(scratch / "train.npz", X=X[:60], y=y[:60])
    wide = np.eye(30)[np.arange(len(X)) % 30] * (1 + X[:, :1] ** 2)
    dump_svmlight_file(wide[:60], X[:60, 0] ** 2 > 0.5, str(scratch / "train.svm"), zero_based=False)
    dump_svmlight_file(wide[NEW], X[NEW, 0] ** 2 > 0.5, str(FOLDER / "new.svm"), zero_based=False)
    for name, (file, *options) in {
        "table_regressor": ["train.csv", "-t", "y", "--ignore", "label"],
        "table_classifier": ["train.csv", "-t", "label", "--ignore", "y"],
        "array_regressor": ["train.npz"],
        "svmlight_classifier": ["train.svm"],
    }.items():
        options += ["--centers", "12", "--quiet", "-o", str(FOLDER / f"{name}.wp")]
        app(["fit", str(scratch / file), *options], standalone_mode=False)


def write():
    assert VERSION == 1
    FOLDER.mkdir(exist_ok=True)
    for name, model in [*estimators(), *streams()]:
        model.save(FOLDER / f"{name}.wp")
    with tempfile.TemporaryDirectory() as scratch:
        write_from_command(Path(scratch))
    recorded = {"X": X[NEW], "y": y[NEW], "K": Gaussian(2.0)(X[NEW], X[:40])}
    recorded |= {"batch": X[BATCH], "batch_y": y[BATCH], "batch_labels": labels[BATCH]}
    for file in sorted(FOLDER.glob("*.wp")):
        found = test_version_1.answers(file.stem, load(file), recorded)
        if file.stem.startswith("stream"):
            found["continued"] = test_version_1.continued(file.stem, load(file), recorded)
        recorded |= {f"{file.stem}.{key}": values for key, values in found.items()}
    np.savez_compressed(FOLDER / "expected.npz", **recorded)


if __name__ == "__main__":
    write()
