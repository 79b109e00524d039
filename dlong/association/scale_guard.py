"""Keep an effect on the level from passing for a slope, a change in spread or an interaction.

An effect that is constant on one scale is none of those there, and all of them on another. So a
row with a signal for the level must show its other effects on every scale, and in one direction.
Without one, the strongest other signal puts the rest under the same guard.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from dlong.association.scores import RegionScores
from dlong.association.tail import normal_log_p
from dlong.core.null_model import CHANGE_RANKS, TRAIT, PersonScores

# A level effect too weak to reach this cannot make a hit of another kind.
LEVEL_SIGNAL = 0.01
SIGN = "sign"


def under_guard(log_p: np.ndarray) -> np.ndarray:
    """Mark the tests to guard. `log_p` has a row for each kind, the level first, or NaN."""
    log_p = np.nan_to_num(log_p)
    is_signal = log_p < math.log(LEVEL_SIGNAL)
    leader = np.where(is_signal[0], 0, log_p.argmin(axis=0))
    place = np.indices(log_p.shape)[0]
    return is_signal.any(axis=0) & (place > 0) & (place != leader)


def weakest_z(
    people: PersonScores, z: np.ndarray, S: Mapping[str, np.ndarray], variance: np.ndarray
) -> np.ndarray:
    """Return each column's z on the scale where it is nearest 0, or 0 if the signs differ."""
    every = np.array([z, *(S[s] / np.sqrt(d * variance) for _, s, d in _guards(people))])
    return np.maximum(every.min(axis=0), 0) + np.minimum(every.max(axis=0), 0)


def burden_on_scales(scores: RegionScores, w: np.ndarray) -> dict[str, float]:
    """Return LBT's log p on each further scale."""
    sd = math.sqrt(scores.burden_variance(w))
    log_p: dict[str, float] = {}
    for name, scale, dispersion in _guards(scores.people):
        z = w @ scores.scales[scale] / sd / math.sqrt(dispersion)
        log_p |= {name: float(normal_log_p(z))} if z * (w @ scores.S) > 0 else {SIGN: 0.0}
    return log_p


def kernel_on_scales(scores: RegionScores, w: np.ndarray) -> dict[str, float]:
    """Return LSKAT's log p on each further scale.

    Its effects have one direction if the two scales' scores agree more than their noise does.
    """
    people = scores.people
    log_p: dict[str, float] = {}
    for name, scale, dispersion in _guards(people):
        weighted = w * scores.scales[scale]
        noise = w**2 @ scores.variance * (people.u @ people.scales[scale]) / (people.u @ people.u)
        on_scale = scores.kernel_log_p(w, weighted @ weighted / dispersion)
        # Without a signal there is no direction, and the p-value stays as it is.
        is_opposed = on_scale < math.log(LEVEL_SIGNAL) and w * scores.S @ weighted < noise
        log_p |= {SIGN: 0.0} if is_opposed else {name: on_scale}
    return log_p


def _guards(people: PersonScores) -> Iterator[tuple[str, str, float]]:
    """Yield each further scale's name, the scores that test it best, and their dispersion."""
    for name in people.dispersions:
        if name != CHANGE_RANKS:
            scale = CHANGE_RANKS if name == TRAIT and CHANGE_RANKS in people.scales else name
            yield name, scale, people.dispersions[scale]
