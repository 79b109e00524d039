"""The table of results without anything that describes only a few people."""

import numpy as np
import pandas as pd

from dlong.association.columns import EFFECTS, SIDE_EFFECTS
from dlong.core.kinds import controls_in, kinds_in
from dlong.outputs.results import to_table
from dlong.report.formats import NEARLY_ALL
from dlong.report.small_cells import rounded, rounding_step
from dlong.report.trait_results import Results

_DESCRIPTIONS = (
    *("trait", "gene", "gene_id", "chrom", "start", "end", "mask", "max_maf", "singletons"),
    *("control", "n_listed", "n_variants", "effect_scale", "unit"),
)
_REMARKS = ("status", "scale_guard")
_COUNTS = ("n_people", "n_obs", "n_cases", "n_carriers", "n_case_carriers", "mac")
# An effect is a mean over carriers, and a statistic a sum over them.
_EFFECTS = (*EFFECTS, *SIDE_EFFECTS, "q_lskat", "q_lbt")


def shareable_table(results: Results, min_cell: int) -> pd.DataFrame:
    """Return the results without counts or means of `min_cell` people or fewer.

    Such counts and effects are blank. Other counts are rounded, because a gene's masks, its
    traits and overlapping genes often differ by a few people. P-values are unchanged. Columns
    not known to be safe are left out, and a new one, ``disclosure``, says what was done.
    """
    frame = to_table(results)
    if not min_cell:
        return frame.assign(disclosure="exact")
    # Not every carrier informs every kind. Unless the number who do is known, it may be small.
    counted_kinds = [kind for kind in kinds_in(frame) if kind.column("n_carriers") in frame]
    known = {*_DESCRIPTIONS, *_COUNTS}
    known |= {kind.column(name) for kind in kinds_in(frame) for name in _REMARKS}
    known |= {kind.column(name) for kind in counted_kinds + controls_in(frame) for name in _EFFECTS}
    shared = frame[[c for c in frame if c in known or c.startswith(("p_", "mlog10p_"))]].copy()

    def counts(column: str) -> np.ndarray:
        return frame[column].to_numpy(float, na_value=np.nan)

    def few(*groups: np.ndarray) -> np.ndarray:
        return ~np.all([group > min_cell for group in groups], axis=0)

    people, carriers = counts("n_people"), counts("n_carriers")
    few_carriers, few_others = few(carriers), few(people - carriers)
    few_cases = few_by_outcome = np.zeros(len(frame), bool)
    if "n_cases" in frame:
        cases, both = counts("n_cases"), counts("n_case_carriers")
        binary = ~np.isnan(cases)
        few_cases = binary & few(cases, people - cases)
        cells = both, cases - both, carriers - both, people - cases - carriers + both
        few_by_outcome = binary & few(*cells)
    small = few_carriers | few_others

    hidden = {"n_obs": few(people), "n_cases": few_cases, "n_carriers": small, "mac": small}
    hidden["n_case_carriers"] = small | few_by_outcome
    for kind in counted_kinds:
        few_inform = few(counts(kind.column("n_carriers")))
        hidden |= dict.fromkeys(map(kind.column, _EFFECTS), small | few_by_outcome | few_inform)
    for kind in controls_in(frame):
        hidden |= dict.fromkeys(map(kind.column, _EFFECTS), small)
    for column in shared.columns.intersection([*_COUNTS, *hidden]):
        values = np.where(hidden.get(column, False), np.nan, counts(column))
        is_count = column in _COUNTS
        shared[column] = pd.array(rounded(values, min_cell), "Int64") if is_count else values

    if "singletons" in frame:
        # This limit is one allele among all, which would give the exact number of people.
        shared["max_maf"] = frame["max_maf"].mask(frame["singletons"] == 1)
    if "n_variants" in frame:
        variants = counts("n_variants")
        variants = np.where(holds_singletons(frame), rounded(variants, min_cell), variants)
        shared["n_variants"] = pd.array(variants, "Int64")

    note = f"counts rounded to the nearest {rounding_step(min_cell)}"
    groups = "carriers", "non-carriers", "in a group by outcome"
    notes = np.array([note, *(f"{min_cell} or fewer {group}" for group in groups)], object)
    reason = np.select([np.isnan(carriers), few_carriers, few_others, few_by_outcome], range(4))
    return shared.assign(disclosure=notes[reason])


def holds_singletons(frame: pd.DataFrame) -> np.ndarray:
    """Say which rows admit only variants seen once, so that each variant stands for a person."""
    return (frame["max_maf"] * frame["n_people"] < 1).to_numpy(bool)


def carriers_text(shared: pd.DataFrame, min_cell: int) -> np.ndarray:
    """Spell the carriers of each row of a shareable table."""
    codes, distinct = pd.factorize(shared["n_carriers"])
    mark = "~" if min_cell else ""
    text = np.array([*(f"{mark}{count:,.0f}" for count in distinct), ""], object)[codes]
    text[shared["disclosure"].str.endswith(" carriers").to_numpy(bool)] = f"≤{min_cell}"
    text[shared["disclosure"].str.endswith(" non-carriers").to_numpy(bool)] = NEARLY_ALL
    return text
