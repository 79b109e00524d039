"""The rank transform: a normal trait, then normal scores with one spread in every group."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from dlong.core.null_model import PersonScores, tamed
from dlong.null.mean_model import MeanModel
from dlong.null.regression import orthonormal_columns

# Values this close, in SDs, share a rank. Otherwise rounding would order them.
TIED = 1e-9
STRATUM_SIZE, MAX_STRATA = 1000, 4
EVENING_ROUNDS = 5
# A person with less of their information left than this is alone in a covariate level.
ABSORBED = 1e-8
# Shares of people with one visit, and of values in one tie, from which that tie is spread out.
MANY_SINGLE, MASS = 0.4, 0.3
GOLDEN_RATIO = (1 + 5**0.5) / 2


def mid_ranks(x: np.ndarray) -> np.ndarray:
    """Return ``(rank - 1/2) / n``."""
    return _by_rank(x, lambda ranks: ranks)


def normal(x: np.ndarray) -> np.ndarray:
    """Replace values by the normal quantiles of their ranks."""
    return _by_rank(x, ndtri)


def _by_rank(x: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    n, (order, ordered) = len(x), _sorted(x)
    # One wild value inflates the SD, and must not tie all the others.
    spread, central = ordered.std(), ordered[-1 - n // 100] - ordered[n // 100]
    if 1e-13 * spread < central < spread:
        spread = central
    tolerance = max(TIED * spread, 1e-14 * abs(ordered[n // 2]))
    edges = np.flatnonzero(np.r_[True, np.diff(ordered) > tolerance, True])
    values, found = function((edges[:-1] + edges[1:]) / (2 * n)), np.empty(n)
    found[order] = values if len(values) == n else np.repeat(values, np.diff(edges))
    return found


def _sorted(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the order of x, and x in that order.

    Sorting a rounded value and its place as one integer is several times faster than argsort. A
    merge sort then has next to nothing left to do.
    """
    bits, low, high = len(x).bit_length(), float(x.min()), float(x.max())
    order = ((x - low) / (high - low or 1) * 2.0 ** (62 - bits)).astype(np.int64) << bits
    order |= np.arange(len(x))
    order.sort()
    order &= (1 << bits) - 1
    if ((ordered := x[order])[1:] < ordered[:-1]).any():
        last = np.argsort(ordered, kind="stable")
        return order[last], ordered[last]
    return order, ordered


def normal_response(design: MeanModel, y: np.ndarray) -> np.ndarray:
    """Return the rank-normal least-squares residual, of y or of its normal ranks.

    The ranks are used if the covariates explain them better than y, or if a few wild values
    drag the fit to y so far that its residuals spread wider than y itself.
    """
    spread = _spread_out_limit(design, y)
    ranked = (normal(y) if spread is None else ndtri(spread)) * _tame_sd(y)
    raw, residual = design.least_squares(y)[1], design.least_squares(ranked)[1]
    explains_more = residual.var() / ranked.var() < raw.var() / y.var() - 1e-12
    if spread is None and not explains_more and _central_range(raw) <= 1.1 * _central_range(y):
        residual = raw
    return normal(residual) * _tame_sd(residual)


def _tame_sd(x: np.ndarray) -> float:
    """Return the SD with wild values pulled in. It is the unit of effects, and no test uses it."""
    return float(tamed(x).std())


def _spread_out_limit(design: MeanModel, y: np.ndarray) -> np.ndarray | None:
    """Spread a mass of tied values over its ranks, if many people have a single value.

    The residuals of such people are a function of their covariates alone, which leaves a
    group that lies mostly at a detection limit with skewed scores. Return None otherwise.
    """
    if np.mean(design.cohort.visits == 1) < MANY_SINGLE:
        return None
    values, counts = np.unique(ranks := mid_ranks(y), return_counts=True)
    if (share := counts.max() / len(ranks)) < MASS:
        return None
    tied = np.flatnonzero(ranks == values[counts.argmax()])
    fitted = ranks - design.least_squares(ranks)[1]
    tied = tied[np.argsort(mid_ranks(fitted[tied]), kind="stable")]
    # Multiples of the golden ratio fill the range evenly along any stretch of fitted values.
    spread = ranks.copy()
    spread[tied] += share * (mid_ranks(np.arange(len(tied)) * GOLDEN_RATIO % 1) - 0.5)
    return spread


def normal_scores(scores: PersonScores, visits: np.ndarray, C: np.ndarray) -> PersonScores:
    """Make the standardised scores normal and even, and keep their covariance.

    C holds the people's standardised covariates, the intercept among them.
    """
    u, a, B = scores.u, scores.a, scores.B
    variance = a - np.einsum("ij,ij->i", B, B)
    free = variance > ABSORBED * a
    sd = np.sqrt(variance[free])
    z, s = u[free] / sd, normal(visits[free].astype(float))
    # The trend with visits is signal where the trait drives them, and `even` would remove it.
    F = orthonormal_columns(np.column_stack([np.ones(len(s)), s, s * s]), variance[free])
    trend = sd * (F @ ((sd * normal(z)) @ F))
    g = even(z, a[free], visits[free], C[free]) * np.sqrt(max(1 - trend.var(), 0)) + trend
    shift = np.zeros(len(u))
    shift[free] = (sd * g - u[free]) / a[free]
    return replace(scores, u=u + scores.times_Q(shift))


def even(z: np.ndarray, a: np.ndarray, key: np.ndarray, C: np.ndarray) -> np.ndarray:
    """Make z normal, with a mean and a spread that follow neither C nor `key`.

    `a` is each person's information.
    """
    ranks = mid_ranks(key.astype(float))
    g = np.empty(len(z))
    for people in _strata(ranks):
        weights = a[people]
        W = np.column_stack([C[people], normal(ranks[people]), ndtri(ranks[people])])
        F = orthonormal_columns(W, weights)
        root, x = np.sqrt(weights), normal(z[people])
        for _ in range(EVENING_ROUNDS):
            x -= root * (F @ ((root * x) @ F))
            squares = x * x
            if squares.mean() < 1e-12:
                # The covariates fit these people exactly, so only rounding is left to rank.
                x[:] = 0
                break
            excess = squares / np.average(squares, weights=weights) - 1
            x = normal(x * np.exp(-np.clip(F @ ((weights * excess) @ F), -1, 1) / 2))
        g[people] = x
    return g


def _strata(ranks: np.ndarray) -> list[np.ndarray]:
    """Cut people into strata of about equal size, without parting ties or leaving a sliver."""
    wanted = int(np.clip(len(ranks) // STRATUM_SIZE, 1, MAX_STRATA))
    label = (ranks * wanted).astype(int)
    large = np.flatnonzero(np.bincount(label) >= min(STRATUM_SIZE // 2, len(ranks)))
    label = np.maximum(np.searchsorted(large, label, side="right") - 1, 0)
    return [np.flatnonzero(label == stratum) for stratum in range(len(large))]


def _central_range(x: np.ndarray) -> float:
    # A few thousand values settle the comparison, and selection among millions is slow.
    return float(np.ptp(np.quantile(x[:: len(x) // 20_000 + 1], [0.01, 0.99])))
