"""Follow up a few genes: their rows, variants and carriers, and what their plots need."""

from typing import NamedTuple

import pandas as pd
import xarray as xr

from dlong.api.gene_tests import load_sets, plan_scan, scan_sets
from dlong.api.job import open_job
from dlong.api.null_models import given_models
from dlong.api.verb import verb
from dlong.core.errors import InputError
from dlong.core.gene_detail import GeneDetail
from dlong.files.storage import keep_private
from dlong.options.commands import CARRIERS, GENE_DETAILS, Settings
from dlong.options.output import ReportOptions
from dlong.outputs.results import to_table, write_table
from dlong.scanner import follow_up
from dlong.scanner.carrier_table import carrier_table
from dlong.scanner.row_table import row_table
from dlong.sets.set_names import find_genes

CARRIER_FILE = "carriers.tsv"


class GeneResults(NamedTuple):
    """A gene's lines of ``results.tsv`` and, if the scan kept them, of ``variants.tsv.gz``."""

    rows: pd.DataFrame
    variants: pd.DataFrame | None


def gene(results: xr.Dataset, name: str) -> GeneResults:
    """Pick a gene, by its name or ID as `genes` takes it, from what `run` or `scan` returned.

    A scan keeps the variants of its hits, and of all genes with `genes` or `write_variants`.
    """
    is_named = find_genes([name], results["gene"].values, results["gene_id"].values)[0]
    rows = to_table(results.isel(row=is_named))
    if rows.empty:
        raise InputError(f"The results have no gene {name!r}, in the column gene or gene_id.")
    kept = results.encoding.get("variants")
    if kept is None or not (is_its := kept["gene_id"].isin(rows["gene_id"])).any():
        return GeneResults(rows, None)
    return GeneResults(
        rows, kept[is_its & kept["trait"].isin(rows["trait"])].reset_index(drop=True)
    )


@verb(CARRIERS)
def carriers(settings: Settings) -> pd.DataFrame:
    """List the analysed people who carry the variants of each row of `genes`: personal data.

    With `out`, write them there as ``carriers.tsv``, which only its owner can read.
    """
    with open_job(settings, [CARRIER_FILE]) as job:
        table = carrier_table(plan_scan(job, given_models(job), load_sets(job)))
        if job.folder:
            with job.publish([CARRIER_FILE]) as staging:
                write_table(table, staging / CARRIER_FILE)
                keep_private(staging / CARRIER_FILE)
    return table


@verb(GENE_DETAILS)
def gene_details(settings: Settings) -> list[GeneDetail]:
    """Scan these regions, and describe the best row of each of the `top_genes` strongest.

    Give only the regions that you want to plot, with `dlong.report.plots.gene_plot`.
    """
    with open_job(settings) as job:
        scanned = scan_sets(job, given_models(job), load_sets(job))
        return follow_up.gene_details(
            scanned, row_table(scanned), settings[ReportOptions].top_genes
        )
