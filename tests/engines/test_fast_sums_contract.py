"""The kernel matrix's contract, with fast sums forced on every problem of at most three features."""

import pytest

from tests.engines.test_fast_sums import force_fast_sums
from tests.engines.test_matrix_contract import (  # noqa: F401
    test_an_offset_costs_no_digits,
    test_any_source_of_rows,
    test_embeddings,
    test_every_kernel,
    test_extreme_length_scales,
    test_far_outliers_among_rows_and_centres,
    test_normal_product,
    test_pullback_of_a_link,
    test_sizes_that_fill_no_tile,
)
from wellposed.engines.cpu import CpuEngine


@pytest.fixture
def engine(monkeypatch):
    force_fast_sums(monkeypatch)
    monkeypatch.setattr("wellposed.engines.cpu.engine._FAST_SUM_SIDE", 0)
    return CpuEngine(2)
