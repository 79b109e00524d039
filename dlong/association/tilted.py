"""A binary trait's contrast between people, given each variant's own effect on the level.

Risk sets a score's variance and skew. So the carriers' scores are taken from their strata tilted by
``exp(t g u)``, for the log odds t that explain their total. That conditions on the number of cases
among the carriers, as Fisher's exact test does.
"""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from dlong.association.binary import EFFECT_PRIOR_SD
from dlong.core.jit import kernel
from dlong.core.minor_alleles import MinorAlleles
from dlong.core.null_model import ScoreStrata

# Moments are tabulated at log odds this far apart, and so many steps either side of 0.
STEP, STEPS = 0.05, 240
SCORE_BINS = 256
# Given the total, a count's tail is lighter than Poisson's. This share of the skewness kept false
# positives below nominal with 5% of people on one side; 0.3 doubled them.
SKEW_SHARE, MOST_THINNING = 0.55, 0.3

_tables: WeakKeyDictionary[ScoreStrata, np.ndarray] = WeakKeyDictionary()


class Contrasts(NamedTuple):
    """For each column, under its tilt: the centre m of x, and the moments of ``g'(x - m) u``.

    `gain` is the variance over that which the untilted model gives.
    """

    m: np.ndarray
    mean: np.ndarray
    gain: np.ndarray
    skewness: np.ndarray


def tilted_contrasts(
    alleles: MinorAlleles, strata: ScoreStrata, x: np.ndarray, a: np.ndarray
) -> Contrasts:
    """`a` is the level's information, or 0 for somebody without a value of x."""
    if strata not in _tables:
        _tables[strata] = _moments(strata)
    columns = alleles.offsets, alleles.person, alleles.dose
    return Contrasts(*_contrasts(*columns, strata.residual, strata.stratum, _tables[strata], x, a))


def widening(z: np.ndarray, skewness: np.ndarray) -> np.ndarray:
    """Return the factor on a variance that gives z the tail of a count with this skewness.

    A few cases on the side with few people would otherwise give a p-value far too small.
    """
    y = np.maximum(SKEW_SHARE * z * skewness, -MOST_THINNING)
    y = np.where(np.abs(y) < 1e-4, 1e-4, y)
    return y * y / (2 * ((1 + y) * np.log1p(y) - y))


def _moments(strata: ScoreStrata) -> np.ndarray:
    """Return each tilt's shift of the mean, variance, third cumulant and c: (strata, tilts, 4).

    Given the total of n scores, a contrast has ``1 + c / n`` times the variance: c is 1 for cases
    and controls, as in the hypergeometric distribution, and 0 for normal scores.
    """
    tilts = STEP * np.arange(-STEPS, STEPS + 1)[:, None]
    table = np.zeros((strata.stratum.max() + 1, len(tilts), 4))
    for s in np.unique(strata.stratum):
        own = strata.residual[strata.stratum == s]
        place = np.rint((own - own.min()) * (SCORE_BINS / (np.ptp(own) or 1))).astype(int)
        counts = np.bincount(place)
        points = np.bincount(place, own)[counts > 0] / counts[counts > 0]
        chance = counts[counts > 0] * np.exp(
            tilts * points - (tilts * points).max(1, keepdims=True)
        )
        chance /= chance.sum(axis=1, keepdims=True)
        mean = chance @ points
        second, third, fourth = (
            np.sum(chance * (points - mean[:, None]) ** k, axis=1) for k in (2, 3, 4)
        )
        floor = np.maximum(second, 1e-12)
        c = np.clip((third**2 / floor**3 - fourth / floor**2 + 3) / 2, -1, 1)
        # As in the level's test, a stratum's own mean counts as noise.
        table[s] = np.column_stack([mean - own.mean(), second + own.mean() ** 2, third, c])
    return table


@kernel
def _at(table: np.ndarray, s: int, t: float, k: int) -> float:
    place = min(max(t / STEP + STEPS, 0.0), 2 * STEPS - 1e-9)
    cell = int(place)
    return table[s, cell, k] + (place - cell) * (table[s, cell + 1, k] - table[s, cell, k])


@kernel
def _tilt(
    people: np.ndarray,
    g: np.ndarray,
    u: np.ndarray,
    stratum: np.ndarray,
    table: np.ndarray,
    share: float,
) -> float:
    """Solve by Newton's method, within a bracket. `share` is the mean of g over everybody."""
    t, low, high = 0.0, -STEP * STEPS, STEP * STEPS
    for _ in range(50):
        gap, information = -t * EFFECT_PRIOR_SD**-2, EFFECT_PRIOR_SD**-2
        for e, i in enumerate(people):
            gap += g[e] * (u[i] - _at(table, stratum[i], t * (g[e] - share), 0))
            information += g[e] * (g[e] - share) * _at(table, stratum[i], t * (g[e] - share), 1)
        if gap * gap < 1e-12 * information:
            break
        low, high = (t, high) if gap > 0 else (low, t)
        t = t + gap / information if low < t + gap / information < high else (low + high) / 2
    return t


@kernel
def _contrasts(
    offsets: np.ndarray,
    person: np.ndarray,
    dose: np.ndarray,
    u: np.ndarray,
    stratum: np.ndarray,
    table: np.ndarray,
    x: np.ndarray,
    a: np.ndarray,
) -> np.ndarray:
    found = np.zeros((4, len(offsets) - 1))
    for j in range(len(offsets) - 1):
        people, g = person[offsets[j] : offsets[j + 1]], dose[offsets[j] : offsets[j + 1]]
        share = g.sum() / len(u)
        people, g = people[a[people] > 0], g[a[people] > 0]
        t = _tilt(people, g, u, stratum, table, share)
        moments, total, moment = np.empty((len(g), 4)), 1e-300, 0.0
        for e, i in enumerate(people):
            for k in range(4):
                moments[e, k] = _at(table, stratum[i], t * (g[e] - share), k)
            weight = g[e] ** 2 * moments[e, 1]
            total, moment = total + weight, moment + weight * x[i]
        m, mean, variance, third, modelled = moment / total, 0.0, 0.0, 0.0, 0.0
        for e, i in enumerate(people):
            c = g[e] * (x[i] - m)
            own = min(g[e] ** 2 * moments[e, 1] / total, 0.5)
            variance += c * c * moments[e, 1] * (1 + moments[e, 3] * own)
            mean += c * moments[e, 0]
            third, modelled = third + c**3 * moments[e, 2], modelled + c * c * a[i]
        if variance > 0 and modelled > 0:
            found[0, j], found[1, j], found[2, j] = m, mean, variance / modelled
            found[3, j] = third / (variance * math.sqrt(variance))
    return found
