"""Three unequal cohorts' meta-analysis: agreement with their pooled scan, and false positives.

python -m validation.meta_analysis [DESIGN ...] [--sets N] [--genes N] [--seed N]

Every p-value comes from `dlong.scan` and `dlong.meta`. Agreement is measured in biobanks of 100,000
people in all, and in studies of 10,000. Of the many null sets, only those that a rough version of
any test ranks near the top are scanned. "Deepest" says how far down that ranking the last false
positive lay: well below 100% means that the screen loses few.
It exits with 1 if any line misses its limit. Cost, size and time are in benchmarks/meta_speed.py.
"""

import argparse
import sys
from dataclasses import replace
from itertools import pairwise, product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.special import chdtrc, xlogy

import dlong
from dlong.association.binary import POOLED_MAC
from dlong.core.cohort import select_visits
from dlong.core.kinds import LEVEL
from dlong.core.variant_sets import offsets_of, ranges
from dlong.null.models import fit_null
from dlong.options.model import ModelOptions
from dlong.simulate import write_plink
from validation import binary_cohorts, null_cohorts
from validation.null_sets import LIMITS, Rates, SetDesign, SetSampler

SHARES, STUDY, BIOBANK = np.array([0, 0.6, 0.9, 1]), 10_000, 100_000
TESTS = ("lskat", "lbt", "omnibus")
POOLED_KINDS = ("level", "time", "variability", "by_drug", "by_sex")
SCREENED, MIN_CELL = 0.005, 20
QUIET = {"quiet": True, "workers": 1, "top_genes": 0, "report": False}
# Each way to pool: the scans' options, and the least r for the tests that are held to one.
SUMMARIES = {
    "`variants`": ({"summary": "variants"}, {"lskat": 0.99, "lbt": 0.99}),
    "`genes`, nothing hidden": ({"min_cell": 0}, {"lbt": 0.98}),
    "`genes`": ({}, {"lbt": 0.98}),
}
# The most carriers of a variant. The first is a frequency of 1%, where cohorts' own limits differ.
MOST_CARRIERS = {STUDY: (200, 40), BIOBANK: (2000, 200, 40)}


def edges(n_people):
    return np.rint(SHARES * n_people).astype(int)


def parts(cohort):
    for low, high in pairwise(edges(cohort.n_people)):
        yield select_visits(cohort, (cohort.person >= low) & (cohort.person < high))


def skewed(n_people, seed):
    trait = null_cohorts.Trait("lognormal", n_people)
    return null_cohorts.Study(trait, seed).cohort(), ModelOptions()


def binary(n_people, seed):
    study = binary_cohorts.Study(binary_cohorts.Outcome(0.01, chronic=True), n_people, seed)
    return study.cohort(), ModelOptions(family="binomial")


DESIGNS = {"skewed": skewed, "binary": binary}


def relatives(seed):
    """Return models with sibships, a prediction and every kind of score, and their sets."""
    trait = null_cohorts.Trait("lognormal", STUDY, slope_sd=0.03, sibship=4, drug="random")
    study, rng, models = null_cohorts.Study(trait, seed), np.random.default_rng(seed), []
    for part in parts(study.cohort()):
        mean = part.person_sums(np.log(part.y)) / part.visits
        models.append(
            fit_null(
                replace(part, modifiers={"drug": part.treatments["drug"], "sex": part.X[:, 3]}),
                ModelOptions(),
                kinship=null_cohorts.sibling_kinship(study.family[: part.n_people]),
                predictions={"1": mean + 2 * mean.std() * rng.normal(size=len(mean))},
                with_slope=True,
                with_variability=True,
            )
        )
    return models, SetDesign(families=study.family)


def write_genes(folder, alleles, sets, chosen, n_people):
    """Write some sets as PLINK files, and return their regions."""
    sizes = np.diff(sets)[chosen]
    own = alleles.take(ranges(sets[chosen], sizes))
    doses = np.zeros((own.n_variants, n_people), np.int8)
    doses[np.repeat(np.arange(own.n_variants), np.diff(own.offsets)), own.person] = own.dose
    position, ids = 1 + np.arange(len(doses)), np.arange(n_people).astype(str)
    write_plink(folder / "geno.bed", doses, ["1"] * len(doses), position, ids)
    ends = offsets_of(sizes)
    names = np.char.mod("S%d", chosen)
    return pd.DataFrame({"gene": names, "chrom": "1", "start": ends[:-1] + 1, "end": ends[1:]})


def scan(folder, regions, model, **options):
    return dlong.scan(folder / "geno.bed", model, regions, **QUIET, **options)


def meta(folder, regions, models, **options):
    """Return the meta-analysis' rows, and each cohort's own by its folder."""
    own = {}
    for k, model in enumerate(models):
        out = folder / f"cohort{k}"
        own[out] = scan(folder, regions, model, out=out, **options).to_dataframe()
    return dlong.meta(list(own), **QUIET).to_dataframe(), own


def rough_ranks(alleles, sets, models, kind):
    """Return each set's best rank among rough tests, as a share of the sets."""
    gene = np.repeat(np.arange(len(sets) - 1), np.diff(sets))
    scores = [model.scores[kind].for_chromosome("1") for model in models]
    u = np.concatenate([each.u for each in scores])
    a = np.concatenate([each.u.var() * each.a / each.a.mean() for each in scores])
    is_binary = models[0].family == "binomial"
    jump = (u**3).sum() / (u @ u)

    def squares(S, V):
        """Return z^2: for a binary trait, the deviance of a Poisson count."""
        V = V + 1e-12
        if not is_binary:
            return S**2 / V
        seen = np.maximum(V / jump**2 + S / jump, 0)
        return 2 * (xlogy(seen, seen * jump**2 / V) - seen + V / jump**2)

    def moments(S, V, mac):
        is_rare = (mac <= POOLED_MAC) & is_binary
        pool_S, pool_V = (np.bincount(gene, x * is_rare) for x in (S, V))
        own = [V * squares(S, V), V, V**2, V**3]
        pool = [pool_V * squares(pool_S, pool_V), pool_V, pool_V**2, pool_V**3]
        return np.array(
            [np.bincount(gene, x * ~is_rare) + y for x, y in zip(own, pool, strict=True)]
        )

    def kernel(q, c1, c2, c3):
        df = (c2**3 + 1e-30) / (c3**2 + 1e-30)
        return chdtrc(df, np.maximum(df + (q - c1) * np.sqrt(df / (c2 + 1e-30)), 0))

    place = np.searchsorted(edges(STUDY), np.arange(STUDY), "right") - 1
    cohorts = np.array(
        [
            [alleles.transposed_times(x * (place == k)) for x in (u, a, 1.0)]
            for k in range(len(models))
        ]
    )
    shown = np.array([own * (np.bincount(gene, own[2]) > MIN_CELL)[gene] for own in cohorts])
    p = [kernel(*moments(*cohorts.sum(axis=0))), kernel(*sum(moments(*own) for own in shown))]
    for S, V, _ in (cohorts.sum(axis=0), shown.sum(axis=0)):
        p.append(-squares(np.bincount(gene, S), np.bincount(gene, V)))
    return np.argsort(np.argsort(p, axis=1), axis=1).min(axis=0) / len(p[0])


def false_positives(folder, name, models, design, n_sets, seed, kinds=(LEVEL,), **options):
    alleles, sets = SetSampler(design, STUDY, seed).draw(n_sets)
    ranks = np.min([rough_ranks(alleles, sets, models, kind) for kind in kinds], axis=0)
    regions = write_genes(folder, alleles, sets, chosen := np.flatnonzero(ranks < SCREENED), STUDY)
    for summary in ("variants", "genes"):
        found, _ = meta(folder, regions, models, summary=summary, max_maf=0.01, **options)
        for kind in kinds:
            tests = TESTS if kind == LEVEL else TESTS[:2]
            p = found[[kind.column(f"p_{test}") for test in tests]].to_numpy()
            counts = np.array([(p < level).sum(axis=0) for level in LIMITS]).T
            rates = Rates(n_sets, dict(zip(tests, map(tuple, counts), strict=True)))
            deepest = ranks[chosen][(p < max(LIMITS)).any(axis=1)].max(initial=0) / SCREENED
            cells = " | ".join(rates.cell(test) if test in tests else "" for test in TESTS)
            title = f"{name}, {kind.name}, `{summary}`"
            print(f"| {title} | {n_sets:,} | {cells} | {deepest:.0%} |", flush=True)
            yield all(map(rates.passes, tests))


def agreement(folder, name, cohort, options, n_genes, seed):
    """Print a line for each size of set, in its rows of variants up to a frequency of 1%."""
    whole, n_people = fit_null(cohort, options), cohort.n_people
    models = [fit_null(part, options) for part in parts(cohort)]
    for most in MOST_CARRIERS[n_people]:
        alleles, sets = SetSampler(SetDesign(most_carriers=most), n_people, seed).draw(n_genes)
        regions = write_genes(folder, alleles, sets, np.arange(n_genes), n_people)
        pooled, cells = scan(folder, regions, whole, max_maf=0.01).to_dataframe(), []
        n_other = 0
        for given, limits in SUMMARIES.values():
            found, own = meta(folder, regions, models, max_maf=0.01, **given)
            for test, least in limits.items():
                r = found[f"mlog10p_{test}"].corr(pooled[f"mlog10p_{test}"])
                cells.append(f"{r:.3f}" if r >= least else f"**{r:.3f}**")
                yield r >= least
            alone = pd.concat([dlong.meta([out], **QUIET).to_dataframe() for out in own])
            theirs, names = pd.concat(own.values()), [f"mlog10p_{test}" for test in TESTS]
            is_withheld = (alone["status"] == "withheld").to_numpy()
            is_same = np.isclose(alone[names], theirs[names], atol=1e-4, equal_nan=True)
            n_other += np.count_nonzero(~is_same.all(axis=1) & ~is_withheld)
        yield not n_other
        # The last summary is the default one.
        carriers = theirs["n_carriers"].to_numpy()
        hidden = is_withheld.mean(), np.mean(is_withheld & (carriers > MIN_CELL))
        shares = " | ".join(f"{x:.0%}" for x in (*hidden, carriers @ is_withheld / carriers.sum()))
        print(
            f"| {name}, {n_people:,} | {pooled['n_carriers'].median():.0f} | {' | '.join(cells)} | "
            f"{shares} | {n_other} |",
            flush=True,
        )


def header(*columns):
    print(f"\n| {' | '.join(columns)} |\n" + "|---" * len(columns) + "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    every = [*DESIGNS, "relatives"]
    parser.add_argument("designs", nargs="*", help=f"any of {', '.join(every)}")
    for name, default in (("sets", 200_000), ("genes", 400), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options, met = parser.parse_args(), []
    names, seed = options.designs or every, options.seed
    plain = [name for name in names if name != "relatives"]
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if options.genes and plain:
            tests = [f"{way}: {t.upper()}" for way, (_, held) in SUMMARIES.items() for t in held]
            hidden = "Rows withheld", "With over 20 carriers", "Carriers withheld"
            header("r with the pooled scan", "Median carriers", *tests, *hidden, "Differ alone")
            for n_people, name in product((BIOBANK, STUDY), plain):
                met += agreement(folder, name, *DESIGNS[name](n_people, seed), options.genes, seed)
        if options.sets:
            header("At 1e-3 / 1e-4", "Sets", *TESTS, "Deepest")
            for name in plain:
                cohort, model = DESIGNS[name](STUDY, seed)
                models = [fit_null(part, model) for part in parts(cohort)]
                met += false_positives(folder, name, models, SetDesign(), options.sets, seed + 1)
        if options.sets and "relatives" in names:
            models, design = relatives(seed)
            kinds = [kind for kind in models[0].scores if kind.name in POOLED_KINDS]
            # Each kind brings its own screened sets, and is tested on all.
            given = models, design, options.sets // 4, seed + 1, kinds
            met += false_positives(folder, "relatives", *given, tests="time,variability")
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
