"""Write the version-1 files that every later release must open. Never run this after a release."""

from pathlib import Path

import numpy as np
from scipy import sparse

from wellposed import KernelClassifier, KernelRegressor, load
from wellposed.cli.app import app
from wellposed.kernels import Matern

FOLDER = Path(__file__).parent / "version_1"


def write():
    FOLDER.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 3))
    y = np.sin(X[:, 0]) + X[:, 1]
    regressor = KernelRegressor(random_state=0).fit(X, y)
    classifier = KernelClassifier(kernel=Matern(2.0), centers=12, random_state=0)
    classifier.fit(sparse.csr_array(X), np.array(["low", "middle", "high"])[np.digitize(y, [-0.5, 0.5])])
    regressor.save(FOLDER / "regressor.wp")
    classifier.save(FOLDER / "classifier.wp")

    rows = (f"{X[n, 1]:.2f},{'ab'[n % 2]},2024-01-{n + 1:02},{y[n]:.2f}\n" for n in range(30))
    (table := FOLDER / "table.csv").write_text("size,kind,day,y\n" + "".join(rows))
    app(["fit", str(table), "-t", "y", "-o", str(FOLDER / "table.wp")], standalone_mode=False)

    mean, std = regressor.predict(X + 0.1, return_std=True)
    probabilities = classifier.predict_proba(X + 0.1)
    from_table = load(FOLDER / "table.wp").predict(table)
    np.savez(
        FOLDER / "expected.npz", X=X + 0.1, mean=mean, std=std, probabilities=probabilities, table=from_table
    )


if __name__ == "__main__":
    write()
