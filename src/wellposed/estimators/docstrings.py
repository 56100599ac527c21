"""What the estimators' docstrings have in common."""

import inspect
from typing import TypeVar

Estimator = TypeVar("Estimator", bound=type)

_KERNEL = """\
kernel : "auto", str, Kernel or callable, default="auto"
    "auto" chooses the family, the scaling of the features, and a length for each or a linear map
    where held-out rows say that it helps. A name ("gaussian", "matern", "laplacian", "polynomial",
    "linear") fixes the family. Objects from `wellposed.kernels` combine with `+` and `*`, and are used
    as given, but for lengths and amplitudes that are "auto". A scikit-learn kernel, a function
    `(A, B) -> block` or "precomputed" is used as given."""

_FITTING = """\
centers : "auto", "all", int, array or selector, default="auto"
    The points whose kernel functions span the model: every row, so many different rows drawn
    uniformly, the points given, or those of a selector from `wellposed.centers`.
solver : "auto", str or Solver, default="auto"
    A name such as "direct", "falkon" or "cg", or an object from `wellposed.solvers`. "auto" takes
    the faster of the first two.
max_iter : int, default=None
    The most iterations. With `early_stopping=False`, an iterative regularizer gives that iterate.
tol : float, default=None
    The distance to the exact solution at which to stop, as √(excess objective / objective).
    None is 1e-3.
early_stopping : "auto" or bool, default="auto"
    Whether held-out rows choose the iterate. "auto" says yes for an iterative solver with no penalty.
validation : "auto", float, int, splitter or (X, y), default="auto"
    The rows that judge the search and early stopping: a random share of the rows, a number of folds
    in order, a scikit-learn splitter, or rows of your own. After a search, the fit uses all rows.
scoring : str or scorer, default=None
    A scikit-learn scorer to choose by, in place of the loss. It sees predictions for the held-out
    rows, and no fitted model.
time_budget : float, default=None
    Seconds that the fit may take. It cuts the search short, uses fewer centres, and stops a solve that
    overruns. The model then depends on the machine's speed.
fit_intercept : bool, default=True
    Whether to add an offset, which is not penalised.
warm_start : bool, default=False
    Whether an iterative solve starts from the last fit, if that had the same kernel.
checkpoint : path, default=None
    A file from which a killed fit goes on.
device : "auto", "cpu", "cuda" or "cuda:<number>", default="auto"
    "auto" takes a GPU if there is one and the problem is large.
precision : "auto", "float32" or "float64", default="auto"
    "auto" is the fastest arithmetic that gives the right answer.
max_memory : float or str, default=None
    The most working memory, in bytes or as in "2GB". None is what is free.
n_jobs : int, default=None
    The number of threads. None is every core.
random_state : int, RandomState or Generator, default=None
    Decides the centres, the held-out rows and the search.
verbose : bool, default=None
    None shows the stage and the time left, on a terminal or in a notebook, once a fit has taken two seconds.
    True shows them at once, or elsewhere writes a line for each step. False shows nothing."""

_SCALED_KERNEL = """\
kernel : "auto", str, Kernel or callable, default="auto"
    A kernel is used as given, but for lengths that are "auto". Those, and the lengths of a name such as
    "matern", put typical rows about one length apart. Columns whose spreads differ over twentyfold are
    taken to have different units, and each gets its own length. "auto" is "gaussian"."""

_RESOURCES = """\
device, max_memory, n_jobs, random_state
    As for `KernelRegressor`."""

_ATTRIBUTES = """\
kernel_, loss_, penalty_, centers_
    The choices. Given back as parameters, they refit without a search.
result_ : Result
    How the solve ended. Its `path` has the errors along the iterations, or else the penalties tried.
n_iter_ : int
    The iterations taken.
graph_share_ : float
    After a fit with `unlabeled`, how much of the model comes from their graph: from 0 to 1.
feature_importances_ : array of shape (n_features,)
    Computed from the gradients when it is read."""


def with_shared_text(estimator: Estimator) -> Estimator:
    """Fill in the names in braces, such as {kernel}, in a class's docstring."""
    template = inspect.cleandoc(estimator.__doc__ or "")
    estimator.__doc__ = template.format(
        kernel=_KERNEL,
        fitting=_FITTING,
        attributes=_ATTRIBUTES,
        scaled_kernel=_SCALED_KERNEL,
        resources=_RESOURCES,
    )
    return estimator
