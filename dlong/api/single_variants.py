"""The folder ``variants/``: scan for it, write it, join it, and sum it up."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dlong.api.job import Job
from dlong.association.gene import Fate
from dlong.core.account import Count
from dlong.core.chromosomes import in_order
from dlong.core.errors import InputError
from dlong.core.null_model import NullModel
from dlong.execution.checkpoints import Checkpoints
from dlong.files.storage import Location, safe_names
from dlong.options.sets import SetOptions
from dlong.outputs import gwas_ssf
from dlong.outputs.folder import VARIANTS
from dlong.outputs.gwas_ssf import EXTENSION, SsfLayout
from dlong.outputs.run_record import RunRecord, VariantFile
from dlong.outputs.variant_overview import VariantOverview, overviews_of
from dlong.scanner.row_table import FATE_LABELS
from dlong.scanner.tasks import ScanContext
from dlong.scanner.variant_scan import VariantContext, VariantScan

_FATES = FATE_LABELS | {
    Fate.TOO_RARE: "variants below --single-min-mac",
    Fate.UNREAD: "variants that the covariates explain",
    Fate.USED: "variants tested",
}


def wanted_rows(job: Job) -> np.ndarray:
    genotypes, chosen = job.genotypes, job.settings[SetOptions].chrom
    variants = genotypes.variants
    is_wanted = variants["usable"] & ~variants["repeat"]
    if chosen:
        is_wanted &= variants["chrom"].isin([genotypes.genome.normalise(name) for name in chosen])
    if not is_wanted.any():
        raise InputError(
            "--single-variants has nothing to test: --chrom, --extract, --exclude and the FILTER "
            "rule leave no variant."
        )
    return np.flatnonzero(is_wanted)


def scan_every_variant(
    job: Job, models: Sequence[NullModel], context: ScanContext, checkpoints: Checkpoints
) -> VariantScan:
    genotypes, rows = job.genotypes, wanted_rows(job)
    kinds = [kind for kind in context.kinds if not kind.is_control]
    layouts = [
        SsfLayout.of(model, kinds, genotypes.genome, genotypes.ref_is_known) for model in models
    ]
    shared = VariantContext(context, layouts, len(genotypes.samples))
    scan = VariantScan(shared, genotypes, job.executor, checkpoints)
    scan.run(rows)
    chromosomes = in_order(genotypes.variants["chrom"].iloc[rows].unique())
    traits = [model.trait for model in models]
    job.record.variants = {
        trait: VariantFile(path, chromosomes, kinds)
        for trait, path in zip(traits, _paths(traits), strict=True)
    }
    if scan.n_lost:
        job.record.complete = False
        job.account.warn(
            "{n} single variants kept killing workers, and went untested. Give the workers more "
            "memory and run the same command: finished batches are kept.",
            n=Count.things(scan.n_lost),
        )
    return scan


def write_variants(job: Job, scan: VariantScan, models: Sequence[NullModel], staging: Path) -> None:
    (staging / VARIANTS).mkdir()
    tables = [staging / path for path in _paths([model.trait for model in models])]
    for table, layout in zip(tables, scan.context.layouts, strict=True):
        table.write_bytes(layout.header())
    for texts in scan.texts():
        for table, text in zip(tables, texts, strict=True):
            with table.open("ab") as file:
                file.write(text)
    for table, model, fates in zip(tables, models, scan.fates, strict=True):
        gwas_ssf.write_metadata(table, gwas_ssf.describe_study(model, job.genotypes.genome))
        for fate, label in _FATES.items():
            if fates[fate] or fate == Fate.USED:
                section = f"single variants for {model.trait}"
                job.account.count(section, label, Count.things(fates[fate]))


def join_variants(job: Job, parts: Sequence[tuple[Location, RunRecord]], staging: Path) -> None:
    by_trait: dict[str, list[tuple[Location, VariantFile]]] = {}
    for folder, record in parts:
        for trait, file in (record.variants or {}).items():
            by_trait.setdefault(trait, []).append((folder / file.path, file))
    if not by_trait:
        return
    (staging / VARIANTS).mkdir()
    job.record.variants = {}
    for (trait, own), path in zip(by_trait.items(), _paths(list(by_trait)), strict=True):
        order = in_order(name for _, file in own for name in file.chromosomes)
        own.sort(key=lambda part: order.index(part[1].chromosomes[0]))
        gwas_ssf.join([location for location, _ in own], staging / path)
        job.record.variants[trait] = VariantFile(path, order, own[0][1].kinds)


def variant_overviews(job: Job, staging: Path) -> list[VariantOverview]:
    return [
        overview
        for trait, file in (job.record.variants or {}).items()
        for overview in overviews_of(staging / file.path, trait, file.kinds)
    ]


def _paths(traits: Sequence[str]) -> list[str]:
    return [f"{VARIANTS}/{name}{EXTENSION}" for name in safe_names(traits)]
