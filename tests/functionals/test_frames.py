import numpy as np
import pandas as pd
import pytest

from wellposed import KernelRegressor
from wellposed.functionals import derivative, integral, laplacian, stack, value
from wellposed.kernels import Linear

FRAME = pd.DataFrame(np.random.default_rng(0).standard_normal((20, 2)), columns=["u", "v"])
SWAPPED = FRAME[["v", "u"]]


@pytest.mark.parametrize(
    "make", [value, laplacian, lambda X: 2 * derivative(X, 0)[:5], lambda X: integral(X, np.ones(20))]
)
def test_columns_in_another_order_are_refused(make):
    model = KernelRegressor(Linear(), penalty=1e-9).fit(FRAME, FRAME.u - 3 * FRAME.v)
    np.testing.assert_array_equal(model.predict(make(FRAME)), model.predict(make(FRAME.to_numpy())))
    with pytest.raises(ValueError, match=r"have the columns \('v', 'u'\), but the model has \('u', 'v'\)"):
        model.predict(stack(make(SWAPPED), np.zeros((1, 2))))
    with pytest.raises(ValueError, match="the same columns in one order"):
        stack(value(FRAME), make(SWAPPED))


@pytest.mark.parametrize("cell", ["red", pd.Timestamp("2020-01-01")])
def test_text_and_dates_are_refused(cell):
    with pytest.raises(ValueError, match="X must hold plain numbers"):
        derivative(FRAME.assign(w=cell), 0)
