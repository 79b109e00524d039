"""Weighted-sum gene scores, as a dataset of their own."""

from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from dlong.api.job import Job, open_job
from dlong.api.verb import verb
from dlong.core.account import some_names
from dlong.core.errors import InputError
from dlong.core.variant_sets import VariantSets
from dlong.files.arrays import write_dataset
from dlong.files.storage import keep_private
from dlong.options.commands import GENE_SCORES, Settings
from dlong.options.selection import GeneScoreOptions
from dlong.selection.stored_genes import StoredGenes
from dlong.sets.pathways import limit_to_pathway

STORE, FORMAT_VERSION = "gene_scores.zarr", 1
DIMENSIONS = ("samples", "genes")
MOST_BYTES_IN_MEMORY = 2**30


@verb(GENE_SCORES)
def gene_scores(settings: Settings) -> xr.Dataset:
    """Return the standardized weighted-sum ``score`` of each sample and gene.

    With `out`, the scores are written there a block at a time, and come back lazily.
    """
    with open_job(settings, [STORE]) as job:
        sets, samples = load_candidates(job), job.genotypes.samples
        kept = np.flatnonzero(samples["kept"])
        genes = StoredGenes(sets, job.genotypes, kept, settings[GeneScoreOptions], job.executor)
        if job.folder is None:
            scores = _in_memory(genes)
            return _labels(job, genes, samples.iloc[kept]).assign(score=(DIMENSIONS, scores))
        with job.publish([STORE]) as staging:
            _to_store(genes, len(sets.masks), staging / STORE)
            labels = _labels(job, genes, samples.iloc[kept])
            write_dataset(labels, staging / STORE, mode="a", consolidated=True)
            keep_private(staging / STORE)
        store = job.folder.location / STORE
    stored = xr.open_zarr(store.fs.get_mapper(store.url), consolidated=True)
    return labels.assign(score=stored["score"].variable)


def load_candidates(job: Job) -> VariantSets:
    options, sets = job.settings[GeneScoreOptions], job.read_sets().without_controls()
    if options.pathway is None:
        return sets
    return limit_to_pathway(sets, options.pathway, options.pathway_name, job.account)


def _in_memory(genes: StoredGenes) -> np.ndarray:
    if (size := 8 * genes.n_people * genes.n_scores) > MOST_BYTES_IN_MEMORY:
        raise InputError(
            f"{genes.n_scores:,} scores of {genes.n_people:,} samples take {size / 2**30:.1f} GiB. "
            "Give out, a folder to write them to, or a pathway."
        )
    scores = np.empty((genes.n_people, genes.n_scores))
    genes.export(lambda columns, values: scores.__setitem__((slice(None), columns), values))
    return scores


def _to_store(genes: StoredGenes, n_masks: int, path: Path) -> None:
    """Write from the driver, since workers may share no folder with it."""
    empty = da.empty((genes.n_people, genes.n_scores), chunks=(-1, genes.sets_a_block * n_masks))
    write_dataset(xr.Dataset({"score": (DIMENSIONS, empty)}), path, compute=False)

    def write(columns: slice, values: np.ndarray) -> None:
        write_dataset(xr.Dataset({"score": (DIMENSIONS, values)}), path, region={"genes": columns})

    genes.export(write)


def _labels(job: Job, genes: StoredGenes, samples: pd.DataFrame) -> xr.Dataset:
    table = genes.table().drop(columns="same_as").rename(columns={"term": "genes"})
    failed = table.loc[table["status"] == "failed", "genes"]
    job.record.complete = failed.empty
    if len(failed):
        job.account.warn(
            "{genes} kept killing workers, and have no scores (NaN).", genes=some_names(failed)
        )
    variables = {name: ("genes", np.asarray(table[name])) for name in table}
    variables["sample_id"] = "samples", samples["iid"].to_numpy(object)
    variables["sample_family_id"] = "samples", samples["fid"].to_numpy(object)
    return xr.Dataset(variables, attrs={"format_version": FORMAT_VERSION})
