"""What the command costs beyond the library call and DuckDB's own read: python -m benchmarks.command."""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time

import duckdb
import numpy as np

# Each side is a fresh process, and so pays for its own imports.
READ = """
import duckdb, numpy as np, wellposed
columns = duckdb.read_csv("table.csv").fetchnumpy()
y = columns.pop("y")
X = np.column_stack(list(columns.values())).astype(np.float32)
"""
FIT = "wellposed.KernelRegressor({}random_state=0).fit(X, y).save('library.wp')"
GIVEN = "kernel=wellposed.kernels.Gaussian(3.0), penalty=1e-6, centers={}, "
PREDICT = """
predictions = {"prediction": wellposed.load("library.wp").predict(X)}
duckdb.sql("FROM predictions").write_csv("library.csv")
"""


def write_table(n_rows: int) -> None:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10, n_rows)).round(5)
    y = np.sin(X[0] * X[1]) + X[2] + 0.1 * rng.normal(size=n_rows)
    duckdb.register("columns", {f"x{n}": column for n, column in enumerate(X)} | {"y": y.round(5)})
    duckdb.sql("FROM columns").write_csv("table.csv")


def seconds(*arguments: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def compare(name: str, command: str, script: str, repeats: int) -> None:
    runs = [(seconds("-m", "wellposed", *command.split()), seconds("-c", script)) for _ in range(repeats)]
    ours, library = np.min(runs, axis=0)
    print(f"{name:<8} command {ours:6.2f} s   read and library {library:6.2f} s   ratio {ours / library:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument(
        "--centers", default="2000", help="a count, or auto to leave every choice to the library"
    )
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    print(f"--help   {min(seconds('-m', 'wellposed', '--help') for _ in range(5)):.2f} s")
    flags = f"--kernel gaussian --length-scale 3 --penalty 1e-6 --centers {options.centers}"
    flags, given = ("", "") if options.centers == "auto" else (flags, GIVEN.format(options.centers))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_table(options.rows)
        compare(
            "fit", f"fit table.csv -t y -o command.wp -q {flags}", READ + FIT.format(given), options.repeats
        )
        compare("predict", "predict command.wp table.csv -o command.csv", READ + PREDICT, options.repeats)


if __name__ == "__main__":
    main()
