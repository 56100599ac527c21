"""When kernel values may be computed in float32."""

from typing import NamedTuple


class PrecisionPolicy(NamedTuple):
    # Whether a large problem is iterated in float32, if a probe shows that the rounding is harmless.
    allows_float32: bool
    # Whether a small one is too, and no result is checked or refined in float64.
    insists_on_float32: bool
    # The `tol` of a fit that was given none. Unrefined, float32 often leaves more than 1e-3.
    default_tol: float
    # How far float32 may move a prediction, as a share of the predictions' spread.
    prediction_tolerance: float


CHECKED = PrecisionPolicy(True, False, 1e-3, 1e-5)
FLOAT32 = PrecisionPolicy(True, True, 1e-2, 1e-2)
FLOAT64 = PrecisionPolicy(False, False, 1e-3, 0.0)

BY_NAME = {"auto": CHECKED, "float32": FLOAT32, "float64": FLOAT64}
