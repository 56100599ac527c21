"""What each solver must give, from direct differences and dense float64 algebra."""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import clone

from tests.solvers import dense
from wellposed import solvers
from wellposed.kernels import Gaussian, Laplacian, Linear

_POLYNOMIALS = {
    solvers.Landweber: dense.landweber,
    solvers.Chebyshev: dense.chebyshev,
    solvers.Nesterov: dense.nesterov,
}


def by_differences(kernel):
    def evaluate(A, B):
        A, B = np.asarray(A, float), np.asarray(B, float)
        if isinstance(kernel, Linear):
            return A @ B.T
        r = cdist(A, B) / kernel.length_scale
        return np.exp({Gaussian: -r * r / 2, Laplacian: -r}[type(kernel)])

    return evaluate


def feature_map(model):
    """From points to their coordinates in an orthonormal basis of the span of the model's centres."""
    kernel, Z = by_differences(model.kernel_), model.centers_
    values, vectors = np.linalg.eigh(kernel(Z, Z))
    kept = values > 1e-14 * values[-1]
    return lambda X: kernel(X, Z) @ (vectors[:, kept] / np.sqrt(values[kept]))


def right_predictions(model, X, y, weights, new):
    """Those at `new` of a model with this one's settings and centres."""
    if isinstance(model.result_.solver, solvers.EigenPro):
        # It has no closed form. With a kernel of the user's own, it uses none of the engines' arithmetic.
        plain = {"kernel": by_differences(model.kernel_), "device": "cpu", "precision": "float64"}
        return clone(model).set_params(**plain).fit(X, y, weights).predict(new)
    weights, features = np.ones(len(X)) if weights is None else weights, feature_map(model)
    if isinstance(model.centers, str):
        X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
    F, Y, shares = features(X), y.reshape(len(y), -1), weights / weights.sum()
    A, G = (np.sqrt(shares)[:, None] * (part - shares @ part) for part in (F, Y))
    # Centring constant features leaves only rounding error.
    A *= np.linalg.norm(A) > 1e-12 * np.sqrt(shares @ np.sum(F**2, axis=1))
    solution = _solve(model, A, G) if A.any() else A.T @ G
    return ((features(new) - shares @ F) @ solution + shares @ Y).reshape(len(new), *y.shape[1:])


def _solve(model, A, G):
    solver, t, penalty = model.result_.solver, model.max_iter, model.penalty
    if isinstance(solver, solvers.SGD):
        x, count = np.zeros((A.shape[1], G.shape[1])), -(-len(A) // solver.batch_size)
        for batch in [slice(first, None, count) for first in range(count)] * t:
            x += solver.step_size * count * A[batch].T @ (G[batch] - A[batch] @ x)
        return x
    if isinstance(solver, solvers.ConjugateGradient):
        spaces = [dense.krylov_basis(A.T @ A, A.T @ g, t) for g in G.T]
        return np.transpose([V @ np.linalg.lstsq(A @ V, g)[0] for V, g in zip(spaces, G.T, strict=True)])
    U, s, Vt = np.linalg.svd(A, full_matrices=False)
    kept = s > 1e-7 * s[0]
    U, s, Vt = U[:, kept], s[kept], Vt[kept]
    if type(solver) in _POLYNOMIALS:
        assert 0.2 < solver.step_size * s[0] ** 2 <= 1
        left = _POLYNOMIALS[type(solver)](solver.step_size * s**2, t)
    elif isinstance(solver, solvers.SpectralCutoff):
        left = s**2 < penalty
    else:
        left = (penalty / (s**2 + penalty)) ** (t if solver.iterative else 1)
    return (Vt.T * (1 - left) / s) @ (U.T @ G)


def tolerance(model):
    """As a share of the targets' spread. Only FALKON refines what it computes in float32."""
    return 3e-4 if model.result_.precision == "float32" and model.result_.solver.iterative else 2e-5


def assert_right(site, model, X, y, weights=None, new=None):
    """At the rows that have weight, unless given others."""
    used = slice(None) if weights is None else weights > 0
    new, spread = X[used] if new is None else new, y[used].std(axis=0)
    errors = site.predict(model, new) - right_predictions(model, X, y, weights, new)
    assert abs(errors / spread).max() < tolerance(model)
