"""Predicting outputs that are compared only through a loss, such as sets of labels and rankings."""

import dataclasses
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import stats
from sklearn.base import MultiOutputMixin
from sklearn.utils.extmath import randomized_svd
from sklearn.utils.validation import check_is_fitted

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Mapped, Rows, densify, slices
from wellposed.engines import select_engine
from wellposed.engines.base import Engine
from wellposed.estimators.base import Estimator
from wellposed.estimators.docstrings import with_shared_text
from wellposed.estimators.inputs import check_inputs, check_labels, check_weights
from wellposed.estimators.placement import for_rows
from wellposed.estimators.regressor import KernelRegressor
from wellposed.estimators.remote import in_host_memory
from wellposed.outputs import Code, code_for
from wellposed.parameters import is_auto, named_rng
from wellposed.selection.request import Request
from wellposed.selection.unsupervised import check_room
from wellposed.selection.validation import is_index_pairs, refuse_missing

_TUNED_COORDINATES = 64
_BLOCK_ENTRIES = 2**23
_FROM_REGRESSOR = ("kernel_", "penalty_", "centers_", "n_features_in_", "feature_names_in_")


@with_shared_text
class StructuredPredictor(MultiOutputMixin, Estimator):
    """For each row x, the candidate c with the least Σᵢ αᵢ(x) loss(c, yᵢ).

    α(x) = (K + penalty · n I)⁻¹ k(X, x) are the weights that kernel ridge regression gives the training
    rows. Whatever is "auto" is judged by the loss on held-out rows.

    Parameters
    ----------
    loss : str or callable, default="auto"
        For rows of zeros and ones, "f1" (one minus it), "hamming" or "jaccard". For rows that hold each
        item's rank, "kendall". For any outputs, "zero_one", and for numbers "squared". A function
        `loss(A, B)` gives the matrix of the loss of each candidate in A against each true output in B.
        "auto" is the first of "f1", "kendall", "squared" (for fractions) and "zero_one" that suits Y.
    kernel, penalty, centers, time_budget
        As for `KernelRegressor`.
    validation : "auto", float, int or splitter, default="auto"
        Which rows to hold out, as for `KernelRegressor`.
    fit_intercept : bool, default=True
        Whether the weights are made to sum to 1. Far from the data the prediction is then the best
        constant. False gives the formula above exactly.
    {resources}

    Attributes
    ----------
    kernel_, penalty_, centers_
        The choices.
    regressor_ : KernelRegressor
        It predicts the coordinates of `code_`, in which the loss is a dot product.
    """

    loss: Any
    validation: Any

    def __init__(
        self,
        loss: Any = "auto",
        *,
        kernel: Any = "auto",
        penalty: Any = "auto",
        centers: Any = "auto",
        validation: Any = "auto",
        time_budget: float | None = None,
        fit_intercept: bool = True,
        device: str = "auto",
        max_memory: float | str | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to the rows of X. y has an output for each: a row of an array, or any object in a list."""
        if isinstance(self.validation, tuple | list) and not is_index_pairs(self.validation):
            raise ValueError("validation must name rows of X here, as a PredefinedSplit does.")
        options = {name: value for name, value in self.get_params(deep=False).items() if name != "loss"}
        regressor = KernelRegressor(**options)
        X = check_inputs(regressor, X, reset=True)
        outputs, weights = _checked(y, X.shape[0]), check_weights(sample_weight, X.shape[0])
        distinct, places = _distinct(outputs)
        seed = Request.from_params(vars(regressor) | {"kernel": "auto", "centers": 1}, X.shape[1], 1).seed
        regressor.random_state, rng = seed, named_rng(seed, "outputs")
        totals = np.bincount(places, None if weights is None else weights[:]).clip(1e-300)
        code = code_for(self.loss, distinct, totals, rng)
        width, engine = code.encode(distinct[:1]).size, select_engine("cpu", max_memory=self.max_memory)
        check_room(
            f"The {width:,} coordinates of {len(distinct):,} outputs", 24 * width * len(distinct), engine
        )
        targets = code.encode(distinct)
        data = Dataset(X, Mapped(targets.__getitem__, places), weights)
        _fit_under_loss(regressor, data, code, _principal_axes(targets, totals, rng), groups)
        with self._all_or_nothing():
            self.__dict__.pop("feature_names_in_", None)
            self.__dict__.update(
                {name: value for name, value in vars(regressor).items() if name in _FROM_REGRESSOR}
            )
            self.regressor_, self.code_, self.example_ = regressor, code, outputs[:1].copy()
        return self

    def predict(self, X: Any, candidates: Any = None) -> Any:
        """The best output for each row, from `candidates` if they are given.

        Otherwise "f1", "hamming" and "kendall" choose among all label sets or rankings, and every other
        loss among the training outputs.
        """
        check_is_fitted(self)
        if candidates is None:
            return for_rows(self.regressor_, X, partial(self._in_blocks, self._decode, self.example_.size**2))
        candidates = self._like_outputs(candidates, "candidates")
        weights = self.code_.weights(candidates)

        def choose(values: Array) -> Array:
            return candidates[np.argmin(values @ weights.T, axis=1)]

        return for_rows(self.regressor_, X, partial(self._in_blocks, choose, len(candidates)))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Minus the mean loss of the predictions. For "f1", that is the mean F1 minus 1."""
        predictions, outputs = in_host_memory(self.predict(X)), self._like_outputs(y, "y")
        if len(outputs) != len(predictions):
            raise ValueError(f"y has {len(outputs)} outputs, but X has {len(predictions)} rows.")
        return -float(np.average(self.code_.paired(predictions, outputs), weights=sample_weight))

    def _decode(self, values: Array) -> Array:
        return self.code_.decode(values).astype(self.example_.dtype)

    def _in_blocks(self, choose: Any, width: int, rows: Rows, engine: Engine) -> Array:
        step = 64 + _BLOCK_ENTRIES // max(min(width, 2**16), np.size(self.regressor_.intercept_), 1024)
        parts = slices(rows.shape[0], step)
        return np.concatenate([choose(self.regressor_._outputs(rows[part], engine)) for part in parts])

    def _like_outputs(self, values: Any, name: str) -> Array:
        outputs = (
            _objects(values) if self.example_.dtype == object and self.example_.ndim == 1 else _array(values)
        )
        if outputs.shape[1:] != self.example_.shape[1:] or not outputs.size:
            raise ValueError(
                f"{name} has shape {outputs.shape}, but must hold some outputs of shape "
                f"{self.example_.shape[1:]}."
            )
        return outputs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.pairwise = KernelRegressor(self.kernel).__sklearn_tags__().input_tags.pairwise
        return tags


def _fit_under_loss(regressor: Any, data: Dataset, code: Code, axes: Array, groups: Any) -> None:
    """Search on a few combinations of the coordinates, scored by the loss. Then fit all the coordinates."""
    mean = data.moments.mean

    def score(model: Any, X: Any, y: Array, sample_weight: Array | None = None) -> float:
        values, targets = (mean + (part - mean @ axes) @ axes.T for part in (model.predict(X), y))
        return -float(np.average(code.losses(values, targets), weights=sample_weight))

    if is_auto(regressor.penalty) or regressor._request(data, False, None, groups).searches_kernel:
        regressor.scoring = score
        regressor._fit(
            dataclasses.replace(data, Y=Mapped(lambda Y: Y @ axes, data.Y)), flat=False, groups=groups
        )
        regressor.set_params(kernel=regressor.kernel_, penalty=float(np.mean(regressor.penalty_)))
        if isinstance(regressor.centers, str) and len(regressor.dual_coef_) < data.n_rows:
            regressor.centers = regressor.centers_
    regressor.set_params(scoring=None, validation="auto", time_budget=None, calibrate_std=False)
    regressor._fit(data, flat=False)


def _principal_axes(targets: Array, totals: Array, rng: np.random.Generator) -> Array:
    """Orthonormal columns that keep most of the variance.

    They are turned at random to have equal shares of it, since a search weighs all outputs alike.
    """
    spread = np.sqrt(totals)[:, None] * (targets - np.average(targets, axis=0, weights=totals))
    _, values, axes = randomized_svd(spread, min(_TUNED_COORDINATES, *spread.shape), random_state=0)
    count = int(np.sum(values > 1e-6 * values[0])) or 1
    return axes[:count].T @ (stats.ortho_group.rvs(count, random_state=rng) if count > 1 else np.eye(1))


def _checked(y: Any, n_rows: int) -> Array:
    outputs = check_labels(None if y is None else _array(y), n_rows)
    if outputs.dtype.kind == "c":
        raise ValueError("Complex data not supported: y must not hold complex numbers.")
    if outputs.dtype == object and all(np.isscalar(each) or each is None for each in outputs.flat):
        refuse_missing(outputs.ravel(), "y")
    return outputs


def _array(values: Any) -> Array:
    """Outputs of different lengths become objects."""
    values = densify(in_host_memory(values))
    try:
        return np.asarray(values)
    except ValueError:
        return _objects(values)


def _objects(values: Any) -> Array:
    return np.fromiter(values, object)


def _distinct(outputs: Array) -> tuple[Array, Array]:
    """The distinct outputs, and each row's place among them. Objects without a hash all count as distinct."""
    if outputs.dtype != object:
        return np.unique(outputs, axis=0, return_inverse=True)
    firsts: dict[Any, int] = {}
    keys = (frozenset(y) if isinstance(y, set) else tuple(y) if np.ndim(y) else y for y in outputs)
    try:
        rows = [firsts.setdefault(key, row) for row, key in enumerate(keys)]
    except (TypeError, ValueError):
        rows = list(range(len(outputs)))
    numbers, places = np.unique(rows, return_inverse=True)
    return outputs[numbers], places
