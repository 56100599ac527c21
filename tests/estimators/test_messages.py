"""Mistakes that a newcomer makes are named, and never become a class or a silent NaN."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_squared_error

from wellposed import KernelClassifier, KernelRegressor, diagnostics
from wellposed.kernels import Gaussian

X = np.arange(12.0)[:, None]


@pytest.mark.parametrize(
    "y",
    [
        ["u", "v", np.nan] * 4,
        np.ma.array([0, 1, 1] * 4, mask=[False, False, True] * 4),
        np.array(["2024-01-01", "2024-01-02", "NaT"] * 4, dtype="datetime64[D]"),
        pd.Series(["u", "v", None] * 4, dtype="string"),
    ],
)
def test_a_missing_label_is_not_a_class(y):
    with pytest.raises(ValueError, match="y has no label at row 2"):
        KernelClassifier().fit(X, y)


def test_whole_numbers_held_as_objects_can_be_scored():
    y = pd.Series([0] * 6 + [1] * 6, dtype=object)
    assert KernelClassifier(Gaussian(), penalty=1e-6).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize(
    ("parameters", "groups", "message"),
    [
        ({}, pd.Series(["u", "v", None] * 4, dtype="string"), "groups has no label at row 2"),
        ({"validation": [(np.arange(6), np.arange(6, 20))]}, None, "names row 19, but X has 12 rows"),
        ({"scoring": mean_squared_error}, None, "make_scorer"),
        ({"checkpoint": "."}, None, "is a folder"),
    ],
)
def test_parameters(parameters, groups, message):
    with pytest.raises((ValueError, OSError), match=message):
        KernelRegressor(**parameters).fit(X, X[:, 0], groups=groups)


def test_diagnostics():
    with pytest.raises(ValueError, match="such as Gaussian"):
        diagnostics.kernel_spectrum("gaussian", X)
    with pytest.raises(ValueError, match="such as Landweber"):
        diagnostics.filter_factors("landweber", [1.0])
    with pytest.raises(ValueError, match="y contains NaN"):
        diagnostics.kernel_spectrum(Gaussian(), X, X * np.nan)
