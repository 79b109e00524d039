"""Gene by a column: its test between people, and the gene's effect on each side of the column.

Between people, the scores are ``x u``, for the level's u and the centred column x. Carriers are
never quite balanced in x, so a variant's effect on the level would leak into their sum. Centring x
among the variant's own carriers, at ``m = sum g^2 a x / sum g^2 a``, takes it out exactly.

That leaves a lone carrier with nothing to say, so the rarest variants are pooled. Carriers may
still spread wider than others: the effects in a pool differ, and an effect on the slope differs
with age. So a column's variance is multiplied by phi, which is how much more its carriers' scores
spread than the model expects, and at least 1. A binary trait's variance comes from tilted.py.
"""

from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from dlong.association.binary import EFFECT_PRIOR_SD, deviates, weighted_sums
from dlong.association.effects import Estimate
from dlong.association.scores import COLLINEAR, RegionScores, region_scores
from dlong.association.tilted import tilted_contrasts, widening
from dlong.core.jit import AHEAD, prefetch, vector_kernel
from dlong.core.minor_alleles import MinorAlleles
from dlong.core.null_model import Modifier, PersonScores

# Up to this minor allele count, a variant's own centre would cost a third or more of what it says.
POOLED_MAC = 3
# The first of `person_terms` are summed over g, and the rest over its square.
N_LINEAR = 2

_terms: WeakKeyDictionary[PersonScores, np.ndarray] = WeakKeyDictionary()


class Centring(NamedTuple):
    """For each column: m, phi before its floor, phi's df, and the share of x that is left."""

    m: np.ndarray
    phi: np.ndarray
    df: np.ndarray
    left: np.ndarray


def is_between_people(people: PersonScores) -> bool:
    return people.modifier is not None and people.sides is not None


def person_terms(people: PersonScores) -> np.ndarray:
    """Return what `centring` needs summed, shape (people, 9). The last is 1 / x."""
    if people not in _terms:
        assert people.modifier is not None
        x = people.modifier.mean - people.modifier.centre
        inverse = np.divide(1, x, out=np.zeros(len(x)), where=people.a > 0)
        u, a = people.u * inverse, people.a * inverse**2
        of_squares = a, a * x, a * x * x, u * u, a * a, a > 0
        _terms[people] = np.column_stack([u, u * x, *of_squares, inverse])
    return _terms[people]


def centring(sums: np.ndarray) -> Centring:
    """Take each column's sums of `person_terms`, shape (columns, 8 or more)."""
    u, ux, a, ax, axx, uu, aa, n = sums.T[:8]
    with np.errstate(divide="ignore", invalid="ignore"):
        m = ax / a
        S, V = ux - m * u, axx - m * ax
        is_left = COLLINEAR * axx < V
        phi = (uu - aa / a * (u * u / a + S * S / V)) / a * n / np.maximum(n - 2, 1)
        return Centring(
            np.where(is_left, m, 0),
            np.where(is_left, phi, 1),
            np.maximum(n - 2, 0) * is_left,
            np.where(is_left, V / axx, 0),
        )


def contrast_scores(
    alleles: MinorAlleles, people: PersonScores, pooled: np.ndarray | None = None
) -> RegionScores:
    """Return the scores of gene by column.

    The columns of a row come with the mask `pooled`, which marks any pool. They share one phi,
    which costs less power than a noisy one for each.
    """
    terms = person_terms(people)
    sums = _sums(alleles.offsets, alleles.person, alleles.dose, terms)
    m, phi, df, left = centring(sums)
    if people.modifier and people.modifier.strata:
        return _binary_contrast(alleles, people, left > 0)
    if pooled is not None:
        phi = np.maximum(phi * pooled, phi @ df / max(df.sum(), 1))
    phi = np.fmax(phi, 1)
    factor = (left > 0) / np.sqrt(phi)
    dose = _centred(alleles.offsets, alleles.person, alleles.dose, terms, m, factor)
    scores = region_scores(replace(alleles, dose=dose), people)
    for S in (scores.S, *scores.scales.values()):
        S /= np.sqrt(phi)
    return scores


def _binary_contrast(
    alleles: MinorAlleles, people: PersonScores, is_left: np.ndarray
) -> RegionScores:
    """Scale each column, so that the model gives it the variance that it has under its tilt."""
    terms, modifier = person_terms(people), people.modifier
    assert modifier is not None and modifier.strata is not None
    m, mean, gain, skewness = tilted_contrasts(alleles, modifier.strata, modifier.mean, terms[:, 2])
    columns, m = (alleles.offsets, alleles.person, alleles.dose), m - modifier.centre
    dose = _centred(*columns, terms, m, 1.0 * is_left)
    centred = replace(alleles, dose=dose)
    S = (centred.transposed_times(people.u) - mean) * is_left * (gain > 0)
    variance = gain * replace(alleles, dose=dose * dose).transposed_times(people.a)
    gain = gain * widening(S / np.sqrt(np.where(variance > 0, variance, 1)), skewness)
    dose = dose * np.repeat(np.sqrt(gain), np.diff(alleles.offsets))
    scores = region_scores(replace(alleles, dose=dose), people)
    scores.S[:] = S
    return scores


def log_odds_difference(people: PersonScores, burden: np.ndarray) -> tuple[float, float]:
    """Estimate a binary trait's effect on each side by tilting, and return the slope between them.

    Score over variance would fall short, since risk is not linear in the log odds.
    """
    assert people.modifier is not None and people.sides is not None
    terms, modifier = person_terms(people), people.modifier
    level = PersonScores(
        terms[:, 0], terms[:, 2].copy(), np.empty((len(terms), 0)), None, modifier.strata
    )
    sides = [np.flatnonzero(side * burden).astype(np.int32) for side in people.sides]
    weights = [burden[side] ** 2 * terms[side, 2] for side in sides]
    if not all(each.sum() > 0 for each in weights):
        return np.nan, np.nan
    person = np.concatenate(sides)
    columns = np.array([0, len(sides[0]), len(person)]), person, burden[person]
    found = deviates(level, columns, np.array([each.sum() for each in weights]), EFFECT_PRIOR_SD)
    low, high = (
        np.average(modifier.mean[side], weights=w) for side, w in zip(sides, weights, strict=True)
    )
    se = np.hypot(*found.se) if found.se.all() else np.nan
    return (found.effect[1] - found.effect[0]) / (high - low), se / (high - low)


def side_effects(
    modifier: Modifier, a: np.ndarray, carriers: np.ndarray, level: Estimate, slope: Estimate
) -> dict[str, np.ndarray]:
    """Return an allele's effect at the column's low and high value.

    The effect on the level holds at the carriers' mean of the column, weighted by the level's
    information `a`. There it is independent of the `slope` along the column.
    """
    weights = a.take(carriers) + 1e-300
    mean, found = modifier.mean.take(carriers) @ weights / weights.sum(), {}
    for side, value in {"low": modifier.low, "high": modifier.high}.items():
        found[f"beta_{side}"] = level.beta + (value - mean) * slope.beta
        found[f"se_{side}"] = np.hypot(level.se, (value - mean) * slope.se)
    return found


def pool(alleles: MinorAlleles, pooled: np.ndarray, n_people: int) -> MinorAlleles:
    """Move the entries of the pooled variants to the first of them."""
    if len(rare := np.flatnonzero(pooled)) < 2:
        return alleles
    columns, everything = (
        (alleles.offsets, alleles.person, alleles.dose),
        np.array([0, len(pooled)]),
    )
    _, person, dose = weighted_sums(*columns, 1.0 * pooled, everything, n_people)
    sizes, at = np.diff(alleles.offsets), alleles.offsets[rare[0]]
    kept = np.repeat(~pooled, sizes)
    sizes[rare], sizes[rare[0]] = 0, len(person)

    def spliced(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        return np.concatenate([old[:at], new, old[at:][kept[at:]]])

    return replace(
        alleles,
        offsets=np.append(0, np.cumsum(sizes)),
        person=spliced(alleles.person, person),
        dose=spliced(alleles.dose, dose),
        called=spliced(alleles.called, dose >= 0.5),
    )


@vector_kernel
def _sums(
    offsets: np.ndarray, person: np.ndarray, dose: np.ndarray, terms: np.ndarray
) -> np.ndarray:
    sums, width = np.zeros((len(offsets) - 1, terms.shape[1])), terms.shape[1]
    for j in range(len(sums)):
        own = sums[j]
        for e in range(offsets[j], offsets[j + 1]):
            later = person[np.uint64(min(e + AHEAD, len(person) - 1))] * width
            prefetch(terms, later)
            prefetch(terms, later + width - 1)
            row, amount = terms[np.uint32(person[e])], dose[np.uint64(e)]
            for k in range(N_LINEAR):
                own[k] += row[k] * amount
            for k in range(N_LINEAR, width):
                own[np.uint64(k)] += row[np.uint64(k)] * amount**2
    return sums


@vector_kernel
def _centred(
    offsets: np.ndarray,
    person: np.ndarray,
    dose: np.ndarray,
    terms: np.ndarray,
    m: np.ndarray,
    factor: np.ndarray,
) -> np.ndarray:
    """Return ``g (x - m) / x``, since the scores hold x already."""
    centred = np.empty(len(dose))
    for j in range(len(m)):
        for e in range(offsets[j], offsets[j + 1]):
            centred[e] = factor[j] * dose[e] * (1 - m[j] * terms[person[e], -1])
    return centred
