"""Symmetric matrices of which only the lower triangle is filled in, which halves every pass."""

import numpy as np

from dlong.core.jit import kernel, vector_kernel

STRIP = 128


def minus_outer(C: np.ndarray) -> np.ndarray:
    """Return ``-CC'``."""
    V, negative = np.empty((len(C), len(C))), -C
    for stop in range(STRIP, len(C) + STRIP, STRIP):
        np.matmul(negative[stop - STRIP : stop], C[:stop].T, out=V[stop - STRIP : stop, :stop])
    return V


@kernel
def mirror(V: np.ndarray) -> None:
    """Fill in the upper triangle."""
    for corner in range(0, len(V), 16):  # Strips keep the transposed writes in cache.
        for j in range(min(corner + 16, len(V))):
            for i in range(max(corner, j), min(corner + 16, len(V))):
                V[j, i] = V[i, j]


@kernel
def submatrix(V: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Return the rows and columns at some ascending positions."""
    result = np.empty((len(chosen), len(chosen)))
    for j in range(len(chosen)):
        row, source = result[j], V[chosen[j]]
        for k in range(j + 1):
            row[k] = source[np.uint64(chosen[k])]
    return result


@kernel
def weighted_rows(V: np.ndarray, w: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Return some whole rows of ``diag(w) V diag(w)``."""
    rows = np.empty((len(chosen), len(V)))
    for place, j in enumerate(chosen):
        for k in range(j):
            rows[place, k] = w[j] * w[k] * V[j, k]
        for k in range(j, len(V)):
            rows[place, k] = w[j] * w[k] * V[k, j]
    return rows


@vector_kernel
def quadratic_form(V: np.ndarray, x: np.ndarray) -> float:
    total = 0.0
    for j in range(len(x)):
        row, product = V[j], 0.0
        for k in range(j):
            product += row[k] * x[k]
        total += x[j] * (2 * product + row[j] * x[j])
    return total


@vector_kernel
def off_diagonal_sums(V: np.ndarray, x: np.ndarray, squared: bool) -> np.ndarray:
    """Multiply x by the absolute values, or the squares, of the entries off the diagonal."""
    sums = np.zeros(len(x))
    for j in range(len(x)):
        row, own, total = V[j], x[j], 0.0
        for k in range(j):
            size = row[k] * row[k] if squared else abs(row[k])
            total += size * x[k]
            sums[k] += size * own
        sums[j] = total
    return sums
