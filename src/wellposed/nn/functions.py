"""A ridge fit and a kernel product as operations that PyTorch can differentiate. Both work in float64."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd.function import once_differentiable

from wellposed.data.rows import Array
from wellposed.engines.base import Engine
from wellposed.kernels import Constant, Kernel
from wellposed.problems.implicit import RidgeFit, form_gradients


def as_array(tensor: torch.Tensor) -> Array:
    return tensor.detach().cpu().double().numpy()


def with_factors(kernel: Kernel, logs: Sequence[torch.Tensor]) -> Kernel:
    """The kernel with each leaf's lengths, or its amplitude, multiplied by the exponential of its tensor."""
    factors = (np.exp(as_array(log)) for log in logs)

    def scaled(leaf: Any) -> Kernel:
        if isinstance(leaf, Constant):
            return Constant(float(leaf.amplitude * next(factors)))
        lengths = leaf.length_scale * next(factors)
        return leaf.replace(length_scale=lengths if np.ndim(lengths) else float(lengths))

    scaled_kernel = kernel.map_leaves(scaled)
    scaled_kernel.check()
    return scaled_kernel


class Solve(torch.autograd.Function):
    """The coefficients of the fit to X and Y over the centres Z, which are X itself if `exact`."""

    @staticmethod
    def forward(ctx: Any, kernel: Kernel, penalty: float, exact: bool, engine: Engine, *tensors: Any) -> Any:
        X, Z, Y, log_penalty, *logs = tensors
        ctx.save_for_backward(*tensors)
        penalty *= float(np.exp(as_array(log_penalty)))
        centers = None if exact else as_array(Z)
        ctx.fit = RidgeFit(with_factors(kernel, logs), as_array(X), as_array(Y), centers, penalty, engine)
        return torch.tensor(ctx.fit.coefficients)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, G: torch.Tensor) -> Any:
        (by_X, by_Z, by_logs), by_Y, by_penalty = ctx.fit.pull_back(as_array(G))
        return None, None, None, None, *_like(ctx.saved_tensors, [by_X, by_Z, by_Y, by_penalty, *by_logs])


class Multiply(torch.autograd.Function):
    """k(X, Z) C."""

    @staticmethod
    def forward(ctx: Any, kernel: Kernel, engine: Engine, *tensors: Any) -> Any:
        X, Z, C, *logs = tensors
        ctx.save_for_backward(*tensors)
        ctx.kernel, ctx.engine = with_factors(kernel, logs), engine
        return _like([X], [engine.matrix(ctx.kernel, as_array(X), as_array(Z)).product(as_array(C))])[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, G: torch.Tensor) -> Any:
        X, Z, C, U = map(as_array, (*ctx.saved_tensors[:3], G))
        by_X, by_Z, by_logs = form_gradients(ctx.kernel, X, Z, U, C, ctx.engine)
        by_C = ctx.engine.matrix(ctx.kernel, X, Z).adjoint(U)
        return None, None, *_like(ctx.saved_tensors, [by_X, by_Z, by_C, *by_logs])


def _like(tensors: Sequence[torch.Tensor], arrays: Sequence[Any]) -> list[torch.Tensor]:
    pairs = zip(tensors, arrays, strict=True)
    return [torch.as_tensor(np.asarray(array)).to(tensor) for tensor, array in pairs]
