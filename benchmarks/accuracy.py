"""Test error and time with no arguments but a seed, beside gradient boosting and a grid search.

python -m benchmarks.accuracy [CASE ...] [--no-peer] [--verbose]

A case is a data set's name, "bundled" for scikit-learn's own data sets, or "selectors".
"""

import argparse
import time

import numpy as np
from sklearn import datasets as bundled
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks import datasets
from benchmarks.harness import rmse
from wellposed import KernelClassifier, KernelRegressor, centers

REGRESSION = ["kin40k", "protein", "pol", "airline_nyc13", "qm7"]
CLASSIFICATION = ["ijcnn1", "fashion_mnist", "higgs_7500"]


def timed_fit(model, split):
    began = time.perf_counter()
    model.fit(split.X_train, split.y_train)
    return time.perf_counter() - began


def relative_error(model, split):
    return rmse(model.predict(split.X_test), split.y_test) / split.y_train.std()


def describe(model):
    return f"{type(model.kernel_).__name__}, {model.centers_.shape[0]:,} centres"


def regression(name, options):
    split, model = datasets.load(name), KernelRegressor(random_state=options.seed, verbose=options.verbose)
    seconds = timed_fit(model, split)
    error = relative_error(model, split)
    mean, std = model.predict(split.X_test[:4000], return_std=True)
    covered = np.mean(abs(mean - split.y_test[:4000]) <= 1.96 * std)
    print(
        f"{name}: RMSE {error:.4f} in {seconds:.1f} s, 95% intervals cover {covered:.1%} ({describe(model)})"
    )
    if not options.no_peer:
        seconds = timed_fit(peer := HistGradientBoostingRegressor(max_iter=500, random_state=0), split)
        print(f"  gradient boosting: RMSE {relative_error(peer, split):.4f} in {seconds:.1f} s")


def classification(name, options):
    def report(label, model):
        seconds = timed_fit(model, split)
        loss = log_loss(split.y_test, model.predict_proba(split.X_test))
        accuracy = model.score(split.X_test, split.y_test)
        print(f"{label}: accuracy {accuracy:.2%}, log loss {loss:.4f} in {seconds:.1f} s")

    split = datasets.load(name)
    report(
        name, model := KernelClassifier(loss=options.loss, random_state=options.seed, verbose=options.verbose)
    )
    print(f"  ({describe(model)})")
    if not options.no_peer:
        report("  gradient boosting", HistGradientBoostingClassifier(random_state=0))


def grid_search(classifies, n_features):
    gammas = np.logspace(-3, 1, 9) / n_features
    if classifies:
        search = GridSearchCV(SVC(), {"gamma": gammas, "C": np.logspace(-1, 3, 5)})
        return make_pipeline(StandardScaler(), search)
    search = GridSearchCV(KernelRidge(kernel="rbf"), {"gamma": gammas, "alpha": np.logspace(-4, 1, 6)})
    return TransformedTargetRegressor(make_pipeline(StandardScaler(), search), transformer=StandardScaler())


def small_data(options):
    cases = {
        "diabetes": bundled.load_diabetes(return_X_y=True, scaled=False),
        "iris": bundled.load_iris(return_X_y=True),
        "wine": bundled.load_wine(return_X_y=True),
        "breast_cancer": bundled.load_breast_cancer(return_X_y=True),
        "digits": bundled.load_digits(return_X_y=True),
    }
    folds = KFold(5, shuffle=True, random_state=options.seed)
    for name, (X, y) in cases.items():
        classifies = name != "diabetes"
        models = {"wellposed": (KernelClassifier if classifies else KernelRegressor)(random_state=0)}
        if not options.no_peer:
            models["grid search"] = grid_search(classifies, X.shape[1])
        for label, model in models.items():
            scores = cross_val_score(model, X, y, cv=folds)
            print(f"{name}, {label}: {scores.mean():.3f} ± {scores.std(ddof=1) / np.sqrt(len(scores)):.3f}")
    split = datasets.synthetic(500, 10)
    print(f"500 rows of 10 features: {timed_fit(KernelRegressor(random_state=0), split):.2f} s")


def selectors(options):
    for name in ("kin40k", "protein"):
        split = datasets.load(name)
        tuned = KernelRegressor(centers=2048, random_state=0).fit(split.X_train, split.y_train)
        for kind in (centers.Uniform, centers.LeverageScores, centers.PivotedCholesky, centers.KMeans):
            model = KernelRegressor(tuned.kernel_, penalty=tuned.penalty_, centers=kind(2048), random_state=0)
            seconds = timed_fit(model, split)
            error = relative_error(model, split)
            print(f"{name}, {kind.__name__}: RMSE {error:.4f} in {seconds:.1f} s")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=["bundled", *REGRESSION, *CLASSIFICATION])
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--verbose", action="store_true")
    parser.add_argument("--loss", default="squared")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for case in options.cases:
        try:
            if case in ("bundled", "selectors"):
                (small_data if case == "bundled" else selectors)(options)
            else:
                (classification if case in CLASSIFICATION else regression)(case, options)
        except FileNotFoundError as missing:
            print(f"{case}: skipped, {missing}")


if __name__ == "__main__":
    main()
