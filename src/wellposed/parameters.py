"""What kernels, solvers and selectors share: checked parameters that scikit-learn can search over."""

import dataclasses
import math
import sys
import zlib
from numbers import Integral, Real
from typing import Any, Self

import numpy as np


@dataclasses.dataclass(eq=False, repr=False)
class Parameters:
    """Base of the dataclasses that users pass to estimators, as in `kernel__length_scale`."""

    def __post_init__(self) -> None:
        self.check()

    def __setattr__(self, name: str, value: Any) -> None:
        # The library computes with its own parameters in NumPy. Those that a user's subclass adds are theirs.
        if is_tensor(value) and any(
            base.__module__.startswith("wellposed.") and name in vars(base).get("__dataclass_fields__", ())
            for base in type(self).__mro__
        ):
            value = on_host(value)
        super().__setattr__(name, value)

    def check(self) -> None:
        """Raise a ValueError naming any parameter that is impossible."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def set_params(self, **params: Any) -> Self:
        if unknown := params.keys() - self.get_params().keys():
            raise ValueError(f"{type(self).__name__} has no parameter {min(unknown)!r}.")
        dataclasses.replace(self, **params)  # Checks the new values before any is stored.
        for name, value in params.items():
            setattr(self, name, value)
        return self

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            np.array_equal(value, getattr(other, name)) for name, value in self.get_params().items()
        )

    def __repr__(self) -> str:
        with np.printoptions(precision=4, threshold=16, edgeitems=2):
            given = [f"{name}={value!r}" for name, value in self.get_params().items() if value is not None]
        return f"{type(self).__name__}({', '.join(given)})"


def is_tensor(value: object) -> bool:
    """Whether this is a PyTorch tensor, found without importing PyTorch."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def on_host(value: Any) -> Any:
    """A PyTorch tensor on any device as a NumPy array, or with no axes a number. Others are unchanged."""
    if not is_tensor(value):
        return value
    short = value.is_floating_point() and value.element_size() < 4  # NumPy lacks some short floats.
    array = (value.float() if short else value).detach().cpu().numpy()
    return array if array.ndim else array.item()


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def given(value: Any, otherwise: Any = None) -> Any:
    """A parameter's value, or `otherwise` if it was left at "auto"."""
    return otherwise if is_auto(value) else value


def named_rng(seed: int, purpose: str) -> np.random.Generator:
    """A stream for each purpose, so that no draw depends on which others came before it."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])


def is_count(value: object, least: int = 1) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def check_count(name: str, value: object, least: int = 1) -> None:
    if not is_count(value, least):
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_positive(name: str, value: object, *, or_zero: bool = False) -> None:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (0 < number < math.inf or (or_zero and number == 0)):
        bound = "zero or more" if or_zero else "above zero"
        raise ValueError(f"{name} must be a finite number {bound}, not {value!r}.")


def check_choice(name: str, value: object, choices: Any) -> None:
    if not (np.isscalar(value) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
