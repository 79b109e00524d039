"""Factorise and invert a large positive definite matrix, in place and without the GIL.

SciPy's wrappers hold the GIL, so two traits or kinds of score could not be fitted side by side.
Each function takes a square array in C order, and reads and writes only its lower triangle.
"""

import ctypes

import numpy as np
from numba.extending import get_cython_function_address


def factorise(matrix: np.ndarray) -> np.ndarray:
    """Turn a matrix into its factor L."""
    return _lapack("potrf", matrix, b"U")


def invert_factor(L: np.ndarray) -> np.ndarray:
    """Turn L into its inverse."""
    return _lapack("trtri", L, b"U", b"N")


def invert_from_factor(L: np.ndarray) -> np.ndarray:
    """Turn L into the inverse of ``L L'``."""
    return _lapack("potri", L, b"U")


def _lapack(routine: str, matrix: np.ndarray, *flags: bytes) -> np.ndarray:
    """In LAPACK's order of storage, our lower triangle is the upper one."""
    assert matrix.flags.c_contiguous
    name = {"float32": "s", "float64": "d"}[matrix.dtype.name] + routine
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    size, status = ctypes.byref(ctypes.c_int(len(matrix))), ctypes.c_int()
    arguments = *flags, size, matrix.ctypes.data, size, ctypes.byref(status)
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arguments))(address)(*arguments)
    if status.value:
        raise np.linalg.LinAlgError("A family's covariance is not positive definite.")
    return matrix
