"""Meta-analyse the summaries of several cohorts."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from dlong.api.cohort_parts import cohort_table
from dlong.api.job import Job, open_job
from dlong.api.scan_output import count_statuses, write_tables
from dlong.api.verb import verb
from dlong.core.account import Count
from dlong.core.kinds import describe
from dlong.options.commands import META, Settings
from dlong.options.meta import MetaOptions
from dlong.options.output import ReportOptions
from dlong.options.sets import SetOptions
from dlong.outputs.folder import SCAN_FILES
from dlong.outputs.results import to_dataset, write_table
from dlong.outputs.summary_store import read_summary
from dlong.outputs.verdict import Verdict, worst
from dlong.pooling.choices import apply_choices
from dlong.pooling.common_units import require_known_cohorts
from dlong.pooling.consortium import Consortium
from dlong.pooling.members import cohort_names, members_by_trait
from dlong.pooling.meta_tables import meta_table
from dlong.pooling.meta_tasks import TALLIES, Pooled, Pooling
from dlong.pooling.meta_verdict import meta_verdict, overlaps
from dlong.scanner.gene_table import gene_table

META_FILES = (*SCAN_FILES, "cohorts.tsv")
# Of the variants in several cohorts.
MANY_DISPUTED = 0.05


@verb(META)
def meta(settings: Settings) -> xr.Dataset:
    """Pool the summaries that `run` or `scan` wrote in several cohorts.

    Returns the result columns along one ``row`` dimension. Its ``encoding["cohorts"]`` is the table
    of ``cohorts.tsv``. With `out`, also writes the tables and the report there.
    """
    with open_job(settings, META_FILES) as job:
        options, folders = settings[MetaOptions], [*map(job.locate, settings[MetaOptions].folders)]
        with job.stage("Checking the summaries"):
            named = zip(
                options.names or cohort_names(folders), map(read_summary, folders), strict=True
            )
            names, by_trait = members_by_trait(list(named), options.trait, job.account)
        require_known_cohorts(by_trait, options)
        consortia = [Consortium.of(*each, options, job.account) for each in by_trait.items()]
        for consortium in consortia:
            apply_choices(consortium, options, settings[SetOptions], job.account)
        pooled = [_pool(job, consortium, len(names)) for consortium in consortia]
        tables, own_genes, lines, verdicts = zip(*pooled, strict=True)
        table, cohorts = _joined(consortia, tables), pd.concat(lines, ignore_index=True)
        count_statuses(job, table)
        job.record.cohorts, job.record.verdict = names, worst(verdicts)
        job.record.verdicts = dict(zip(by_trait, verdicts, strict=True))
        # Several traits gain study-wide columns, which no trait's own table has.
        genes = gene_table(table) if len(consortia) > 1 else own_genes[0]
        results = to_dataset(table)
        results.attrs["cohorts"] = names
        if job.folder:
            with job.publish(META_FILES) as staging:
                write_tables(job, results, table, genes, staging)
                write_table(cohorts, staging / "cohorts.tsv")
                if settings[ReportOptions].report:
                    _write_report(job, consortia, table, genes, cohorts, staging)
    results.encoding |= {"genes": genes, "cohorts": cohorts, "verdicts": job.record.verdicts}
    results.encoding["overviews"] = []
    return results


def _pool(
    job: Job, consortium: Consortium, n_cohorts: int
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame, Verdict]:
    """Return a trait's rows, its genes, its lines of ``cohorts.tsv`` and its verdict."""
    pooling = Pooling(consortium)
    found, is_failed = pooling.run(job.executor, job.checkpoints)
    shared = list(overlaps(consortium, found.evidence))
    table = meta_table(consortium, found.rows, found.evidence, is_failed, n_cohorts)
    _account_for(job, consortium, found)
    verdict = meta_verdict(consortium, table, shared, bool(job.settings[SetOptions].genes))
    genes = gene_table(table)
    return table, genes, cohort_table(job, pooling, found, genes), verdict


def _account_for(job: Job, consortium: Consortium, found: Pooled) -> None:
    section = f"genes for {consortium.trait}"
    for member, own in zip(consortium.members, found.evidence, strict=True):
        carriers = own["carriers"][..., 0].reshape(len(own), -1)
        if n_withheld := (np.isnan(carriers).any(axis=1) & ~(carriers > 0).any(axis=1)).sum():
            label = f"genes that {member.name} withholds under its --min-cell"
            job.account.count(section, label, Count.things(n_withheld))
    if not consortium.by_variants:
        return
    for label, number in zip(TALLIES, found.tallies, strict=True):
        job.account.count(section, label, Count.things(number))
    _, n_shared, _, n_disputed = found.tallies
    if len(consortium.members) > 1 and not n_shared:
        job.account.warn("No variant is in two cohorts. Are they on one genome build and strand?")
    if n_disputed > MANY_DISPUTED * n_shared:
        job.account.warn(
            "The cohorts put {n:.0%} of their shared variants in different masks. Each is in every "
            "mask that any cohort gave it. For one annotation, give --annotations or --anno-file.",
            n=Count.things(n_disputed, of=n_shared),
        )


def _joined(consortia: Sequence[Consortium], tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Traits may differ in their kinds, masks and limits."""
    table = pd.concat(tables, ignore_index=True)
    kinds = list(dict.fromkeys(kind for each in consortia for kind in each.kinds))
    counts = ["control", "singletons"]
    counts += [kind.column(name) for kind in kinds for name in ("n_carriers", "n_cohorts")]
    for name in table.columns.intersection(counts):
        table[name] = table[name].fillna(0).astype(np.int64)
    for kind in kinds:
        table = table.fillna({kind.column("status"): "no_scores", kind.column("direction"): ""})
    table.attrs = describe(kinds)
    return table


def _write_report(
    job: Job,
    consortia: Sequence[Consortium],
    table: pd.DataFrame,
    genes: pd.DataFrame,
    cohorts: pd.DataFrame,
    staging: Path,
) -> None:
    # matplotlib takes half a second to import.
    from dlong.report.meta_page import meta_report
    from dlong.report.sharing import shareable_table

    min_cell = job.settings[ReportOptions].min_cell
    job.record.describe(job.settings)
    with job.stage("Drawing the report"):
        page = meta_report(consortia, table, genes, cohorts, job.record, min_cell)
    (staging / "report.html").write_text(page, encoding="utf-8")
    write_table(shareable_table(table, min_cell), staging / "shareable.tsv")
