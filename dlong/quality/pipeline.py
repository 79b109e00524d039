"""The steps of quality control, in order."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dlong.background.common_variants import autosomal_rows, find_common_variants
from dlong.background.panel import MISSING, choose_panel
from dlong.core.account import Account, Count
from dlong.core.errors import InputError
from dlong.execution.checkpoints import Checkpoints
from dlong.execution.executor import Executor
from dlong.genotypes.catalog import Genotypes
from dlong.options.genotypes import QcOptions
from dlong.quality import ancestry
from dlong.quality.samples import SECTION, Verdicts, judge_people, pairs_among, unrelated_among
from dlong.quality.variants import FEMALE, Counter, call_rates, survey, variant_statistics

KEPT = "kept"
# Variants with far too many heterozygotes say nothing of ancestry.
PANEL_EXCESS = 5
FEWEST_PEOPLE = 10


@dataclass(frozen=True, eq=False)
class Quality:
    """What quality control found.

    Attributes
    ----------
    samples
        A row for each sample: ``fid``, ``iid``, ``call_rate``, ``self_kinship``, ``group`` (from
        1; 0 if none), ``status`` and, with `kinship`, ``unrelated``.
    scores
        Shape (samples, components). NaN for a sample that failed on its call rate.
    share
        The share of the pruned variants' variance that each component explains.
    variants
        A row for each variant that passed the genotypes' own filters, with its ``status``.
    kinship
        ``first`` and ``second``, positions in `samples`, and ``kinship``; or None.
    """

    samples: pd.DataFrame
    scores: np.ndarray
    share: np.ndarray
    variants: pd.DataFrame
    kinship: pd.DataFrame | None


def control_quality(
    genotypes: Genotypes,
    options: QcOptions,
    executor: Executor,
    account: Account,
    checkpoints: Checkpoints,
) -> Quality:
    counter = Counter(genotypes, executor, checkpoints.about(genotypes.identity))
    call_rate, counts = survey(counter)
    given = genotypes.samples["kept"].to_numpy(bool)
    called = np.flatnonzero(given & _exceeds(call_rate, options.sample_call_rate))
    if not len(called):
        raise InputError(
            f"Nobody has a call rate above {options.sample_call_rate:g}. Lower --sample-call-rate, "
            "or --exclude the variants that were not genotyped in everyone."
        )
    verdicts, panel_rows = _judge(counter, counts, called, options, account)
    passes = ~verdicts.is_outlier & ~verdicts.is_inbred
    if not passes.any():
        raise InputError("Everybody is inbred. For inbred lines, give --self-kinship 1 --hwe 0.")

    def by_sample(values: np.ndarray, others: object) -> np.ndarray:
        spread = np.full((len(given), *values.shape[1:]), others, values.dtype)
        spread[called] = values
        return spread

    status = np.select([verdicts.is_outlier, verdicts.is_inbred], ["outlier", "self_kinship"], KEPT)
    samples = genotypes.samples[["fid", "iid"]].assign(
        call_rate=call_rate,
        self_kinship=by_sample(verdicts.self_kinship, np.nan),
        group=by_sample(verdicts.group + 1, 0),
        status=by_sample(status.astype(object), "call_rate"),
    )
    kinship = None
    if verdicts.kinship is not None:
        samples["unrelated"] = by_sample(unrelated_among(passes, verdicts.kinship), False)
        pairs, place = pairs_among(passes, verdicts.kinship), (np.cumsum(given) - 1)[called]
        columns = {"first": place[pairs.first], "second": place[pairs.second]}
        kinship = pd.DataFrame(columns | {"kinship": pairs.relationship / 2})
    group = by_sample(np.where(passes, verdicts.group, -1), -1)
    variants = _judge_variants(counter, group, panel_rows, options, account)
    scores = by_sample(verdicts.components.scores[:, : options.pcs], np.nan)[given]
    share = verdicts.components.share[: options.pcs]
    quality = Quality(samples[given], scores, share, variants, kinship)
    _count(quality, options, account)
    return quality


def _exceeds(values: np.ndarray, limit: float) -> np.ndarray:
    """A limit of 0 passes everything, a limit of 1 passes 1, and NaN is not judged."""
    return ~(values <= limit) | (values == 1) | (limit == 0)


def _judge(
    counter: Counter, counts: np.ndarray, samples: np.ndarray, options: QcOptions, account: Account
) -> tuple[Verdicts, np.ndarray]:
    """Return the verdicts on these samples, and the rows of the variants that they rest on."""
    rows = _panel_candidates(counter, counts, options)
    common = find_common_variants(
        counter.genotypes,
        samples,
        rows,
        counter.executor,
        least_maf=options.pc_maf,
        checkpoints=counter.checkpoints,
    )
    if len(common) < 2 or len(samples) < FEWEST_PEOPLE:
        account.warn(
            "There are too few people or common autosomal variants for components, self-kinship "
            "or relatives. People were judged by call rate alone, and Hardy-Weinberg pools them."
        )
        return Verdicts.without_panel(len(samples)), rows[:0]
    panel = choose_panel(common, counter.executor, options.ld_r2)
    rows = panel.table["row"].to_numpy()
    is_mixed = ancestry.is_mixed(counts[rows, :MISSING])
    saved, own = counter.checkpoints.about(samples, rows), Account()
    verdicts, own = saved.about(is_mixed, options).kept(
        "verdicts",
        lambda: (judge_people(panel, is_mixed, options, counter.executor, own, saved), own),
    )
    account.update(own)
    return verdicts, rows


def _panel_candidates(counter: Counter, counts: np.ndarray, options: QcOptions) -> np.ndarray:
    """Choose the well-called, biallelic variants of the autosomes."""
    variants = counter.genotypes.variants
    shares_site = variants[~variants["repeat"]].duplicated(["chrom", "position"], keep=False)
    rows = np.setdiff1d(autosomal_rows(counter.genotypes), shares_site.index[shares_site])
    calls = counts[rows, :MISSING]
    return rows[
        _exceeds(call_rates(counts[rows]), options.variant_call_rate)
        & (ancestry.heterozygote_deficit(calls) > -PANEL_EXCESS)
    ]


def _judge_variants(
    counter: Counter, group: np.ndarray, panel: np.ndarray, options: QcOptions, account: Account
) -> pd.DataFrame:
    found = variant_statistics(counter, group, options.hwe)
    failures = {
        "call_rate": ~_exceeds(found["call_rate"].to_numpy(), options.variant_call_rate),
        "hwe": ~_exceeds(found["p_hwe"].to_numpy(), options.hwe),
        "mac": found["mac"].to_numpy() < options.mac,
    }
    first_failure = np.select(list(failures.values()), range(len(failures)), len(failures))
    found["status"] = pd.Categorical.from_codes(first_failure, [*failures, KEPT])
    found["pruned_in"] = found.index.isin(panel)
    if len(counter.rows(on=("X",))) and not (counter.sex[group >= 0] == FEMALE).any():
        account.warn("No one is known to be female, so X had no Hardy-Weinberg test (--sex-file).")
    variants = counter.genotypes.variants
    return variants[["chrom", "position", "id", "ref", "alt"]].join(found)[variants["usable"]]


def _count(quality: Quality, options: QcOptions, account: Account) -> None:
    samples, variants = quality.samples, quality.variants
    for status, label in {
        "call_rate": f"people with a call rate of {options.sample_call_rate:g} or less",
        "outlier": "people far out on a component",
        "self_kinship": "people whose self-kinship is too high",
        KEPT: "people kept",
    }.items():
        account.count(SECTION, label, (samples["status"] == status).sum())
    if quality.kinship is not None:
        account.count(SECTION, "related pairs", len(quality.kinship))
        account.count(SECTION, "people in the unrelated subset", samples["unrelated"].sum())
    for status, label in {
        "call_rate": f"variants with a call rate of {options.variant_call_rate:g} or less",
        "hwe": f"variants with a Hardy-Weinberg p of {options.hwe:g} or less",
        "mac": "variants with too few minor alleles (--mac)",
        KEPT: "variants kept",
    }.items():
        account.count("variants", label, Count.things((variants["status"] == status).sum()))
    excused = (variants["p_hwe_pooled"] <= options.hwe) & (variants["p_hwe"] > options.hwe)
    account.count(
        "variants",
        "variants that fail Hardy-Weinberg only when pooled",
        Count.things(excused.sum()),
    )
    account.count(
        "variants", "variants for components and kinship", Count.things(variants["pruned_in"].sum())
    )
    n_groups = samples["group"].max()
    within = f"within {n_groups} groups of like ancestry" if n_groups > 1 else "as one population"
    account.note(SECTION, "The cohort was judged {within}.", within=within)
    for what, table in (("people", samples), ("variants", variants)):
        n_dropped = (table["status"] != KEPT).sum()
        share = Count(n_dropped, "people" if what == "people" else "things", of=len(table))
        if n_dropped > 0.1 * len(table) and not (what == "variants" and options.mac):
            account.warn(
                "Quality control drops {share:.1%} of the {what}. See why in the report.",
                share=share,
                what=what,
            )
