"""Regions, from a table, a BED file, a PLINK gene list or gene models."""

import re
from itertools import islice
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from dlong.core.account import Account
from dlong.core.errors import InputError
from dlong.files.separators import split_cells
from dlong.files.tables import Column, list_lines, open_table, source_name
from dlong.files.words import numbered_lines
from dlong.genotypes.variant_index import MAX_POSITION
from dlong.options.base import Source
from dlong.options.sets import SetOptions
from dlong.sets.builds import check_build, stated_build
from dlong.sets.gene_models import read_gene_models
from dlong.sets.intervals import coordinates
from dlong.sets.loci import Loci
from dlong.sets.set_files import SUMMARY_NAME, as_file, is_summary
from dlong.sets.set_names import count, is_missing, normalised

FORMAT_OF_SUFFIX = {".bed": "bed", ".gtf": "gtf", ".gff": "gff3", ".gff3": "gff3"}
FORMAT_OF_SUFFIX |= {".glist": "glist", ".range": "glist", ".ranges": "glist"}

GENE_ID = ("gene_id", "gene stable id", "ensembl_gene_id")
GENE = ("gene_name", "gene name", "symbol", "gene_symbol", "hgnc_symbol", "name", "region", "set")
CHROM = ("chr", "chromosome", "chromosome_name", "chromosome/scaffold name", "seqnames", "contig")
COLUMNS = (
    Column("gene", (*GENE, *GENE_ID)),
    Column("chrom", CHROM),
    Column("start", ("start_position", "gene start (bp)", "begin"), numeric=True),
    Column("end", ("end_position", "gene end (bp)", "stop"), numeric=True),
    Column(GENE_ID[0], GENE_ID[1:], required=False),
    Column("gene_type", ("gene type", "gene_biotype", "biotype"), required=False),
    Column("build", ("genome_build", "genome build", "assembly", "genome"), required=False),
)
# Ensembl's GFF3 files list every contig before they name the build.
MOST_HEADER_LINES = 1000
REGION_LINE = re.compile(r"[\s,;|]\"?\d+(\.0)?\"?[\s,;|]+\"?\d+")


def read_regions(options: SetOptions, loci: Loci, account: Account) -> pd.DataFrame:
    """Return ``gene``, ``gene_id``, ``chrom``, and ``start`` and ``end``: 1-based, inclusive."""
    source, name = as_file(options.regions), source_name(options.regions)
    kind = _format_of(name) if options.regions_format == "auto" else options.regions_format
    if kind == "table":
        regions = _read_table(source)
    elif kind in ("bed", "glist"):
        regions = _read_ranges(source, first_base=0 if kind == "bed" else 1)
    else:
        regions = read_gene_models(numbered_lines(source), kind == "gtf", name)
    if regions.empty:
        raise InputError(f"{name} lists no region.")
    build = stated_build(name, _header(source, regions), regions["chrom"].unique())
    if options.gene_type:
        regions = _of_types(regions, options.gene_type, name, account)
    regions = regions.reindex(columns=["gene", "gene_id", "chrom", "start", "end"], fill_value="")
    regions["chrom"] = normalised(regions["chrom"], loci.genome)
    gene = regions["gene"].where(regions["gene"] != "", regions["gene_id"])
    gene = gene.where(gene != "", np.array(coordinates(regions), object))
    gene_id = regions["gene_id"].where(regions["gene_id"] != "", gene)
    regions = regions.assign(gene=gene, gene_id=gene_id)
    if not options.same_build:
        check_build(regions, build, name, loci)
    return regions


def _header(source: Source, regions: pd.DataFrame) -> list[str]:
    """Return what may name the build: remarks, titles, headings, and a column that says it."""
    header = regions["build"].unique().tolist() if "build" in regions else []
    if isinstance(source, pd.DataFrame):
        return [*header, *map(str, source.columns)]
    for _, line in islice(list_lines(source), MOST_HEADER_LINES):
        if not line.startswith(("#", "track", "browser")) and REGION_LINE.search(line):
            # UCSC's GTFs name the build as their source: hg19_refGene.
            return header + re.findall(r"^\S+\t(\w+_\w+)\t\w+\t\d+\t\d+\t", line)
        header.append(line)
    return header


def _format_of(name: str) -> str:
    """Go by the name alone: BED and glist look alike, and differ by one base."""
    path = PurePosixPath(re.sub(r"\.(gz|bgz|bz2|zst)$", "", name.lower()))
    by_name = "glist" if path.name.startswith("glist") else "table"
    return FORMAT_OF_SUFFIX.get(path.suffix, by_name)


def _read_table(source: Source) -> pd.DataFrame:
    sheet = open_table(source, COLUMNS)
    if all(sheet.find(column) is None for column in COLUMNS):
        raise InputError(
            f"{sheet.name} has no header with the columns gene, chrom, start and end. Add one, "
            "or name its format with --regions-format bed, glist, gtf or gff3."
        )
    if sheet.find(COLUMNS[0]) is None:
        raise sheet.lacks(Column("gene"))
    table = sheet.read(COLUMNS)
    labels = zip(table.text("gene"), table.text("chrom"), strict=True)
    is_total = [any(map(SUMMARY_NAME.fullmatch, row)) for row in labels]
    table = table.without(np.flatnonzero(is_total))
    regions = pd.DataFrame(
        {
            column.name: (table.whole_numbers if column.numeric else table.text)(column.name)
            for column in COLUMNS
            if column.name in table
        }
    )
    start, end = regions["start"], regions["end"]
    for column, is_wrong, problem in (
        ("chrom", regions["chrom"].map(is_missing).astype(bool), "the chromosome is missing."),
        ("start", start < 0, "a position cannot be negative."),
        ("end", end > MAX_POSITION, "no chromosome is this long."),
        ("end", end < start, "the end is before the start. Give the lower position first."),
    ):
        if is_wrong.any():
            raise table.error(int(is_wrong.argmax()), column, problem)
    return regions


def _read_ranges(source: Source, first_base: int) -> pd.DataFrame:
    """Read lines of ``chrom start end [name]``, whose starts count from `first_base`."""
    rows: list[tuple[str, str, int, int]] = []
    for number, line in numbered_lines(source):
        if line.startswith("#") or line.split(None, 1)[0] in ("track", "browser"):
            continue
        cells = split_cells(line, "\t" if "\t" in line else " ")
        chrom, start, end, gene = [*cells, ".", ".", "."][:4]
        if not rows and "start" in start.lower():
            continue
        if is_summary(line) or SUMMARY_NAME.fullmatch(gene):
            continue
        if is_missing(chrom):
            raise InputError(f"{source_name(source)}, line {number}: the chromosome is missing.")
        low, high = _position(start), _position(end)
        if low is None or high is None or high < low:
            raise InputError(
                f"{source_name(source)}, line {number}: expected a chromosome, a start, an end "
                "that is no lower, and a name. If it has another format, set --regions-format; "
                "PLINK's binary .bed goes in --geno."
            )
        rows.append((gene if gene != "." else "", chrom, low + 1 - first_base, high))
    return pd.DataFrame(rows, columns=["gene", "chrom", "start", "end"])


def _position(word: str) -> int | None:
    # R writes 100000 as 1e+05.
    if not re.fullmatch(r"\d+|\d(\.\d+)?e\+\d\d", word):
        return None
    number = float(word)
    return int(number) if number <= MAX_POSITION and number.is_integer() else None


def _of_types(
    regions: pd.DataFrame, wanted: tuple[str, ...], name: str, account: Account
) -> pd.DataFrame:
    types = regions.get("gene_type", pd.Series([], dtype=str))
    common = types[types != ""].value_counts().index
    if common.empty:
        raise InputError(f"{name} gives no gene types. Leave out --gene-type.")
    if absent := [kind for kind in wanted if kind.lower() not in common.str.lower()]:
        raise InputError(
            f"{name} has no gene of type {absent[0]!r}. Its commonest types are "
            f"{', '.join(common[:8])}."
        )
    kept = types.str.lower().isin([kind.lower() for kind in wanted])
    count(account, "genes of other types than --gene-type", (~kept).sum())
    return regions[kept]
