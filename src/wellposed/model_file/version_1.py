"""Table models of format version 1, which kept their encoding beside the estimator and not in it."""

from typing import Any

import numpy as np

from wellposed.encoding.encoder import Encoder

Fields = dict[str, Any]


def table_encoding(columns: list[Any], dtype: str, left_out: dict[str, str]) -> Fields:
    return {"encoder": Encoder.of(columns, aligned=False), "left_out": left_out}


def array_encoding(width: int, first_index: int | None, is_sparse: bool) -> Fields:
    return {"first_index": first_index, "is_sparse": is_sparse}


def table_model(fields: Fields) -> Fields:
    fields |= fields.pop("encoding")
    if encoder := fields.pop("encoder", None):
        estimator = fields["estimator"]
        estimator.encoder_, estimator.feature_names_in_ = encoder, np.array(encoder.names, object)
        estimator.n_features_in_ = len(encoder.columns)
    return fields
