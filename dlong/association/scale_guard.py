"""Keep an effect on the level from passing for a slope, a change in spread or an interaction.

An effect that is constant on one scale is none of those there, and all of them on another. So a
row with a signal for the level must show its other effects on every scale, and in one direction.
Without one, the strongest other signal puts the rest under the same guard.

A slope also widens the spread about a person's mean. Where the carriers' slopes stand out, a change
in variability must show about each person's own line too.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from dlong.association.scores import RegionScores
from dlong.association.tail import normal_log_p
from dlong.core.null_model import ABOUT_LINE, CHANGE_RANKS, OWN_SLOPE, TRAIT, PersonScores

# A level effect too weak to reach this cannot make a hit of another kind.
LEVEL_SIGNAL = 0.01
SIGN = "sign"
# Slopes stand out with a burden of this z, or a kernel this many SDs above its mean.
SLOPE_Z, SLOPE_SDS = 2.58, 3.0
# Wider swings scatter the slopes too. That excuses at most twice their SD.
MOST_LOG_SD = math.log(2)


def under_guard(log_p: np.ndarray) -> np.ndarray:
    """Mark the tests to guard. `log_p` has a row for each kind, the level first, or NaN."""
    log_p = np.nan_to_num(log_p)
    is_signal = log_p < math.log(LEVEL_SIGNAL)
    leader = np.where(is_signal[0], 0, log_p.argmin(axis=0))
    place = np.indices(log_p.shape)[0]
    return is_signal.any(axis=0) & (place > 0) & (place != leader)


def shows_slope(scores: RegionScores, w: np.ndarray, log_sd: float) -> bool:
    """Say whether a slope could explain a row's variability, of `log_sd` for an allele."""
    if OWN_SLOPE not in scores.scales:
        return False
    S = w * scores.scales[OWN_SLOPE] / math.sqrt(scores.people.dispersions[OWN_SLOPE])
    V = w**2 * scores.variance * math.exp(2 * min(max(log_sd, 0), MOST_LOG_SD))
    is_one_way = S.sum() ** 2 > SLOPE_Z**2 * scores.burden_variance(w)
    return bool(is_one_way or V.sum() + SLOPE_SDS * math.sqrt(2 * V @ V) < S @ S)


def columns_with_slope(
    people: PersonScores, S: Mapping[str, np.ndarray], variance: np.ndarray
) -> np.ndarray:
    """`shows_slope` for single columns."""
    if OWN_SLOPE not in S:
        return np.zeros(np.shape(variance), bool)
    return S[OWN_SLOPE] ** 2 > SLOPE_Z**2 * people.dispersions[OWN_SLOPE] * variance


def weakest_z(
    people: PersonScores, z: np.ndarray, S: Mapping[str, np.ndarray], variance: np.ndarray
) -> np.ndarray:
    """Return each column's z on the scale where it is nearest 0, or 0 if the signs differ."""

    def weakest(has_slope: bool) -> np.ndarray:
        guards = _guards(people, has_slope)
        every = np.array([z, *(S.get(s, 0) / np.sqrt(d * variance) for _, s, d in guards)])
        return np.maximum(every.min(axis=0), 0) + np.minimum(every.max(axis=0), 0)

    return np.where(columns_with_slope(people, S, variance), weakest(True), weakest(False))


def burden_on_scales(scores: RegionScores, w: np.ndarray, has_slope: bool) -> dict[str, float]:
    """Return LBT's log p on each further scale."""
    sd = math.sqrt(scores.burden_variance(w))
    log_p: dict[str, float] = {}
    for name, scale, dispersion in _guards(scores.people, has_slope):
        z = np.sum(w * scores.scales.get(scale, 0)) / sd / math.sqrt(dispersion)
        log_p |= {name: float(normal_log_p(z))} if z * (w @ scores.S) > 0 else {SIGN: 0.0}
    return log_p


def kernel_on_scales(scores: RegionScores, w: np.ndarray, has_slope: bool) -> dict[str, float]:
    """Return LSKAT's log p on each further scale.

    Its effects have one direction if the two scales' scores agree more than their noise does.
    """
    people = scores.people
    log_p: dict[str, float] = {}
    for name, scale, dispersion in _guards(people, has_slope):
        if scale not in scores.scales:
            return {name: 0.0}
        weighted = w * scores.scales[scale]
        noise = w**2 @ scores.variance * (people.u @ people.scales[scale]) / (people.u @ people.u)
        on_scale = scores.kernel_log_p(w, weighted @ weighted / dispersion)
        # Without a signal there is no direction, and the p-value stays as it is.
        is_opposed = on_scale < math.log(LEVEL_SIGNAL) and w * scores.S @ weighted < noise
        log_p |= {SIGN: 0.0} if is_opposed else {name: on_scale}
    return log_p


def _guards(people: PersonScores, has_slope: bool) -> Iterator[tuple[str, str, float]]:
    """Yield each further scale's name, the scores that test it best, and their dispersion.

    Where nobody has three visits there are no scores about a line, and they count as 0.
    """
    for name in people.dispersions:
        if name not in (CHANGE_RANKS, OWN_SLOPE, *ABOUT_LINE):
            scale = CHANGE_RANKS if name == TRAIT and CHANGE_RANKS in people.scales else name
            yield name, scale, people.dispersions[scale]
    for scale in ABOUT_LINE if has_slope else ():
        yield scale, scale, people.dispersions.get(scale, 1.0)
