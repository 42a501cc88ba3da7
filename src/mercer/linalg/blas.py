"""BLAS and LAPACK on blocks of larger matrices, in place and without the GIL.

SciPy's Python wrappers copy a block that is not contiguous, so these call its Cython routines directly. Matrices
are row-major here and column-major there, which each wrapper allows for.
"""

import ctypes
from functools import cache, lru_cache
from typing import Any

from scipy import LowLevelCallable
from scipy.linalg import cython_blas, cython_lapack

from mercer.inputs import Array

_SOLVED_WHOLE = 80

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def address(name: str) -> int:
    """Of a routine, for callers in any language."""
    exported = LowLevelCallable.from_cython(cython_blas if name in cython_blas.__pyx_capi__ else cython_lapack, name)
    return _capsule_pointer(exported.function, exported.signature.encode())


@cache
def _routine(name: str) -> Any:
    return ctypes.CFUNCTYPE(None)(address(name))


@lru_cache(maxsize=4096, typed=True)
def _reference(number: float) -> Any:
    """Routines only read these, so calls can share them."""
    return ctypes.byref(ctypes.c_int(number) if isinstance(number, int) else ctypes.c_double(number))


def _call(name: str, *arguments: Any) -> None:
    """Pass letters, integers and floats by reference, and each matrix as a pointer and its row stride."""
    passed: list[Any] = []
    for argument in arguments:
        if isinstance(argument, bytes):
            passed.append(argument)
        elif isinstance(argument, (int, float)):
            passed.append(_reference(argument))
        elif isinstance(argument, ctypes.c_int):
            passed.append(ctypes.byref(argument))
        else:
            (rows, columns), (down, across) = argument.shape, argument.strides
            if argument.dtype != float or (rows and columns > 1 and across != 8):
                raise TypeError("BLAS needs float64 matrices with contiguous rows.")
            passed += ctypes.c_void_p(argument.ctypes.data), _reference(max(down // 8, columns, 1))
    _routine(name)(*passed)


def subtract_product(out: Array, left: Array, right: Array) -> None:
    """out −= left @ right.T"""
    _call("dgemm", b"T", b"N", len(right), len(left), left.shape[1], -1.0, right, left, 1.0, out)


def subtract_square(out: Array, rows: Array) -> None:
    """out −= rows @ rows.T, in the lower triangle."""
    _call("dsyrk", b"U", b"T", len(rows), rows.shape[1], -1.0, rows, 1.0, out)


def divide_rows(rows: Array, lower: Array, transpose: bool = True) -> None:
    """rows ← rows @ inv(lower.T), or rows @ inv(lower)."""
    turn = b"T" if transpose else b"N"
    if len(rows) == 1:  # which spares packing the triangle
        _call("dtrsv", b"U", turn, b"N", len(lower), lower, rows.T)
    elif min(rows.shape) <= _SOLVED_WHOLE:
        _call("dtrsm", b"L", b"U", turn, b"N", len(lower), len(rows), 1.0, lower, rows)
    else:  # by halves, since a product runs several times as fast as a solve
        early, late = slice(0, len(lower) // 2), slice(len(lower) // 2, None)
        first, second = (early, late) if transpose else (late, early)
        divide_rows(rows[:, first], lower[first, first], transpose)
        done, rest = rows[:, first], rows[:, second]
        _call("dgemm", turn, b"N", rest.shape[1], len(rows), done.shape[1], -1.0, lower[late, early], done, 1.0, rest)
        divide_rows(rest, lower[second, second], transpose)


def multiply_rows(rows: Array, lower: Array, transpose: bool = True) -> None:
    """rows ← rows @ lower.T, or rows @ lower."""
    _call("dtrmm", b"L", b"U", b"T" if transpose else b"N", b"N", len(lower), len(rows), 1.0, lower, rows)


def factorise(matrix: Array) -> bool:
    """Put the Cholesky factor in the lower triangle, and say whether there is one."""
    failure = ctypes.c_int(0)
    _call("dpotrf", b"U", len(matrix), matrix, failure)
    return failure.value == 0 and bool(matrix[-1, -1] > 0)


def invert_triangle(lower: Array) -> None:
    _call("dtrtri", b"U", b"N", len(lower), lower, ctypes.c_int(0))
