"""Reduce a weighted covariance matrix to the tridiagonal form that tails are computed from.

The first basis vector is always the normalised vector of ones. The burden is then the first
coordinate, so one reduction also serves every kernel of SKAT-O.
"""

import ctypes
from collections.abc import Callable

import numpy as np
from numba.extending import get_cython_function_address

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
    most_steps: int | None = None,
) -> Mixture:
    """Approximate the distribution for a large matrix, which `multiply` applies to a vector.

    Lanczos steps capture the leading eigenvalues. As in Lumley et al. (2018), one chi-square
    matches the exact trace and Frobenius norm of the remainder. It is also shifted, to match a
    third moment from random probes, because rare variants leave a heavy remainder.
    """
    steps = min(most_steps or LANCZOS_STEPS, size)
    basis, diagonal, off_diagonal = np.empty((steps, size)), np.zeros(steps), np.zeros(steps)
    rng, least = np.random.default_rng(0), 1e-10 * np.sqrt(squared_norm)
    vector = np.full(size, size**-0.5)
    for k in range(steps):
        basis[k] = vector
        diagonal[k], off_diagonal[k], vector = _step(multiply(vector), basis, k)
        if off_diagonal[k] < least:
            # The subspace is invariant, yet large eigenvalues may lie outside it.
            off_diagonal[k], vector = 0, _step(rng.normal(size=size), basis, k)[2]
    leading = Mixture(diagonal, off_diagonal[:-1])
    rest_trace, rest_squares = np.array([trace, squared_norm]) - leading.power_sums()[:2]
    if rest_trace < 1e-9 * trace or rest_squares <= 0:
        return leading
    images = [multiply(_orthogonalise(z, basis)) for z in rng.normal(size=(SKEWNESS_PROBES, size))]
    cubes_over_squares = sum(x @ multiply(x) for x in images) / sum(x @ x for x in images)
    scale = max(cubes_over_squares, rest_squares / rest_trace)
    df = rest_squares / scale**2
    return leading._replace(rest_scale=scale, rest_df=df, shift=rest_trace - scale * df)


@vector_kernel
def _step(image: np.ndarray, basis: np.ndarray, k: int) -> tuple[float, float, np.ndarray]:
    """Return an image's part along vector k, and the length and direction of what is new in it."""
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
