"""Test variants one at a time, for every kind of score: ``z = g'u / sqrt(g'Qg)``.

A rare variant is summed over its carriers, by the formulas of a gene's row. A common one goes
through `DenseSums`, and comes back to its carriers only where those sums cannot settle it.
"""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dlong.association.binary import MOST_GAIN
from dlong.association.columns import ALLELE_EFFECTS
from dlong.association.dense_sums import DenseSums, Doses
from dlong.association.effects import Estimate, carriers_dispersions, carriers_spread, estimates
from dlong.association.lskat import tails_for
from dlong.association.scale_guard import columns_with_slope, under_guard, weakest_z
from dlong.association.scores import region_scores
from dlong.association.sides import contrast_scores, is_between_people
from dlong.association.tail import LOG_10, normal_log_p
from dlong.association.trait import TraitScores
from dlong.core.kinds import LEVEL, Kind
from dlong.core.minor_alleles import MinorAlleles
from dlong.core.null_model import OWN_SLOPE, TRAIT, PersonScores

RESULT = np.dtype([(name, float) for name in ("mlog10p", *ALLELE_EFFECTS)])
# Dense sums are the faster from this share of carriers on. They lack small-sample corrections.
DENSE_SHARE, DENSE_CARRIERS = 0.02, 1000
# What sends a common variant back to its carriers: too little variance left for six digits, few
# alleles that inform a kind, an effect that shows in the residuals, or a binary trait's tail.
LEAST_VARIANCE_LEFT, LEAST_INFORMATIVE, MOST_EXPLAINED, SADDLEPOINT_Z = 0.01, 200, 0.005, 2.0
# Among DENSE_CARRIERS, an effect on the level of this z adds 1.6% to an interaction's variance.
LEAKING_Z = 4.0


class _Sums(NamedTuple):
    """One kind's test on the scale that was fitted, and what its other scales need."""

    log_p: np.ndarray
    tested: Estimate
    scales: dict[str, np.ndarray]
    variance: np.ndarray
    among_carriers: dict[str, np.ndarray]


class VariantTests:
    """One trait on one chromosome. Results are `RESULT`, of shape (variants, kinds), for ALT.

    In dense doses, person i is at ``place[i]`` of `n_places`.
    """

    def __init__(
        self, trait: TraitScores, kinds: Sequence[Kind], place: np.ndarray, n_places: int
    ) -> None:
        self.trait, self.kinds, self.place, self.n_places = trait, kinds, place, n_places
        self._people = {kind: trait.scores[kind] for kind in kinds if kind in trait.scores}

    def is_common(self, n_entries: np.ndarray) -> np.ndarray:
        least = max(DENSE_CARRIERS, DENSE_SHARE * self.n_places)
        return (n_entries >= least) & (self.trait.set_aside is None)

    def untested(self, n_variants: int) -> np.ndarray:
        return np.full((n_variants, len(self.kinds)), np.nan, RESULT)

    def by_carriers(self, alleles: MinorAlleles) -> np.ndarray:
        if self.trait.set_aside is not None:
            alleles = alleles.without_people(self.trait.set_aside)
        kept = np.flatnonzero(alleles.called & (alleles.dose >= 0.5))
        offsets, person = kept.searchsorted(alleles.offsets), alleles.person[kept]
        found = {}
        for kind, people in self._people.items():
            if is_between_people(people):
                scores = contrast_scores(alleles, people)
            else:
                scores = region_scores(alleles, people)
            is_testable = scores.informative
            for informs in self._informers[kind].T:
                counts = np.diff(np.r_[0, np.cumsum(informs[person])][offsets])
                is_testable &= counts >= kind.least_carriers
            chosen, tails = np.flatnonzero(is_testable), tails_for(scores, np.ones(len(scores)))
            log_p, beta, se, variance = np.full((4, len(scores)), np.nan)
            log_p[chosen], variance[chosen] = tails.variants(chosen), scores.variance[chosen]
            beta[chosen], se[chosen] = tails.variant_effects(chosen)
            carriers, among = (offsets, person, scores.alleles.dose[kept]), {}
            if scores.scales:
                among = carriers_dispersions(people, carriers, scores.scales, scores.C, variance)
            found[kind] = _Sums(log_p, Estimate(beta, se), scores.scales, variance, among)
        return self._results(found, alleles.minor_is_ref)

    def by_dense_sums(self, doses: Doses) -> tuple[np.ndarray, np.ndarray]:
        """Also return the mask of the variants that must be tested `by_carriers` instead."""
        sums, is_unsettled = self._dense.of(doses), np.zeros(len(doses), bool)
        found: dict[Kind, _Sums] = {}
        for kind, people in self._people.items():
            unadjusted = sums[kind, "a"] + sums.get((kind, "related"), 0)
            variance = unadjusted - np.square(sums[kind, "B"]).sum(axis=1)
            is_left = variance > np.maximum(LEAST_VARIANCE_LEFT * unadjusted, 0)
            variance = information = np.where(is_left, variance, np.nan)
            most_z = np.sqrt(MOST_EXPLAINED * len(people.u))
            if people.strata is not None:
                information = variance * sums[kind, "observed"] / sums[kind, "a"]
                most_z, C, ones = SADDLEPOINT_Z, sums[kind, "B"], self._of_intercept[kind]
                explained = np.square(C).sum(axis=1) - (C @ ones) ** 2 / (ones @ ones)
                is_unsettled |= explained > (MOST_GAIN - 1) * variance
            z = sums[kind, "u"] / np.sqrt(information)
            if is_between_people(people):
                # These sums are not centred among the carriers, so the level's effect leaks in.
                is_unsettled |= found[LEVEL].log_p < normal_log_p(LEAKING_Z)
                most_z = most_z if self.trait.is_case is None else SADDLEPOINT_Z
            is_unsettled |= ~(np.abs(z) < most_z)
            is_unsettled |= (sums[self._informers[kind].tobytes()] < LEAST_INFORMATIVE).any(axis=1)
            expected = sums[kind, "a"] * self._share_left[kind]
            among = {s: sums[kind, s, "squared"] / expected for s in _shown_scales(kind, people)}
            scales = {s: sums.get((kind, s, "u"), np.zeros(len(z))) for s in people.scales}
            tested = Estimate(z / np.sqrt(information), information**-0.5)
            among = dict.fromkeys(scales, np.zeros(len(z))) | among
            found[kind] = _Sums(normal_log_p(z), tested, scales, variance, among)
        is_guarded = np.any(list(self._guarded(found).values()), axis=0) & ~is_unsettled
        if self._guards and len(guarded := np.flatnonzero(is_guarded)):
            sums = self._dense_guards.of(doses.take(guarded))
            for kind, scale in self._guards:
                found[kind].scales[scale][guarded] = sums[kind, scale]
        return self._results(found, doses.minor_is_ref), is_unsettled

    @cached_property
    def _guards(self) -> dict[tuple[Kind, str], np.ndarray]:
        """The scores that only a variant under guard needs, which few variants are."""
        return {
            (kind, scale): u
            for kind, people in self._people.items()
            for scale, u in people.scales.items()
            if scale not in (*_shown_scales(kind, people), OWN_SLOPE)
        }

    @cached_property
    def _dense_guards(self) -> DenseSums:
        return DenseSums(self._guards, {}, {}, self.place, self.n_places)  # type: ignore[arg-type]

    @cached_property
    def _informers(self) -> dict[Kind, np.ndarray]:
        """Mark, in a column for each side, the people among whom a kind needs some carriers."""
        informers = {}
        for kind, people in self._people.items():
            sides = np.ones((int(kind != LEVEL), 1), bool) if people.sides is None else people.sides
            informers[kind] = (sides & (people.a != 0)).T
        return informers

    @cached_property
    def _share_left(self) -> dict[Kind, float]:
        """The share of a person's variance that fitting the covariates leaves, on average."""
        return {k: 1 - np.vdot(each.B, each.B) / each.a.sum() for k, each in self._people.items()}

    @cached_property
    def _of_intercept(self) -> dict[Kind, np.ndarray]:
        return {kind: each.B.sum(axis=0) for kind, each in self._people.items() if each.strata}

    @cached_property
    def _dense(self) -> DenseSums:
        linear: dict[Hashable, np.ndarray] = {}
        squared: dict[Hashable, np.ndarray] = {}
        for kind, people in self._people.items():
            scales = people.scales.items()
            linear |= {(kind, s, "u"): u for s, u in scales if (kind, s) not in self._guards}
            linear |= {(kind, "u"): people.u, (kind, "B"): people.B}
            # Kinds that the same people inform share one count.
            linear[self._informers[kind].tobytes()] = self._informers[kind]
            squared[kind, "a"] = people.a
            for scale in _shown_scales(kind, people):
                squared[kind, scale, "squared"] = people.scales[scale] ** 2
            if (strata := people.strata) is not None:
                stratum = np.unique(strata.stratum, return_inverse=True)[1]
                variances = np.bincount(stratum, strata.residual**2) / np.bincount(stratum)
                linear[kind, "u"], squared[kind, "observed"] = strata.residual, variances[stratum]
        related = {(k, "related"): each.related for k, each in self._people.items() if each.related}
        return DenseSums(linear, squared, related, self.place, self.n_places)  # type: ignore[arg-type]

    def _guarded(self, found: dict[Kind, _Sums]) -> dict[Kind, np.ndarray]:
        masks = under_guard(np.array([each.log_p for each in found.values()]))
        return {
            kind: mask | columns_with_slope(self._people[kind], each.scales, each.variance)
            for (kind, each), mask in zip(found.items(), masks, strict=True)
        }

    def _results(self, found: dict[Kind, _Sums], minor_is_ref: np.ndarray) -> np.ndarray:
        results, level = self.untested(len(minor_is_ref)), found[LEVEL]
        sign, is_guarded = np.where(minor_is_ref, -1, 1), self._guarded(found)
        spread = carriers_spread(self._people[LEVEL], level.scales, level.variance)
        for kind, (log_p, tested, scales, variance, among) in found.items():
            people, own = self._people[kind], results[:, self.kinds.index(kind)]
            if kind != LEVEL and scales:
                z = weakest_z(people, tested.beta / tested.se, scales, variance)
                log_p = np.where(is_guarded[kind], normal_log_p(z), log_p)
            own["mlog10p"] = np.abs(log_p) / LOG_10
            scales = {scale: sign * S for scale, S in scales.items()}
            widening = spread if kind.has_traits_unit else 1.0
            on_scales = estimates(people, scales, variance, among, widening)
            of_alt = Estimate(sign * tested.beta, tested.se)
            for name, values in self.trait.effect_columns(kind, of_alt, on_scales).items():
                own[name] = values
        return results


def _shown_scales(kind: Kind, people: PersonScores) -> list[str]:
    """Return the scales whose standard errors are written. Only the level has percentages."""
    return [scale for scale in people.scales if kind == LEVEL or scale == TRAIT]
