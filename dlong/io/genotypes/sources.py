"""Recognise what the user gave as genotypes, and join several files by sample ID."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from dlong.core.account import Account
from dlong.core.errors import InputError
from dlong.io.genotypes.fileset import Fileset
from dlong.io.genotypes.lists import read_sexes
from dlong.io.genotypes.sex_chromosomes import copies_of_x
from dlong.io.storage import Location
from dlong.io.tables.sources import is_path
from dlong.options.genotypes import GenotypeFileOptions

STORE = "store"
KINDS = {".bed": "bed", ".pgen": "pgen", ".bgen": "bgen", ".bcf": "vcf", ".vcf": "vcf"}
KINDS |= {".vcf.gz": "vcf", ".vcf.bgz": "vcf", ".bcf.gz": "vcf"}
# A shell pattern such as chr1.* also yields these, each of which stands for its main file.
COMPANIONS = {".bim": ".bed", ".fam": ".bed", ".pvar": ".pgen", ".pvar.zst": ".pgen"}
COMPANIONS |= {".psam": ".pgen", ".bgi": "", ".tbi": "", ".csi": ""}


@dataclass(frozen=True, eq=False)
class Sources:
    """Filesets of the same people. Fileset k's sample i is `places[k][i]` of `samples`."""

    filesets: list[Fileset]
    samples: pd.DataFrame
    variants: pd.DataFrame
    places: list[np.ndarray | None]
    own_x_copies: list[np.ndarray]
    x_copies: np.ndarray

    @property
    def starts(self) -> np.ndarray:
        """The first row of each fileset."""
        return np.cumsum([0, *(len(fileset.variants) for fileset in self.filesets[:-1])])


def locate(geno: Sequence[Any], storage_options: tuple[str, ...]) -> list[tuple[str, Any]]:
    """Return the kind and the location, or the dataset itself, of each distinct source."""
    if not geno:
        raise InputError("No genotypes were given. Name a store or genotype files with --geno.")
    found: dict[Any, tuple[str, Any]] = {}
    for given in geno:
        if is_path(given):
            kind, location = _recognise(as_location(given, storage_options))
            found[location.url] = kind, location
        else:
            found[id(given)] = "dataset", given
    return list(found.values())


def as_location(given: Any, storage_options: tuple[str, ...]) -> Location:
    return given if isinstance(given, Location) else Location.of(given, storage_options)


def _recognise(given: Location) -> tuple[str, Location]:
    url, fs = given.url, given.fs
    for companion, main in COMPANIONS.items():
        if url.endswith(companion):
            url = url.removesuffix(companion) + main
    if fs.isfile(url):
        for suffix, kind in KINDS.items():
            if url.lower().endswith(suffix):
                return kind, replace(given, url=url)
    elif {".zgroup", "zarr.json", ".dlong-import"} & set(given.names()):
        return STORE, given
    if prefixed := [suffix for suffix in KINDS if fs.isfile(url + suffix)]:
        if len(prefixed) > 1:
            choices = " and ".join(Path(url).name + suffix for suffix in prefixed)
            raise InputError(f"{given} could mean {choices}. Give one, with its suffix.")
        return KINDS[prefixed[0]], replace(given, url=url + prefixed[0])
    if fs.isdir(url):
        return STORE, given
    if not fs.exists(url):
        raise InputError(f"{url} does not exist. Check the path.")
    raise InputError(
        f"{given} is not a kind of genotype file that dlong reads. Give a VCF Zarr store, or a "
        "file that ends in .bed, .pgen, .bgen, .vcf, .vcf.gz or .bcf."
    )


def _open(
    kind: str,
    source: Any,
    options: GenotypeFileOptions,
    account: Account,
    storage_options: tuple[str, ...],
) -> Fileset:
    # Each format's library is loaded only if it is needed.
    hard_calls = getattr(options, "hard_calls", False)
    if kind == "bed":
        from dlong.io.genotypes.plink1 import open_plink1

        return open_plink1(source)
    if kind == "pgen":
        from dlong.io.genotypes.pgen import open_pgen

        return open_pgen(source, hard_calls)
    if kind == "vcf":
        from dlong.io.genotypes.vcf import open_vcf

        return open_vcf(source, hard_calls)
    if kind == "bgen":
        from dlong.io.genotypes.bgen import open_bgen

        samples = options.bgen_sample and as_location(options.bgen_sample, storage_options)
        return open_bgen(source, samples, options.bgen_ref)
    if kind == STORE:
        from dlong.io.genotypes.store import open_store

        return _with_ref(open_store(source, hard_calls, account), options.bgen_ref)
    from dlong.io.genotypes.dataset import open_dataset

    return _with_ref(open_dataset(source, hard_calls), options.bgen_ref)


def _with_ref(fileset: Fileset, ref: str | None) -> Fileset:
    """Settle the allele order of a store that was imported from BGEN without it."""
    if fileset.ref_is_known or ref is None:
        return fileset
    if ref == "last":
        raise InputError(
            f"{fileset.name} was imported with each BGEN's first allele as REF. "
            "Import the files again with --bgen-ref last."
        )
    return replace(fileset, ref_is_known=True)


def open_sources(
    options: GenotypeFileOptions, account: Account, storage_options: tuple[str, ...]
) -> Sources:
    filesets = []
    for kind, source in locate(options.geno, storage_options):
        try:
            filesets.append(_open(kind, source, options, account, storage_options))
        except PermissionError:
            raise InputError(f"{source} cannot be read: permission denied.") from None
    sources = join(filesets)
    if options.sex_file is not None:
        sex = read_sexes(options.sex_file, sources.samples, account, storage_options)
        sources = replace(sources, samples=sources.samples.assign(sex=sex))
    return sources


def join(filesets: list[Fileset]) -> Sources:
    first = filesets[0]
    places = [None, *(_places(first, other) for other in filesets[1:])]
    own_x_copies = [copies_of_x(fileset) for fileset in filesets]
    samples, x_copies = first.samples.copy(), own_x_copies[0].copy()
    for fileset, place, copies in list(zip(filesets, places, own_x_copies, strict=True))[1:]:
        order = np.arange(len(samples)) if place is None else np.argsort(place)
        # Often only the file of chromosome X records sex.
        samples["sex"] = _merged_sex(samples["sex"].to_numpy(), fileset, order)
        x_copies = np.where((x_copies == 0) | (copies[order] == 1), copies[order], x_copies)
    return Sources(filesets, samples, _joined_variants(filesets), places, own_x_copies, x_copies)


def _merged_sex(known: np.ndarray, fileset: Fileset, order: np.ndarray) -> np.ndarray:
    given = fileset.samples["sex"].to_numpy()[order]
    if n_clashes := np.count_nonzero((known != given) & (known > 0) & (given > 0)):
        raise InputError(
            f"{fileset.name} gives {n_clashes:,} samples another sex than an earlier genotype "
            "file does. Check that the files belong together, and correct the sample lists."
        )
    return np.maximum(known, given)


def _places(first: Fileset, other: Fileset) -> np.ndarray | None:
    """Find each of the other's samples in the first, or return None if they are in order."""
    ours, theirs = (pd.Index(fileset.samples["iid"]) for fileset in (first, other))
    if not ours.is_unique:
        ours, theirs = (pd.MultiIndex.from_frame(f.samples[["fid", "iid"]]) for f in (first, other))
    if ours.equals(theirs):
        return None
    if not (ours.is_unique and theirs.is_unique):
        raise InputError(
            f"{first.name} and {other.name} list their samples differently, and repeated IDs "
            "keep them from being joined. Export both with the same samples in the same order."
        )
    places = ours.get_indexer(theirs)
    if (n_shared := np.count_nonzero(places >= 0)) < max(len(ours), len(theirs)):
        raise InputError(
            f"{first.name} has {len(ours):,} samples and {other.name} has {len(theirs):,}, of "
            f"which {n_shared:,} are in both. Files given together must hold the same people: "
            "scan them separately, or export them with the same samples."
        )
    return places


def _joined_variants(filesets: list[Fileset]) -> pd.DataFrame:
    tables = [fileset.variants for fileset in filesets]
    if len(tables) == 1:
        return tables[0]
    labels = ["contig", "filter"]
    joined = pd.concat([table.drop(columns=labels) for table in tables], ignore_index=True)
    return joined.assign(**{n: union_categoricals([table[n] for table in tables]) for n in labels})
