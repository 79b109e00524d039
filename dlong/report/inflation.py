"""The genomic inflation factor."""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike


def genomic_inflation(mlog10p: ArrayLike) -> float:
    """Return lambda: the median test as a chi-square (1 df), over its value under the null.

    Missing values are skipped. With none left, lambda is NaN.
    """
    values = np.asarray(mlog10p, float)
    values = np.sort(values[np.isfinite(values)])
    if not len(values):
        return math.nan
    lower, upper = values[(len(values) - 1) // 2], values[len(values) // 2]
    return (_chi_square(lower) + _chi_square(upper)) / 2 / _chi_square(math.log10(2))


def _chi_square(mlog10p: float) -> float:
    if mlog10p < 300:
        return NormalDist().inv_cdf(10**-mlog10p / 2) ** 2
    # Here p underflows, and Mills' ratio gives p = exp(-x/2) / sqrt(pi x/2).
    x = 2 * math.log(10) * float(mlog10p)
    return x - math.log(math.pi * x / 2)
