"""Input that cannot be fitted gets an error that names the cause."""

import re

import numpy as np
import pandas as pd
import pytest

from tests.reference import smooth_problem
from wellposed.kernels import Gaussian

GIVEN = {"kernel": Gaussian(), "penalty": 1e-3}


@pytest.mark.parametrize(
    ("weight", "cause"), [(0, "zero for every row"), (-1, "negative at row 0"), (np.nan, "NaN")]
)
def test_impossible_weights(site, weight, cause):
    with pytest.raises(ValueError, match=cause):
        site.fit(*smooth_problem(10), np.full(10, weight))


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_value_that_is_not_finite_is_placed(site, value, word):
    X, y = smooth_problem(20)
    bad_X, bad_y = X.copy(), y.copy()
    bad_X[17, 1] = bad_y[13] = value
    with pytest.raises(ValueError, match=f"X contains {word} at row 17, column 1"):
        site.fit(bad_X, y, **GIVEN)
    with pytest.raises(ValueError, match=f"y contains {word} at row 13"):
        site.fit(X, bad_y)
    with pytest.raises(ValueError, match=f"X contains {word} at row 17, column 1"):
        site.predict(site.fit(X, y, **GIVEN), bad_X)


def test_other_columns_are_named(site):
    X, y = smooth_problem(20)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model = site.estimator(**GIVEN).fit(frame, y)
    with pytest.raises(ValueError, match="X contains infinity at row 7, column 'b'"):
        model.predict(frame.assign(b=np.where(np.arange(20) == 7, np.inf, 0)))
    with pytest.raises(ValueError, match="unseen at fit time:\n- d"):
        model.predict(frame.rename(columns={"c": "d"}))
    with pytest.raises(ValueError, match=r"y has shape \(19,\), but X has 20 rows"):
        site.fit(X, y[1:])
    with pytest.raises(ValueError, match=r"X has 2 features, but .* 3 features"):
        site.predict(site.fit(X, y, **GIVEN), X[:, :2])


def test_too_many_centres_are_refused_with_a_count_that_fits(site, route, request):
    if site.name == "gpu":
        request.getfixturevalue("open_gpu")(memory=1_500_000)
    X, y = smooth_problem(20_000)
    many, memory = "all" if route.centers == "exact" else 19_000, "GPU" if site.name == "gpu" else "host"
    with pytest.raises(MemoryError, match=rf"000 centres need [\d.]+ .B of {memory} memory") as refusal:
        route.fit(X, y, centers=many, max_memory="1.5MB")
    count = int(re.search(r"centers=(\d+)", str(refusal.value))[1])
    X, y = X[: 2 * count], y[: 2 * count]
    assert route.fit(X, y, centers=count, max_memory="1.5MB").score(X, y) > 0.2
