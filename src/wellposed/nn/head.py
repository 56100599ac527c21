"""Kernel ridge regression as a layer."""

from typing import Any, Self

import numpy as np
import torch

from wellposed.engines import select_engine
from wellposed.engines.base import Engine
from wellposed.estimators.inputs import check_block
from wellposed.kernels import Constant, Kernel, as_kernel, builtin
from wellposed.nn.functions import Multiply, Solve, as_array, with_factors
from wellposed.parameters import check_choice, check_count, check_positive
from wellposed.problems.gradients import has_gradients
from wellposed.selection.starts import starting_kernels
from wellposed.selection.unsupervised import check_room_for_centers, named_kernel

_USUAL_CENTERS = 1024
_FITTED = ("centers_", "dual_coef_")


class KernelHead(torch.nn.Module):
    """`head(X, y, X_new)` fits kernel ridge regression to X and y, and gives its predictions for X_new.

    The fit minimises mean ‖f(xᵢ) − yᵢ‖² + penalty · ‖f‖², with no intercept. The predictions can be
    differentiated once in X, y, X_new and the layer's parameters. That takes one more solve with the same
    factor, and no matrix of rows × centres is kept for it.

    Parameters
    ----------
    kernel : "auto", str or Kernel, default="auto"
        Where training starts. "auto" lengths are set by the first X, so that typical rows are about one
        length apart. "auto" is "gaussian". Sums and products are allowed, and `Categorical` is not.
    penalty : float, default=1e-4
        Where the penalty starts.
    centers : "auto", "all", int or tensor, default="auto"
        A number takes that many evenly spaced rows of X, and "auto" is 1,024. With no more rows than
        that, the fit is exact. A tensor of points becomes a parameter.

    Attributes
    ----------
    log_scales : ParameterList
        For each term of the kernel, from left to right, the logarithm of a factor on its lengths or on its
        amplitude. `head.requires_grad_(False)` holds all parameters where they are.
    log_penalty : Parameter
        The logarithm of a factor on the penalty.
    kernel_, penalty_
        The present values, which `KernelRegressor` accepts.
    """

    def __init__(self, kernel: Any = "auto", penalty: float = 1e-4, centers: Any = "auto") -> None:
        super().__init__()
        check_positive("penalty", penalty)
        self.kernel, self.penalty, self.centers = _checked_kernel(kernel), penalty, _checked_centers(centers)
        self._start = self.kernel.map_leaves(_at_one)
        self.log_scales = torch.nn.ParameterList(torch.zeros(_scale(k).shape) for k in self._start.leaves)
        self.log_penalty = torch.nn.Parameter(torch.zeros(()))
        self.register_buffer("is_scaled", torch.tensor(not self.kernel.has_auto))
        for name in _FITTED:
            self.register_buffer(name, torch.empty(0))

    @property
    def kernel_(self) -> Kernel:
        return with_factors(self._start, list(self.log_scales))

    @property
    def penalty_(self) -> float:
        return self.penalty * float(np.exp(as_array(self.log_penalty)))

    def forward(self, X: torch.Tensor, y: Any = None, X_new: Any = None) -> torch.Tensor:
        """Predictions for X_new, or for X if it is left out. `head(X_new)` alone uses what `fit` kept.

        X is rows × features. y is rows, or rows × outputs, and so are the predictions.
        """
        if y is None and not len(self.dual_coef_):
            raise ValueError("Call head(X, y, X_new), or head.fit(X, y) before head(X_new).")
        Z, C = (self.centers_, self.dual_coef_) if y is None else self._solve(X, y)
        X_new = X if X_new is None else X_new
        _check_tensor(X_new, "X_new", (2,), Z.shape[1])
        engine = _engine(X_new, len(Z))
        values = Multiply.apply(self._start, engine, X_new, Z, C.reshape(len(C), -1), *self.log_scales)
        return values[:, 0] if C.ndim == 1 else values

    def fit(self, X: torch.Tensor, y: torch.Tensor) -> Self:
        """Keep the fit to these rows, for `head(X_new)` and in the `state_dict`."""
        with torch.no_grad():
            self.centers_, self.dual_coef_ = (part.detach().clone() for part in self._solve(X, y))
        return self

    def _solve(self, X: torch.Tensor, y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        given = isinstance(self.centers, torch.Tensor)
        _check_tensor(X, "X", (2,), self.centers.shape[1] if given else None)
        _check_tensor(y, "y", (1, 2))
        if len(y) != (n := len(X)):
            raise ValueError(f"y has shape {tuple(y.shape)}, but X has {n} rows.")
        self.kernel.check_features(X.shape[1])
        exact = not given and self.centers >= n
        Z = self.centers if given else X if exact else X[torch.arange(self.centers) * n // self.centers]
        check_room_for_centers(len(Z), engine := _engine(X, len(Z)))
        if not self.is_scaled and n > 1:
            self._set_scales(X)
        tensors = X, Z, y.reshape(n, -1), self.log_penalty, *self.log_scales
        C = Solve.apply(self._start, self.penalty, exact, engine, *tensors)
        return Z, C[:, 0] if y.ndim == 1 else C

    def _set_scales(self, X: torch.Tensor) -> None:
        chosen = starting_kernels(self.kernel, as_array(X[:: 1 + len(X) // 1000]), None, 1.0)[0]
        for log, start, leaf in zip(self.log_scales, self._start.leaves, chosen.leaves, strict=True):
            log.data += torch.as_tensor(np.log(_scale(leaf) / _scale(start))).to(log)
        self.is_scaled.fill_(True)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        for name in _FITTED:  # Their shapes are those of the saved fit.
            if (saved := state.get(prefix + name)) is not None:
                setattr(self, name, torch.empty_like(saved))
        super()._load_from_state_dict(state, prefix, *others)


def _checked_kernel(kernel: Any) -> Kernel:
    if not callable(kernel):
        check_choice("kernel", kernel, ("auto", *builtin.BY_NAME))
    kernel = as_kernel(kernel) if callable(kernel) else named_kernel(kernel)
    kernel.check()
    if not has_gradients(kernel) or any(getattr(k, "statistic", "") == "mismatch" for k in kernel.leaves):
        raise ValueError(f"KernelHead needs a built-in kernel of continuous features, not {kernel!r}.")
    return kernel


def _checked_centers(centers: Any) -> Any:
    if isinstance(centers, str):
        check_choice("centers", centers, ("auto", "all"))
        return _USUAL_CENTERS if centers == "auto" else np.inf
    if centers is None or np.isscalar(centers):
        check_count("centers", centers)
        return np.asarray(centers).item()
    _check_tensor(points := torch.as_tensor(centers), "centers", (2,))
    return points if isinstance(points, torch.nn.Parameter) else torch.nn.Parameter(points.detach().clone())


def _check_tensor(values: Any, name: str, dimensions: tuple[int, ...], width: int | None = None) -> None:
    if not (isinstance(values, torch.Tensor) and values.is_floating_point() and not values.is_sparse):
        hint = " For classes, use torch.nn.functional.one_hot(y).float()." * (name == "y")
        found = getattr(values, "dtype", "") if isinstance(values, torch.Tensor) else type(values).__name__
        raise ValueError(f"{name} must be a dense tensor of floating-point numbers, not {found}.{hint}")
    if values.ndim not in dimensions or not values.numel():
        wanted = " or ".join(map(str, dimensions))
        raise ValueError(
            f"{name} has shape {tuple(values.shape)}, but must have {wanted} dimensions and some rows."
        )
    if width not in (None, values.shape[-1]):
        raise ValueError(f"{name} has {values.shape[-1]} features, but the centres have {width}.")
    if not values.isfinite().all():
        check_block(as_array(values), 0, name)


def _at_one(leaf: Any) -> Kernel:
    if not leaf.has_auto:
        return leaf
    return Constant(1.0) if isinstance(leaf, Constant) else leaf.with_auto_as(1.0)


def _scale(leaf: Any) -> np.ndarray:
    return np.asarray(leaf.amplitude if isinstance(leaf, Constant) else leaf.length_scale, float)


def _engine(X: torch.Tensor, n_centers: int) -> Engine:
    engine = select_engine(str(X.device) if X.is_cuda else "cpu", required=False)
    engine.expect(len(X) * n_centers)
    return engine
