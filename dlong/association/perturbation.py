"""The kernel statistic's distribution, without reducing a matrix that is nearly diagonal.

Rare variants share few carriers, so ``M = wVw`` is its diagonal d and little else. With t = 2z,

    log det(I - tM) = sum_j log(1 - t d_j) - t^2 sum_{j<k} M_jk^2 f(j, k) + the third order,

where ``f(j, k) = 1 / ((1 - t d_j) (1 - t d_k))``. That f is a divided difference. So once d is
sorted, it is the mean of ``f(g, g + 1)`` over the gaps g between j and k, weighted by their widths.
Sharing each M_jk^2 among those gaps thus gives a tridiagonal matrix with the same two orders, at
every z. The leading variants, which are the commonest and the linked, are first made uncorrelated.
"""

from functools import cache

import numpy as np

from dlong.association.tail import Mixture
from dlong.association.triangles import off_diagonal_sums, weighted_rows
from dlong.core.jit import vector_kernel

# The largest estimated error, relative to p. The true error is mostly far smaller.
TOLERANCE = 5e-8
# With fewer variants, or a larger share of leading ones, the full reduction is as quick.
FEWEST_VARIANTS, MOST_LEADING = 110, 1 / 3
# Equal variances are set this share of the largest apart, so that every gap has a width.
NARROWEST_GAP = 1e-10
N_PROBES = 4


def perturbed_mixture(
    V: np.ndarray, w: np.ndarray, q: float, tolerance: float = TOLERANCE
) -> Mixture | None:
    """Return the null distribution of ``sum (w S)^2``, or None unless it is accurate at q.

    V is the lower triangle of the covariance of S.
    """
    d = w**2 * V.diagonal()
    if len(d) < FEWEST_VARIANTS or not (gains := Mixture(d, np.zeros(len(d) - 1)).gains(d, q))[1]:
        return None
    x = w**2 * gains[0]
    order, n_leading = np.argsort(-x * off_diagonal_sums(V, x, True)), 10 + len(d) // 24
    while n_leading <= MOST_LEADING * len(d):
        mixture, error = _stand_in(V, w, order[:n_leading], q)
        if error < tolerance:
            return mixture
        if not np.isfinite(error):
            break
        # At best, the error falls with the fourth power of their number.
        n_leading = int(n_leading * max((error / tolerance) ** 0.25, 1.6))
    return None


def _stand_in(V: np.ndarray, w: np.ndarray, leading: np.ndarray, q: float) -> tuple[Mixture, float]:
    """Return the tridiagonal matrix's mixture, and its estimated error at q."""
    rows, minor = weighted_rows(V, w, leading), w.copy()
    values, vectors = np.linalg.eigh(rows[:, leading])
    rows[:, leading] = minor[leading] = 0
    rows, d = vectors.T @ rows, w**2 * V.diagonal()
    d[leading] = np.maximum(values, 0)
    order = np.argsort(-d)
    mixture = Mixture(d[order], _couplings(V, minor, rows, leading, d, order))

    gains, leverage = mixture.gains(d, q)
    if not leverage:
        return mixture, np.inf
    y = np.sqrt(gains)
    probes = _probes(1 << len(d).bit_length())[:, : len(d)].copy()
    own = mixture.off_diagonal * y[order[1:]] * y[order[:-1]]
    error = _higher_orders(V, minor * y, rows, leading, y, probes) + 0.75 * np.sum(own**4)
    return mixture, leverage * error


@cache
def _probes(size: int) -> np.ndarray:
    return np.random.default_rng(0).normal(size=(size, N_PROBES)).T


@vector_kernel
def _higher_orders(
    V: np.ndarray,
    minor: np.ndarray,
    rows: np.ndarray,
    leading: np.ndarray,
    y: np.ndarray,
    probes: np.ndarray,
) -> float:
    """Estimate ``|tr X^3| / 6 + tr X^4 / 8``, for the off-diagonal X of ``yMy``.

    With T its minor block and E its leading rows, ``tr X^3 = tr T^3 + 3 tr ETE'``. That is the mean
    of u'Tu, for the minor part u of X times a probe whose leading part has a variance of 3. The
    root mean square over the probes holds their noise too, which errs on the safe side.
    """
    for j in leading:
        probes[:, j] *= 3**0.5
    once = _times_off_diagonal(V, minor, rows, leading, y, probes)
    for j in leading:
        once[:, j] = 0.0
    twice = _times_off_diagonal(V, minor, rows, leading, y, once)
    third = fourth = 0.0
    for probe in range(len(probes)):
        product = 0.0
        for k in range(len(y)):
            product += once[probe, k] * twice[probe, k]
            fourth += twice[probe, k] ** 2
        third += product**2
    return (third / len(probes)) ** 0.5 / 6 + fourth / len(probes) / 8


@vector_kernel
def _times_off_diagonal(
    V: np.ndarray,
    minor: np.ndarray,
    rows: np.ndarray,
    leading: np.ndarray,
    y: np.ndarray,
    vectors: np.ndarray,
) -> np.ndarray:
    given, images = np.empty((2, *vectors.shape)), np.zeros((2, *vectors.shape))
    for p in range(len(vectors)):
        for k in range(len(y)):
            given[0, p, k], given[1, p, k] = minor[k] * vectors[p, k], y[k] * vectors[p, k]
    for j in range(len(y)):
        for p in range(len(vectors) if minor[j] else 0):
            _both_ways(V[j, :j], j, given[0, p], images[0, p])
    for place, j in enumerate(leading):
        for p in range(len(vectors)):
            _both_ways(rows[place], j, given[1, p], images[1, p])
    for p in range(len(vectors)):
        for k in range(len(y)):
            images[0, p, k] = minor[k] * images[0, p, k] + y[k] * images[1, p, k]
    return images[0]


@vector_kernel
def _both_ways(row: np.ndarray, j: int, x: np.ndarray, image: np.ndarray) -> None:
    """Multiply x by a part of row j, and by its mirror image."""
    own, total = x[j], 0.0
    for k in range(len(row)):
        total += row[k] * x[k]
        image[k] += row[k] * own
    image[j] += total


@vector_kernel
def _couplings(
    V: np.ndarray,
    minor: np.ndarray,
    rows: np.ndarray,
    leading: np.ndarray,
    d: np.ndarray,
    order: np.ndarray,
) -> np.ndarray:
    """Share the squares of ``minor V minor``, and of the leading `rows`, among the gaps of d."""
    size = len(d)
    spaced, flows, ones = np.empty(size), np.zeros(size), np.ones(size)
    for rank in range(size):
        spaced[order[rank]] = d[order[rank]] - NARROWEST_GAP * d[order[0]] * rank
    for j in range(size):
        if minor[j]:
            flows[j] += _flow(V[j, :j], minor[j], minor, spaced[j], spaced, flows)
    for place, j in enumerate(leading):
        total = _flow(rows[place], 1.0, ones, spaced[j], spaced, flows)
        flows[j] += total
    couplings, crossing = np.empty(size - 1), 0.0
    for gap in range(size - 1):
        crossing += flows[order[gap]]
        couplings[gap] = np.sqrt(max(crossing, 0.0) * (spaced[order[gap]] - spaced[order[gap + 1]]))
    return couplings


@vector_kernel
def _flow(
    row: np.ndarray, own_w: float, w: np.ndarray, own_d: float, d: np.ndarray, flows: np.ndarray
) -> float:
    """Take each squared entry, over its span in d, from its column's flow. Return their sum."""
    total = 0.0
    for k in range(len(row)):
        entry, span = own_w * w[k] * row[k], own_d - d[k]
        flow = entry * entry / (span if span else 1.0)
        total += flow
        flows[k] -= flow
    return total
