"""SKAT-O: the best of several mixtures of the kernel and burden statistics (Lee et al. 2012).

``Q(rho) = (1 - rho) T_K + rho T_B``. The burden is the first coordinate of the tridiagonal
`Mixture`, so each Q(rho) only rescales its first row, and removing it changes one entry.
"""

import math

import numpy as np
from scipy.special import chdtri, logsumexp

from dlong.association.tail import Mixture, normal_log_p

RHOS = (0, 0.01, 0.04, 0.09, 0.16, 0.25, 0.5, 1)
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(32)


def skato_log_p(mixture: Mixture, size: int, q_kernel: float, q_burden: float) -> float:
    """Return log p, given the null distribution of T_K over `size` variants."""
    rho = np.minimum(RHOS, 0.999)  # as in the authors' package: the formulas divide by 1 - rho
    mixtures = [_with_burden(mixture, size, r) for r in rho]
    statistics = (1 - rho) * q_kernel + rho * q_burden
    smallest = min(each.log_sf(q) for each, q in zip(mixtures, statistics, strict=True))
    residual = _without_burden(mixture)
    if residual.power_sums()[0] < 1e-9 * mixture.diagonal[0] or smallest == 0:
        return smallest
    quantiles = np.array([_quantile(each, smallest) for each in mixtures])
    log_p = _any_exceeds(mixture, residual, size, rho, quantiles)
    return min(max(log_p, smallest), smallest + math.log(len(RHOS)), 0.0)


def _with_burden(mixture: Mixture, size: int, rho: float) -> Mixture:
    diagonal, off_diagonal = mixture.diagonal * (1 - rho), mixture.off_diagonal * (1 - rho)
    boost = 1 + rho * size / (1 - rho)
    diagonal[0] *= boost
    off_diagonal[:1] *= math.sqrt(boost)
    rest_scale, shift = mixture.rest_scale * (1 - rho), mixture.shift * (1 - rho)
    return Mixture(diagonal, off_diagonal, rest_scale, mixture.rest_df, shift)


def _without_burden(mixture: Mixture) -> Mixture:
    diagonal, off_diagonal = mixture.diagonal.copy(), mixture.off_diagonal.copy()
    diagonal[1:2] -= off_diagonal[:1] ** 2 / diagonal[0]
    diagonal[0] = off_diagonal[:1] = 0
    return mixture._replace(diagonal=diagonal, off_diagonal=off_diagonal)


def _quantile(mixture: Mixture, log_p: float) -> float:
    """Match the kurtosis, as Lee et al. do. Far in the tail that errs towards a larger p."""
    c1, c2, _, c4 = mixture.power_sums()
    df = c2**2 / c4
    return c1 + (chdtri(df, math.exp(max(log_p, -700))) - df) * math.sqrt(c2 / df)


def _any_exceeds(
    mixture: Mixture, residual: Mixture, size: int, rho: np.ndarray, quantiles: np.ndarray
) -> float:
    """Integrate the chance that some Q(rho) exceeds its quantile over the standardised burden x.

    ``Q(rho) = tau(rho) x^2 + (1 - rho) kappa``, where kappa is taken as the residual mixture,
    stretched to the variance that its cross term with x adds.
    """
    a, b = mixture.diagonal[0], mixture.off_diagonal[0]
    tau = (1 - rho + rho * size) * a + (1 - rho) * b**2 / a
    mean, half_variance = residual.power_sums()[:2]
    shrink = math.sqrt(half_variance / (half_variance + 2 * b**2 / a * residual.diagonal[1]))
    # Beyond this, the burden alone puts some Q(rho) past its quantile.
    edge = math.sqrt(max(((quantiles - (1 - rho) * mean * (1 - 1 / shrink)) / tau).min(), 0))
    x = edge * (_NODES + 1) / 2
    room = ((quantiles - tau * x[:, None] ** 2) / (1 - rho)).min(axis=1)
    log_tails = np.array([residual.log_sf(mean + (each - mean) * shrink) for each in room])
    inside = logsumexp(log_tails - x**2 / 2, b=_NODE_WEIGHTS * edge / math.sqrt(2 * math.pi))
    return float(np.logaddexp(inside, normal_log_p(edge)))
