"""Reduce null models to what the workers need: scores, in the genotypes' sample order."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from dlong.association.columns import AVERAGE, BASELINE, COMPARATORS, ON_REQUEST
from dlong.association.known_variants import KnownVariants
from dlong.association.trait import TraitScores
from dlong.association.weights import UNWEIGHTED, unweighted_scores
from dlong.core.account import Account
from dlong.core.errors import InputError
from dlong.core.kinds import LEVEL, Kind
from dlong.core.minor_alleles import AnalysedPeople
from dlong.core.null_model import NullModel, PersonScores
from dlong.execution.executor import Executor
from dlong.genotypes.catalog import Genotypes
from dlong.genotypes.set_alleles import read_alleles
from dlong.genotypes.variant_finder import find_variants, variant_labels
from dlong.null.comparators import average_scores, baseline_scores
from dlong.null.variability import VARIABILITY
from dlong.options.scan import BASIC_TESTS, ScanOptions
from dlong.phenotypes.joins import sample_positions
from dlong.scanner.tasks import ScanContext

MAX_CONDITION_VARIANTS = 500


def scan_context(
    models: Sequence[NullModel],
    genotypes: Genotypes,
    options: ScanOptions,
    tests: frozenset[str],
    executor: Executor,
    account: Account,
) -> ScanContext:
    if len(options.condition) > MAX_CONDITION_VARIANTS:
        raise InputError(
            f"--condition takes at most {MAX_CONDITION_VARIANTS} variants, not "
            f"{len(options.condition)}. Run one chromosome at a time, with its own variants."
        )
    rows = find_variants(options.condition, genotypes, "--condition")
    named = genotypes.variants.iloc[rows]
    groups: dict[bytes, tuple[AnalysedPeople, KnownVariants | None]] = {}
    traits = []
    for model in models:
        positions = sample_positions(model.cohort, genotypes.samples)
        if (key := positions.tobytes()) not in groups:
            people, known = AnalysedPeople(positions, len(genotypes.samples)), None
            if len(rows):
                alleles = executor.call(read_alleles, genotypes.reader, rows, people)
                known = KnownVariants(alleles, named["chrom"].to_numpy(object))
            groups[key] = people, known
        people, known = groups[key]
        is_binary = model.family == "binomial"
        is_case = model.cohort.person_sums(model.response) > 0 if is_binary else None
        scores = _scores(model, options, tests)
        traits.append(TraitScores(people, scores, is_case, known, rank_sd=model.rank_sd))
        if model.effect_scale == "rank_normal" and not model.level.scales:
            account.warn(
                "The null model of {name} is from dlong 0.1.0. Its effects are on the scale of "
                "the ranks (effect_scale is rank_normal), and an effect on the level can pass for "
                "a slope. Fit it again for effects in the trait's units.",
                name=model.trait,
            )
        _account_for_known(model.trait, traits[-1], named, account)
    kinds = dict.fromkeys([LEVEL, *(kind for model in models for kind in _kinds(model, tests))])
    return ScanContext(genotypes.reader, traits, list(kinds), options, tests)


def _account_for_known(
    name: str, trait: TraitScores, named: pd.DataFrame, account: Account
) -> None:
    if trait.known is None:
        return
    if (absent := trait.known.alleles.mac == 0).any():
        labels = ", ".join(variant_labels(named[absent]))
        account.warn(
            "--condition does nothing for {labels}: nobody analysed for {name} differs.",
            labels=labels,
            name=name,
        )
    for chrom in dict.fromkeys(trait.known.chrom):
        if number := np.count_nonzero(trait.unadjustable(chrom)):
            label = f"people set aside on chromosome {chrom}, lacking a call for --condition"
            account.count(f"variants for {name}", label, number)


def _kinds(model: NullModel, tests: frozenset[str]) -> list[Kind]:
    """Return the model's kinds that every gene is tested for."""
    held = {kind.name for kind in (*model.scores, *COMPARATORS)}
    if model.family == "binomial":
        tests -= {VARIABILITY.name}
    if lacking := ",".join(sorted(tests - held - {*BASIC_TESTS, *ON_REQUEST})):
        raise InputError(
            f"--tests {lacking} needs scores that the null model of {model.trait!r} lacks. "
            f"Fit it again with --tests {lacking}."
        )
    asked = [kind for kind in model.scores if kind.name in tests or not kind.on_request]
    return [kind for kind in asked if not kind.is_control]


def _scores(
    model: NullModel, options: ScanOptions, tests: frozenset[str]
) -> dict[Kind, PersonScores]:
    scores = {kind: model.scores[kind] for kind in _kinds(model, tests)}
    for comparator, scores_of in ((AVERAGE, average_scores), (BASELINE, baseline_scores)):
        if comparator.name in tests:
            scores[comparator] = scores_of(model)
    if options.weights == "balanced":
        scores[UNWEIGHTED] = unweighted_scores(model.cohort.person_means(model.cohort.X))
    if not options.saddlepoint:
        scores = {kind: _without_strata(each) for kind, each in scores.items()}
    return scores


def _without_strata(people: PersonScores) -> PersonScores:
    updates = {chrom: replace(each, strata=None) for chrom, each in people.chromosomes.items()}
    return replace(people, strata=None, chromosomes=updates)
