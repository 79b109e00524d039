"""A closer look at one gene: is the hit to be believed?"""

import numpy as np
import pandas as pd

from dlong.core.gene_detail import GeneDetail
from dlong.report import html
from dlong.report.formats import MISSING, counted, p_text
from dlong.report.gene_plots import gene_plot, has_many_carriers, trajectory_plot
from dlong.report.hit_tables import also_level_hit, is_hit, region_text
from dlong.report.result_rows import TEST_NAMES, set_names, strength, strongest, tests_in
from dlong.report.sharing import carriers_text, holds_singletons, shareable_table
from dlong.report.small_cells import CountRule
from dlong.report.trait_results import TraitResults

_VARIANTS_LISTED = 10
_TRAJECTORIES = "Carriers and others over time, with 95% intervals, not adjusted for covariates."


def gene_block(trait: TraitResults, detail: GeneDetail, min_cell: int, anchor: str) -> html.Html:
    """Show a gene's verdict, plots, tests and variants."""
    row = trait.row_of(detail)
    shared = shareable_table(row, min_cell)
    # To name or count singletons is to say how many people carry them.
    names_variants = not (min_cell and holds_singletons(row)[0])
    facts = (
        region_text(row.iloc[0]),
        set_names(row)[0],
        *([counted(len(detail.variant), "variant")] if names_variants else []),
        f"{carriers_text(shared, min_cell)[0]} carriers",
    )
    tests = [test for test in tests_in(row) if np.isfinite(strength(row, test)[0])]
    p_values = html.table(
        ["Test", *(TEST_NAMES[test] for test in tests)],
        [["p", *(p_text(strength(row, test)[0]) for test in tests)]],
    )
    verdict = [_finding(trait, row), *_robustness(trait, detail, row, names_variants)]
    if names_variants:
        evidence = _evidence(trait, detail, row, min_cell)
    else:
        caption = f"{_TRAJECTORIES} Variants that are seen once are not shown (--min-cell)."
        evidence = [html.figure(trajectory_plot(trait.null, detail, min_cell), caption)]
    heading = html.tag("h3", row["gene"].iloc[0], id=anchor)
    summary = [heading, html.remark(" · ".join(facts)), html.paragraph(" ".join(verdict))]
    return html.join([*summary, p_values, *evidence])


def _evidence(
    trait: TraitResults, detail: GeneDetail, row: pd.DataFrame, min_cell: int
) -> list[html.Html]:
    statistic = "kernel statistic for time" if detail.is_time else "kernel statistic"
    caption = f"{_TRAJECTORIES} Right: each variant's share of the {statistic}."
    kernel, burden = (
        strength(row, test + "_time" * detail.is_time)[0] for test in ("lskat", "lbt")
    )
    if kernel > 2 * burden + 2:
        caption += " LSKAT is far stronger than LBT here, so the mean of all carriers shows little."
    return [
        html.figure(gene_plot(trait.null, detail, min_cell), caption),
        html.folded("The variants that contribute most", _variants(trait, detail, min_cell)),
    ]


def _finding(trait: TraitResults, row: pd.DataFrame) -> str:
    if not is_hit(trait, row, "gene_time"):
        significant = is_hit(trait, row, "gene")
        return "Shifts the trait's level." if significant else "Not significant after correction."
    if not also_level_hit(trait, row):
        return "Changes the trait's course, with no significant effect on its level."
    return (
        "A hit for both the level and the course. Read the second with care: a constant effect "
        "can look like a slope on another scale, or once high values are treated."
    )


def _robustness(
    trait: TraitResults, detail: GeneDetail, row: pd.DataFrame, names_variants: bool
) -> list[str]:
    """Say whether the evidence survives without its strongest variant, and its strongest person."""
    test = "gene_time" if detail.is_time else "gene"
    verdict = []
    removals = [("person", "the most influential person", detail.mlog10p_without_person)]
    if names_variants and len(detail.variant) == 1:
        verdict.append("The set has only one variant.")
    elif names_variants:
        for key in strongest(-detail.mlog10p_without_variant, 1):
            name = f"variant {detail.variant[key]}"
            removals.append(("variant", name, detail.mlog10p_without_variant[key]))
    removals = [removal for removal in removals if np.isfinite(removal[2])]
    if not removals:
        return verdict
    # A driver takes half of the evidence with it, and leaves too little for a hit.
    floor = min(detail.mlog10p / 2, trait.threshold(test))
    if drivers := [kind for kind, _, left in removals if left < floor]:
        verdict.append(f"Driven by one {drivers[0]}.")
    elif is_hit(trait, row, test):
        verdict.append(f"No single {' or '.join(kind for kind, _, _ in removals)} drives this hit.")
    changes = " and ".join(f"{p_text(left)} without {name}" for _, name, left in removals)
    subject = "The omnibus p for time" if detail.is_time else "The omnibus p"
    return [*verdict, f"{subject}, {p_text(detail.mlog10p)}, becomes {changes}."]


def _variants(trait: TraitResults, detail: GeneDetail, min_cell: int) -> html.Html:
    many = has_many_carriers(trait.null, detail, min_cell)
    rule = CountRule(min_cell, exact=not min_cell)

    # For a binary trait, z tells how many of the carriers are cases, and they may be few.
    shows_z = many & (trait.null.family != "binomial" or not min_cell)

    def carriers(index: int) -> str:
        count = int(detail.n_carriers[index])
        return rule.count(count) if many[index] or count <= min_cell else "nearly all"

    rows = [
        (
            detail.variant[index],
            f"{detail.position[index]:,}",
            carriers(index),
            f"{detail.z[index]:.1f}" if shows_z[index] else MISSING,
            f"{detail.share[index]:.0%}",
            p_text(detail.mlog10p_without_variant[index]),
        )
        for index in strongest(detail.share, _VARIANTS_LISTED)
    ]
    return html.table(("Variant", "Position", "Carriers", "z", "Share", "p without it"), rows)
