"""BLAS and LAPACK on one thread, in place on views of either memory order, and without the GIL.

SciPy's Python wrappers copy any submatrix, so these are the routines that it exports for compiled code.
Triangular and symmetric matrices are read and written in their lower triangle only.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
import scipy
from scipy.linalg import cython_blas, cython_lapack

from wellposed.data.rows import Array

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _integer_type() -> Any:
    """From SciPy 1.18 these routines may take 64-bit integers. "has ilp64" is about other routines."""
    blas = scipy.show_config(mode="dicts").get("Build Dependencies", {}).get("blas", {})
    return ctypes.c_int64 if blas.get("cython blas ilp64") else ctypes.c_int


_Integer = _integer_type()


def potrf(A: Array) -> bool:
    """A ← L, where L Lᵀ = A. Says whether A was positive definite."""
    info = _Integer(0)
    _call("potrf", _triangle(A), len(A), A, info)
    return info.value == 0


def trtri(L: Array) -> None:
    """L ← L⁻¹."""
    _call("trtri", _triangle(L), "N", len(L), L, _Integer(0))


def potri(L: Array) -> None:
    """L ← (L Lᵀ)⁻¹."""
    _call("potri", _triangle(L), len(L), L, _Integer(0))


def syrk(C: Array, A: Array, scale: float) -> None:
    """C += scale · A Aᵀ."""
    _call("syrk", _triangle(C), _operation(A), *A.shape, scale, A, 1.0, C)


def gemm(C: Array, A: Array, B: Array, scale: float) -> None:
    """C += scale · A B."""
    if not _by_columns(C):
        C, A, B = C.T, B.T, A.T
    _call("gemm", _operation(A), _operation(B), *C.shape, len(B), scale, A, B, 1.0, C)


def trsm(L: Array, B: Array, transposed: bool = False) -> None:
    """B ← L⁻¹ B, or L⁻ᵀ B."""
    if B.shape[1] == 1 and _by_columns(B):
        _call("trsv", _triangle(L), _operation(L, transposed), "N", len(L), L, B[:, 0])
    else:
        _with_triangle("trsm", L, B, transposed)


def trmm(L: Array, B: Array) -> None:
    """B ← L B."""
    _with_triangle("trmm", L, B, False)


def _with_triangle(name: str, L: Array, B: Array, transposed: bool) -> None:
    if _by_columns(B):
        _call(name, "L", _triangle(L), _operation(L, transposed), "N", *B.shape, 1.0, L, B)
    else:
        _call(name, "R", _triangle(L), _operation(L, not transposed), "N", *B.T.shape, 1.0, L, B)


def _by_columns(A: Array) -> bool:
    """Whether Fortran sees A, and not its transpose."""
    return A.strides[0] == A.itemsize


def _triangle(A: Array) -> str:
    return "L" if _by_columns(A) else "U"


def _operation(A: Array, transposed: bool = False) -> str:
    return "N" if _by_columns(A) != transposed else "T"


def _leading_dimension(A: Array) -> int:
    if A.ndim == 1:
        return 1
    A = A if _by_columns(A) else A.T
    assert _by_columns(A), "rows or columns must be contiguous"
    return max(A.strides[1] // A.itemsize, len(A), 1)


def _call(name: str, *arguments: Any) -> None:
    """Call a routine in the precision of its arrays. An array brings its own leading dimension."""
    arrays = [argument for argument in arguments if isinstance(argument, np.ndarray)]
    (itemsize,) = {array.itemsize for array in arrays}
    pointers: list[Any] = []
    for argument in arguments:
        if isinstance(argument, str):
            pointers.append(argument.encode())
        elif isinstance(argument, np.ndarray):
            if argument.size == 0:
                return
            pointers.append(ctypes.c_void_p(argument.ctypes.data))
            pointers.append(ctypes.byref(_Integer(_leading_dimension(argument))))
        elif isinstance(argument, float):
            pointers.append(ctypes.byref((ctypes.c_float if itemsize == 4 else ctypes.c_double)(argument)))
        else:
            pointers.append(ctypes.byref(_Integer(argument) if isinstance(argument, int) else argument))
    _routine(("s" if itemsize == 4 else "d") + name)(*pointers)


@cache
def _routine(name: str) -> Any:
    capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name]
    return ctypes.CFUNCTYPE(None)(_capsule_pointer(capsule, _capsule_name(capsule)))
