"""Reduce a weighted covariance matrix to the tridiagonal form that tails are computed from.

The first basis vector is always the normalised vector of ones. The burden is then the first
coordinate, so one reduction also serves every kernel of SKAT-O.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address, register_jitable

from dlong.association.tail import Mixture
from dlong.core.jit import vector_kernel

LANCZOS_STEPS = 200
SKEWNESS_PROBES = 8

# SciPy's own wrapper holds the GIL, which would leave all but one thread idle.
_dsytrd = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 10)(
    get_cython_function_address("scipy.linalg.cython_lapack", "dsytrd")
)


def exact_mixture(V: np.ndarray, weights: np.ndarray) -> Mixture:
    """Return the null distribution of ``sum (w S)^2``, where S has covariance V."""
    size = len(weights)
    matrix = _weigh_and_reflect(V, weights)
    output = np.empty((35, size))  # the diagonal, the off-diagonal, reflectors, workspace
    numbers = np.array([size, 32 * size, 0], np.int32)
    n, work_size, info = (numbers.ctypes.data + 4 * k for k in range(3))
    rows = [output.ctypes.data + 8 * size * k for k in range(4)]
    _dsytrd(b"L", n, matrix.ctypes.data, n, *rows, work_size, info)
    return Mixture(output[0], output[1, :-1])


def lanczos_mixture(
    multiply: Callable[[np.ndarray], np.ndarray],
    size: int,
    trace: float,
    squared_norm: float,
) -> Mixture:
    """Approximate the distribution for a large matrix, which `multiply` applies to a vector.

    Lanczos steps capture the leading eigenvalues. As in Lumley et al. (2018), one chi-square
    matches the exact trace and Frobenius norm of the remainder. It is also shifted, to match a
    third moment from random probes, because rare variants leave a heavy remainder.
    """
    rng = np.random.default_rng(0)
    terms = lanczos_terms(multiply, (), size, trace, squared_norm, LANCZOS_STEPS, rng)
    return Mixture(*terms)


@register_jitable
def lanczos_terms(
    multiply: Callable[..., np.ndarray],
    operands: tuple[Any, ...],
    size: int,
    trace: float,
    squared_norm: float,
    most_steps: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, float, float, float]:
    """Return that mixture's fields, for ``multiply(x, *operands)``. A kernel can call it too."""
    steps = min(most_steps, size)
    basis, diagonal, off_diagonal = np.empty((steps, size)), np.zeros(steps), np.zeros(steps)
    vector = np.full(size, size**-0.5)
    for k in range(steps):
        diagonal[k], off_diagonal[k], vector = _step(vector, multiply(vector, *operands), basis, k)
        if off_diagonal[k] < 1e-10 * np.sqrt(squared_norm):
            # The subspace is invariant, yet large eigenvalues may lie outside it.
            fresh = rng.standard_normal(size)
            off_diagonal[k], vector = 0, _step(basis[k], fresh, basis, k)[2]
    off_diagonal = off_diagonal[:-1]
    rest_trace = trace - diagonal.sum()
    rest_squares = squared_norm - np.sum(diagonal**2) - 2 * np.sum(off_diagonal**2)
    if rest_trace < 1e-9 * trace or rest_squares <= 0:
        return diagonal, off_diagonal, 0.0, 0.0, 0.0
    cubes = squares = 0.0
    for _ in range(SKEWNESS_PROBES):
        x = multiply(_orthogonalise(rng.standard_normal(size), basis), *operands)
        cubes, squares = cubes + x @ multiply(x, *operands), squares + x @ x
    scale = max(cubes / squares, rest_squares / rest_trace)
    df = rest_squares / scale**2
    return diagonal, off_diagonal, scale, df, rest_trace - scale * df


@vector_kernel
def _step(
    vector: np.ndarray, image: np.ndarray, basis: np.ndarray, k: int
) -> tuple[float, float, np.ndarray]:
    """Keep vector k. Return its image's part along it, and the length and direction of the new."""
    for j in range(len(vector)):
        basis[k, j] = vector[j]
    new = _orthogonalise(image, basis[: k + 1])
    length = np.sqrt(new @ new)
    return basis[k] @ image, length, new / length


@vector_kernel
def _orthogonalise(vector: np.ndarray, basis: np.ndarray) -> np.ndarray:
    for _ in range(2):  # Once leaves rounding errors that grow into repeated eigenvalues.
        vector = vector - (basis @ vector) @ basis
    return vector


@vector_kernel
def _weigh_and_reflect(V: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Return the upper triangle of H diag(w) V diag(w) H, where H maps the first axis to ones."""
    size = len(w)
    h = np.full(size, 1 / np.sqrt(size))
    h[0] += 1
    h /= np.sqrt(h[0])  # H = I - hh'
    wh, image, shift = w * h, np.empty(size), 0.0
    for i in range(size):
        total = 0.0
        for j in range(size):
            total += V[i, j] * wh[j]
        image[i] = w[i] * total
        shift += h[i] * image[i] / 2
    for i in range(size):
        image[i] -= shift * h[i]
    reflected = np.empty((size, size))
    for i in range(size):
        row, source, later_w = reflected[i, i:], V[i, i:], w[i:]
        later_h, later_image = h[i:], image[i:]
        for j in range(size - i):
            row[j] = w[i] * later_w[j] * source[j] - h[i] * later_image[j] - image[i] * later_h[j]
    return reflected
