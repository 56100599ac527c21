"""Hard inputs with the logistic loss, against scikit-learn on dense features."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

from tests.hard_cases.answers import feature_map
from tests.hard_cases.cases import NAMES, cases
from wellposed import KernelClassifier

LOGISTIC = {"kind": KernelClassifier, "loss": "logistic"}
with_either_centres = pytest.mark.parametrize("centers", ["exact", "nystrom"])


def check(site, name, centers, penalty, n_classes):
    X, y, kernel, weights = cases(site.n_rows)[name]
    labels = np.digitize(y, [0] if n_classes == 2 else [-0.3, 0.3])
    model = site.fit(
        X, labels, weights, **LOGISTIC, kernel=kernel, penalty=penalty, centers=site.centers(centers)
    )
    # The reference knows nothing of weights.
    rows = np.arange(len(X)).repeat(1 if weights is None else weights)
    features = feature_map(model)(X[rows])
    features -= features.mean(axis=0)
    reference = LogisticRegression(
        C=1 / (2 * (penalty or 1e-12) * len(rows)), solver="newton-cholesky", tol=1e-10
    )
    expected = reference.fit(features, labels[rows]).predict_proba(features)
    assert_allclose(model.predict_proba(X[rows]), expected, atol=5e-4)


@with_either_centres
@pytest.mark.parametrize("name", NAMES)
def test_case(site, name, centers):
    check(site, name, centers, 1e-3, n_classes=2 + (centers == "nystrom"))


@with_either_centres
@pytest.mark.parametrize("penalty", [0, 1e-14])
@pytest.mark.parametrize("name", ["rank-deficient linear", "seven distinct rows"])
def test_no_penalty(site, name, penalty, centers):
    check(site, name, centers, penalty, n_classes=2)
