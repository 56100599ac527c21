"""The data sets of the FALKON papers, or synthetic data of their shapes.

    python -m benchmarks.published [name ...] [--shrink FACTOR] [--device cuda]

A real data set is read from the folder that WELLPOSED_DATA names: `<name>.npz` with X_train, y_train,
X_test and y_test, or for YELP `yelp.train.svm` and `yelp.test.svm`. Dense features are standardised.
"""

import argparse
import time
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_files

from benchmarks import datasets
from benchmarks.harness import rmse
from wellposed import KernelRegressor
from wellposed.kernels import Gaussian


class Shape(NamedTuple):
    n_rows: int
    n_features: int
    n_outputs: int
    n_centers: int
    length_scale: float
    penalty: float

    def shrunk(self, factor):
        """The rows divided by the factor, and the centres by its square root."""
        return self._replace(n_rows=self.n_rows // factor, n_centers=int(self.n_centers / factor**0.5))

    def synthetic(self):
        make = datasets.synthetic_text if self.n_features > 10**6 else datasets.synthetic
        return make(self.n_rows, self.n_features, self.n_outputs)


SHAPES = {
    "MillionSongs": Shape(463_715, 90, 1, 50_000, 7.0, 2e-6),
    "SUSY": Shape(4_000_000, 18, 1, 30_000, 3.0, 1e-6),
    "HIGGS": Shape(8_800_000, 28, 1, 120_000, 3.8, 1e-7),
    "TAXI": Shape(1_000_000_000, 9, 1, 100_000, 1.0, 2e-7),
    "TIMIT": Shape(1_124_823, 440, 144, 100_000, 14.5, 5e-9),
    "YELP": Shape(1_500_000, 65_000_000, 1, 50_000, 20.0, 1e-6),
}


def real(name, shape):
    if name == "YELP":
        data = datasets.Split(
            *load_svmlight_files([datasets.path(f"yelp.{p}.svm") for p in ("train", "test")])
        )
    else:
        data = datasets.load(name.lower())
        if shape.n_outputs > 1 and data.y_train.ndim == 1:
            data = datasets.with_indicators(data)
        data = datasets.standardised(data)._replace(y_train=data.y_train, y_test=data.y_test)
    return data._replace(X_train=data.X_train[: shape.n_rows], y_train=data.y_train[: shape.n_rows])


def run(name, shape, device):
    try:
        data, origin = real(name, shape), "real data"
    except FileNotFoundError:
        data, origin = shape.synthetic(), "SYNTHETIC data of its shape"
    kernel, X = Gaussian(shape.length_scale), data.X_train
    model = KernelRegressor(
        kernel, penalty=shape.penalty, centers=shape.n_centers, device=device, random_state=0
    )
    began = time.perf_counter()
    model.fit(X, data.y_train)
    seconds = time.perf_counter() - began
    size = f"{X.shape[0]:,} × {X.shape[1]:,}{' sparse' * sparse.issparse(X)}"
    size += f", {model.centers_.shape[0]:,} centres"
    predictions = model.predict(data.X_test)
    quality = f"test RMSE {rmse(predictions, data.y_test):.4f}"
    if origin == "real data" and len(values := np.unique(data.y_test)) == 2:
        wrong = (
            predictions.argmax(1) != data.y_test.argmax(1)
            if predictions.ndim == 2
            else (predictions > values.mean()) != (data.y_test == values[1])
        )
        quality += f", class error {wrong.mean():.2%}"
    print(f"{name}, {origin}: {size}: {seconds:.1f} s, {model.n_iter_} iterations, {quality}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(SHAPES)}; all by default")
    parser.add_argument("--shrink", type=int, default=1, help="divide the rows, and the centres by its root")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    if unknown := set(options.names) - SHAPES.keys():
        parser.error(f"there is no data set {min(unknown)!r}")
    for name in options.names or SHAPES:
        run(name, SHAPES[name].shrunk(options.shrink), options.device)
