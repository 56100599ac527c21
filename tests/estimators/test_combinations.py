"""Features that must work together, and inputs that are easy to misread."""

import tracemalloc
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold, LeaveOneGroupOut, LeaveOneOut

from tests.reference import smooth_problem
from wellposed import KernelClassifier, KernelRegressor, load
from wellposed.kernels import Gaussian, Linear

X, y = smooth_problem(200)
X_new, y_new = smooth_problem(200, noise=0, seed=1)
frame = pd.DataFrame(X, columns=["a", "b", "c"])
GIVEN = {"kernel": Gaussian(1.5), "penalty": 1e-4}


def test_a_weighted_early_stopped_model_keeps_its_standard_deviation(tmp_path):
    model = KernelRegressor(solver="cg", random_state=0).fit(X, y, np.full(len(X), 2.0))
    model.save(tmp_path / "model.wp")
    loaded = load(tmp_path / "model.wp")
    np.testing.assert_array_equal(loaded.predict(X, return_std=True), model.predict(X, return_std=True))


@pytest.mark.parametrize("kernel", [partial(rbf_kernel, gamma=0.05), lambda A, B: A @ B.T])
def test_a_precomputed_kernel_in_float32(kernel):
    rows, _ = smooth_problem(1100)
    gram = kernel(rows, rows).astype(np.float32)
    assert KernelRegressor("precomputed", random_state=0).fit(gram, rows[:, 0]).score(gram, rows[:, 0]) > 0.99


def test_a_checkpoint_knows_one_function_from_another(tmp_path):
    model = KernelRegressor(partial(rbf_kernel, gamma=0.5), penalty=1e-4, checkpoint=tmp_path / "fit").fit(
        X, y
    )
    model.fit(X, y)
    with pytest.raises(ValueError, match="other kernel values"):
        model.set_params(kernel=partial(rbf_kernel, gamma=0.05)).fit(X, y)


@pytest.mark.parametrize(
    ("validation", "groups"),
    [(LeaveOneOut(), None), (LeaveOneGroupOut(), np.arange(200) // 2), (list(KFold(2).split(X)), None)],
)
def test_any_splitter_tunes_well(validation, groups):
    model = KernelRegressor(validation=validation, random_state=0).fit(X, y, groups=groups)
    assert model.score(X_new, y_new) > 0.97


def test_a_count_of_folds_is_stratified_for_sorted_classes():
    order = np.argsort(y)
    model = KernelClassifier(validation=2, solver="cg", random_state=0).fit(X[order], y[order] > 0)
    assert model.score(X_new, y_new > 0) > 0.8


def test_scoring_a_dask_frame_of_unknown_length():
    model, lazy = KernelRegressor(**GIVEN).fit(frame, y), dd.from_pandas(frame.assign(y=y), npartitions=2)
    lazy, kept = lazy[lazy.a > 0], frame.a > 0
    assert model.score(lazy[["a", "b", "c"]], lazy.y) == pytest.approx(model.score(frame[kept], y[kept]))


@pytest.mark.parametrize(
    ("parameters", "arguments", "cause"),
    [
        ({"centers": frame[["b", "a", "c"]]}, (frame, y), "same order"),
        (GIVEN, (np.ma.masked_equal(X, X[3, 1]), y), "row 3, column 1"),
        ({}, (X, y, None, ["u", "v", None, "u"] * 50), "no label at row 2"),
        ({"max_memory": "1MB"}, (X, y), "Choosing the kernel and penalty needs"),
        ({"max_memory": "1kB", **GIVEN}, (X, y), "centres need"),
    ],
)
def test_the_cause_is_named(parameters, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        KernelRegressor(**parameters).fit(*arguments)


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(ConvergenceWarning) as caught:
        KernelRegressor(**GIVEN, solver="cg", max_iter=1).fit(X, y)
    assert caught[0].filename == __file__


def test_the_standard_deviation_keeps_to_max_memory():
    rows, targets = smooth_problem(15_000, 10)
    model = KernelRegressor(**GIVEN, centers=400, max_memory="30MB", n_jobs=2).fit(rows, targets)
    tracemalloc.start()
    model.predict(rows, return_std=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6


# Above 1,000 rows the search holds rows out, where below it leaves one out at a time.
MANY, many_y = smooth_problem(1200)


@pytest.mark.parametrize(
    ("parameters", "rows"),
    [
        ({}, np.ones((1200, 1))),
        ({}, sparse.csr_array((1200, 2000))),
        ({"kernel": Gaussian(1e9)}, MANY),
        ({"solver": "chebyshev", "max_iter": 200, "early_stopping": False}, np.ones((1200, 1))),
    ],
)
def test_a_constant_kernel_gives_the_mean(parameters, rows):
    predictions = KernelRegressor(**parameters, random_state=0).fit(rows, many_y).predict(rows)
    np.testing.assert_allclose(predictions, many_y.mean(), atol=1e-3)


def test_a_very_long_length_scale_is_finite():
    mean, std = KernelRegressor(Gaussian(1e6)).fit(MANY, many_y).predict(MANY, return_std=True)
    assert np.std(mean - many_y) <= 1.01 * many_y.std()
    assert np.all(std > 0)


@pytest.mark.parametrize("kernel", [Linear(), "linear"])
@pytest.mark.parametrize(("n", "span"), [(300, 1e7), (1200, 1e3), (1200, 1e5)])
def test_a_linear_kernel_with_a_column_of_timestamps(kernel, n, span):
    rows, targets = MANY[:n] * [span, 1, 1] + [1.7e9, 0, 0], MANY[:n] @ [1, 2, 3] + 0.1 * many_y[:n] ** 2
    assert KernelRegressor(kernel, random_state=0).fit(rows, targets).score(rows, targets) > 0.999


def test_falkon_with_no_penalty_on_a_singular_kernel():
    model = KernelRegressor(Linear(), penalty=0, centers="all", solver="falkon").fit(MANY, many_y)
    np.testing.assert_allclose(model.predict(X), LinearRegression().fit(MANY, many_y).predict(X), atol=0.01)


def test_early_stopping_is_not_fooled_by_copies():
    rows, targets = smooth_problem(300, noise=0.7)
    model = KernelRegressor(Gaussian(1.0), solver="cg", random_state=0)
    assert model.fit(rows.repeat(3, axis=0), targets.repeat(3)).score(X_new, y_new) > 0.6


def test_a_kernel_may_call_another_model():
    rows, targets = smooth_problem(5000)
    inner = KernelRegressor(**GIVEN, centers=1000, n_jobs=2).fit(rows, targets)

    def kernel(A, B):
        return Gaussian(2.0)(inner.predict(A)[:, None], inner.predict(B)[:, None])

    assert KernelRegressor(kernel, penalty=1e-4, centers=50, n_jobs=2).fit(rows, targets).score(X, y) > 0.9


def test_scorers_that_cannot_judge_every_candidate():
    labels = np.where(np.arange(1200) == 5, 2, many_y > 0)
    assert KernelClassifier(Gaussian(), scoring="neg_log_loss").fit(MANY, labels).score(MANY, labels) > 0.85
    model = KernelRegressor(Gaussian(), scoring="neg_mean_poisson_deviance", random_state=0)
    assert model.fit(X, np.exp(2 * y)).score(X, np.exp(2 * y)) > 0.3


def test_byte_labels_and_a_series_of_lengths_are_saved(tmp_path):
    labels = np.where(y > 0, b"up", b"down")
    model = KernelClassifier(Gaussian(frame.std()), penalty=1e-3).fit(X, labels)
    model.save(tmp_path / "model.wp")
    np.testing.assert_array_equal(load(tmp_path / "model.wp").predict(X), model.predict(X), strict=True)


def test_a_precomputed_models_choices_refit_it():
    gram = Gaussian()(X)
    model = KernelRegressor("precomputed", centers=50).fit(gram, y)
    again = KernelRegressor(model.kernel_, penalty=model.penalty_, centers=model.centers_).fit(gram, y)
    np.testing.assert_allclose(again.predict(gram), model.predict(gram), atol=1e-8)
