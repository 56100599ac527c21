"""Rows that are not in one array: a mapped file, batches, Dask, and a CSV file through the command."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import contenders
from benchmarks.contenders import describe, make_task, nystrom_contenders
from benchmarks.harness import Job, compare, named, rmse

SCRIPT = """
import sys, joblib, pandas as pd
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

X = pd.read_csv(sys.argv[1], dtype="float32")
y = X.pop("y")
features = Nystroem(gamma=0.5 / {length}**2, n_components={centers}, random_state=0)
model = make_pipeline(StandardScaler(), features, Ridge({alpha}, copy_X=False))
joblib.dump(model.fit(X.to_numpy(), y), sys.argv[2])
"""


def mapped_file(name):
    """Only we keep to a bound on memory, which is under half of the file."""
    task = make_task(1_500_000, 40, 400)
    with tempfile.TemporaryDirectory() as folder:
        np.save(file := Path(folder) / "X.npy", task.data.X_train)
        task = task._replace(data=task.data._replace(X_train=np.load(file, mmap_mode="r")))
        return compare(describe(name, task), nystrom_contenders(task, max_memory="100MB"))


def batches(name, count=20):
    """A model after every batch. The peer adds up the normal equations of scikit-learn's features."""
    task = make_task(200_000, 11, 600)
    parts = list(zip(*(np.array_split(part, count) for part in task.data[:2]), strict=True))

    def ours():
        model = contenders.regressor(task)
        for X, y in parts:
            model.partial_fit(X, y)
        return model

    def peer():
        features, gram, cross = contenders.nystroem(task), 0.0, 0.0
        for X, y in parts:
            F = features.transform(X)
            gram, cross = gram + F.T @ F + task.alpha / count * np.eye(task.centers), cross + y @ F
            weights = np.linalg.solve(gram, cross)
        return lambda X: features.transform(X) @ weights

    sides = {
        "wellposed": lambda: task.job(ours),
        "Nystroem + NumPy": lambda: task.job(peer, lambda model, X: model(X)),
    }
    return compare(describe(name, task), sides)


def dask_array(name):
    """The peers cannot take one, and are given its rows in memory."""
    import dask.array as da

    task = make_task(400_000, 9, 1200)
    X, y = (da.from_array(part, 50_000) for part in task.data[:2])
    ours = {"wellposed": lambda: task.job(lambda: contenders.regressor(task).fit(X, y))}
    return compare(describe(name, task), nystrom_contenders(task) | ours)


def command(name):
    """From a CSV file to a saved model, in a new process."""
    import joblib
    import pandas as pd

    task = make_task(300_000, 10, 1500)
    length, (X, y, X_test, y_test) = task.kernel.length_scale, task.data
    with tempfile.TemporaryDirectory() as folder:
        table, test, model, answers = (f"{folder}/{file}" for file in ("a.csv", "b.csv", "a.model", "c.csv"))
        pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(table, index=False)
        pd.DataFrame(X_test).add_prefix("x").to_csv(test, index=False)

        def python(*arguments):
            subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)

        def our_error(_):
            python("-m", "wellposed", "predict", model, test, "-o", answers)
            return rmse(pd.read_csv(answers).iloc[:, -1].to_numpy(), y_test)

        flags = f"--kernel gaussian --length-scale {length} --penalty {task.penalty} --centers {task.centers}"
        ours = partial(python, "-m", "wellposed", "fit", table, "-t", "y", "-o", model, *flags.split())
        script = SCRIPT.format(length=length, centers=task.centers, alpha=task.alpha)
        peer = Job(
            partial(python, "-c", script, table, model),
            lambda _: rmse(joblib.load(model).predict(X_test), y_test),
        )
        sides = {"wellposed": lambda: Job(ours, our_error), "pandas + scikit-learn": lambda: peer}
        return compare(describe(name, task), sides)


CASES = named(mapped_file, batches, dask_array, command)
