"""Test one gene's rows on its variants' pooled scores, as one scan of all the people would."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
from scipy.special import ndtri_exp

from dlong.association.binary import EFFECT_PRIOR_SD, POOLED_MAC
from dlong.association.draws import Atoms, Draws, Terms
from dlong.association.row_evidence import no_evidence
from dlong.association.scale_guard import (
    burden_on_scales,
    kernel_on_scales,
    shows_slope,
    under_guard,
)
from dlong.association.scores import RegionScores
from dlong.association.tail import LOG_10, normal_log_p
from dlong.association.variant_evidence import SCALES
from dlong.association.weights import variant_weights
from dlong.core.kinds import LEVEL, Kind
from dlong.core.null_model import LOG, TRAIT
from dlong.core.variant_sets import VariantSets, offsets_of
from dlong.pooling.consortium import Consortium
from dlong.pooling.pooled_rows import POOLED, described
from dlong.pooling.stacked_scores import CohortScores, PooledScores, StackedScores
from dlong.pooling.variant_union import VariantUnion
from dlong.sets.mask_rules import meets

_RAW, _LOG = (1 + SCALES.index(name) for name in (TRAIT, LOG))


def draws_of(consortium: Consortium, kind: Kind) -> tuple[Draws, np.ndarray] | None:
    """Return the members' distributions and their variances, if every one has saddlepoint tails."""
    sources, variances = [], []
    for member in consortium.members:
        own = member.summary_of(kind)
        if own.has_variants and not own.points:
            return None
        atoms = Atoms(np.array(own.points), np.array(own.chances))
        sources.append(atoms if own.has_variants else Atoms.with_skewness(0))
        variances.append(
            sources[-1].chances @ sources[-1].points ** 2 / member.factors(kind)[0] ** 2
        )
    return Draws(sources), np.array(variances)


class PooledGene:
    """A gene's variants with their masks, weights and frequencies."""

    def __init__(
        self, consortium: Consortium, sets: VariantSets, index: int, union: VariantUnion
    ) -> None:
        self.consortium, self.union = consortium, union
        self.members = [consortium.members[holding.member] for holding in union.holdings]
        self.places = np.array([holding.member for holding in union.holdings])
        self.n_disputed = 0
        given, frequency = union.given("weight"), union.given("frequency")
        if consortium.has_own_sets:
            self.in_mask, given, frequency = _listed(sets, index, union.key)
        else:
            self.in_mask = self._cohorts_masks()
        self.in_mask &= (union.mac >= consortium.min_mac)[:, None]
        self.frequency = np.where(np.isnan(frequency), union.maf, frequency)
        weights = variant_weights(consortium.weights, cast(RegionScores, union))
        stated = given * weights if sets.weight_rule == "multiply" else given
        self.weights = np.where(np.isnan(given), weights, stated)
        self._is_known = np.isin(union.key, consortium.known.get(sets.chrom[index], ()))
        # A cached method would make a cycle, and keep many genes in memory until a collection.
        self._scores: dict[Kind, StackedScores] = {}

    def _cohorts_masks(self) -> np.ndarray:
        """A variant is in a mask if any cohort put it there."""
        union, names = self.union, self.consortium.cohort_masks
        own = np.array([member.mask_of for member in self.consortium.members])[union.member]
        is_in = (union.joined("masks")[:, None] >> own.clip(min=0).astype(np.uint64) & 1 > 0) & (
            own >= 0
        )
        in_mask = np.column_stack([union.total(column) > 0 for column in is_in.T])
        is_disputed = (in_mask[union.variant] & ~is_in & (own >= 0)).any(axis=1)
        self.n_disputed = int(np.count_nonzero(union.total(is_disputed)))
        if not (rules := self.consortium.rules):
            return in_mask
        columns = {name.casefold(): column for name, column in zip(names, in_mask.T, strict=True)}
        return np.column_stack([meets(r, lambda c: columns[str(c).casefold()]) for r in rules])

    def scores(self, kind: Kind) -> StackedScores:
        if kind not in self._scores:
            self._scores[kind] = self._read(kind)
        return self._scores[kind]

    def _read(self, kind: Kind) -> StackedScores:
        blocks = []
        for member, holding in zip(self.members, self.union.holdings, strict=True):
            own = self.union.variant[self.union.member == holding.member]
            if not member.summary_of(kind).has_variants:
                blocks.append(CohortScores.absent(len(own)))
                continue
            blocks.append(
                CohortScores.read(holding, member.place_of(kind), member.factors(kind)[0])
            )
            if len(known := np.flatnonzero(self._is_known[own])):
                blocks[-1].adjust_for(known)
        return StackedScores(blocks)

    def chosen(self, mask: int, limit: float) -> np.ndarray:
        """Mark a row's variants. A limit of 0 takes the singletons."""
        return self.in_mask[:, mask] & (self.frequency <= limit if limit else self.union.mac < 1.5)

    def test(
        self, chosen: np.ndarray, kinds: Sequence[Kind], draws: Sequence[tuple | None]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a row's `POOLED` record for each kind, and the evidence of `places` for each."""
        found, evidence = (
            np.full(len(kinds), np.nan, POOLED),
            no_evidence((len(self.places), len(kinds))),
        )
        rows, log_p = [], {}
        for k, kind in enumerate(kinds):
            rows.append(row := _KindRow(self, kind, chosen, draws[k]))
            evidence[:, k] = row.evidence(evidence["beta_log"][:, 0])
            found[k] = described(evidence[:, k, None], self.consortium.is_binary)[0]
            found["n_variants"][k] = np.count_nonzero(chosen)
            if row.x.any() and found["carriers"][k] >= kind.least_carriers * (kind != LEVEL):
                log_p[k] = row.tests()
            if row.draws and row.plain_variances.any():
                found["beta"][k], found["se"][k] = row.log_odds(np.ones(len(self.places), bool))
        least = np.array([min(log_p[k].values()) if k in log_p else 0 for k in range(len(kinds))])
        is_guarded = under_guard(least)
        for k, own in log_p.items():
            for test, value in rows[k].guarded(own, is_guarded[k]).items():
                found[f"mlog10p_{test}"][k] = abs(value) / LOG_10
        return found, evidence


class _KindRow:
    """One row's burdens for one kind: `x` has each entry's weight, and `plain` only its sign."""

    def __init__(
        self, gene: PooledGene, kind: Kind, chosen: np.ndarray, draws: tuple | None
    ) -> None:
        self.gene, self.kind, self.scores = gene, kind, gene.scores(kind)
        self.is_chosen = chosen[gene.union.variant]
        self.plain = gene.union.sign * self.is_chosen * (self.scores.variance > 0)
        self.x = self.plain * gene.weights[gene.union.variant]
        self.variances = self.scores.burden_variances(self.x)
        self.plain_variances = self.scores.burden_variances(self.plain)
        self.draws: Any
        self.draws, self.draw_variances = draws or (None, np.empty(0))

    def evidence(self, level_log: np.ndarray) -> np.ndarray:
        """Return each cohort's own burden and effect. `level_log` is the level's, on logarithms."""
        gene, scores = self.gene, self.scores
        found, S = no_evidence(len(gene.places)), scores.by_block(self.x * scores.scores[0])
        n_people = np.array([member.about.n_people for member in gene.members])
        n_cases = np.array([member.about.n_cases for member in gene.members])
        found["carriers"] = self._any_of(scores.carriers, n_people)
        found["mac"] = scores.by_block(gene.union.own_mac * self.is_chosen)
        if gene.consortium.is_binary:
            found["case_carriers"] = self._any_of(gene.union.joined("case_carriers"), n_cases)
        found["variance"] = np.where(self.variances > 0, self.variances, np.nan)
        found["z"] = S / np.sqrt(found["variance"])
        V = np.where(self.plain_variances > 0, self.plain_variances, np.nan)
        betas = np.array([scores.by_block(self.plain * each) for each in scores.scores]) / V
        variances = np.vstack([np.ones(len(V)), scores.dispersions.T]) / V
        factor, relative = np.array([member.factors(self.kind) for member in gene.members]).T
        has_raw, has_log = variances[_RAW] > 0, (variances[_LOG] > 0) & self.kind.has_traits_unit
        found["beta_log"] = np.where(has_log, betas[_LOG] * relative / factor, np.nan)
        found["se_log"] = np.where(has_log, np.sqrt(variances[_LOG]) * relative / factor, np.nan)
        # As in `effects.carriers_spread`: where a trait is skewed, higher values vary more.
        log = found["beta_log"] if self.kind == LEVEL else level_log * self.kind.has_traits_unit
        spread = np.exp(gene.scores(LEVEL).spread_power * np.fmax(log, 0))
        found["beta"] = np.where(has_raw, betas[_RAW], betas[0])
        found["se"] = np.where(has_raw, np.sqrt(variances[_RAW]) * spread, np.sqrt(variances[0]))
        sd = np.array([m.about.rank_sd * m.trait_factor or np.nan for m in gene.members])
        if self.kind.has_traits_unit:
            found["beta_sd"], found["se_sd"] = betas[0] / sd, np.sqrt(variances[0]) / sd
        for block in (
            np.flatnonzero(self.variances * self.plain_variances > 0) if self.draws else ()
        ):
            alone = np.arange(len(S)) == block
            found["z"][block] = math.copysign(_deviate(self._burden_log_p(alone)), S[block])
            found["beta"][block], found["se"][block] = self.log_odds(alone)
        return found

    def _any_of(self, carriers: np.ndarray, n_people: np.ndarray) -> np.ndarray:
        """Estimate how many people carry any of the variants, as if those were unlinked."""
        share = (carriers * self.is_chosen / n_people.clip(min=1)[self.scores.block]).clip(
            0, 1 - 1e-12
        )
        return np.rint(-n_people * np.expm1(self.scores.by_block(np.log1p(-share))))

    @cached_property
    def pooled(self) -> PooledScores:
        return self.scores.columns(self.gene.union.variant, self.x)

    def tests(self) -> dict[str, float]:
        """Return the log p of LSKAT, and of LBT unless covariates explain the burden."""
        if self.draws:
            log_p = {"lskat": self._binary_kernel()}
        else:
            log_p = {"lskat": self.pooled.log_p(self.pooled.S @ self.pooled.S)}
        if self.variances.any():
            log_p["lbt"] = self._burden_log_p(self.variances > 0)
        return log_p

    def guarded(self, log_p: dict[str, float], is_asked: bool) -> dict[str, float]:
        """Raise each test's log p to its largest on any scale, if asked or if slopes stand out."""
        if self.draws or not self.pooled.scales:
            return log_p
        scores, ones = cast(RegionScores, self.pooled), np.ones(len(self.pooled.S))
        effect = self.plain @ self.scores.scores[0] / (self.plain_variances.sum() or np.inf)
        if not (has_slope := shows_slope(scores, ones, effect)) and not is_asked:
            return log_p
        on_scales = {"lskat": kernel_on_scales, "lbt": burden_on_scales}
        return {
            t: max(p, *on_scales[t](scores, ones, has_slope).values()) for t, p in log_p.items()
        }

    def _burden_log_p(self, blocks: np.ndarray) -> float:
        x = self.x * blocks[self.scores.block]
        S, variance = x @ self.scores.scores[0], self.variances[blocks].sum()
        if not self.draws:
            return float(normal_log_p(S / math.sqrt(variance)))
        return self.draws.log_p(np.array([S]), self._terms(x, np.zeros(len(x), int), variance))[0]

    def log_odds(self, blocks: np.ndarray) -> tuple[float, float]:
        """Estimate one allele's effect by tilting, as `SaddlepointTails.effect` does."""
        x = self.plain * (blocks & (self.plain_variances > 0))[self.scores.block]
        terms = self._terms(x, np.zeros(len(x), int), self.plain_variances[blocks].sum())
        tilt, information = self.draws.tilt(x @ self.scores.scores[0], terms, EFFECT_PRIOR_SD**-2)
        return tilt, information**-0.5

    def _terms(self, x: np.ndarray, column: np.ndarray, variance: np.ndarray | float) -> Terms:
        """Take each entry as so many draws, and stretch those to their column's variance.

        Linked variants have the same carriers, who are then fewer and weigh more.
        """
        used = np.flatnonzero(x)[np.argsort(column[x != 0], kind="stable")]
        column = np.unique(column[used], return_inverse=True)[1]
        member, own = self.gene.union.member[used], self.scores.variance[used]
        gain = (variance / np.bincount(column, x[used] ** 2 * own))[column]
        one, stretch = self.draw_variances[member], gain.clip(min=1)
        weight, count = x[used] * np.sqrt(one) * stretch, own / one * gain / stretch**2
        return Terms(offsets_of(np.bincount(column)), member, weight, count)

    def _binary_kernel(self) -> float:
        """As in a scan: pool the rarest variants, and give each column its saddlepoint deviate."""
        union = self.gene.union
        column = np.where(union.mac[union.variant] <= POOLED_MAC, -1, union.variant)
        pooled: PooledScores = self.scores.columns(column, self.x)
        variance = pooled.variance.clip(min=1e-300)
        z = _deviate(self.draws.log_p(pooled.S, self._terms(self.x, column, variance)))
        return pooled.log_p(variance @ z**2)


def _deviate(log_p: np.ndarray | float) -> np.ndarray:
    return -ndtri_exp(log_p - math.log(2))


def _listed(sets: VariantSets, index: int, keys: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the masks, weights and frequencies that the analyst's set gives these variants."""
    entries = sets.entries(index)
    place = {key: at for at, key in enumerate(sets.variant[entries].tolist())}
    at = np.array([place.get(key, -1) for key in keys.tolist()])
    in_mask = np.ones((len(place), len(sets.masks)), bool)
    if sets.in_mask is not None and sets.category is not None:
        in_mask = sets.in_mask[sets.category[entries]]
    values = (
        np.full(len(at), np.nan) if given is None else np.append(given[entries], np.nan)[at]
        for given in (sets.weight, sets.frequency)
    )
    return np.vstack([in_mask, np.zeros(len(sets.masks), bool)])[at], *values
