"""The ways that a fit can take: an engine, a solver, and exact or Nyström centres."""

from dataclasses import dataclass

import dask.array as da
import numpy as np
import pytest

from wellposed import KernelRegressor
from wellposed.kernels import Gaussian
from wellposed.solvers import BY_NAME, SGD, Falkon

METHODS = [(solver, centers) for solver in BY_NAME for centers in ("exact", "nystrom")]
STOCHASTIC = ("sgd", "eigenpro")


def only(*solvers):
    """Narrows the `route` fixture to these solvers."""
    return pytest.mark.parametrize(
        "route", [method for method in METHODS if method[0] in solvers], indirect=True, ids="-".join
    )


@dataclass
class Site:
    name: str

    @property
    def n_rows(self):
        return 37 if self.name == "gpu" else 97

    def centers(self, kind):
        return "all" if kind == "exact" else self.n_rows // 3

    def rows(self, X):
        return da.from_array(X, (len(X) // 2 + 1, -1)) if self.name == "cluster" else X

    def estimator(self, kind=KernelRegressor, **options):
        return kind(**{"device": "cuda" if self.name == "gpu" else "cpu", "random_state": 0} | options)

    def fit(self, X, y, weights=None, **options):
        return self.estimator(**options).fit(self.rows(X), y, weights)

    def predict(self, model, X):
        return np.asarray(model.predict(self.rows(X)))


@dataclass
class Route:
    site: Site
    solver: str
    centers: str

    def fit(self, X, y, weights=None, **changes):
        """A fit whose answer is known: Tikhonov's to a tight tolerance, or else the third iterate."""
        kind = BY_NAME[self.solver]
        chosen = {"sgd": SGD(batch_size=25, shuffle=False)}
        if self.site.name == "gpu":  # The cost model's small preconditioner takes the interpreter too long.
            chosen["falkon"] = Falkon(self.site.n_rows)
        options = {
            "kernel": Gaussian(),
            "penalty": 1e-4 * kind.needs_penalty,
            "centers": self.site.centers(self.centers),
            "solver": chosen.get(self.solver, self.solver),
        }
        options |= {"max_iter": 3, "early_stopping": False} if kind.iterative else {"tol": 1e-6}
        return self.site.fit(X, y, weights, **options | changes)
