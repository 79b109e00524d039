"""What chance alone does to many tests: Bonferroni's threshold, and the range of lambda."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np
import scipy  # Loads scipy.special at its first use, which `dlong import` never reaches.
from numpy.typing import ArrayLike

FAMILY_WISE_ERROR = 0.05
# A run makes about ten checks, and a clean one should pass them all.
FALSE_ALARM = 0.001
# Up to this share of the tests are taken for real effects, if they are significant.
MOST_REAL = 0.1
# Real effects also pass for linkage, so the allowance for both together is less generous.
FALSE_ALARM_WITH_HITS = 0.01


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


def bonferroni(n_tests: Any) -> Any:
    """Return the -log10 p that holds the family-wise error over so many tests."""
    return np.log10(np.maximum(n_tests, 1) / FAMILY_WISE_ERROR)


def chance_range(mlog10p: np.ndarray) -> tuple[float, float]:
    """Return the least and most that lambda can be by chance, for tests in the genome's order.

    The median of n null p-values is Beta(n/2 + 1/2, n/2 + 1/2), where n counts independent tests.
    A few real effects push the median up among the null tests that are left.
    """
    n = independent_tests(mlog10p)
    real = min(float(np.mean(mlog10p > bonferroni(len(mlog10p)))), MOST_REAL)
    half = (n + 1) / 2
    largest_p = scipy.special.betaincinv(half, half, 1 - FALSE_ALARM)
    with_hits = float(scipy.special.betaincinv(half - real * n, half, FALSE_ALARM_WITH_HITS))
    smallest_p = min(1 - largest_p, with_hits)
    return genomic_inflation([-math.log10(largest_p)]), genomic_inflation([-math.log10(smallest_p)])


def independent_tests(mlog10p: np.ndarray) -> float:
    """Return the effective number of tests, from the autocorrelation of their ranks.

    Linked genes share variants' signals. The sum stops where a pair of lags is no longer positive
    (Geyer 1992). Ranks keep inflation itself, and strong hits, from passing for correlation.
    """
    n = len(mlog10p)
    ordered = np.sort(mlog10p)
    ranks = (ordered.searchsorted(mlog10p) + ordered.searchsorted(mlog10p, "right") - n) / n
    if not ranks.any():
        return 1.0
    covariance = np.fft.irfft(np.abs(np.fft.rfft(ranks, 2 * n)) ** 2)[: n - n % 2]
    pairs = covariance.reshape(-1, 2).sum(axis=1) / covariance[0]
    span = 2 * pairs[np.logical_and.accumulate(pairs > 0)].sum() - 1
    return n / float(np.clip(span, 1, n))


def _chi_square(mlog10p: float) -> float:
    if mlog10p < 300:
        return NormalDist().inv_cdf(10**-mlog10p / 2) ** 2
    # Here p underflows, and Mills' ratio gives p = exp(-x/2) / sqrt(pi x/2).
    x = 2 * math.log(10) * float(mlog10p)
    return x - math.log(math.pi * x / 2)
