"""PLINK 2 filesets, whose dosages and fixed-width records are decoded by pgenlib."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd
import pgenlib
import pyarrow.compute as pc

from dlong.core.chromosomes import genome_lines
from dlong.core.errors import InputError
from dlong.files.storage import Location
from dlong.files.text import File
from dlong.genotypes.calls import NOT_CALLED, PIECE_CALLS, Calls
from dlong.genotypes.companions import Columns, require_beside
from dlong.genotypes.damage import check_tail, ends_in_zeros
from dlong.genotypes.fileset import (
    Alleles,
    Fileset,
    Piece,
    as_index,
    file_identity,
    require_local,
    sample_table,
    variant_table,
)
from dlong.genotypes.packed import PackedCalls, pack_counts
from dlong.genotypes.pgen_records import (
    FIXED_HEADER_BYTES,
    LIKE,
    LIKE_SWAPPED,
    START,
    STOP,
    TYPE,
    PgenRecords,
    damaged,
)
from dlong.genotypes.plink1 import MAGIC, read_bim, read_fam

PSAM_COLUMNS = {"FID": "fid", "IID": "iid", "PAT": "father", "MAT": "mother", "SEX": "sex"}
PVAR_COLUMNS = {"CHROM": "contig", "POS": "position", "ID": "id", "REF": "ref", "ALT": "alt"}
# From the pgen specification: storage modes, and the bits of a record's type.
BED_MODE, FIXED_DOSAGE_MODES = 0x01, (0x03, 0x04)
FIXED_MODES = (BED_MODE, 0x02, *FIXED_DOSAGE_MODES)
PHASED, DOSAGE_BITS, EVERY_DOSAGE, SHORT_UNPACKED_BYTES = 0x10, 0x60, 0x40, 8


def open_pgen(pgen: Location, hard_calls: bool) -> Fileset:
    require_local(pgen, "pgen")
    pvar = require_beside(pgen, ".pgen", ".pvar", ".bim")
    psam = require_beside(pgen, ".pgen", ".psam", ".fam")
    samples, variants = _read_psam(Columns(psam)), _read_pvar(Columns(pvar))
    alleles = Alleles.of(variants)
    # pgenlib checks the header and the counts on opening.
    with PgenCalls(pgen, len(samples), alleles, False).reader():
        content = np.memmap(pgen.url, mode="r")
    records = PgenRecords.of(pgen, len(samples), alleles)
    if records:
        has_dosages = _survey(records, content)
    else:
        has_dosages = content[2] in FIXED_DOSAGE_MODES
        _check_fixed_tail(pgen, content, alleles.n_records)
    has_dosages &= not hard_calls
    by_library = PgenCalls(pgen, len(samples), alleles, has_dosages)
    calls = records if records and not has_dosages else by_library
    # Reading the last record finds a truncated file.
    next(calls.pieces(np.array([alleles.n_records - 1])))
    identity = file_identity(pgen, pvar, psam)
    with File(pvar).text() as text:
        header = genome_lines(takewhile(lambda line: line.startswith("##"), text))
    return Fileset(
        str(pgen),
        samples,
        variants,
        calls,
        identity,
        has_dosages,
        can_code_haploid=False,
        header=header,
    )


def _header(table: Columns, starts: tuple[str, ...]) -> list[str] | None:
    lines = table.first_lines(1)
    words = [word.upper().removeprefix("#") for word in lines[0]] if lines else [""]
    return words if words[0] in starts else None


def _read_psam(table: Columns) -> pd.DataFrame:
    header = _header(table, ("FID", "IID"))
    if header is None:
        return read_fam(table)
    if "IID" not in header:
        raise InputError(f"{table.name} has no IID column. Export the fileset again.")
    return sample_table(table.name, **table.read([PSAM_COLUMNS.get(h) for h in header], skip=1))


def _read_pvar(table: Columns) -> pd.DataFrame:
    header = _header(table, ("CHROM",))
    if header is None:
        return read_bim(table)
    if absent := [name for name in PVAR_COLUMNS if name not in header]:
        raise InputError(f"{table.name} has no {absent[0]} column. Export the fileset again.")
    names = [(PVAR_COLUMNS | {"FILTER": "filter"}).get(word) for word in header]
    while names[-1] is None:
        names.pop()
    columns = table.read(names, skip=1, ragged=True)
    alts = pc.split_pattern(columns["alt"], ",")
    n_alts = pc.list_value_length(alts).to_numpy()
    return variant_table(table.name, columns | {"alt": pc.list_flatten(alts)}, n_alts)


def _survey(records: PgenRecords, content: np.ndarray) -> bool:
    """Say whether any record has dosages. Refuse a tail of zeros, which decode as calls."""
    has_dosages, last_telling = False, None
    for table in records.tables():
        types, lengths = table[:, TYPE], table[:, STOP] - table[:, START]
        has_dosages |= bool((types & DOSAGE_BITS).any())
        # An empty list of carriers takes one zero. No longer record is all zeros, unless it is
        # so short that the writer left it unpacked, or it holds everyone's dosage.
        telling = lengths > np.where(types, 1, SHORT_UNPACKED_BYTES)
        telling &= types & DOSAGE_BITS != EVERY_DOSAGE
        # Or it repeats an earlier record's calls, and every heterozygote's phase is 0|1.
        telling &= ~np.isin(types, (PHASED | LIKE, PHASED | LIKE_SWAPPED))
        last_telling = table[telling, START][-1] if telling.any() else last_telling
    # The zeros may reach back into the header, which then lists empty unpacked records.
    if types[-1] == lengths[-1] == 0 or (last_telling and not content[last_telling:].any()):
        raise ends_in_zeros(records.pgen)
    return has_dosages


def _check_fixed_tail(pgen: Location, content: np.ndarray, n_records: int) -> None:
    if content[2] in FIXED_MODES and not content[-1]:
        records = content[len(MAGIC) if content[2] == BED_MODE else FIXED_HEADER_BYTES :]
        width = len(records) // n_records
        records = records[len(records) - width * n_records :].reshape(n_records, width)
        check_tail(pgen, n_records, lambda rows: records[as_index(rows)])


@dataclass(frozen=True)
class PgenCalls:
    pgen: Location
    n_samples: int
    alleles: Alleles
    has_dosages: bool

    def pieces(self, records: np.ndarray) -> Iterator[Piece]:
        with self.reader() as reader:
            is_biallelic = self.alleles.n_alts(records) == 1
            at_once, at = max(PIECE_CALLS // self.n_samples, 1), 0
            while at < len(records):
                same = takewhile(is_biallelic[at].__eq__, is_biallelic[at : at + at_once])
                read = self._biallelic if is_biallelic[at] else self._multiallelic
                yield (piece := read(reader, records[at : at + len(list(same))].tolist()))
                at += len(piece)

    @contextmanager
    def reader(self) -> Iterator[Any]:
        n_records, offsets = self.alleles.n_records, None
        if len(self.alleles.later_rows):
            records = np.arange(n_records + 1)
            offsets = (self.alleles.first_row(records) + records).astype(np.uintp)
        try:
            path = os.fsencode(self.pgen.url)
            with pgenlib.PgenReader(path, self.n_samples, n_records, None, offsets) as reader:
                yield reader
        except RuntimeError as error:
            raise damaged(self.pgen, str(error).strip().rstrip(".")) from None

    def _biallelic(self, reader: Any, records: list[int]) -> Piece:
        values = np.empty(
            (len(records), self.n_samples), np.float32 if self.has_dosages else np.int8
        )
        for record, row in zip(records, values, strict=True):
            (reader.read_dosages if self.has_dosages else reader.read)(record, row)
        if self.has_dosages:
            return Calls.of_dosages(str(self.pgen), np.ones(len(records), int), values[..., None])
        return PackedCalls(pack_counts(values), self.n_samples)

    def _multiallelic(self, reader: Any, records: list[int]) -> Piece:
        """Read calls: PLINK 2 stores no dosages at such sites."""
        genotype = np.empty((len(records), self.n_samples, 2), np.int8)
        row = np.empty(2 * self.n_samples, np.int32)
        for at, record in enumerate(records):
            reader.read_alleles(record, row)
            genotype[at] = np.maximum(row, NOT_CALLED).reshape(-1, 2)
        return Calls.of_genotypes(str(self.pgen), self.alleles.n_alts(np.array(records)), genotype)
