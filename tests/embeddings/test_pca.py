import numpy as np
import pytest
from sklearn import decomposition
from sklearn.kernel_approximation import Nystroem

from wellposed import KernelPCA, load
from wellposed.kernels import Gaussian
from wellposed.solvers.eigenpairs import largest_eigenpairs


def draw(n_rows, seed=0):
    return np.random.default_rng(seed).standard_normal((n_rows, 3)) * [1.0, 0.7, 0.4]


def reference(X, count, length):
    options = {"kernel": "rbf", "gamma": 0.5 / length**2, "eigen_solver": "arpack", "random_state": 0}
    return decomposition.KernelPCA(count, **options).fit(X)


@pytest.mark.parametrize(("n_rows", "length"), [(200, 1.0), (900, 1.0), (4100, 1.0), (4100, 1e3)])
def test_exact_components_are_scikit_learns(n_rows, length):
    X, new = draw(n_rows), draw(20, seed=1)
    ours, theirs = KernelPCA(3, kernel=Gaussian(length), random_state=0).fit(X), reference(X, 3, length)
    np.testing.assert_allclose(ours.eigenvalues_, theirs.eigenvalues_, rtol=1e-5)
    np.testing.assert_allclose(abs(ours.transform(new)), abs(theirs.transform(new)), atol=1e-3 / length)


def test_projected_components_are_those_of_nystrom_features():
    X = draw(500)
    features = Nystroem(gamma=0.5, n_components=40, random_state=0).fit(X)
    ours = KernelPCA(4, kernel=Gaussian(), centers=features.components_).fit(X)
    theirs = decomposition.PCA(4).fit(features.transform(X))
    np.testing.assert_allclose(ours.eigenvalues_, theirs.singular_values_**2, rtol=1e-8)
    np.testing.assert_allclose(
        abs(ours.transform(X)), abs(theirs.transform(features.transform(X))), atol=1e-7
    )


@pytest.mark.parametrize(("n_rows", "centers"), [(50, "auto"), (700, "auto"), (700, 20)])
def test_components_beyond_the_rank_are_zero(n_rows, centers):
    X = draw(n_rows)
    model = KernelPCA(5, kernel="linear", centers=centers, random_state=0).fit(X)
    expected = np.append(decomposition.PCA().fit(X).singular_values_ ** 2, [0, 0])
    np.testing.assert_allclose(model.eigenvalues_, expected, rtol=1e-8)
    assert not model.transform(X)[:, 3:].any()


def test_repeated_eigenvalues_are_all_found():
    spectrum = np.r_[5, 5, 5, 2, np.linspace(1.9, 0, 596)]
    values, _ = largest_eigenpairs(lambda V: spectrum[:, None] * V, 600, 4, 1e-8, 0, np.random.default_rng(0))
    np.testing.assert_allclose(values, [5, 5, 5, 2])


def test_batches_give_the_fit_to_all_rows_across_a_save(tmp_path):
    X = draw(600)
    options = {"kernel": Gaussian(), "centers": X[:40]}
    KernelPCA(3, **options).partial_fit(X[:250]).save(tmp_path / "pca.wp")
    streamed, whole = load(tmp_path / "pca.wp").partial_fit(X[250:]), KernelPCA(3, **options).fit(X)
    np.testing.assert_allclose(streamed.transform(X), whole.transform(X), atol=1e-8)


def test_a_sorted_stream_does_not_keep_its_first_centres_or_scale():
    X = draw(9000)[:, :2]
    X = X[np.argsort(X[:, 0])]
    model = KernelPCA(3, centers=100, random_state=0).fit(X[:2])
    for batch in np.array_split(X[2:], 15):
        model.partial_fit(batch).transform(batch[:1])
    whole = KernelPCA(3, kernel=model.kernel_, centers=200, random_state=0).fit(X)
    np.testing.assert_allclose(model.eigenvalues_, whole.eigenvalues_, rtol=0.01)
    assert model.kernel_.length_scale == pytest.approx(
        KernelPCA(centers=5).fit(X).kernel_.length_scale, rel=0.3
    )
