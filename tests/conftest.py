import numpy as np
import pytest


@pytest.fixture(autouse=True)
def seeded():
    """`random_state=None` draws from NumPy's global generator."""
    np.random.seed(0)  # noqa: NPY002
