"""Small ill-conditioned learning problems, with everything about them computed densely."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import eval_gegenbauer, eval_jacobi

from wellposed import KernelRegressor
from wellposed.kernels import Gaussian


@dataclass
class Case:
    X: np.ndarray
    Y: np.ndarray
    weights: np.ndarray | None
    centers: np.ndarray | str
    intercept: bool
    length: float = 1.0

    def model(self, solver, **options):
        defaults = {
            "penalty": 0.0,
            "centers": self.centers,
            "fit_intercept": self.intercept,
            "random_state": 0,
        }
        return KernelRegressor(Gaussian(self.length), solver=solver, **defaults | options)

    def fit(self, solver, **options):
        return self.model(solver, **options).fit(self.X, self.Y, self.weights)

    def residual(self, solver, t, **options):
        """What iterate t leaves of the targets, with each row scaled by the root of its share."""
        model = self.fit(solver, max_iter=t, early_stopping=False, **options)
        return self.roots * (self.Y - model.predict(self.X))

    @property
    def roots(self):
        weights = np.ones(len(self.X)) if self.weights is None else self.weights
        return np.sqrt(weights / weights.sum())[:, None]

    def system(self):
        """S S* and the targets, in the same scaling."""

        def kernel(A, B):
            return np.exp(-cdist(A, B, "sqeuclidean") / (2 * self.length**2))

        K, roots = kernel(self.X, self.X), self.roots
        if not isinstance(self.centers, str):
            cross = kernel(self.X, self.centers)
            K = cross @ np.linalg.solve(kernel(self.centers, self.centers), cross.T)
        P = np.eye(len(K)) - self.intercept * roots @ roots.T
        return P @ (roots * K * roots.T) @ P, P @ (roots * self.Y)

    def filtered(self, residual):
        G, y = self.system()
        values, vectors = np.linalg.eigh(G)
        return vectors @ (residual(values.clip(0))[:, None] * (vectors.T @ y))


def make_case(nystrom=False, weighted=False, intercept=True, n=90, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 2))
    Y = np.column_stack([np.sin(2 * X[:, 0]) + 3, X[:, 0] * X[:, 1]]) + 0.1 * rng.standard_normal((n, 2))
    grid = np.stack(np.meshgrid(*[np.linspace(-2, 2, 5)] * 2), axis=-1).reshape(-1, 2)
    return Case(X, Y, rng.uniform(0.2, 3, n) if weighted else None, grid if nystrom else "all", intercept)


def landweber(s, t):
    """The share of the data left at iterate t, where s is the step times the eigenvalue."""
    return (1 - s) ** t


def chebyshev(s, t, nu=1.0):
    return eval_jacobi(t, 2 * nu - 0.5, -0.5, 1 - 2 * s) / eval_jacobi(t, 2 * nu - 0.5, -0.5, 1.0)


def nesterov(s, t, beta=2.0):
    polynomial = eval_gegenbauer(t - 1, (beta + 1) / 2, np.sqrt(1 - s))
    return (1 - s) ** ((t + 1) / 2) * polynomial / eval_gegenbauer(t - 1, (beta + 1) / 2, 1.0)


def krylov_basis(G, y, t):
    """Orthonormal columns that span y, G y, …, Gᵗ⁻¹ y."""
    basis = (y / np.linalg.norm(y))[:, None]
    for _ in range(t - 1):
        basis = np.linalg.qr(np.column_stack([basis, G @ basis[:, -1]]))[0]
    return basis
