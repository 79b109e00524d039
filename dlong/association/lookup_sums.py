"""Sums over two-bit calls by table lookup: the method of the four Russians.

A byte holds four people's calls, which have 81 patterns of doses. What each pattern adds to every
sum is tabulated once for all variants, so a byte costs one addition where a matrix product takes
four multiplications, and nothing is unpacked. Missing calls count as 0, and are added one by one.
"""

import numpy as np

from dlong.core.jit import LANES, kernel, sum_lanes

# Sums are float32 within a stripe of this many bytes. GROUP of them share a pass over the variants.
STRIPE, GROUP = 256, 8
PATTERNS, HAS_MISSING, MISSING_CODE = 81, 128, 1

_CODES = (np.arange(256)[:, None] >> [0, 2, 4, 6]) & 3
# Each code's dose and each byte's pattern, where the minor allele is ALT and where it is REF.
DOSE_OF_CODE = np.array([[2, 0, 1, 0], [0, 0, 1, 2]])
_PATTERN_OF = (
    DOSE_OF_CODE[:, _CODES] @ [1, 3, 9, 27] + HAS_MISSING * (_CODES == MISSING_CODE).any(axis=1)
).astype(np.uint8)


def lookup_sums(
    calls: np.ndarray,
    minor_is_ref: np.ndarray,
    mean: np.ndarray,
    linear: np.ndarray,
    squared: np.ndarray,
) -> list[np.ndarray]:
    """Return ``g' linear`` and ``(g * g)' squared``, for the minor allele's doses g of .bed calls.

    A missing call gets its variant's `mean`. The matrices are float32, and fill whole stripes.
    """
    n_linear, n_columns = linear.shape[1], linear.shape[1] + squared.shape[1]
    totals = np.zeros((len(calls), -(-n_columns // LANES) * LANES))
    _add_stripes(calls, _PATTERN_OF, minor_is_ref.astype(np.uint8), mean, linear, squared, totals)
    return [totals[:, :n_linear], totals[:, n_linear:n_columns]]


@kernel
def _add_stripes(
    calls: np.ndarray,
    pattern_of: np.ndarray,
    flip: np.ndarray,
    mean: np.ndarray,
    linear: np.ndarray,
    squared: np.ndarray,
    totals: np.ndarray,
) -> None:
    n, width = totals.shape
    patterns = np.zeros((n, STRIPE), np.uint8)
    table = np.empty((GROUP, PATTERNS, width), np.float32)
    singles, pairs = np.zeros((4, 3, width), np.float32), np.empty((2, 9, width), np.float32)
    sums = np.zeros((n, width), np.float32)
    for start in range(0, calls.shape[1], STRIPE):
        for j in range(n):
            row, of_byte, own = calls[j, start : start + STRIPE], pattern_of[flip[j]], patterns[j]
            for k in range(len(row)):
                # Beyond the calls, stale patterns meet only zeros.
                own[k] = pattern = of_byte[row[k]]
                if pattern >= HAS_MISSING:
                    own[k] -= HAS_MISSING
                    _add_missing(row[k], 4 * (start + k), mean[j], linear, squared, sums[j])
        for first in range(0, min(STRIPE, calls.shape[1] - start), GROUP):
            for k in range(GROUP):
                _tabulate(4 * (start + first + k), linear, squared, singles, pairs, table[k])
            _look_up(patterns, first, table, sums)
        for j in range(n):
            for c in range(width):
                totals[j, c] += sums[j, c]
                sums[j, c] = 0


@kernel
def _add_missing(
    byte: int, place: int, mean: float, linear: np.ndarray, squared: np.ndarray, sums: np.ndarray
) -> None:
    dose, of_squares = np.float32(mean), sums[linear.shape[1] :]
    for k in range(4):
        if byte >> 2 * k & 3 == MISSING_CODE:
            for c in range(linear.shape[1]):
                sums[c] += dose * linear[place + k, c]
            for c in range(squared.shape[1]):
                of_squares[c] += dose * dose * squared[place + k, c]


@kernel
def _tabulate(
    place: int,
    linear: np.ndarray,
    squared: np.ndarray,
    singles: np.ndarray,
    pairs: np.ndarray,
    table: np.ndarray,
) -> None:
    """Fill the table of the four people from `place` on, by way of `singles` and `pairs`."""
    width, n_linear = table.shape[1], linear.shape[1]
    for k in range(4):
        for c in range(n_linear):
            singles[k, 1, c], singles[k, 2, c] = linear[place + k, c], 2 * linear[place + k, c]
        for c in range(squared.shape[1]):
            value = squared[place + k, c]
            singles[k, 1, n_linear + c], singles[k, 2, n_linear + c] = value, 4 * value
    for row in range(18):
        low, high = row // 9 * 6 + row % 3, row // 9 * 6 + 3 + row % 9 // 3
        for c in range(0, width, LANES):
            sum_lanes(pairs, row * width + c, singles, (low * width, high * width), c, False)
    for high in range(9):
        for low in range(9):
            rows = low * width, (9 + high) * width
            for c in range(0, width, LANES):
                sum_lanes(table, (9 * high + low) * width + c, pairs, rows, c, False)


@kernel
def _look_up(patterns: np.ndarray, first: int, table: np.ndarray, sums: np.ndarray) -> None:
    width = sums.shape[1]
    for j in range(len(sums)):
        p = patterns[j, first : first + GROUP]
        rows = (
            p[0] * width,
            (p[1] + PATTERNS) * width,
            (p[2] + 2 * PATTERNS) * width,
            (p[3] + 3 * PATTERNS) * width,
            (p[4] + 4 * PATTERNS) * width,
            (p[5] + 5 * PATTERNS) * width,
            (p[6] + 6 * PATTERNS) * width,
            (p[7] + 7 * PATTERNS) * width,
        )
        for c in range(0, width, LANES):
            sum_lanes(sums, j * width + c, table, rows, c, True)
