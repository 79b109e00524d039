"""Exact tails of weighted sums of chi-square variables, in log scale.

With K the cumulant generating function, ``P(T > q)`` is the integral of
``exp(K(z) - z q) / z / (2 pi i)`` along a contour through the saddle point of the integrand.
``K(z) = -log det(I - 2 z M) / 2`` for any M that has the weights as its eigenvalues. A
tridiagonal M gives that determinant in linear time, so the eigenvalues are never needed.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from dlong.core.jit import kernel

LOG_10 = math.log(10)
_POINTS = 16  # of the contour, evaluated together so that the recurrence vectorises


class Mixture(NamedTuple):
    """The distribution of ``x'Mx + rest_scale * chi2(rest_df) + shift``, for standard normal x.

    M is tridiagonal and positive semidefinite.
    """

    diagonal: np.ndarray
    off_diagonal: np.ndarray
    rest_scale: float = 0.0
    rest_df: float = 0.0
    shift: float = 0.0

    def log_sf(self, q: float) -> float:
        """Return the natural logarithm of ``P(T > q)``."""
        scaled = self._scaled(q)
        return 0.0 if scaled is None else _log_sf(*scaled)

    def gains(self, d: np.ndarray, q: float) -> tuple[np.ndarray, float]:
        """Return the typical ``|2z / (1 - 2zd)|`` along the contour, where errors in K(z) count.

        Also return how much of such an error reaches log p, or 0 if that cannot be said.
        """
        if (scaled := self._scaled(q)) is None:
            return d, 0.0
        c, K, width = _saddle(*scaled)
        unit, leverage = (q - self.shift) / scaled[0], 1.0
        if c < 0:
            lower_tail = math.exp(K - c * scaled[0]) * width / -c / math.sqrt(2 * math.pi)
            leverage = min(2 * lower_tail, 1.0)
        # Where one weight dominates, the integrand lasts until about 1 / q beyond the saddle.
        return 2 * (abs(c) + 0.8 / scaled[0]) / (unit - 2 * c * d), leverage

    def _scaled(self, q: float) -> tuple[float, np.ndarray, np.ndarray, float, float] | None:
        """Return the kernels' arguments, which have a mean of 1, or None if P is all but 1."""
        q, mean = q - self.shift, self.diagonal.sum() + self.rest_scale * self.rest_df
        # Below this, rounding errors in M outweigh q, and P is within 3e-7 of 1.
        if q <= 1e-13 * mean:
            return None
        coupling = np.zeros(len(self.diagonal))
        coupling[1:] = (self.off_diagonal / mean) ** 2
        return q / mean, self.diagonal / mean, coupling, self.rest_scale / mean, float(self.rest_df)

    def power_sums(self) -> np.ndarray:
        """Return the sums of the first four powers of the weights."""
        sums = _power_sums(self.diagonal, self.off_diagonal, self.rest_scale, float(self.rest_df))
        sums[0] += self.shift
        return sums

    def liu_log_sf(self, q: float) -> float:
        """Approximate `log_sf` as the LSKAT paper does, by matching skewness (Liu et al. 2009)."""
        c1, c2, c3, _ = self.power_sums()
        if not c2:
            return 0.0
        df = c2**3 / c3**2
        chi_square = Mixture(np.zeros(1), np.zeros(0), 1.0, df)
        return chi_square.log_sf(df + (q - c1) * math.sqrt(df / c2))


def mixture_log_sf(q: float, eigenvalues: np.ndarray) -> float:
    """Return ``log P(sum of eigenvalue * chi2(1) > q)``."""
    weights = np.asarray(eigenvalues, float)
    return Mixture(weights, np.zeros(len(weights) - 1)).log_sf(q)


def normal_log_p(z: np.ndarray | float) -> np.ndarray:
    """Return the logarithm of the two-sided p-value of a standard normal statistic."""
    return math.log(2) + log_ndtr(-np.abs(z))


@kernel
def _power_sums(a: np.ndarray, b: np.ndarray, scale: float, df: float) -> np.ndarray:
    """Row k of the matrix's square has `own` on the diagonal, then `first` and `second`."""
    sums = np.array([df * scale, df * scale**2, df * scale**3, df * scale**4])
    for k in range(len(a)):
        before, after = b[k - 1] if k else 0.0, b[k] if k < len(b) else 0.0
        own = a[k] ** 2 + before**2 + after**2
        first, second = before * (a[k - 1] + a[k]), before * after
        sums[0] += a[k]
        sums[1] += own
        sums[2] += a[k] * own + 2 * before * first
        sums[3] += own**2 + 2 * (first**2 + second**2)
    return sums


@kernel
def _cumulants(
    c: float, diagonal: np.ndarray, coupling: np.ndarray, scale: float, df: float
) -> tuple[float, float, float]:
    """Return K, K' and K'' at a real c, from the pivots of I - 2cM; NaN beyond K's domain."""
    base = 1 - 2 * c * scale
    if base <= 0:
        return np.nan, np.nan, np.nan
    log_det, slope, curve = df * math.log(base), -2 * df * scale / base, 0.0
    curve -= df * (2 * scale / base) ** 2
    inverse, first, second, product = 1.0, 0.0, 0.0, 1.0  # 1/d, d'/d and d''/d of a pivot d
    for k in range(len(diagonal)):
        pull = 4 * coupling[k] * inverse
        pivot = 1 - 2 * c * diagonal[k] - c * c * pull
        if pivot <= 0:
            return np.nan, np.nan, np.nan
        inverse = 1 / pivot
        second = -pull * (2 - 4 * c * first + c * c * (2 * first * first - second)) * inverse
        first = (-2 * diagonal[k] - pull * c * (2 - c * first)) * inverse
        slope += first
        curve += second - first * first
        product *= pivot
        if not 1e-100 < product < 1e100:
            log_det += math.log(product)
            product = 1.0
    return -(log_det + math.log(product)) / 2, -slope / 2, -curve / 2


@kernel
def _saddle(
    q: float, diagonal: np.ndarray, coupling: np.ndarray, scale: float, df: float
) -> tuple[float, float, float]:
    """Solve ``K'(c) = q + 1/c`` on the side of the smaller tail. Return c, K(c) and the width."""
    if q >= 1:
        low, high = 0.0, 0.5 / max(diagonal.max(), scale)
    else:
        low, high = -((len(diagonal) + df) / 2 + 1) / q, 0.0
    c, found = (low + high) / 2, (np.nan, np.nan, np.nan)
    for _ in range(200):
        K, slope, curve = _cumulants(c, diagonal, coupling, scale, df)
        excess, steepness = slope - q - 1 / c, curve + 1 / (c * c)
        if not np.isnan(K):
            found = c, K, 1 / math.sqrt(steepness)
            # Any c gives the same integral; near the saddle it has no cancellation.
            if abs(excess) * found[2] < 0.02:
                break
        if excess < 0 or (np.isnan(K) and c < 0):
            low = c
        else:
            high = c
        c -= excess / steepness
        if not low < c < high:
            c = (low + high) / 2
    return found


@kernel
def _log_determinants(
    x: np.ndarray, y: np.ndarray, diagonal: np.ndarray, coupling: np.ndarray
) -> np.ndarray:
    """Return ``log det(I - 2 z M)`` at points ``z = x + iy`` with y > 0, on the continuous branch.

    Each leading minor is the last one turned clockwise by less than a half turn, so counting
    the times that it crosses the real axis recovers the whole angle.
    """
    n = len(x)
    re, im, last_re, last_im = np.ones(n), np.zeros(n), np.zeros(n), np.zeros(n)
    crossings, log_size = np.zeros(n), np.zeros(n)
    for k in range(len(diagonal)):
        a, b = 2 * diagonal[k], 4 * coupling[k]
        for p in range(n):
            f_re, f_im = 1 - a * x[p], -a * y[p]
            g_re, g_im = b * (x[p] * x[p] - y[p] * y[p]), 2 * b * x[p] * y[p]
            new_re = f_re * re[p] - f_im * im[p] - g_re * last_re[p] + g_im * last_im[p]
            new_im = f_re * im[p] + f_im * re[p] - g_re * last_im[p] - g_im * last_re[p]
            # A zero weight can turn it back by a rounding error, which must uncount a crossing.
            turn = re[p] * new_im - im[p] * new_re
            backward = turn > 0 and re[p] * new_re + im[p] * new_im > 0
            if (new_im > 0) != (im[p] > 0):
                crossings[p] += -1.0 if backward else 1.0
            last_re[p], last_im[p], re[p], im[p] = re[p], im[p], new_re, new_im
        if k % 8 == 7:
            for p in range(n):
                size = abs(re[p]) + abs(im[p])
                if not 1e-20 < size < 1e20:
                    log_size[p] += math.log(size)
                    re[p], im[p] = re[p] / size, im[p] / size
                    last_re[p], last_im[p] = last_re[p] / size, last_im[p] / size
    result = np.empty(n, np.complex128)
    for p in range(n):
        middle = -(crossings[p] + 0.5) * math.pi
        angle = math.atan2(im[p], re[p])
        angle += 2 * math.pi * round((middle - angle) / (2 * math.pi))
        result[p] = complex(log_size[p] + math.log(math.hypot(re[p], im[p])), angle)
    return result


@kernel
def _log_sf(q: float, diagonal: np.ndarray, coupling: np.ndarray, scale: float, df: float) -> float:
    """The mixture has mean 1, and ``coupling[k]`` is the square of ``M[k - 1, k]``."""
    c, K, width = _saddle(q, diagonal, coupling, scale, df)
    x, y = np.empty(_POINTS), np.empty(_POINTS)
    step, first, spacing = 0.2, 0.2, 0.2
    total, integral = 0.5, np.nan  # The integrand is 1 at the saddle, which counts half.
    for _ in range(8):
        for block in range(int(60 / spacing / _POINTS)):
            for p in range(_POINTS):
                t = first + spacing * (block * _POINTS + p)
                x[p], y[p] = c + width * (math.cosh(t) - 1) / 2, width * math.sinh(t)
            log_det, term = _log_determinants(x, y, diagonal, coupling), 0j
            for p in range(_POINTS):
                z = complex(x[p], y[p])
                exponent = -(log_det[p] + df * np.log(1 - 2 * scale * z)) / 2 - K - (z - c) * q
                tangent = complex(y[p] / width / 2, 2 * (x[p] - c) / width + 1)
                term = np.exp(exponent) * c / z * tangent
                total += term.imag
            if abs(term) < 1e-15:
                break
        # Halving the step about squares the trapezoid rule's error.
        converged = abs(total * step - integral) < 1e-7 * total * step
        integral = total * step
        if converged:
            break
        first, spacing, step = step / 2, step, step / 2
    log_tail = K - c * q + math.log(integral * width / abs(c) / math.pi)
    return log_tail if c > 0 else math.log1p(-math.exp(log_tail))
