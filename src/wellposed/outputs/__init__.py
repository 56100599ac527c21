"""Losses between structured outputs, each written as a dot product so that a regression can predict it."""

from typing import Any

import numpy as np

from wellposed.data.rows import Array
from wellposed.outputs.base import Code
from wellposed.outputs.labels import F1, Hamming, is_label_sets
from wellposed.outputs.rankings import Kendall, is_rankings
from wellposed.outputs.table import NAMED, Table
from wellposed.parameters import check_choice

__all__ = ["Code", "code_for"]

_SEARCHABLE: dict[str, Any] = {"f1": F1, "hamming": Hamming, "kendall": Kendall}


def code_for(loss: Any, outputs: Array, weights: Array, rng: np.random.Generator) -> Code:
    """The code of a loss or its name, for the distinct training outputs, which have these total weights."""
    if not callable(loss):
        check_choice("loss", loss, ("auto", *_SEARCHABLE, *NAMED))
        loss = _usual_loss(outputs) if loss == "auto" else loss
        if loss in _SEARCHABLE:
            return _SEARCHABLE[loss].of(outputs)
    return Table.of(loss, outputs, weights, rng)


def _usual_loss(outputs: Array) -> str:
    if is_label_sets(outputs):
        return "f1"
    if is_rankings(outputs):
        return "kendall"
    return "squared" if outputs.dtype.kind == "f" and np.any(outputs % 1) else "zero_one"
