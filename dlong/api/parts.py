"""The folders that `merge` joins: are they undamaged, alike, and the whole of an analysis?"""

import gzip
import zlib
from collections.abc import Sequence
from dataclasses import fields, replace

import pandas as pd

from dlong.core.account import some_names
from dlong.core.chromosomes import MOST_AUTOSOMES, in_order
from dlong.core.errors import InputError
from dlong.files.storage import Location
from dlong.options.base import flag
from dlong.options.scan import ScanOptions, SuiteOptions
from dlong.options.sets import SetOptions
from dlong.outputs.folder import SCAN_FILES
from dlong.outputs.run_record import RUN_RECORD, RunRecord

OWN_TO_A_JOB = ("chrom", "condition", "leave_one_out", "write_variants")
APPENDED = ("variants.tsv.gz", "leave_one_out.tsv")
# A merge draws these anew, and uses nothing of them.
PAGES = ("report.html", "shareable.tsv")


def read_part(folder: Location) -> RunRecord:
    """Return the record of a finished scan whose tables are as it wrote them."""
    record = RunRecord.read(folder)
    if record is None or record.null_models is None:
        raise InputError(
            f"{folder} holds no finished scan: its {RUN_RECORD} is absent, damaged or not a "
            "scan's. Run that scan again, or leave the folder out if it is none."
        )
    tables = set(record.outputs).intersection(SCAN_FILES).difference(PAGES)
    sums = record.checksums or dict.fromkeys(tables.intersection(APPENDED))
    for path, written in sums.items():
        if path.partition("/")[0] in tables and not _is_whole(folder / path, written):
            raise InputError(
                f"{folder / path} is lost, cut short or changed since the scan wrote it. "
                "Copy it again, or delete it and repeat that scan."
            )
    return record


def _is_whole(file: Location, written: str | None) -> bool:
    if not file.exists():
        return False
    if written is not None:
        return file.checksum() == written
    # Format 1 has no checksums. Its results.zarr holds its own, and so does a gzip file.
    last = b""
    try:
        with file.open() as raw, gzip.open(raw) if file.url.endswith(".gz") else raw as content:
            while block := content.read(1 << 20):
                last = block
    except (EOFError, gzip.BadGzipFile, zlib.error):
        return False
    return last.endswith(b"\n")


def require_alike(scans: Sequence[RunRecord]) -> None:
    """Jobs may have their own files and chromosomes, but one way of testing."""
    for group in (SetOptions, SuiteOptions, ScanOptions):
        defaults = group().to_json()
        for declared in fields(group):
            values = [scan.options.get(declared.name, defaults[declared.name]) for scan in scans]
            if declared.metadata["metavar"] == "FILE":
                values = [value is None for value in values]
            if declared.name not in OWN_TO_A_JOB and values.count(values[0]) < len(values):
                raise InputError(
                    f"The folders differ in {flag(declared.name)}, so their results do not belong "
                    "in one table. Compare their run.json files."
                )


def model_identities(scans: Sequence[RunRecord]) -> dict[str, str]:
    identities: dict[str, str] = {}
    for scan in scans:
        for trait, identity in (scan.null_models or {}).items():
            if identities.setdefault(trait, identity) != identity:
                raise InputError(
                    f"The folders tested {trait} against different null models. Fit once, and "
                    "give each scan the same --null."
                )
    return identities


def gap(scans: Sequence[RunRecord], genes: pd.DataFrame) -> str | None:
    """Say what the scans lack of the whole. `genes` has a row for each trait and gene."""
    pieces = [scan for scan in scans if _is_piece(scan)]
    traits = model_identities(pieces)
    genes = genes[genes["trait"].isin(list(traits))]
    expected = _expected_chromosomes(pieces)
    # Format 1 did not name the chromosomes that --chrom left out, but it counted their sets.
    n_listed = max((_sets_listed(scan) for scan in pieces if not scan.chromosomes), default=0)
    for trait, own in genes.groupby("trait", sort=False):
        if lacking := in_order(expected.union(genes["chrom"]).difference(own["chrom"])):
            return f"{trait} has no results for chromosome {some_names(lacking, 25)}"
        if len(own) < (n_genes := max(n_listed, genes["gene_id"].nunique())):
            return f"{trait} has results for {len(own):,} of the {n_genes:,} genes"
    if len({scan.options["write_variants"] for scan in scans}) > 1:
        return "Only some of the scans were given --write-variants"
    return None


def variant_gap(scans: Sequence[RunRecord]) -> str | None:
    """Say what the tables of single variants lack. To them, each chromosome is one set."""
    rows = [
        (trait, chrom, chrom)
        for scan in scans
        for trait, file in (scan.variants or {}).items()
        for chrom in file.chromosomes
    ]
    done = pd.DataFrame(rows, columns=["trait", "gene_id", "chrom"])
    if len(twice := done[done.duplicated()]):
        raise InputError(
            f"The single variants of chromosome {twice['chrom'].iloc[0]} are in more than one "
            "folder. Name each folder once, and give each job its own --chrom."
        )
    as_sets = [
        replace(scan, chromosomes=replace(known, listed=known.genotyped))
        for scan in scans
        if scan.variants and (known := scan.chromosomes)
    ]
    return gap(as_sets, done) if rows else None


def _is_piece(scan: RunRecord) -> bool:
    """Say whether a scan may be one job of an array, by --chrom or by its own files."""
    known = scan.chromosomes
    return (
        bool(scan.options["chrom"]) or not known or 1 in map(len, (known.listed, known.genotyped))
    )


def _expected_chromosomes(pieces: Sequence[RunRecord]) -> set[str]:
    """Return those that have sets and genotypes, allowing for a file of either for each job."""
    known = [scan.chromosomes for scan in pieces if scan.chromosomes]
    lists = {frozenset(each.listed) for each in known}
    holdings = {frozenset(each.genotyped) for each in known}
    listed, genotyped = set[str]().union(*lists), set[str]().union(*holdings)
    expected = listed & genotyped
    # With a file for each chromosome, a lost job's file is unknown, and the other kind must tell.
    if len(holdings) > 1 or len(pieces) == len(genotyped) == 1:
        expected |= set(filter(_is_usually_tested, listed))
    if len(lists) > 1 and all(len(names) == 1 for names in lists):
        expected |= set(filter(_is_usually_tested, genotyped))
        if numbers := [int(name) for name in listed if name.isdecimal()]:
            expected |= {str(n) for n in range(min(numbers), min(max(numbers), MOST_AUTOSOMES))}
    return expected


def _is_usually_tested(chromosome: str) -> bool:
    return chromosome == "X" or (chromosome.isdecimal() and chromosome != "0")


def _sets_listed(scan: RunRecord) -> int:
    counts = scan.account.counts.get("sets", {})
    return counts.get("sets", 0) + counts.get("sets on other chromosomes than --chrom", 0)
