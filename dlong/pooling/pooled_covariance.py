"""The covariance ``W V W'`` of weighted sums of all cohorts' scores, and the kernel test's tail.

Like each cohort's V, it is a sparse R less ``CC'``. The loops are compiled, and so free the GIL.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable
from scipy import linalg

from dlong.association.perturbation import perturbed_mixture
from dlong.association.scores import DENSE_LIMIT, FORMED_LIMIT
from dlong.association.spectrum import LANCZOS_STEPS, exact_mixture, lanczos_terms
from dlong.association.tail import Mixture
from dlong.association.triangles import minus_outer, mirror
from dlong.core.jit import kernel, uint64, vector_kernel

# Larger rows get a few Lanczos steps first, and the whole matrix only where p is this small.
FEW_COLUMNS, QUICK_STEPS, WORTH_MORE = 200, 16, math.log(0.01)
# The stored correlations are rounded, so a tail need not be as exact as a scan's.
TOLERANCE = 1e-5


class Pairs(NamedTuple):
    """R below its diagonal."""

    i: np.ndarray
    j: np.ndarray
    value: np.ndarray


class PooledCovariance:
    """Entry e is added to `column[e]`, times `x[e]`. `loadings` has each cohort's C, in order."""

    def __init__(
        self,
        pairs: Pairs,
        loadings: Sequence[np.ndarray],
        variance: np.ndarray,
        column: np.ndarray,
        x: np.ndarray,
    ) -> None:
        size = column.max() + 1
        self.C, own = np.zeros((size, sum(C.shape[1] for C in loadings))), variance.copy()
        entry = first = 0
        for C in loadings:
            _add_loadings(self.C, first, C, column[entry:], x[entry:], own[entry:])
            entry, first = entry + C.shape[0], first + C.shape[1]
        self.diagonal = np.bincount(column, x**2 * own)
        self.pairs = Pairs(*_pooled_pairs(*pairs, column, x, self.diagonal))
        self.variance = self.diagonal - np.einsum("jk,jk->j", self.C, self.C)

    def times(self, x: np.ndarray) -> np.ndarray:
        return _times(x, *self.pairs, self.diagonal, self.C)

    def log_sf(self, q: float, may_be_rough: bool = False) -> float:
        """Return the tail of the sum of the squared columns at q."""
        is_rough = may_be_rough and len(self.C) > FEW_COLUMNS
        if is_rough and (found := self._lanczos(QUICK_STEPS).log_sf(q)) > WORTH_MORE:
            return found
        near = None
        if len(self.C) <= FORMED_LIMIT:
            near = perturbed_mixture(self._triangle, np.ones(len(self.C)), q, TOLERANCE)
        return (near or self._mixture).log_sf(q)

    @cached_property
    def _triangle(self) -> np.ndarray:
        V = minus_outer(self.C)
        V[self.pairs.i, self.pairs.j] += self.pairs.value
        V.flat[:: len(V) + 1] = self.variance.clip(min=0)
        return V

    @cached_property
    def _mixture(self) -> Mixture:
        if len(self.C) > DENSE_LIMIT // 4:
            return self._lanczos(LANCZOS_STEPS)
        mirror(self._triangle)
        return _without_negatives(exact_mixture(self._triangle, np.ones(len(self.C))))

    def _lanczos(self, steps: int) -> Mixture:
        operands, rng = (*self.pairs, self.diagonal, self.C), np.random.default_rng(0)
        return _without_negatives(Mixture(*_lanczos(operands, self.variance.sum(), steps, rng)))


def _without_negatives(mixture: Mixture) -> Mixture:
    """Rounding can put the eigenvalue of two variants in perfect linkage just below 0."""
    values = linalg.eigvalsh_tridiagonal(*mixture[:2], lapack_driver="sterf")
    return mixture._replace(diagonal=values.clip(min=0), off_diagonal=np.zeros(len(values) - 1))


@vector_kernel
def _add_loadings(
    pooled: np.ndarray,
    first: int,
    C: np.ndarray,
    column: np.ndarray,
    x: np.ndarray,
    variance: np.ndarray,
) -> None:
    """Add a cohort's C from the `first` column on, and turn its `variance` into R's diagonal."""
    for e in range(len(C)):
        target, squares = pooled[column[e], first:], 0.0
        for k in range(C.shape[1]):
            target[k] += x[e] * C[e, k]
            squares += C[e, k] ** 2
        variance[e] += squares


@kernel
def _pooled_pairs(
    i: np.ndarray,
    j: np.ndarray,
    value: np.ndarray,
    column: np.ndarray,
    x: np.ndarray,
    diagonal: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return ``W R W'`` with each pair once, by rows. Pairs within a column go to `diagonal`."""
    ends = np.zeros(len(diagonal) + 1, np.int64)
    for e in range(len(value)):
        ends[uint64(max(column[uint64(i[e])], column[uint64(j[e])]) + 1)] += 1
    ends, values = np.cumsum(ends), np.empty(len(value))
    rows, others = np.empty(len(value), np.int32), np.empty(len(value), np.int32)
    for e in range(len(value)):
        a, b = uint64(i[e]), uint64(j[e])
        row = uint64(max(column[a], column[b]))
        at = uint64(ends[row])
        others[at], values[at] = min(column[a], column[b]), value[e] * x[a] * x[b]
        ends[row] += 1
    place, n_kept = np.full(len(diagonal), -1), 0
    for row in range(len(diagonal)):
        first = n_kept
        for e in range(ends[row - 1] if row else 0, ends[row]):
            other, amount = others[uint64(e)], values[uint64(e)]
            if other == row:
                diagonal[row] += 2 * amount
            elif place[uint64(other)] >= first:
                values[uint64(place[uint64(other)])] += amount
            elif amount:
                place[other], rows[n_kept], others[n_kept] = n_kept, row, other
                values[n_kept] = amount
                n_kept += 1
    return rows[:n_kept], others[:n_kept], values[:n_kept]


@kernel
def _lanczos(operands: tuple, trace: float, steps: int, rng: np.random.Generator) -> tuple:
    """One call, since threads that trade the GIL at every step gain nothing from each other."""
    size, squares = len(operands[-1]), _squared_norm(*operands)
    return lanczos_terms(_multiply, operands, size, trace, squares, steps, rng)


@register_jitable
def _multiply(x: np.ndarray, *operands: np.ndarray) -> np.ndarray:
    """numba would not cache a kernel that passes on `_times` itself."""
    return _times(x, *operands)


@vector_kernel
def _times(
    x: np.ndarray,
    i: np.ndarray,
    j: np.ndarray,
    value: np.ndarray,
    diagonal: np.ndarray,
    C: np.ndarray,
) -> np.ndarray:
    image, e = diagonal * x, 0
    if C.size:
        image -= C @ (x @ C)
    for row in range(len(x)):
        own, total = x[row], 0.0
        while e < len(value) and i[uint64(e)] == row:
            other, amount = uint64(j[uint64(e)]), value[uint64(e)]
            total += amount * x[other]
            image[other] += amount * own
            e += 1
        image[row] += total
    return image


@vector_kernel
def _squared_norm(
    i: np.ndarray, j: np.ndarray, value: np.ndarray, diagonal: np.ndarray, C: np.ndarray
) -> float:
    """Return the sum of the squares of ``R - CC'``."""
    total = np.sum((C.T @ C) ** 2) if C.size else 0.0
    for e in range(len(value)):
        total += 2 * value[e] * (value[e] - 2 * _product(C[i[e]], C[j[e]]))
    for row in range(len(C)):
        total += diagonal[row] * (diagonal[row] - 2 * _product(C[row], C[row]))
    return total


@vector_kernel
def _product(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total
