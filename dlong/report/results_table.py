"""The sortable, searchable table of results. table.js draws it a page at a time."""

from typing import Any

import numpy as np
import pandas as pd

from dlong.core.chromosomes import in_order
from dlong.report import html
from dlong.report.result_rows import TEST_NAMES, main_strength, set_names, strength, tests_in
from dlong.report.sharing import carriers_text, shareable_table

_MOST_ROWS = 60_000
_LEADING_ROWS = 2000
# Columns that are shown only if some row lacks the usual value.
_REMARKS = (
    ("Status", "status", "ok"),
    ("Time status", "time_status", "ok"),
    ("Note", "time_note", ""),
)


def results_section(results: pd.DataFrame, min_cell: int, most_bytes: int) -> html.Section:
    """Embed as many rows as fit: the strongest, then each gene's best, then the rest."""
    order = _by_priority(results)[:_MOST_ROWS]
    shared = shareable_table(results.iloc[order], min_cell)
    several_traits = results["trait"].nunique() > 1
    while len(data := _embed(shared, min_cell, several_traits)) > most_bytes and len(shared) > 100:
        shared = shared.iloc[: max(100, int(0.95 * len(shared) * most_bytes / len(data)))]
    notes = ["Click a heading to sort. Search for a gene, a mask, a status, or chr7."]
    if min_cell:
        notes.append("Carriers are rounded, and effects from few people are left out.")
    if len(shared) < len(results):
        notes.append(
            f"To stay small, this page holds {len(shared):,} of the {len(results):,} rows: the "
            "strongest, then the best of each gene. results.tsv has them all."
        )
    controls = html.tag(
        "div",
        html.tag("input", type="search", id="search", placeholder="Search", aria_label="Search"),
        html.tag("span", id="showing", aria_live="polite"),
        html.tag("button", "Previous", id="previous"),
        html.tag("button", "Next", id="next"),
        class_="controls",
    )
    table = html.tag("div", html.tag("table", id="results"), class_="scroll")
    fallback = html.tag("noscript", "This table needs JavaScript. results.tsv has the same rows.")
    body = [controls, table, fallback, html.remark(" ".join(notes)), data]
    return html.Section("All results", body)


def _by_priority(results: pd.DataFrame) -> np.ndarray:
    best = np.fmax(main_strength(results), main_strength(results, "Change over time"))
    order = np.argsort(-best, kind="stable")
    later = results[["trait", "gene_id"]].iloc[order].duplicated().to_numpy(copy=True)
    later[:_LEADING_ROWS] = False
    return order[np.argsort(later, kind="stable")]


def _embed(shared: pd.DataFrame, min_cell: int, several_traits: bool) -> html.Html:
    columns = [_text("Trait", shared["trait"])] if several_traits else []
    columns.append(_text("Gene", shared["gene"]))
    if (shared["gene_id"] != shared["gene"]).any():
        columns.append(_text("ID", shared["gene_id"]))
    chrom = shared["chrom"].astype(str)
    carriers = carriers_text(shared, min_cell)
    columns += [
        _text("Chr", chrom, in_order(chrom.unique())) | {"prefix": "chr"},
        _numbers("Start", "integer", shared["start"]),
        _text("Set", set_names(shared)),
        _numbers("Variants", "integer", shared["n_variants"]),
        _text("Carriers", carriers, sorted(set(carriers), key=_size)) | {"kind": "ranked"},
    ]
    if "beta_allele" in shared:
        columns.append(_numbers("Effect", "number", shared["beta_allele"]))
    columns += [
        _numbers(TEST_NAMES[test], "p", strength(shared, test)) for test in tests_in(shared)
    ]
    for title, name, usual in _REMARKS:
        if name in shared and (shared[name].fillna(usual) != usual).any():
            columns.append(_text(title, shared[name].fillna(usual)))
    return html.embedded_data("results-data", columns)


def _size(carriers: str) -> float:
    digits = "".join(filter(str.isdigit, carriers))
    return float(digits) if digits else np.inf if carriers else -1


def _text(title: str, values: Any, levels: list[str] | None = None) -> dict[str, Any]:
    """Store each distinct text once. The order of `levels` is the order of sorting."""
    text = pd.Series(values).astype(str).fillna("")
    levels = sorted(text.unique(), key=str.casefold) if levels is None else levels
    codes = pd.Index(levels).get_indexer(text).tolist()
    return {"title": title, "kind": "text", "levels": levels, "values": codes}


def _numbers(title: str, kind: str, values: Any) -> dict[str, Any]:
    numbers = pd.Series(values).to_numpy(float, na_value=np.nan)
    present = np.isfinite(numbers)
    stored = np.full(len(numbers), None, object)
    if kind == "number":
        stored[present] = [float(f"{number:.3g}") for number in numbers[present].tolist()]
    else:
        # A p-value is stored as thousandths of its -log10.
        stored[present] = np.round(numbers[present] * (1000 if kind == "p" else 1)).astype(np.int64)
    return {"title": title, "kind": kind, "values": stored.tolist()}
