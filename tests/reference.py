"""Independent answers: scikit-learn's kernels, and dense float64 least squares."""

import numpy as np
from scipy.spatial.distance import cdist


def gaussian(length):
    return lambda A, B: np.exp(
        -0.5 * cdist(np.asarray(A, float), np.asarray(B, float), "sqeuclidean") / length**2
    )


def tikhonov(kernel, X, y, penalty, Z=None, weights=None, intercept=True):
    """The function that minimises the weighted mean squared error plus penalty · ‖f‖², over the span of Z."""
    Z = X if Z is None else Z
    values, vectors = np.linalg.eigh(kernel(Z, Z))
    kept = values > 1e-13 * values[-1]
    whitening = vectors[:, kept] / np.sqrt(values[kept])
    features = kernel(X, Z) @ whitening
    shares = np.full(len(X), 1 / len(X)) if weights is None else weights / np.sum(weights)
    feature_mean, target_mean = (shares @ part * intercept for part in (features, y))
    U, s, Vt = np.linalg.svd(np.sqrt(shares)[:, None] * (features - feature_mean), full_matrices=False)
    gains = np.where(s > 1e-9 * s[0], s, 0) / np.maximum(s**2 + penalty, 1e-300)
    solution = (Vt.T * gains) @ (U.T * np.sqrt(shares)) @ (y - target_mean)
    return lambda A: (kernel(A, Z) @ whitening - feature_mean) @ solution + target_mean


def smooth_problem(n, d=3, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    return X, np.sin(X.sum(axis=1) / np.sqrt(d) * 2) + noise * rng.standard_normal(n)
