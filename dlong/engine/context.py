"""Reduce null models to what the workers need: scores, in the genotypes' sample order."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dlong.association.trait import Kind, TraitScores, unweighted_scores
from dlong.core.carriers import CarrierReader
from dlong.core.errors import InputError
from dlong.core.minor_alleles import AnalysedPeople, MinorAlleles
from dlong.core.null_model import NullModel, PersonScores
from dlong.engine.executor import Executor
from dlong.engine.tasks import ScanContext
from dlong.io.genotypes.catalog import Genotypes
from dlong.io.matching import sample_positions
from dlong.io.variant_names import find_variants
from dlong.null.comparators import average_scores, baseline_scores
from dlong.options.scan import ScanOptions

MAX_CONDITION_VARIANTS = 500


def scan_context(
    models: Sequence[NullModel],
    genotypes: Genotypes,
    options: ScanOptions,
    tests: frozenset[str],
    executor: Executor,
) -> ScanContext:
    if len(options.condition) > MAX_CONDITION_VARIANTS:
        raise InputError(
            f"--condition takes at most {MAX_CONDITION_VARIANTS} variants, not "
            f"{len(options.condition)}. Run one chromosome at a time, with its own variants."
        )
    known = find_variants(options.condition, genotypes.variants, "--condition")
    groups: dict[bytes, tuple[AnalysedPeople, np.ndarray | None]] = {}
    traits = []
    for model in models:
        positions = sample_positions(model.cohort, genotypes.samples)
        if (key := positions.tobytes()) not in groups:
            people = AnalysedPeople(positions, len(genotypes.samples))
            doses = executor.call(_doses, genotypes.reader, known, people) if len(known) else None
            groups[key] = people, doses
        people, doses = groups[key]
        is_case = model.cohort.person_sums(model.response) > 0
        is_binary = model.family == "binomial"
        scores = _scores(model, options, tests)
        traits.append(TraitScores(people, scores, is_case if is_binary else None, doses))
    return ScanContext(genotypes.reader, traits, options, tests)


def _doses(reader: CarrierReader, variants: np.ndarray, people: AnalysedPeople) -> np.ndarray:
    pieces = [people.minor_alleles(carriers) for carriers in reader.stream(variants)]
    return MinorAlleles.concatenate(pieces).to_dense(people.n_people)


def _scores(
    model: NullModel, options: ScanOptions, tests: frozenset[str]
) -> dict[Kind, PersonScores]:
    scores: dict[Kind, PersonScores] = {"level": model.level}
    if "time" in tests:
        if model.slope is None:
            raise InputError(
                f"--tests time needs a null model with time in its mean and a random slope, and "
                f"that of {model.trait!r} lacks them. Fit it again with --tests time."
            )
        scores["time"] = model.slope
    if "average" in tests:
        scores["average"] = average_scores(model)
    if "baseline" in tests:
        scores["baseline"] = baseline_scores(model)
    if options.weights == "balanced":
        scores["unweighted"] = unweighted_scores(model.cohort.person_means(model.cohort.X))
    if not options.saddlepoint:
        scores = {kind: _without_strata(each) for kind, each in scores.items()}
    return scores


def _without_strata(people: PersonScores) -> PersonScores:
    updates = {chrom: replace(each, strata=None) for chrom, each in people.chromosomes.items()}
    return replace(people, strata=None, chromosomes=updates)
