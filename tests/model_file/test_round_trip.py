"""A loaded model is the model that was saved."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold

from wellposed import KernelClassifier, KernelRegressor, load
from wellposed.centers import KMeans
from wellposed.kernels import Gaussian, Laplacian, Linear, Matern, Polynomial

X = np.random.default_rng(0).normal(size=(60, 3))
Y = np.sin(X[:, 0]) + X[:, 1]
CLASS = np.digitize(Y, [-0.5, 0.5])
KERNELS = [
    Gaussian(np.array([1.0, 2.0, 3.0])),
    Gaussian(linear_map=np.arange(6).reshape(2, 3).T / 5),
    Laplacian(2.0),
    Laplacian(2.0, p=1),
    Matern(2.0, nu=2.5),
    Linear(),
    Polynomial(degree=2),
]


def assert_same(saved, loaded, place="model"):
    """Equal in type and value, all the way down."""
    assert type(saved) is type(loaded), place
    if isinstance(saved, BaseEstimator) or dataclasses.is_dataclass(saved):
        assert_same(vars(saved), vars(loaded), place)
    elif isinstance(saved, dict):
        assert saved.keys() == loaded.keys(), place
        for name in saved:
            assert_same(saved[name], loaded[name], f"{place}.{name}")
    elif isinstance(saved, list | tuple):
        for first, second in zip(saved, loaded, strict=True):
            assert_same(first, second, place)
    elif sparse.issparse(saved):
        assert_same(saved.toarray(), loaded.toarray(), place)
    else:
        np.testing.assert_array_equal(saved, loaded, err_msg=place, strict=True)


@pytest.fixture
def check(tmp_path):
    def check(model, X, y):
        model.fit(X, y).save(tmp_path / "model.wp")
        loaded = load(tmp_path / "model.wp")
        assert_same(model, loaded)
        for method in ("predict", "predict_proba", "decision_function"):
            if hasattr(model, method):
                np.testing.assert_array_equal(getattr(loaded, method)(X), getattr(model, method)(X))
        return loaded

    return check


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("kind", "y"), [(KernelRegressor, Y), (KernelClassifier, CLASS)])
def test_every_kernel(check, kernel, container, kind, y):
    loaded = check(kind(kernel=kernel, penalty=1e-3, centers=20, random_state=0), container(X), y)
    assert sparse.issparse(loaded.centers_) == (container is sparse.csr_array)


@pytest.mark.parametrize("y", [Y, np.column_stack([Y, -Y]).astype(np.float32)])
def test_automatic_choices_and_uncertainty(check, y):
    frame = pd.DataFrame(X, columns=["größe", "b", "c"])
    loaded = check(model := KernelRegressor(random_state=0), frame, y)
    assert_same(model.predict(frame, return_std=True), loaded.predict(frame, return_std=True))
    np.testing.assert_array_equal(clone(loaded).fit(frame, y).predict(frame), model.predict(frame))


@pytest.mark.parametrize(
    "y", [CLASS > 0, np.array(["é", "b", "c"])[CLASS], np.array(["a", "b", "c"], object)[CLASS], CLASS * 1.0]
)
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_labels_keep_their_type(check, y, loss):
    check(KernelClassifier(loss=loss, class_weight={y[0]: 2.0}, random_state=0), X, y)


@pytest.mark.parametrize("solver", ["direct", "falkon", "landweber", "cg", "chebyshev", "nesterov", "sgd"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_every_solver(check, solver):
    check(KernelRegressor(kernel=Gaussian(), centers=X[:9], solver=solver, max_iter=20, random_state=0), X, Y)


@pytest.mark.parametrize("centers", ["all", 10, 50, KMeans(8), X[:5]], ids=lambda value: str(value)[:9])
@pytest.mark.parametrize("kernel", ["auto", "linear"])
def test_centres_and_weights(tmp_path, kernel, centers):
    model = KernelRegressor(kernel, centers=centers, random_state=0).fit(X, Y, np.arange(60) % 3)
    model.save(tmp_path / "model.wp")
    assert_same(model.predict(X, return_std=True), load(tmp_path / "model.wp").predict(X, return_std=True))


def test_a_precomputed_kernel(check):
    check(KernelRegressor(kernel="precomputed", penalty=1e-3), Gaussian()(X), Y)


def test_settings_that_only_steer_a_fit_do_not_prevent_saving(tmp_path):
    model = KernelRegressor(validation=KFold(3), random_state=np.random.RandomState(0)).fit(X, Y)
    model.save(tmp_path / "model.wp")
    loaded = load(tmp_path / "model.wp")
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    assert loaded.random_state.rand() == model.random_state.rand()


def test_what_cannot_be_saved(tmp_path):
    with pytest.raises(NotFittedError):
        KernelRegressor().save(tmp_path / "model.wp")
    with pytest.raises(TypeError, match="kernel is code"):
        KernelRegressor(kernel=lambda A, B: A @ B.T, penalty=1e-3).fit(X, Y).save(tmp_path / "model.wp")
    assert not list(tmp_path.iterdir())
