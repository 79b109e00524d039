"""The closing summaries of `select` and `gene-scores`."""

import numpy as np
import xarray as xr

from dlong.outputs.results import to_table
from dlong.outputs.run_record import SelectionSummary

MOST_GENES_SHOWN = 20


def selection_lines(results: xr.Dataset) -> list[str]:
    lines, selected = [], to_table(results).query("kind == 'gene' and selected == 1")
    summaries: dict[str, SelectionSummary] = results.attrs["traits"]
    for trait, summary in summaries.items():
        genes = selected[selected["trait"] == trait]
        lines.append(
            f"{trait}: {summary['n_people']:,} people, {summary['n_obs']:,} visits, "
            f"{len(genes):,} of {summary['n_genes']:,} genes selected"
        )
        width = genes["term"].str.len().max()
        strongest = genes.sort_values("estimate", key=np.abs, ascending=False)[:MOST_GENES_SHOWN]
        for gene in strongest.itertuples():
            share = f", in {gene.frequency:.0%} of half-samples" if summary["subsamples"] else ""
            lines.append(f"  {gene.term:<{width}}  {gene.estimate:+.3g} for one SD{share}")
        lines.append("")
    return lines


def score_lines(scores: xr.Dataset) -> list[str]:
    n_varying = int((scores["status"] == "ok").sum())
    return [
        f"{scores.sizes['genes']:,} gene scores of {scores.sizes['samples']:,} samples, "
        f"of which {n_varying:,} vary"
    ]
