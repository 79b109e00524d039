"""``cohorts.tsv``: each cohort's part in a meta-analysis' hits, and what is left without it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from dlong.api.job import Job
from dlong.core.gene_detail import RowKey
from dlong.options.output import ReportOptions
from dlong.pooling.meta_tables import cohort_lines, meta_table
from dlong.pooling.meta_tasks import Pooled, Pooling
from dlong.scanner.follow_up import MOST_HITS_DESCRIBED
from dlong.scanner.gene_table import gene_table


def cohort_table(job: Job, pooling: Pooling, found: Pooled, genes: pd.DataFrame) -> pd.DataFrame:
    """Take, for each kind, the best row of every hit or else of the strongest few genes."""
    consortium, wanted = pooling.consortium, []
    for k, kind in enumerate(consortium.kinds):
        ranked = genes[kind.column("mlog10p_gene")].dropna().sort_values(ascending=False).index
        n_hits = min(genes[kind.column("significant")].sum(), MOST_HITS_DESCRIBED)
        wanted += [
            (k, gene) for gene in ranked[: max(n_hits, job.settings[ReportOptions].top_genes)]
        ]
    if not wanted:
        return pd.DataFrame(columns=["trait", "gene", "gene_id", "mask", "max_maf", "kind"])
    positions, lines = np.unique([gene for _, gene in wanted]), []
    without = np.array(pooling.without_each(job.executor, positions, found.evidence))
    few = replace(consortium, sets=consortium.sets.take(positions))
    rest = found.evidence[:, positions], np.zeros(len(positions), bool), few.members[-1].place + 1
    genes_without = [gene_table(meta_table(few, rows, *rest)) for rows in without]
    for k, gene in wanted:
        kind, at, best = few.kinds[k], positions.searchsorted(gene), genes.loc[gene]
        labels = {name: best[name] for name in ("trait", "gene", "gene_id")}
        labels |= {n: best[kind.column(n)] for n in ("mask", "max_maf", "singletons") if n in best}
        key = RowKey.of(labels)
        row = few.sets.masks.index(key.mask), few.limits.index(key.limit), k
        own = cohort_lines(few, kind, found.evidence[:, gene, *row], without[:, at, *row])
        for name in ("p_gene", "mlog10p_gene"):
            own[f"{name}_without"] = [each[kind.column(name)][at] for each in genes_without]
        lines.append(own.assign(**labels)[[*labels, *own]])
    return pd.concat(lines, ignore_index=True)
