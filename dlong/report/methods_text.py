"""A paragraph for a paper's methods, which describes one trait's run and nothing else."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from dlong.core.account import Count, Message, Terms
from dlong.core.adjustment import ANCESTRY, GIVEN, MATRIX, POLYGENIC, RELATIVES
from dlong.core.cohort import INTERCEPT
from dlong.core.kinds import LEVEL
from dlong.core.null_model import NullModel
from dlong.genotypes.call_filter import OUTCOMES
from dlong.options.genotypes import USUAL_FILTER
from dlong.outputs.run_record import RunRecord, scans_in
from dlong.report.formats import counted, listed, p_text
from dlong.report.small_cells import CountRule
from dlong.report.trait_results import TraitResults, strength

Given = Mapping[str, Any]

_MOST_NAMES = 12
_RANDOM_PARTS = {
    "intercept": "a random intercept for each person",
    "slope": "a random slope",
    "serial": "serial correlation that decays exponentially with time",
}
_WEIGHTS = {
    "paper": "the Beta(1, 25) density of their minor allele frequency (MAF) below 5%, and the "
    "inverse of their standard deviation above it",
    "beta": "the Beta(1, 25) density of their minor allele frequency (MAF)",
    "flat": "1, whatever their minor allele frequency (MAF)",
    "balanced": "their minor allele frequency (MAF), so that rare and common ones count equally",
}
_TESTS = {
    "lskat": "the longitudinal kernel test LSKAT",
    "lbt": "the longitudinal burden test LBT",
}
_FURTHER_TESTS = {"skato": "SKAT-O", "acatv": "ACAT-V"}
# What an option did, if it was given a value other than these.
_INERT = {"min_mac": 1}
_OF_VISITS = {
    "treated": "Visits on treatment were adjusted by the rule {}.",
    "convert": "Units were converted by {}.",
    "range": "Values were kept within {}.",
    "fill": "A covariate that a visit lacked took the person's nearest value.",
}
_OF_VARIANTS = {
    "hard_calls": "Dosages were rounded to calls.",
    "flank": "Regions were widened by {} bases on each side.",
    "min_mac": "A variant needed a minor allele count of {}.",
    "min_call_rate": "A variant needed a call rate of {}.",
    "collapse_mac": "Variants with a count of up to {} were merged into one.",
    "condition": "Tests were conditional on {}.",
    "single_variants": "Single variants were tested too, at a threshold of p < 5e-8.",
}


def methods_paragraph(trait: TraitResults, record: RunRecord, rule: CountRule) -> str:
    null, scan = trait.null, next(scans_in([record]))
    given = (scan.fit.options if scan.fit else {}) | scan.options
    given |= ((scan.fit and scan.fit.by_trait) or {}).get(null.trait, {})
    unit = f" ({null.cohort.unit})" if null.cohort.unit else ""
    sentences = [
        f"We analysed {rule.count(null.n_obs)} measurements of {null.trait}{unit} in "
        f"{rule.count(null.n_people)} individuals with dlong {scan.versions['dlong']}.",
        *_consequences(_OF_VISITS, given),
        _model(null, given, rule),
        *_background(null, given, rule),
        *_call_filter(scan),
        *_sets(trait, given),
        *_consequences(_OF_VARIANTS, given),
        *_tests(trait, given),
    ]
    return " ".join(sentences)


def _consequences(sentences: Mapping[str, str], given: Given) -> Iterator[str]:
    for name, sentence in sentences.items():
        if (value := given.get(name)) and value != _INERT.get(name):
            yield sentence.format(_some(value) if isinstance(value, list) else f"{value:,.12g}")


def _some(names: Iterable[object]) -> str:
    words = [str(name) for name in names]
    if len(words) > _MOST_NAMES:
        words[_MOST_NAMES - 1 :] = [f"{len(words) - _MOST_NAMES + 1:,} others"]
    return listed(words)


def _model(null: NullModel, given: Given, rule: CountRule) -> str:
    kind = "logistic" if null.family == "binomial" else "linear"
    scale = " of the rank-normalised residuals" if null.transform == "rank" else ""
    parts = [_RANDOM_PARTS.get(part, part) for part in null.estimates.covariance.split("+")]
    method = null.estimates.method.upper()
    if null.family == "binomial":
        method = f"penalized quasi-likelihood ({method})"
    return (
        f"The null model was a {kind} mixed model{scale}, with {_mean(null, given, rule)}, and "
        f"with {listed(parts)}, fitted by {method}."
    )


def _mean(null: NullModel, given: Given, rule: CountRule) -> str:
    """Name the covariates as the user did, not by their levels, which may be many or private."""
    if formula := given.get("formula"):
        return f"the fixed effects {formula}"
    cohort = null.cohort
    others = {INTERCEPT, *cohort.time_terms, *null.adjustment.components}
    terms = [term for term in cohort.terms if term not in others]
    names = [name for name in given.get("covar", ()) if any(t.startswith(name) for t in terms)]
    rest = [term for term in terms if not term.startswith(tuple(names))]
    names += dict.fromkeys(rule.message(Message("{t}", t=Terms([term]))) for term in rest)
    if n_curve := len(cohort.time_terms):
        curve = f"a spline with {n_curve} degrees of freedom" if n_curve > 1 else "linear"
        names.insert(0, f"{cohort.time_name} ({curve})")
    return f"fixed effects of {_some(names)}" if names else "no covariates"


def _background(null: NullModel, given: Given, rule: CountRule) -> Iterator[str]:
    adjustment = null.adjustment
    sources = dict(adjustment.sources)
    # A model in format 1 does not say what it was given.
    for step, was_given in {RELATIVES: null.kinship, POLYGENIC: null.level.chromosomes}.items():
        if was_given and step not in sources:
            sources[step] = GIVEN
    if n_components := len(adjustment.components):
        components = counted(n_components, "principal component")
        yield f"Ancestry was adjusted for by {components} of {sources[ANCESTRY]}."
    elif sources.get(ANCESTRY) not in (None, GIVEN, MATRIX):
        yield f"Principal components of {sources[ANCESTRY]} showed no structure to adjust for."
    if (source := sources.get(RELATIVES)) == MATRIX:
        yield "Relatedness was modelled by the full genetic relationship matrix."
    elif source:
        n_pairs = len(null.kinship.first) if null.kinship else 0
        origin = "given" if source == GIVEN else f"found from {source}"
        pairs = rule.coarse.count(Count.people(n_pairs))
        yield (
            f"Relatives ({pairs} pairs, {origin}) shared a random effect by their kinship."
            if n_pairs
            else f"No related pair was {origin}."
        )
    if (source := sources.get(POLYGENIC)) and source != MATRIX and null.level.chromosomes:
        origin = "Given" if source == GIVEN else "Whole-genome"
        yield f"{origin} polygenic predictions, without the tested chromosome, were adjusted for."
    if adjustment.unadjusted:
        yield adjustment.caveat.partition(". ")[0].replace("Not", "The model was not", 1) + "."


def _call_filter(scan: RunRecord) -> Iterator[str]:
    """The filter acts only where the genotypes have its fields, and then it is counted."""
    labels = scan.account.counts.get("genotypes", {})
    if any(label.startswith(OUTCOMES["judged"]) for label in labels):
        rule = scan.options.get("call_filter") or USUAL_FILTER
        yield f"Calls that failed {rule} were set to missing."


def _sets(trait: TraitResults, given: Given) -> Iterator[str]:
    rows = trait.tests_of_genes
    limits = np.unique(np.where(rows.get("singletons", 0), 0, rows["max_maf"]))
    sets = [
        "singletons" if not limit else "all" if limit >= 0.5 else f"MAF ≤ {100 * limit:g}%"
        for limit in limits
    ]
    masks = [mask for mask in rows["mask"].unique() if mask != "all"]
    within = f", within the mask{'s' * (len(masks) > 1)} {_some(masks)}" if masks else ""
    noun = f"{given['window']:,}-base window" if given.get("window") else "gene"
    weights = _WEIGHTS[given.get("weights", "paper")]
    if given.get("variant_weights") or given.get("weights_col"):
        weights = "given weights" + f" times {weights}" * given.get("multiply_weights", False)
    yield f"Variants were weighted by {weights}."
    yield (
        f"In each of {counted(trait.n_tested(LEVEL), noun)} we tested the "
        f"variants by frequency ({listed(sets)}){within}."
    )
    if controls := list(trait.rows["mask"].drop(rows.index).unique()):
        yield f"The mask {listed(controls)} served only as a negative control."


def _tests(trait: TraitResults, given: Given) -> Iterator[str]:
    def were_run(titles: Mapping[str, str]) -> list[str]:
        return [titles[test] for test in titles if np.isfinite(strength(trait.rows, test)).any()]

    if not (tests := were_run(_TESTS)):
        return
    null = trait.null
    is_corrected = null.family == "binomial" and given.get("saddlepoint", True)
    tails = ", with saddlepoint tails" if is_corrected else ""
    yield f"We used {listed(tests)} (Wang et al., Genetic Epidemiology, 2017){tails}."
    if further := were_run(_FURTHER_TESTS):
        yield f"We also report {listed(further)}."
    if aspects := [kind.aspect for kind in trait.kinds[1:] if not kind.modifier]:
        yield f"Effects on {listed(aspects)} were tested likewise."
    if modifiers := [kind.modifier for kind in trait.kinds if kind.modifier]:
        yield f"We also tested each gene's interaction with {listed(modifiers)}."
    yield (
        "A gene's p-values were joined by the Cauchy combination, and it was significant at "
        f"p < {p_text(trait.threshold(LEVEL))} (Bonferroni"
        f"{'; each further test had its own threshold' * (len(trait.kinds) > 1)})."
    )
    scales = {"log_odds": "log odds", "rank_normal": "rank-normalised units"}
    yield (
        "Effects are those of one minor allele in the gene's strongest set, in "
        f"{scales.get(null.effect_scale, 'the units of the trait as measured')}."
    )
    if checks := trait.verdict.checks:
        first = checks[0]
        yield f"Genomic inflation (λ) was {first.inflation:.2f} for {first.test} on {first.group}."
