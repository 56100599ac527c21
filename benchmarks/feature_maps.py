"""Features, embeddings, unlabelled rows, structured outputs, sketches and the layer, beside their peers.

The peers from outside scikit-learn are klap, and graphlearning with annoy.
"""

import time
from functools import partial

import numpy as np
from scipy import sparse, stats
from sklearn import decomposition
from sklearn.ensemble import RandomForestRegressor
from sklearn.kernel_approximation import Nystroem, RBFSampler
from sklearn.metrics import f1_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler

import wellposed
from benchmarks import datasets
from benchmarks.harness import Job, compare, main, measure, named
from wellposed.engines import select_engine
from wellposed.kernels import Gaussian, Polynomial

HERMITE = np.array([1, 1, 2, 2, 2, 3, 3, 3, 3])
RANKINGS = ("authorship", "vehicle", "vowel", "segment", "cold", "diau", "pendigits")


def normal(*shape, seed=0, dtype=float):
    return np.random.default_rng(seed).standard_normal(shape, dtype)


def typical_length(X):
    return float(np.sqrt(2 * X[:5000].var(axis=0).sum()))


def timed(function):
    began = time.perf_counter()
    return function(), time.perf_counter() - began


def features(name, X, method, count=1000):
    """The error is the root mean square over the kernel matrix of the last 1,000 rows."""
    kernel = Gaussian(typical_length(X))
    exact, gamma = kernel(X[-1000:]), 0.5 / kernel.length_scale**2

    def error(values):
        last = values[-1000:].astype(float)
        return np.sqrt(np.mean((last @ last.T - exact) ** 2))

    def job(model):
        return lambda: Job(lambda: model.fit_transform(X), error)

    ours = partial(wellposed.KernelFeatures, kernel, method=method, random_state=0)
    peer = (Nystroem if method == "nystrom" else RBFSampler)(gamma=gamma, n_components=count, random_state=0)
    target, fewest = error(peer.fit(X).transform(X[-1000:])), count
    while fewest > 20 and error(ours(int(0.8 * fewest)).fit(X).transform(X[-1000:])) <= target:
        fewest = int(0.8 * fewest)
    sides = {f"wellposed, {fewest} features": job(ours(fewest)), type(peer).__name__: job(peer)}
    if fewest < count:
        full = measure(job(ours(count)))
        print(f"\n{name}: all {count} features take {full.seconds:.3g} s, with the error {full.error:.2g}")
    return compare(f"{name}: {X.shape[0]:,} × {X.shape[1]}, {X.dtype}", sides, slack=0.05)


def feature_cases():
    sources = {
        "narrow": lambda: normal(40_000, 16),
        "single": lambda: normal(40_000, 16, dtype=np.float32),
        "images": lambda: datasets.load("fashion_mnist").X_train[:20_000],
    }
    cases = {(method, label): source for method in ("nystrom", "random") for label, source in sources.items()}
    cases["quadrature", "plane"] = lambda: normal(40_000, 2)
    return {
        (name := f"features_{method}_{label}"): partial(
            lambda n, s, m: features(n, s(), m), name, source, method
        )
        for (method, label), source in cases.items()
    }


def pca_images(name):
    """The error is the largest relative difference from ARPACK's eigenvalues."""
    X = datasets.load("fashion_mnist").X_train[:10_000]
    length = typical_length(X)
    theirs = partial(decomposition.KernelPCA, 10, kernel="rbf", gamma=0.5 / length**2, random_state=0)
    exact = theirs(eigen_solver="arpack").fit(X).eigenvalues_

    def job(model):
        return lambda: Job(lambda: model.fit(X), lambda fitted: abs(fitted.eigenvalues_ / exact - 1).max())

    sides = {"wellposed": wellposed.KernelPCA(10, kernel=Gaussian(length), random_state=0)}
    sides |= {f"KernelPCA, {solver}": theirs(eigen_solver=solver) for solver in ("arpack", "randomized")}
    return compare(
        f"{name}: 10,000 × 784", {label: job(model) for label, model in sides.items()}, slack=np.inf
    )


def pca_million(name):
    X = normal(1_000_000, 20, dtype=np.float32)
    fit = partial(wellposed.KernelPCA(10, random_state=0).fit_transform, X)
    compare(f"{name}: 1,000,000 × 20, fit and transform", {"wellposed": lambda: Job(fit)})


def spectral(name):
    """The error is the mean relative one of the first nine eigenvalues above zero, for N(0, I₂)."""
    X = normal(100_000, 2)

    def errors(values):
        return abs(values / HERMITE - 1)

    def ours(X, **options):
        return wellposed.SpectralEmbedding(9, random_state=0, **options).fit(X).eigenvalues_

    def peer(kind, **options):
        import klap

        model = getattr(klap, kind)(**options)

        def run():
            model.fit(X, p=300, k=10, L_reg=1e-9, inverse_L=True)  # Its defaults give negative values.
            return np.sort(1 / model.eigenvalues)[1:10]

        return job(run)

    def job(run):
        return Job(run, lambda values: errors(values).mean())

    for title, kernel, kind, options in (
        ("the default kernel", "auto", "GaussianKernel", {"sigma": 3.0}),
        ("a cubic kernel", Polynomial(3), "PolynomialKernel", {"d": 3}),
    ):
        sides = {
            "wellposed": partial(job, partial(ours, X, kernel=kernel)),
            "klap": partial(peer, kind, **options),
        }
        compare(f"{name}: 100,000 × 2, {title}", sides, slack=0.25)


def hermite(name):
    """The errors of those eigenvalues over several samples. A cubic kernel spans the true eigenfunctions,
    so all its error is that of the sample."""
    print(f"\n{name}")
    for n_rows, seeds in ((100_000, 5), (1_000_000, 1)):
        for label, kernel in (("default", "auto"), ("cubic", Polynomial(3))):
            model = wellposed.SpectralEmbedding(9, kernel=kernel, random_state=0)
            found = [
                abs(model.fit(normal(n_rows, 2, seed=s)).eigenvalues_ / HERMITE - 1) for s in range(seeds)
            ]
            print(f"  {n_rows:,} rows, {label}: mean {np.mean(found):.2%}, worst {np.max(found):.2%}")


def labels_for(y, per_class, seed):
    rng = np.random.default_rng(seed)
    return np.concatenate(
        [rng.choice(np.flatnonzero(y == c), per_class, replace=False) for c in np.unique(y)]
    )


def unlabeled(name, trials=8):
    """Each side labels all the rows. The peer's graph is built once, and counted in each trial's time."""
    split = datasets.load("fashion_mnist")
    X = decomposition.PCA(50, svd_solver="covariance_eigh").fit_transform(np.vstack(split[::2]))
    y = np.concatenate(split[1::2])

    def ours(rows):
        return wellposed.KernelClassifier(random_state=0).fit(X[rows], y[rows], unlabeled=X).predict(X)

    ours(labels_for(y, 5, 99))
    sides = {"wellposed": (ours, 0.0)}
    try:
        import graphlearning

        W, seconds = timed(partial(graphlearning.weightmatrix.knn, X, 10))
        sides["Poisson learning"] = (
            lambda rows: graphlearning.ssl.poisson(W).fit_predict(rows, y[rows]),
            seconds,
        )
    except ImportError:
        pass
    for per_class in (1, 5):
        print(f"\n{name}: 70,000 × 50, {per_class} labelled in each class, mean of {trials}")
        for label, (run, fixed) in sides.items():
            results = [timed(partial(run, labels_for(y, per_class, seed))) for seed in range(trials)]
            accuracy, seconds = np.mean([(np.mean(found == y), s) for found, s in results], axis=0)
            print(f"  {label:<26}{fixed + seconds:9.3g} s  accuracy {accuracy:.1%}", flush=True)


def useless_rows(name, trials=10):
    """Where the distribution of X says nothing about y."""
    cloud, cube = normal(1500, 20), np.random.default_rng(0).random((1500, 5))
    clusters = normal(1500, 7) + np.pad(5 * normal(5, 6, seed=1), ((0, 0), (0, 1)))[np.arange(1500) % 5]
    tasks = {
        "a Gaussian": (cloud, cloud.sum(axis=1) > 0),
        "a cube": (cube, np.digitize(cube[:, 0] + cube[:, 1], [0.8, 1.2])),
        "irrelevant clusters": (clusters, clusters[:, -1] > 0),
    }
    print(f"\n{name}: accuracy without and with them, for 1, 5 and 25 labels a class, mean of {trials}")
    for label, (X, y) in tasks.items():
        cells = []
        for per_class in (1, 5, 25):
            model, samples = wellposed.KernelClassifier(random_state=0), range(trials)
            scores = [
                [model.fit(X[rows], y[rows], unlabeled=others).score(X, y) for others in (None, X)]
                for rows in map(partial(labels_for, y, per_class), samples)
            ]
            cells.append("{:.1%} → {:.1%}".format(*np.mean(scores, axis=0)))
        print(f"  {label:<22}", *cells, sep="    ", flush=True)


def bibtex(name, standardised=True):
    """IOKR's published F1 is 44.9, with candidates from the training rows."""
    with np.load(datasets.path("bibtex.npz")) as arrays:
        X, Y, X_test, Y_test = (arrays[key] for key in ("X_train", "Y_train", "X_test", "Y_test"))
    convert = StandardScaler().fit(X).transform if standardised else sparse.csr_array
    model, seconds = timed(lambda: wellposed.StructuredPredictor(random_state=0).fit(convert(X), Y))
    print(f"\n{name}: fitted in {seconds:.3g} s")
    for label, candidates in (("any set", None), ("training sets", np.unique(Y, axis=0))):
        f1 = f1_score(Y_test, model.predict(convert(X_test), candidates), average="samples")
        print(f"  F1 from {label}: {f1:.1%}")


def ranking(name, folds=5):
    """Kendall's τ over five folds. The forest predicts each item's rank, and sorts."""
    with np.load(datasets.path("label_ranking.npz")) as arrays:
        X, Y = (arrays[f"{name.removeprefix('ranking_')}_{key}"] for key in ("X", "ranks"))
    models = {
        "wellposed": wellposed.StructuredPredictor(random_state=0),
        "random forest": RandomForestRegressor(n_jobs=-1, random_state=0),
    }
    print(f"\n{name}: {X.shape[0]:,} × {X.shape[1]}, {Y.shape[1]} items")
    i, j = np.triu_indices(Y.shape[1], 1)
    for label, model in models.items():
        ranks, began = np.empty_like(Y), time.perf_counter()
        for train, test in KFold(folds, shuffle=True, random_state=0).split(X):
            ranks[test] = stats.rankdata(model.fit(X[train], Y[train]).predict(X[test]), "ordinal", axis=1)
        tau = np.mean(np.sign(ranks[:, i] - ranks[:, j]) * np.sign(Y[:, i] - Y[:, j]))
        print(f"  {label:<26}{(time.perf_counter() - began) / folds:9.3g} s  τ {tau:.3f}", flush=True)


def sketch_sum(name):
    X, y, X_test, _ = datasets.synthetic(100_000, 10)
    options = {"kernel": Gaussian(3.0), "centers": X[:500]}
    parts = [
        wellposed.Sketch(**options).update(*part) for part in zip(np.split(X, 8), np.split(y, 8), strict=True)
    ]
    whole = wellposed.KernelRegressor(penalty=1e-6, solver="direct", **options).fit(X, y)
    points = X_test.astype(float)
    gap = abs(sum(parts).regressor(1e-6).predict(points) - whole.predict(points)).max()
    print(f"\n{name}: eight added sketches and one fit to 100,000 rows predict at most {gap:.1e} apart")


def sketch_points(name, n_rows=65_536, count=256):
    print(f"\n{name}: the MMD of {count} weighted points from {n_rows:,}, over that of as many random ones")
    sources = {f"normal, {d} columns": partial(normal, n_rows, d) for d in (2, 10, 50)}
    sources["airline_nyc13"] = lambda: datasets.standardised(datasets.load("airline_nyc13")).X_train[:n_rows]
    for label, source in sources.items():
        X = source()
        sketch = wellposed.Sketch(random_state=0).update(X)
        (points, weights), kernel, engine = sketch.quadrature(count), sketch.kernel_, select_engine("cpu")
        shares = np.full((n_rows, 1), 1 / n_rows)
        within = engine.matrix(kernel, X, X, np.float32).product(shares).mean()
        across = weights @ engine.matrix(kernel, points, X).product(shares)[:, 0]
        square = weights @ kernel(points) @ weights - 2 * across + within
        print(f"  {label:<26}{np.sqrt(max(square, 1e-7) * count / (1 - within)):.3f}", flush=True)


def mmd_level(name, trials=1000):
    print(f"\n{name}: the shares of {trials:,} trials without a difference that have p ≤ 0.05 and p ≤ 0.01")
    for n_rows in (50, 1000):
        draws = (np.random.default_rng(seed).exponential(size=(2, n_rows, 3)) for seed in range(trials))
        pvalues = np.array([wellposed.mmd_test(*pair, random_state=0).pvalue for pair in draws])
        print(
            f"  {n_rows:>5} rows each: {np.mean(pvalues <= 0.05):.3f}, {np.mean(pvalues <= 0.01):.3f}",
            flush=True,
        )


def mmd_speed(name, permutations=999):
    """The peer multiplies the whole float32 kernel matrix by all its permutations at once."""
    X = normal(10_000, 10, dtype=np.float32)
    X[5000:, 0] += 0.06

    def peer():
        signs, rng = np.repeat(np.float32([1, -1]), 5000), np.random.default_rng(0)
        S = np.column_stack([signs, *(rng.permutation(signs) for _ in range(permutations))])
        squares = np.sum(S * (rbf_kernel(X, gamma=0.5 / typical_length(X) ** 2) @ S), axis=0)
        return np.mean(squares >= squares[0])

    def ours():
        return wellposed.mmd_test(X[:5000], X[5000:], random_state=0).pvalue

    sides = {"wellposed": lambda: Job(ours, float), "permutations": lambda: Job(peer, float)}
    return compare(f"{name}: 10,000 × 10, with the p-value as the error", sides, slack=np.inf)


def layer(name, n_rows=30_000, count=500):
    """Forward and backward. The peer is the same Nyström fit in float64 PyTorch."""

    def prepare(own):
        import torch

        from wellposed.nn import KernelHead

        X = torch.tensor(normal(n_rows, 16), requires_grad=True)
        y, head = X.detach()[:, :4].sin(), KernelHead(Gaussian(5.0), 1e-4, count)

        def plain(X, y, X_new):
            Z = X[torch.arange(count) * n_rows // count]
            K, K_ZZ, K_new = (torch.exp(-(torch.cdist(rows, Z) ** 2) / 50) for rows in (X, Z, X_new))
            return K_new @ torch.linalg.solve(K.T @ K + n_rows * 1e-4 * K_ZZ, K.T @ y)

        def run():
            loss = ((head if own else plain)(X, y, X[:1000]) - y[:1000]).square().mean()
            return torch.autograd.grad(loss, X)[0]

        return Job(run, lambda gradient: gradient.norm())

    sides = {"wellposed": partial(prepare, True), "autograd": partial(prepare, False)}
    return compare(f"{name}: {n_rows:,} × 16, {count} centres, with the gradient's norm as the error", sides)


CASES = feature_cases() | named(pca_images, pca_million, spectral, hermite, unlabeled, useless_rows, bibtex)
CASES["sparse_bibtex"] = partial(bibtex, "sparse_bibtex", standardised=False)
CASES |= {f"ranking_{name}": partial(ranking, f"ranking_{name}") for name in RANKINGS}
CASES |= named(sketch_sum, sketch_points, mmd_level, mmd_speed, layer)

if __name__ == "__main__":
    main(CASES)
