"""Tables of a trait's top genes."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from dlong.report import html
from dlong.report.formats import MISSING, number_text, p_text
from dlong.report.result_rows import TEST_NAMES, set_names, strength, strongest, tests_in
from dlong.report.sharing import carriers_text, shareable_table
from dlong.report.trait_results import TraitResults

_FEWEST_GENES, _MOST_GENES = 5, 15
_TESTS_SHOWN = {"gene": ("lskat", "lbt"), "gene_time": ("lskat_time", "lbt_time", "skat_avg")}


def top_genes_table(
    trait: TraitResults, test: str, min_cell: int, anchors: Mapping[str, str]
) -> html.Html:
    """List the hits and the next few genes. `anchors` links a gene's ID to its closer look."""
    count = int(np.clip(trait.n_hits(test) + 2, _FEWEST_GENES, _MOST_GENES))
    genes = trait.genes.iloc[strongest(trait.strength(test), count)]
    if genes.empty:
        return html.Html()
    rows = shareable_table(trait.best_rows(genes, test), min_cell)
    columns: dict[str, Iterable[object]] = {
        "Gene": [
            html.tag("a", name, href=f"#{anchors[key]}") if key in anchors else name
            for name, key in zip(genes["gene"], genes["gene_id"], strict=True)
        ],
        "Region": [region_text(row) for _, row in genes.iterrows()],
        "Best set": set_names(rows),
        "Variants": [MISSING if pd.isna(n) else f"{n:,.0f}" for n in rows["n_variants"]],
        "Carriers": carriers_text(rows, min_cell),
    }
    is_level = test == "gene"
    effects = effect_texts(rows, "allele" if is_level else "allele_time")
    if set(effects) != {MISSING}:
        columns["Effect (95% CI)" if is_level else "Slope (95% CI)"] = effects
    for shown in (name for name in _TESTS_SHOWN[test] if name in tests_in(rows)):
        columns[TEST_NAMES[shown]] = [p_text(value) for value in strength(rows, shown)]
    columns["Gene p"] = [
        html.tag("span", p_text(value), class_="hit" if value >= trait.threshold(test) else None)
        for value in strength(genes, test)
    ]
    if not is_level:
        marked = [also_level_hit(trait, rows.iloc[[k]]) for k in range(len(rows))]
        columns["Level hit"] = ["yes" if is_marked else "no" for is_marked in marked]
    table = html.table(list(columns), zip(*columns.values(), strict=True), left=3)
    if trait.n_hits(test) <= count:
        return table
    more = f"These are the first {count} of {trait.n_hits(test):,} hits. genes.tsv has them all."
    return html.join([table, html.remark(more)])


def also_level_hit(trait: TraitResults, row: pd.DataFrame) -> bool:
    """Say whether the gene of this one row has an effect on the level, which can mimic a slope."""
    if "time_note" in row and row["time_note"].fillna("").iloc[0]:
        return True
    return is_hit(trait, row, "gene")


def is_hit(trait: TraitResults, row: pd.DataFrame, test: str) -> bool:
    gene = trait.genes["gene_id"].isin(row["gene_id"]).to_numpy()
    return bool((trait.strength(test)[gene] >= trait.threshold(test)).any())


def region_text(row: pd.Series) -> str:
    return f"{row['chrom']}:{row['start']:,.0f}\N{EN DASH}{row['end']:,.0f}"


def effect_texts(shared: pd.DataFrame, effect: str) -> list[str]:
    """Spell each row's ``beta_<effect>`` with its 95% interval."""
    values = shared.reindex(columns=[f"beta_{effect}", f"se_{effect}"]).to_numpy(float)
    return [interval_text(beta, se) for beta, se in values]


def interval_text(beta: float, se: float) -> str:
    if not np.isfinite(beta + se):
        return MISSING
    low, high = (number_text(beta + sign * 1.96 * se, 2) for sign in (-1, 1))
    return f"{number_text(beta, 2)} ({low} to {high})"
