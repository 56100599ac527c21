"""`fit(X, y, unlabeled=...)`: a second model on the graph of all the rows, and one function for both."""

import dataclasses
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from wellposed.data.dataset import Dataset
from wellposed.data.reservoir import stacked
from wellposed.data.rows import Array, Points, Rows
from wellposed.encoding.learning import learn_encoder
from wellposed.engines.base import Engine
from wellposed.engines.cpu.threads import Threads, blas_threads, thread_count
from wellposed.estimators.inputs import check_inputs
from wellposed.estimators.placement import fitting_engine
from wellposed.estimators.tables import encoded_if_table
from wellposed.fitting import Plan, fit
from wellposed.kernels import Categorical, Kernel, Laplacian, Product
from wellposed.kernels.forms import Form
from wellposed.losses.logistic import class_scores
from wellposed.parameters import is_auto, is_count, named_rng, on_host
from wellposed.problems.graph import graph_features
from wellposed.selection.blending import Blend, choose_blend, deal_folds
from wellposed.selection.planning import Choice
from wellposed.selection.request import ALL_ROWS, Request
from wellposed.selection.tuning import Findings
from wellposed.selection.unsupervised import chosen_centers, scaled_kernel
from wellposed.selection.validation import is_index_pairs
from wellposed.uncertainty.error_bars import HeldOut

_GRAPH_ROWS = 16_000  # At most half of them are labelled.
_GRAPH_FEATURES = 192
_IMITATED_ROWS, _ADDED_CENTERS, _MOST_CENTERS = 8000, 800, 4096
_TRIAL_ROWS, _TRIAL_CENTERS = 1500, 200
_IMITATION_RIDGE = 1e-3  # As a share of k(x, x).
# With fewer labels a search flatters its own choice, so it is repeated without each fold.
_MANY_LABELS = 2000


def with_levels_of(estimator: Any, X: Any, unlabeled: Any) -> Any:
    """X for `check_inputs`. A table's encoder also learns the levels that only unlabelled rows have."""
    if unlabeled is None:
        return X
    if estimator.__sklearn_tags__().input_tags.pairwise:
        raise ValueError("unlabeled needs the rows themselves, so the kernel cannot be precomputed.")
    return encoded_if_table(X, partial(learn_encoder, kernel=estimator.kernel), unlabeled)


def fit_with_unlabeled(
    estimator: Any, data: Dataset, unlabeled: Any, flat: bool, y: Any, groups: Any
) -> None:
    """Fit to the labelled rows, and improve on that if held-out labels show that the graph helps."""
    vars(estimator).pop("graph_share_", None)
    if unlabeled is None or getattr(unlabeled, "shape", ())[:1] == (0,):
        estimator._fit(data, flat=flat, y=y, groups=groups)
        if unlabeled is not None:
            estimator.graph_share_ = 0.0
        return None
    try:
        rows = check_inputs(estimator, unlabeled, reset=False)
    except ValueError as error:
        raise ValueError(f"In unlabeled, which must be like X: {error}") from None
    estimator._fit(data, flat=flat, y=y, groups=groups)
    return estimator._update_on_device(partial(_add_graph, estimator, data, rows, flat, y, on_host(groups)))


def _add_graph(estimator: Any, data: Dataset, unlabeled: Rows, flat: bool, y: Any, groups: Any) -> None:
    request = estimator._request(data, flat, y, groups)
    rng, classifies = named_rng(request.seed, "unlabeled"), is_classifier(estimator)
    numbers = _some(np.flatnonzero(data.row_weights()), _GRAPH_ROWS // 2, rng)
    labeled, others = data.take(numbers), Dataset.unlabeled(unlabeled).sample(_GRAPH_ROWS - len(numbers), rng)
    X = stacked(labeled.X, others.X[:])
    engine = fitting_engine(estimator, X, request.kernel, _ADDED_CENTERS)
    groups = None if groups is None else np.asarray(groups)[numbers]
    classes = class_scores(labeled.targets()).argmax(axis=1) if classifies else None

    def supervised(fold: Array) -> Array:
        return _refit(estimator, request, data, numbers, fold, groups)._outputs(labeled.X[fold], engine)

    with engine.limits():
        geometry, n_groups = _geometry(request, X), max(2, data.n_outputs * classifies)
        count, threads = (
            max(_GRAPH_FEATURES, min(4 * n_groups, 2048)),
            Threads(thread_count(estimator.n_jobs)),
        )
        centers = X[_some(np.arange(X.shape[0]), count, rng)]
        features, has_shape = graph_features(geometry, X, centers, n_groups, engine, threads)
        on_graph = dataclasses.replace(labeled, X=features[: len(numbers)])
        folds = deal_folds(len(numbers), classes, groups, rng)
        options = {"has_shape": has_shape, "classifies": classifies, "fit_intercept": request.fit_intercept}
        with blas_threads(1):
            blend = choose_blend(on_graph, folds, supervised, estimator.loss_, engine, **options)
        estimator.graph_share_ = blend.share
        if not blend.share:
            return
        rows = _some(np.arange(X.shape[0]), _IMITATED_ROWS, rng)
        f, g = estimator._outputs(X[rows], engine), blend.graph.predict(features[rows], engine)
        pool = Dataset(X[rows], f + blend.share * (g - f))
        kernels = [estimator.kernel_, *_other_kernels(request, geometry, X)]
        count = min(len(estimator.dual_coef_) + _ADDED_CENTERS, _MOST_CENTERS)
        _adopt(estimator, _imitation(request, kernels, pool, count, engine), pool, labeled, blend, engine)


def _refit(estimator: Any, request: Request, data: Dataset, numbers: Array, fold: Array, groups: Any) -> Any:
    """The usual model without the rows `numbers[fold]`. `groups` has an entry for each of `numbers`."""
    twin, flat = estimator._twin(request.seed, estimator.centers), estimator.dual_coef_.ndim == 1
    twin.verbose = False
    if hasattr(twin.validation, "split") or is_index_pairs(twin.validation) or is_count(twin.validation):
        twin.validation = "auto"  # It was meant for all the rows.
    if data.n_rows > _MANY_LABELS or estimator.time_budget is not None:
        twin.kernel = estimator.kernel_
        twin.penalty = twin.penalty if request.regularizes_by_stopping else estimator.penalty_
        twin._fit(data.without(numbers[fold]), flat=flat)
    else:
        groups = None if groups is None else np.delete(groups, fold)
        groups = groups if len(np.unique(groups)) > 1 else None
        twin._fit(data.take(np.delete(numbers, fold)), flat=flat, groups=groups)
    return twin


def _geometry(request: Request, X: Points) -> Kernel:
    """What says which rows are near: a kernel of distances that was given, or else the usual lengths."""
    kernel = request.kernel
    if isinstance(kernel, Kernel) and _measures_distances(kernel):
        return kernel
    codes = list(request.categorical)
    numbers = np.setdiff1d(np.arange(X.shape[1]), codes).tolist() if codes else None
    terms: list[Kernel] = [Categorical("auto", columns=codes)] if codes else []
    terms += [Laplacian("auto", columns=numbers)] if numbers != [] else []
    kernel = terms[0] if len(terms) == 1 else Product(terms)
    return scaled_kernel(dataclasses.replace(request, kernel=kernel), Dataset.unlabeled(X))


def _measures_distances(kernel: Kernel) -> bool:
    is_stated = kernel.has_formula and not kernel.has_auto
    return is_stated and all(term.statistic != "dot" for term in Form(kernel.trace).terms)


def _other_kernels(request: Request, geometry: Kernel, X: Points) -> list[Kernel]:
    """A kernel that was tuned on a few labels may not suit the graph's functions. These may stand in."""
    if is_auto(request.kernel):
        return [geometry]
    is_named = isinstance(request.kernel, str) and not request.categorical
    return [scaled_kernel(request, Dataset.unlabeled(X))] if is_named else []


def _imitation(request: Request, kernels: list[Kernel], pool: Dataset, count: int, engine: Engine) -> Plan:
    """The plan that fits the blend's values, with the kernel that does so best in a small trial."""

    def plan(request: Request, kernel: Kernel, rows: Dataset, count: int) -> Plan:
        penalty = _IMITATION_RIDGE * _size(kernel, rows.X) / rows.n_rows
        return request.plan(kernel, penalty, chosen_centers(request, kernel, rows, engine, count))

    def trial_error(kernel: Kernel) -> float:
        rows = pool.sample(_TRIAL_ROWS, named_rng(request.seed, "imitation")).in_memory()
        small = plan(
            dataclasses.replace(request, centers=None),
            kernel,
            rows,
            min(_TRIAL_CENTERS, 1 + rows.n_rows // 2),
        )
        errors = fit(small, rows, engine)[0].predict(rows.X, engine) - rows.targets()
        return float(np.mean(errors**2))

    if isinstance(request.centers, int) and request.centers == ALL_ROWS:
        request = dataclasses.replace(request, centers=None)
    return plan(request, min(kernels, key=trial_error) if kernels[1:] else kernels[0], pool, count)


def _adopt(estimator: Any, plan: Plan, pool: Dataset, labeled: Dataset, blend: Blend, engine: Engine) -> None:
    """Store the imitation, with probabilities or error bars from the blend's held-out values."""
    model, result = fit(plan, pool, engine)
    trial = None
    if len(rows := blend.rows):
        # Errors count as noise, since the posterior of the imitation knows nothing of the labels.
        ridges, order = np.full(pool.n_outputs, 10 * _size(plan.kernel, pool.X)), rows.argsort()
        nothing = np.zeros(blend.values.shape), np.arange(len(rows))
        trial = HeldOut(
            labeled.take(rows[order]), blend.values[order], ridges, lambda _: nothing, labeled.n_rows
        )
    stated = dataclasses.replace(plan, loss=estimator.loss_, penalty=estimator.penalty_)
    estimator._calibrate(Choice(stated, labeled, estimator.penalty_, Findings(held_out=trial)), model, engine)
    estimator._store(model, estimator.penalty_, result, flat=estimator.dual_coef_.ndim == 1)


def _size(kernel: Kernel, X: Rows) -> float:
    return float(np.median(kernel.diagonal(X[:: 1 + X.shape[0] // 100])))


def _some(numbers: Array, count: int, rng: np.random.Generator) -> Array:
    return numbers if len(numbers) <= count else np.sort(rng.choice(numbers, count, replace=False))
