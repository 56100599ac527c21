"""Masked data, and real unknowns with complex data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse.linalg import LinearOperator

from benchmarks.ill_posed import FORMS, blur, midpoints
from wellposed import diagnostics, solve
from wellposed.kernels import Gaussian

rng = np.random.default_rng(0)
A, G = rng.standard_normal((40, 5)), rng.standard_normal((40, 4))
HIDDEN = (rng.random((40, 3)) < 0.3)[:, [0, 1, 0, 2]]


def masked(values, hidden):
    return np.ma.array(np.where(hidden, np.nan, values), mask=hidden)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("solver", ["cg", "direct"])
@pytest.mark.parametrize("phase", [1, 1 + 2j])
def test_each_column_leaves_out_its_own_masked_rows(form, solver, phase):
    penalties, start = np.array([0.0, 1.0, 2.0, 3.0]), np.ones((5, 4))
    result = solve(form(A), masked(phase * G, HIDDEN), solver, penalty=penalties, start=start)
    assert_allclose(result.penalty, penalties)
    for j, rows in enumerate(~HIDDEN.T):
        B, g = A[rows], phase * G[rows, j]
        expected = 1 + np.linalg.solve(B.T @ B + penalties[j] * np.eye(5), B.T @ (g - B.sum(axis=1)))
        assert_allclose(result.solution[:, j], expected, atol=1e-6)


@pytest.mark.parametrize(
    "options", [{}, {"rule": "gcv"}, {"solver": "direct"}, {"solver": "sgd", "max_iter": 3}]
)
def test_masked_rows_take_no_part_in_regularizing(options):
    B, rows = blur(40), ~HIDDEN[:, 0]
    g = B @ np.sin(np.pi * midpoints(40)) + 1e-3 * G[:, 0]
    found = solve(B, masked(g, ~rows), **options).solution
    assert_allclose(found, solve(B[rows], g[rows], **options).solution, atol=1e-6)


def test_diagnostics_leave_out_masked_rows():
    rows = ~HIDDEN.any(axis=1)
    U, s, _ = np.linalg.svd(A[rows], full_matrices=False)
    found = diagnostics.spectrum(A, masked(G, HIDDEN))
    assert_allclose(found.singular_values, s)
    assert_allclose(found.coefficients, np.linalg.norm(U.T @ G[rows], axis=1))
    found = diagnostics.kernel_spectrum(Gaussian(), A, masked(G, HIDDEN))
    assert_allclose(found.eigenvalues, np.linalg.eigvalsh(Gaussian()(A[rows]) / rows.sum())[::-1])
    assert_allclose(np.sum(found.coefficients**2), np.sum(G[rows] ** 2) / rows.sum())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: solve(np.ma.masked_less(A, -2), G), "A has masked"),
        (lambda: solve(list(np.ma.masked_less(A, -2)), G), "A has masked"),
        (lambda: solve(A, G[:, 0], start=np.ma.masked_less(A[0], 9)), "start has masked"),
        (lambda: solve(A, masked(G, np.tile([False, True], (40, 2)))), "Column 1 of g is all masked"),
        (lambda: diagnostics.spectrum(np.ma.masked_less(A, -2)), "A has masked"),
        (lambda: diagnostics.kernel_spectrum(Gaussian(), np.ma.masked_less(A, -2)), "X has masked"),
    ],
)
def test_masks_that_cannot_be_left_out_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("dtype", [complex, float])
@pytest.mark.parametrize("solver", ["cg", "direct"])
def test_an_adjoint_that_takes_the_real_part_gives_real_unknowns(dtype, solver):
    B, g = (A[:20] + 1j * A[20:]), G[:20] + 1j * G[20:]
    operator = LinearOperator(B.shape, B.dot, lambda u: (B.conj().T @ u).real, dtype=dtype)
    found = solve(operator, g, solver, penalty=0, start=np.ones((5, 4))).solution
    assert found.dtype == float
    assert_allclose(found, np.linalg.lstsq(A, G)[0], atol=1e-10)
    assert_allclose(diagnostics.spectrum(operator, g).singular_values, np.linalg.svdvals(A))
