"""Write a scan's results, and load them again."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from dlong.api.job import Job
from dlong.api.single_variants import variant_overviews
from dlong.core.account import Count, some_names
from dlong.core.gene_detail import GeneDetail
from dlong.core.null_model import NullModel
from dlong.files.storage import Location
from dlong.options.output import ReportOptions
from dlong.outputs.results import (
    INCOMPLETE,
    read_results,
    to_dataset,
    to_table,
    write_results,
    write_table,
)
from dlong.outputs.run_record import RunRecord
from dlong.outputs.variant_overview import judge_variants
from dlong.outputs.verdict import Premises, judge, worst
from dlong.report.gwas_catalog import catalog_tables
from dlong.scanner import gene_table as combined


def load_results(folder: str | os.PathLike[str], **storage: Any) -> xr.Dataset:
    """Load the results that `scan`, `run` or `merge` wrote to a folder."""
    return read_results(Location.of(folder, **storage))


def gene_table(results: xr.Dataset | pd.DataFrame) -> pd.DataFrame:
    """Return the table of ``genes.tsv``: one combined p-value for each trait and gene."""
    return combined.gene_table(to_table(results))


def write_scan(
    job: Job,
    table: pd.DataFrame,
    genes: pd.DataFrame,
    models: Sequence[NullModel],
    details: list[GeneDetail],
    staging: Path,
) -> xr.Dataset:
    """Write the tables and, if it is wanted and the models are at hand, the report.

    Return the rows as they were stored. Their ``encoding`` has the genes and verdicts.
    """
    results, options = to_dataset(table), job.settings[ReportOptions]
    job.record.describe(job.settings)
    job.record.verdicts = verdicts = judge(table, _premises(job.record, models))
    job.record.verdict = worst(verdicts.values())
    write_tables(job, results, table, genes, staging)
    overviews = variant_overviews(job, staging)
    if options.report and models:
        # matplotlib takes half a second to import.
        from dlong.report.scan_page import scan_report
        from dlong.report.sharing import shareable_table

        with job.stage("Drawing the report"):
            page = scan_report(table, genes, list(models), details, job.record, options, overviews)
        (staging / "report.html").write_text(page, encoding="utf-8")
        write_table(shareable_table(table, options.min_cell), staging / "shareable.tsv")
    results.encoding |= {"genes": genes, "verdicts": verdicts, "overviews": overviews}
    return results


def write_scan_of_variants(job: Job, models: Sequence[NullModel], staging: Path) -> xr.Dataset:
    """Finish a folder that has single variants and no genes. Return the lead variants."""
    overviews, options = variant_overviews(job, staging), job.settings[ReportOptions]
    job.record.describe(job.settings)
    job.record.complete = job.record.complete is not False
    job.record.verdicts = verdicts = judge_variants(overviews, _premises(job.record, models))
    job.record.verdict = worst(verdicts.values())
    if options.report and models:
        from dlong.report.scan_page import variant_report

        with job.stage("Drawing the report"):
            page = variant_report(list(models), job.record, options, overviews)
        (staging / "report.html").write_text(page, encoding="utf-8")
    leads = pd.concat(
        each.leads.assign(trait=each.trait, kind=each.kind.name) for each in overviews
    )
    results = to_dataset(leads)
    results.encoding |= {"verdicts": verdicts, "overviews": overviews}
    return results


def write_tables(
    job: Job, results: xr.Dataset, table: pd.DataFrame, genes: pd.DataFrame, staging: Path
) -> None:
    write_table(table, staging / "results.tsv")
    write_table(genes, staging / "genes.tsv")
    write_results(results, staging / "results.zarr")
    for name, lines in catalog_tables(table, genes, job.settings[ReportOptions].min_cell):
        (staging / "gwas_catalog").mkdir(exist_ok=True)
        write_table(lines, staging / "gwas_catalog" / name)


def _premises(record: RunRecord, models: Sequence[NullModel]) -> dict[str, Premises]:
    """Take each trait's from the scans that were merged, or else from its model."""
    premises = {model.trait: Premises.of(model, record.options) for model in models}
    for part in (record.parts or {}).values():
        premises |= {trait: each.premises for trait, each in (part.verdicts or {}).items()}
    return premises


def count_statuses(job: Job, table: pd.DataFrame) -> None:
    counts = table["status"].value_counts()
    for status, number in counts.items():
        job.account.count("results", f"rows with status {status}", Count.things(number))
    job.record.complete = job.record.complete is not False and INCOMPLETE.isdisjoint(counts.index)
    for trait, statuses in table.groupby("trait", sort=False)["status"]:
        if (statuses == "no_variants").all():
            job.account.warn(
                "Nothing was tested for {trait}: no variant of any set passed the masks and the "
                "limits on frequency, count and call rate. run.json counts each loss; --max-maf "
                "0.5 takes every frequency.",
                trait=trait,
            )
    if "failed" in counts:
        job.account.warn(
            "{genes} kept killing workers, and went untested. Give the workers more memory and "
            "run the same command: finished batches are kept.",
            genes=_genes_with(table, "failed"),
        )
    if "too_large" in counts:
        job.account.warn(
            "{genes} had too many variants or carriers to test. Split them, or lower --max-maf.",
            genes=_genes_with(table, "too_large"),
        )
    if "not_computable" in counts:
        job.account.warn(
            "{genes} gave no p-value: the arithmetic failed. Look for extreme given weights.",
            genes=_genes_with(table, "not_computable"),
        )


def _genes_with(table: pd.DataFrame, status: str) -> str:
    return some_names(table.loc[table["status"] == status, "gene"].unique())
