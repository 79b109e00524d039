"""Variability and gene by a column: false positives, cross-talk between kinds, dropout and power.

python -m validation.further_kinds [shapes] [cohorts] [families] [binary] [cross_talk] [dropout]
    [power] [--sets N] [--seed N]
"""

import argparse
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from scipy.special import expit, ndtri_exp

from dlong.association.binary import weighted_sums
from dlong.association.gene import Gene, Row
from dlong.association.scale_guard import weakest_z
from dlong.association.sides import POOLED_MAC, contrast_scores, is_between_people
from dlong.association.suite import run_tests
from dlong.association.tail import LOG_10
from dlong.association.trait import TraitScores
from dlong.association.weights import variant_weights
from dlong.core.cohort import Cohort
from dlong.core.kinds import LEVEL, TIME, Kind
from dlong.core.minor_alleles import AnalysedPeople, MinorAlleles
from dlong.core.null_model import NullModel, PersonScores
from dlong.core.variant_sets import VariantSets
from dlong.null.attendance import FOLLOW_UP
from dlong.null.models import fit_null
from dlong.null.ranks import normal
from dlong.null.variability import VARIABILITY
from dlong.options.model import ModelOptions
from dlong.options.scan import ScanOptions
from validation.null_cohorts import Study, Trait, sibling_kinship
from validation.null_sets import (
    BATCH,
    LIMITS,
    Rates,
    SetDesign,
    SetSampler,
    false_positives,
    report,
)
from validation.quantitative import DESIGNS, burden_z, parse, studies

TESTS = ("lskat", "lbt")
# Name: the design, and the share of visits as a case.
OUTCOMES = {
    "Binary, 20%": (Trait(), 0.2),
    "Binary, 2%": (Trait(), 0.02),
    "Binary, 5%, three ancestries": (Trait(ancestries=True, own_spread=True), 0.05),
    "Binary, 5%, sibships of four": (Trait(sibship=4), 0.05),
}
CLINIC = Trait(people=40_000, slope_sd=0.04, drug="random")
CLINICS = {
    "Gaussian": CLINIC,
    "Log-normal, effects multiply": replace(CLINIC, shape="lognormal"),
    "Log-normal, effects add": replace(CLINIC, shape="lognormal"),
    "Gaussian, drug after high readings": replace(CLINIC, drug="after high readings"),
    "Log-normal, effects add, drug after high readings": replace(
        CLINIC, shape="lognormal", drug="after high readings"
    ),
    "Log-normal, effects add, dropout": replace(CLINIC, shape="lognormal", dropout=0.3),
    "Binary, 20%": CLINIC,
}
AFFECTED, CARRIERS = 2000, (20, 200, 2000)
# Most of a gene's carriers share a few variants, and some have one of their own.
VARIANT_SHARES = 0.8 ** np.arange(25) / np.sum(0.8 ** np.arange(25))


def fit(study: Study, cohort: Cohort, cases: float = 0.0) -> NullModel:
    """Ask every question. A positive share of `cases` makes the trait binary."""
    modifiers = {"drug": cohort.treatments["drug"], "sex": cohort.X[:, 3]}
    cohort, kinship = replace(cohort, modifiers=modifiers), sibling_kinship(study.family)
    if not cases:
        return fit_null(
            cohort, ModelOptions(), kinship=kinship, with_slope=True, with_variability=True
        )
    risk = expit(cohort.y - np.quantile(cohort.y, 1 - cases) - 0.6)
    y = 1.0 * (np.random.default_rng(study.seed + 1).random(len(risk)) < risk)
    options = ModelOptions(family="binomial")
    return fit_null(replace(cohort, y=y), options, kinship=kinship, with_slope=True)


def between_false_positives(
    people: PersonScores, design: SetDesign, n_sets: int, seed: int
) -> Rates:
    """Pool each set's rarest variants, as a row does, and test the sets that may be extreme."""
    sampler = SetSampler(design, len(people.u), seed)
    counts = {test: np.zeros(len(LIMITS), int) for test in TESTS}
    for start in range(0, n_sets, BATCH):
        alleles, sets, is_pool = _pooled(*sampler.draw(min(BATCH, n_sets - start)), len(people.u))
        batch = contrast_scores(alleles, people, is_pool)
        w = variant_weights("paper", batch)
        S, V = w * batch.S, w * w * batch.variance
        burden, kernel, total = (np.add.reduceat(x, sets[:-1]) for x in (S, S * S, V))
        # A p of 0.001 needs 10.8 times the largest variance, and twice the total. The burden's
        # variance is within a few percent of the total, since variants seldom share a carrier.
        least = np.maximum(10.8 * np.maximum.reduceat(V, sets[:-1]), 2 * total)
        for k in np.flatnonzero((kernel > least) | (burden**2 > 7 * total)):
            own = slice(sets[k], sets[k + 1])
            scores = contrast_scores(alleles.between(own.start, own.stop), people, is_pool[own])
            found = run_tests(scores, w[own], TESTS)
            for test in TESTS:
                counts[test] += 10 ** -found.get(f"mlog10p_{test}", 0) < np.array(list(LIMITS))
    return Rates(n_sets, {test: tuple(count.tolist()) for test, count in counts.items()})


def _pooled(
    alleles: MinorAlleles, sets: np.ndarray, n_people: int
) -> tuple[MinorAlleles, np.ndarray, np.ndarray]:
    """Return the columns with each set's pool first, where sets start, and a mask of the pools."""
    own = np.repeat(np.arange(len(sets) - 1), np.diff(sets))
    order = np.lexsort((alleles.mac > POOLED_MAC, own))
    is_rare, sizes = alleles.mac[order] <= POOLED_MAC, np.diff(alleles.offsets)[order]
    offsets = np.append(0, np.cumsum(sizes))
    entries = np.arange(offsets[-1]) + np.repeat(alleles.offsets[order] - offsets[:-1], sizes)
    starts = np.flatnonzero(~is_rare | np.isin(np.arange(len(own)), sets))
    columns = offsets, alleles.person[entries], alleles.dose[entries]
    columns = weighted_sums(*columns, np.ones(len(own)), np.append(starts, len(own)), n_people)
    return _alleles(*columns, n_people), np.searchsorted(starts, sets), is_rare[starts]


def _alleles(offsets: np.ndarray, person: np.ndarray, dose: np.ndarray, n: int) -> MinorAlleles:
    mac = np.add.reduceat(dose, offsets[:-1])
    return MinorAlleles(offsets, person, dose, dose > 0, mac / (2 * n), mac, mac**0, mac < 0)


def null_rows(
    designs: Mapping[str, tuple[Trait, float]], args: argparse.Namespace
) -> Iterator[tuple[str, Rates]]:
    treated = {name: replace(trait, drug="random") for name, (trait, _) in designs.items()}
    for name, study in studies(treated, args.seed):
        counts, model = {}, fit(study, study.cohort(), designs[name][1])
        for kind, people in model.scores.items():
            if kind.sides or kind == VARIABILITY:
                draws = {"n_sets": args.sets, "seed": study.seed}
                if is_between_people(people):
                    found = between_false_positives(people, study.sets(), **draws)
                else:
                    found = false_positives(people, None, study.sets(), tests=TESTS, **draws)
                counts |= {kind.column(test): found.counts[test] for test in TESTS}
        yield name, Rates(args.sets, counts)


def row_of(trait: TraitScores, carriers: np.ndarray, rng: np.random.Generator) -> Row:
    """Deal some carriers out among variants, and make them a gene's row."""
    sizes = rng.multinomial(len(carriers), VARIANT_SHARES)
    offsets, one = np.append(0, np.cumsum(sizes[sizes > 0])), np.zeros(1, int)
    n, size = trait.people.n_people, len(offsets) - 1
    alleles = _alleles(offsets, carriers.astype(np.int32), np.ones(len(carriers)), n)
    sets = VariantSets(one, one, one, one, one, np.array([0, size]), np.arange(size), one[None])
    return Row(Gene(sets, 0, alleles, trait, ScanOptions()), np.arange(size))


def trait_scores(model: NullModel) -> TraitScores:
    n = model.n_people
    is_case = model.cohort.person_sums(model.response) > 0 if model.family == "binomial" else None
    return TraitScores(AnalysedPeople(np.arange(n), n), model.scores, is_case)


def deviates(trait: TraitScores, affected: np.ndarray, size: int, kinds: list[Kind]) -> np.ndarray:
    """Split the affected into genes. Return each kind's root mean square z, of its larger test."""
    rng, squares = np.random.default_rng(size), []
    for carriers in rng.permutation(affected).reshape(-1, size):
        found = row_of(trait, carriers, rng).columns([LEVEL, *kinds], TESTS)
        tests = [[found.get(k.column(f"mlog10p_{test}"), np.nan) for test in TESTS] for k in kinds]
        squares.append(ndtri_exp(-LOG_10 * np.array(tests) - np.log(2)) ** 2)
    return np.sqrt(np.nanmean(squares, axis=0)).max(axis=1)


def guarded_z(scores: PersonScores, g: np.ndarray) -> float:
    S = {name: g @ u for name, u in scores.scales.items()}
    return float(weakest_z(scores, burden_z(scores, g), S, g @ scores.times_Q(g)))


def planted(name: str, study: Study) -> tuple[NullModel, dict[str, np.ndarray]]:
    """Give three groups of people one effect each, of about 0.6 SD."""
    rng, n = np.random.default_rng([study.seed, 9]), study.trait.people
    groups = {gene: rng.choice(n, AFFECTED, False) for gene in ("level", "slope", "drug")}
    level, slope, drug = (np.isin(study.person, group) for group in groups.values())
    effect = level + 0.08 * slope * (study.visits.time - 60)
    if "effects add" in name:
        # A response cannot change who starts the drug.
        treated = Study(replace(study.trait, dropout=0), study.seed).cohort(added=3 * effect)
        cohort = study.cohort(added=3 * (effect + drug * treated.treatments["drug"]))
    else:
        cohort = study.cohort(effect, 1.0 * drug)
    return fit(study, cohort, 0.2 * name.startswith("Binary")), groups


def cross_talk(seed: int) -> int:
    """A test that is null has a root mean square z of 1. One gene of 2,000 gives a single z."""
    names, status = ["time", "variability", "by_drug", "by_sex"], 0
    print(f"\n| Cohort | Gene | {' | '.join(names)} | Guard keeps | By-drug effect |")
    print("|---" * 8 + "|")
    for name, study in studies(CLINICS, seed):
        model, groups = planted(name, study)
        trait, kinds = trait_scores(model), [k for k in model.scores if k.name in names]
        for gene, affected in groups.items():
            z = np.array([deviates(trait, affected, size, kinds) for size in CARRIERS])
            by_name = dict(zip((kind.name for kind in kinds), z.T, strict=True))
            cells = [" / ".join(f"{x:.1f}" for x in by_name.get(each, ())) for each in names]
            own, kept = {"slope": "time", "drug": "by_drug"}.get(gene), ""
            if own and model.level.scales:
                unguarded = {kind: replace(s, scales={}) for kind, s in model.scores.items()}
                asked = [kind for kind in kinds if kind.name == own]
                whole = deviates(replace(trait, scores=unguarded), affected, 200, asked)[0]
                kept = f"{(by_name[own][1] / whole) ** 2:.0%}"
            found = row_of(trait, affected, np.random.default_rng(0)).columns(
                [LEVEL, *kinds], TESTS
            )
            effect = "{beta_allele_by_drug:.2f} ({se_allele_by_drug:.2f})".format(**found)
            print(f"| {name} | {gene} | {' | '.join(cells)} | {kept} | {effect} |", flush=True)
            status |= any(np.any(x > [1.3, 1.7, 3.3]) for k, x in by_name.items() if k != own)
    return status


def dropout(seed: int) -> int:
    print(
        "\n| People leave | Visits lost | Level gene: slope z | Its follow-up z | Slope of 0.08 |"
    )
    print("|---" * 5 + "|")
    plain = replace(CLINIC, drug="none")
    designs = {
        "Never": plain,
        "After a high reading": replace(plain, dropout=0.3),
        "Before a high value can be read": replace(plain, dropout=0.3, leaves_unseen=True),
    }
    for name, trait in designs.items():
        study = Study(trait, seed)
        level, slope = 1.0 * (np.random.default_rng([seed, 9]).random((2, trait.people)) < 0.2)
        elapsed = study.visits.time - study.visits.time[study.visits.offsets[study.person]]
        model = study.fit(level[study.person] + 0.08 * slope[study.person] * elapsed, True)
        course = model.scores[TIME]
        variance = slope @ course.times_Q(slope)
        beta, se = slope @ course.scales["trait"] / variance, variance**-0.5
        z = " | ".join(f"{burden_z(model.scores[kind], level):.1f}" for kind in (TIME, FOLLOW_UP))
        lost = 1 - model.n_obs / len(study.person)
        print(f"| {name} | {lost:.0%} | {z} | {beta:.3f} ({se:.3f}) |", flush=True)
    return 0


def log_sd_z(cohort: Cohort, g: np.ndarray) -> list[float]:
    """Regress each person's log SD on g, and then its normal ranks."""
    residual = cohort.y - cohort.X @ np.linalg.lstsq(cohort.X, cohort.y)[0]
    residual -= cohort.person_means(residual)[cohort.person]
    log_sd = np.log(cohort.person_sums(residual**2) / (cohort.visits - 1)) / 2
    return [np.corrcoef(g, x)[0, 1] * np.sqrt(len(g)) for x in (log_sd, normal(log_sd))]


def power(seed: int) -> int:
    """A fifth of the people swing 15% more. Compare with regressing each person's log SD."""
    print("\n| Visits | Noise differs | z | Under guard | z of log SD | Of its ranks |")
    print("|---" * 6 + "|")
    status = 0
    for visits in ((2, 200), (2, 6), (3, 3), (2, 2)):
        for uneven in (False, True):
            study = Study(Trait(people=20_000, visits=visits, uneven_noise=uneven), seed)
            g = 1.0 * (np.random.default_rng([seed, 9]).random(study.trait.people) < 0.2)
            cohort = study.cohort(0.15 * g[study.person] * study.swing)
            scores = fit_null(cohort, ModelOptions(), with_variability=True).scores[VARIABILITY]
            theirs = [guarded_z(scores, g), *log_sd_z(cohort, g)]
            cells = " | ".join(f"{z:.1f}" for z in (burden_z(scores, g), *theirs))
            print(f"| {visits[0]} to {visits[1]} | {('no', 'yes')[uneven]} | {cells} |", flush=True)
            # With one number of visits and uneven noise, both tests are the same but for ranks.
            status |= (visits[0] < visits[1] or not uneven) and burden_z(scores, g) < theirs[1]
    return int(status)


def main() -> int:
    designs = {part: {name: (t, 0.0) for name, t in each.items()} for part, each in DESIGNS.items()}
    designs["binary"] = OUTCOMES
    further = {"cross_talk": cross_talk, "dropout": dropout, "power": power}
    args = parse(__doc__, [*designs, *further])
    chosen = {name: each for part in args.parts for name, each in designs.get(part, {}).items()}
    statuses = [report(null_rows(chosen, args))]
    return max(statuses + [further[part](args.seed) for part in args.parts if part in further])


if __name__ == "__main__":
    sys.exit(main())
