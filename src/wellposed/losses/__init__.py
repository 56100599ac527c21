"""Losses. A fit minimises Σ wᵢ loss(f(xᵢ), yᵢ) / Σ wᵢ + penalty · ‖f‖²."""

from wellposed.losses.base import Loss
from wellposed.losses.huber import Huber
from wellposed.losses.logistic import Logistic
from wellposed.losses.poisson import Poisson
from wellposed.losses.quantile import Quantile
from wellposed.losses.squared import Squared
from wellposed.parameters import check_choice

__all__ = ["BY_NAME", "Huber", "Logistic", "Loss", "Poisson", "Quantile", "Squared", "as_loss"]

BY_NAME: dict[str, type[Loss]] = {
    "squared": Squared,
    "logistic": Logistic,
    "huber": Huber,
    "poisson": Poisson,
    "quantile": Quantile,
}


def as_loss(loss: str | Loss, **options: object) -> Loss:
    """A loss as given, or the one of that name, with those of `options` that are its parameters."""
    if isinstance(loss, Loss):
        return loss
    check_choice("loss", loss, BY_NAME)
    named = BY_NAME[loss]()
    return named.set_params(**{name: options[name] for name in named.get_params() if name in options})
