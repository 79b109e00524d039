"""The rows of one gene for one trait: a subset of its variants for each mask and limit."""

from collections.abc import Collection, Sequence
from enum import IntEnum
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from dlong.association.columns import COMPARATORS
from dlong.association.combinations import fisher
from dlong.association.effects import Estimate, carriers_dispersions, carriers_spread, estimates
from dlong.association.lskat import Tails, tails_for
from dlong.association.scale_guard import LEVEL_SIGNAL, under_guard
from dlong.association.scores import RegionScores, region_scores
from dlong.association.sides import (
    POOLED_MAC,
    contrast_scores,
    is_between_people,
    log_odds_difference,
    pool,
    side_effects,
)
from dlong.association.suite import run_tests
from dlong.association.tail import LOG_10
from dlong.association.trait import TraitScores
from dlong.association.weights import UNWEIGHTED, balance, variant_weights
from dlong.core.kinds import LEVEL, Kind
from dlong.core.minor_alleles import MinorAlleles
from dlong.core.null_model import TRAIT, PersonScores
from dlong.core.variant_sets import VariantSets
from dlong.options.scan import ScanOptions

MAIN_TESTS = ("lskat", "lbt")


class Fate(IntEnum):
    """What became of a variant. Where its sets disagree, the largest counts."""

    UNREAD = 0
    IN_NO_MASK = 1
    MONOMORPHIC = 2
    LOW_CALL_RATE = 3
    TOO_RARE = 4
    TOO_COMMON = 5
    USED = 6
    USED_REF_MINOR = 7


class Gene:
    """One set's usable variants. Its rows take submatrices of one covariance."""

    def __init__(
        self,
        sets: VariantSets,
        index: int,
        alleles: MinorAlleles,
        trait: TraitScores,
        options: ScanOptions,
    ) -> None:
        self.trait, self.options, self._given = trait, options, (sets, index, alleles)
        entries = sets.entries(index)
        in_mask = np.ones((alleles.n_variants, len(sets.masks)), bool)
        if sets.in_mask is not None and sets.category is not None:
            in_mask = sets.in_mask[sets.category[entries]]
        frequency = alleles.maf
        if sets.frequency is not None:
            given = sets.frequency[entries]
            frequency = np.where(np.isnan(given), frequency, given)
        self.fates = _fates(alleles, frequency, in_mask.any(axis=1), options)
        used = np.flatnonzero(self.fates >= Fate.USED)
        self.alleles, self.variant = alleles.take(used), sets.variant[entries][used]
        if trait.set_aside is not None:
            self.alleles = self.alleles.without_people(trait.set_aside)
        self.in_mask, self.frequency = in_mask[used], frequency[used]
        self.given_weights = None if sets.weight is None else sets.weight[entries][used]
        self.multiplies_weights = sets.weight_rule == "multiply"
        self._scores: dict[Kind, RegionScores] = {}

    def under(self, options: ScanOptions) -> "Gene":
        """Return the gene under laxer limits on frequency and count."""
        is_limited = Fate.TOO_RARE in (fates := self.fates.tobytes()) or Fate.TOO_COMMON in fates
        return Gene(*self._given, self.trait, options) if is_limited else self

    def scores(self, kind: Kind) -> RegionScores:
        if kind not in self._scores:
            people = self.trait.scores[kind]
            if is_between_people(people):
                self._scores[kind] = contrast_scores(self.alleles, people)
            else:
                self._scores[kind] = region_scores(self.alleles, people)
        return self._scores[kind]

    def chosen(self, mask: int, limit: float) -> np.ndarray:
        """Return the positions of a row's variants. A limit of 0 takes the singletons."""
        within = self.frequency <= limit if limit else self.alleles.mac < 1.5
        return np.flatnonzero(self.in_mask[:, mask] & within)


class Row:
    """Some of a gene's variants, after any collapsing, and their weights."""

    def __init__(self, gene: Gene, chosen: np.ndarray) -> None:
        self.gene, self.chosen = gene, chosen
        self.merged = gene.alleles.mac[chosen] <= gene.options.collapse_mac
        given = None if gene.given_weights is None else gene.given_weights[chosen]
        self._collapsed = None
        self._of_level: dict[str, Any] = {}
        self._outshone: set[PersonScores] = set()
        self.tails: dict[PersonScores, Tails] = {}
        if self.merged.sum() > 1:
            n_people = gene.trait.people.n_people
            self._collapsed = collapse(gene.alleles.take(chosen), self.merged, n_people)
            if given is not None:
                given = np.append(given[~self.merged], given[self.merged].mean())
        self.level = self.scores(LEVEL)
        self.weights = self.burden_weights = variant_weights(gene.options.weights, self.level)
        if given is not None:
            stated = given * self.weights if gene.multiplies_weights else given
            self.weights = self.burden_weights = np.where(np.isnan(given), self.weights, stated)
        if gene.options.weights == "balanced":
            self.weights, self.burden_weights = balance(self.weights, self.scores(UNWEIGHTED))

    def scores(self, kind: Kind) -> RegionScores:
        if is_between_people(people := self.gene.trait.scores[kind]):
            is_rare = (self.level.mac <= POOLED_MAC) & (self.weights != 0)
            alleles = pool(self.level.alleles, is_rare, len(people.u))
            return contrast_scores(alleles, people, is_rare)
        if self._collapsed is not None:
            return region_scores(self._collapsed, people)
        return self.gene.scores(kind).subset(self.chosen)

    def weight_of_each(self) -> np.ndarray:
        """Return the kernel weight of each chosen variant; collapsed ones share theirs."""
        return self.of_each(self.weights)

    def of_each(self, of_columns: np.ndarray) -> np.ndarray:
        """Spread values of the tested columns over the chosen variants."""
        if self._collapsed is None:
            return of_columns
        return of_columns[np.where(self.merged, -1, np.cumsum(~self.merged) - 1)]

    def test(self, scores: RegionScores, tests: Collection[str]) -> dict[str, Any]:
        """Test the row against one kind's scores."""
        is_further = scores.people is not self.level.people
        guarded = is_further and bool(scores.scales)
        guarded = guarded and (scores.people in self._outshone or self._has_level_signal())
        self.tails[scores.people] = tails = tails_for(scores, self.weights * scores.informative)
        found = run_tests(scores, self.weights, tests, self.burden_weights, guarded, tails)
        if not is_further and {*MAIN_TESTS} <= {*tests}:
            self._of_level = found
        return found

    def _has_level_signal(self) -> bool:
        found = self._of_level or self.test(self.level, MAIN_TESTS)
        return _least_log_p(found) < np.log(LEVEL_SIGNAL)

    @cached_property
    def carriers(self) -> np.ndarray:
        gene = self.gene
        return np.flatnonzero(gene.alleles.carriers(self.chosen, gene.trait.people.n_people)[0])

    def columns(self, kinds: Sequence[Kind], tests: Collection[str]) -> dict[str, Any]:
        """Return the row's counts and the results of its tests. `kinds` has the level first."""
        trait, row = self.gene.trait, self.test(self.level, tests)
        row |= self._effects(LEVEL, self.level, row) | {
            "n_variants": len(self.chosen),
            "n_carriers": len(self.carriers),
            "mac": self.gene.alleles.mac[self.chosen].sum(),
        }
        if trait.is_case is not None:
            row["n_case_carriers"] = np.count_nonzero(trait.is_case[self.carriers])
        compared = {k: self.test_further(k, MAIN_TESTS) for k in COMPARATORS if k in trait.scores}
        for kind, found in (self._test_together(kinds[1:]) | compared).items():
            if kind.joint and "mlog10p_lskat" in row and "mlog10p_lskat" in found:
                parts = -LOG_10 * row["mlog10p_lskat"], -LOG_10 * found["mlog10p_lskat"]
                correlation = trait.scores[kind].level_correlation
                found["mlog10p_joint"] = abs(fisher(*parts, correlation)) / LOG_10
            if kind.sides and "beta_allele" in row and "beta_allele" in found:
                found |= self._side_effects(kind, row, found)
            row |= {kind.column(name): value for name, value in found.items()}
        return row

    def _test_together(self, kinds: Sequence[Kind]) -> dict[Kind, dict[str, Any]]:
        """Test further kinds. The strongest signal, like the level's, puts the rest under guard."""
        found = {kind: self.test_further(kind, MAIN_TESTS) for kind in kinds}
        if len(kinds) > 1 and not self._has_level_signal():
            log_p = np.array([0, *(_least_log_p(found[kind]) for kind in kinds)])
            for kind in compress(kinds, under_guard(log_p)[1:] & (log_p[1:] < 0)):
                self._outshone.add(self.gene.trait.scores[kind])
                found[kind] = self.test_further(kind, MAIN_TESTS)
        return found

    def test_further(self, kind: Kind, tests: Collection[str]) -> dict[str, Any]:
        """Return the columns of a kind other than the level, without its suffix."""
        if (people := self.gene.trait.scores.get(kind)) is None:
            return {"status": "no_scores"}
        # Missing calls are imputed, and would give a row without such carriers a wild effect.
        n_carriers = people.n_informative(self.carriers)
        if n_carriers < kind.least_carriers:
            return {"status": "few_carriers", "n_carriers": n_carriers}
        scores = self.scores(kind)
        found = self.test(scores, tests)
        if people.modifier and people.modifier.strata and "beta_allele" in found:
            burden = self.level.by_person(np.ones(len(self.level)))
            found["beta_allele"], found["se_allele"] = log_odds_difference(people, burden)
        return found | self._effects(kind, scores, found) | {"n_carriers": n_carriers}

    def _side_effects(self, kind: Kind, *results: dict[str, Any]) -> dict[str, np.ndarray]:
        """Take the results of the level and of the kind."""
        modifier = self.gene.trait.scores[kind].modifier
        level, slope = (Estimate(each["beta_allele"], each["se_allele"]) for each in results)
        assert modifier is not None
        return side_effects(modifier, self.level.people.a, self.carriers, level, slope)

    def _effects(self, kind: Kind, scores: RegionScores, found: dict[str, Any]) -> dict[str, Any]:
        """Restate the effects that the tests found, in the trait's units."""
        restated = {}
        if "beta_lbt" in found and TRAIT in scores.scales:
            weighted = _Burden(scores, self.burden_weights)
            estimate = estimates(scores.people, weighted.S, weighted.variance)[TRAIT]
            restated["beta_lbt"], restated["se_lbt"] = estimate
        if "beta_allele" in found:
            tested = Estimate(np.array([found["beta_allele"]]), np.array([found["se_allele"]]))
            on_scales = self._allele_estimates(kind, scores) if scores.scales else {}
            restated |= self.gene.trait.effect_columns(kind, tested, on_scales)
        return {name: value.item() for name, value in restated.items()}

    def _allele_estimates(self, kind: Kind, scores: RegionScores) -> dict[str, Estimate]:
        plain, level = _Burden(scores, 1.0), _Burden(self.level, 1.0)
        spread: np.ndarray | float = 1.0
        if kind.has_traits_unit and level.variance.item():
            spread = carriers_spread(self.level.people, level.S, level.variance)
        doses = scores.by_person(plain.weights, as_called=True)[self.carriers]
        carriers = np.array([0, len(doses)]), self.carriers, doses
        C = plain.weights[None] @ scores.C
        among = carriers_dispersions(scores.people, carriers, plain.S, C, plain.variance)
        return estimates(scores.people, plain.S, plain.variance, among, spread)


def _least_log_p(found: dict[str, Any]) -> float:
    return -LOG_10 * max(found.get(f"mlog10p_{test}", 0) for test in MAIN_TESTS)


class _Burden:
    """A weighted sum of variants as a single column: its scores on each scale, and its variance."""

    def __init__(self, scores: RegionScores, weights: np.ndarray | float) -> None:
        self.weights = weights * scores.informative
        self.S = {name: self.weights[None] @ S for name, S in scores.scales.items()}
        self.variance = np.array([scores.burden_variance(self.weights)])


def collapse(alleles: MinorAlleles, merged: np.ndarray, n_people: int) -> MinorAlleles:
    """Replace the variants of the mask `merged` by a last one: each person's largest dose.

    SAIGE-GENE+ does this with ultra-rare variants.
    """
    rare = alleles.take(np.flatnonzero(merged))
    largest = np.zeros(n_people)
    np.maximum.at(largest, rare.person[rare.called], rare.dose[rare.called])
    person = np.flatnonzero(largest).astype(np.int32)
    mac = np.array([largest.sum()])
    pooled = MinorAlleles(
        offsets=np.array([0, len(person)]),
        person=person,
        dose=largest[person],
        called=np.ones(len(person), bool),
        maf=np.minimum(mac / (2 * n_people), 0.5),
        mac=mac,
        call_rate=np.ones(1),
        minor_is_ref=np.zeros(1, bool),
    )
    return MinorAlleles.concatenate([alleles.take(np.flatnonzero(~merged)), pooled])


def _fates(
    alleles: MinorAlleles, frequency: np.ndarray, in_a_mask: np.ndarray, options: ScanOptions
) -> np.ndarray:
    fates = alleles.minor_is_ref.astype(np.uint8) + np.uint8(Fate.USED)
    too_common = frequency > options.limits[-1]
    if options.limits[0] == 0:
        too_common &= alleles.mac >= 1.5
    fates[too_common] = Fate.TOO_COMMON
    fates[alleles.mac < options.min_mac] = Fate.TOO_RARE
    fates[alleles.call_rate < options.min_call_rate] = Fate.LOW_CALL_RATE
    fates[alleles.mac == 0] = Fate.MONOMORPHIC
    fates[~in_a_mask] = Fate.IN_NO_MASK
    return fates
