"""BGEN 1.1 to 1.3, as dosages. The `bgen` package lists the records, and decodes unusual ones."""

import logging
import sqlite3
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from bgen import BgenReader

from dlong.core.errors import InputError
from dlong.files.storage import Location
from dlong.genotypes.bgen_records import (
    DAMAGE,
    Place,
    Probabilities,
    list_dosages,
    places_from,
    read_plain,
)
from dlong.genotypes.calls import (
    FIRST_RECORDS,
    PIECE_CALLS,
    PIECE_ENTRIES,
    PIECE_RECORDS,
    Calls,
)
from dlong.genotypes.companions import Columns, beside
from dlong.genotypes.damage import ends_in_zeros
from dlong.genotypes.fileset import (
    Fileset,
    file_identity,
    require_local,
    sample_table,
    variant_table,
)
from dlong.genotypes.format_fields import allele_counts, require_diploid

# The reader keeps the place of one record in so many, and walks from there.
RECORDS_BETWEEN_OFFSETS = 32
# More zeros than end any compressed record.
ZERO_TAIL_BYTES = 64
COMPRESSIONS = (None, "zlib", "zstd")

# Gives the package's record that begins at a byte of the file.
RecordAt = Callable[[int], Any]


class Site(NamedTuple):
    offset: int
    contig: str
    position: int
    id: str
    alleles: list[str]


def open_bgen(bgen: Location, sample_files: list[Location], ref: str | None) -> Fileset:
    require_local(bgen, "BGEN")
    with _opened(bgen) as (reader, record_at):
        header, n_records = reader.header, reader.header.nvariants
        sample_file, samples = _samples(bgen, header.nsamples, _ids(reader), sample_files)
        first = header.offset + 4
        sites = _indexed_sites(bgen, record_at, n_records) or map(_site, _walk(record_at, first))
        offsets, variants = _tabulate(bgen, islice(sites, n_records), ref)
        records = islice(_walk(record_at, first), min(n_records, FIRST_RECORDS))
        require_diploid(str(bgen), np.concatenate([record.ploidy for record in records]))
    compression = COMPRESSIONS.index(header.compression) if header.layout == 2 else None
    calls = BgenCalls(bgen, header.nsamples, offsets, ref == "last", compression)
    # An index lists the records of a damaged file too.
    next(calls.pieces(np.array([n_records - 1])))
    identity = [*file_identity(bgen, *filter(None, [sample_file])), {"ref": ref}]
    return Fileset(str(bgen), samples, variants, calls, identity, True, ref is not None)


@contextmanager
def _opened(bgen: Location) -> Iterator[tuple[Any, RecordAt]]:
    with Path(bgen.url).open("rb") as file:
        if file.read(20)[16:] not in (b"bgen", bytes(4)):
            raise InputError(f"{bgen} is not a BGEN file: its header lacks the word 'bgen'.")
    with _blamed_on(bgen), _reader(bgen.url) as reader:
        if not reader.header.nvariants:
            raise InputError(f"{bgen} has no variants. Check that the file is complete.")
        # `reader[i]` trusts any .bgi, and without one parses the whole file. A record's
        # pickled form lets us make one at any offset instead.
        warnings.filterwarnings("ignore", "pickling BgenVar")
        make, (stream, _, *layout) = next(reader).__reduce__()
        yield reader, lambda offset: make(stream, offset, *layout)


@contextmanager
def _blamed_on(bgen: Location) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except DAMAGE:
        with Path(bgen.url).open("rb") as file:
            file.seek(max(0, Path(bgen.url).stat().st_size - ZERO_TAIL_BYTES))
            if not any(file.read()):
                raise ends_in_zeros(bgen) from None
        raise InputError(
            f"{bgen} is truncated or damaged, or is not BGEN 1.1 to 1.3. Copy or export it again."
        ) from None


def _reader(path: str) -> Any:
    # The package calls `logging.debug`, which gives a bare root logger a handler for good.
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        return BgenReader(path, delay_parsing=True)
    finally:
        logging.root.removeHandler(placeholder)


def _walk(record_at: RecordAt, offset: int) -> Iterator[Any]:
    while True:
        yield (record := record_at(offset))
        offset = record.next_variant_offset


def _site(record: Any) -> Site:
    if not (alleles := record.alleles):
        raise ValueError("a record without alleles")
    try:
        name = record.rsid if record.rsid.strip(".") else record.varid
    except UnicodeDecodeError as error:
        name = error.object.decode(errors="backslashreplace")
    # The package gives the unsigned position a sign.
    return Site(record.fileoffset, record.chrom, record.pos % 2**32, name, alleles)


def _indexed_sites(bgen: Location, record_at: RecordAt, n_records: int) -> Iterator[Site] | None:
    """List the records from a .bgi that fits the file, which saves a seek for each."""
    index = Path(f"{bgen.url}.bgi")
    if not index.is_file() or index.stat().st_mtime < Path(bgen.url).stat().st_mtime:
        return None
    address = f"{index.as_uri()}?immutable=1"
    summary = "SELECT count(*), max(file_start_position + size_in_bytes) FROM Variant"
    try:
        with closing(sqlite3.connect(address, uri=True)) as database:
            found = database.execute(summary).fetchone()
    except sqlite3.Error:
        return None
    if found != (n_records, Path(bgen.url).stat().st_size):
        return None

    def sites() -> Iterator[Site]:
        with closing(sqlite3.connect(address, uri=True)) as database:
            for offset, contig, position, rsid, n_alleles, *alleles in database.execute(
                "SELECT file_start_position, chromosome, position, rsid, number_of_alleles, "
                "allele1, allele2 FROM Variant ORDER BY file_start_position"
            ):
                if n_alleles == 2 and rsid.strip("."):
                    yield Site(offset, contig, position, rsid, alleles)
                else:
                    yield _site(record_at(offset))

    return sites()


def _tabulate(
    bgen: Location, records: Iterator[Site], ref: str | None
) -> tuple[np.ndarray, pd.DataFrame]:
    batches: dict[str, list[Any]] = {name: [] for name in ("contig", "id", "ref", "alt")}
    numbers = [np.empty((0, 3), np.int64)]
    while batch := list(islice(records, 100_000)):
        ordered = [r.alleles[-1:] + r.alleles[:-1] if ref == "last" else r.alleles for r in batch]
        columns = {
            "contig": [record.contig for record in batch],
            "id": [record.id for record in batch],
            "ref": [alleles[0] for alleles in ordered],
            "alt": [alt for alleles in ordered for alt in alleles[1:] or [""]],
        }
        for name, values in columns.items():
            batches[name].append(pa.array(values))
        numbers.append(
            np.array([(r.offset, r.position, max(len(r.alleles) - 1, 1)) for r in batch])
        )
    offsets, position, n_alts = np.concatenate(numbers).T
    if ref is None and (n_multiallelic := np.count_nonzero(n_alts > 1)):
        raise InputError(
            f"{bgen} has {n_multiallelic:,} sites with more than two alleles, where each ALT is "
            "counted, but BGEN does not say which allele is REF. Give --bgen-ref first or last."
        )
    table = {name: pa.chunked_array(arrays, pa.string()) for name, arrays in batches.items()}
    variants = variant_table(str(bgen), table | {"position": position}, n_alts)
    return offsets[::RECORDS_BETWEEN_OFFSETS].copy(), variants


@dataclass(frozen=True)
class BgenCalls:
    """`compression` is the header's code, or None for layout 1."""

    bgen: Location
    n_samples: int
    offsets: np.ndarray
    ref_is_last: bool
    compression: int | None

    def pieces(self, records: np.ndarray) -> Iterator[Calls]:
        if (compression := self.compression) is None:
            with _opened(self.bgen) as (_, record_at):
                yield from self._others(self._find(partial(_walk, record_at), records))
            return
        with Path(self.bgen.url).open("rb") as file, _blamed_on(self.bgen), ExitStack() as stack:
            package = cache(lambda: stack.enter_context(_opened(self.bgen))[1])
            places: Iterator[Place] = self._find(partial(places_from, file), records)
            read = read_plain(file, places, compression, self.n_samples)
            for is_plain, run in groupby(read, lambda pair: pair[1] is not None):
                if is_plain:
                    yield from self._plain(plain for _, plain in run if plain)
                else:
                    yield from self._others(package()(place.start) for place, _ in run)

    def _find(
        self, walk_from: Callable[[int], Iterator[Any]], records: np.ndarray
    ) -> Iterator[Any]:
        walk: Iterator[Any] = iter(())
        at = -1
        for record in records.tolist():
            block, within = divmod(record, RECORDS_BETWEEN_OFFSETS)
            if at < record - within:
                walk, at = walk_from(int(self.offsets[block])), record - within
            yield next(islice(walk, record - at, None))
            at = record + 1

    def _plain(self, records: Iterator[Probabilities]) -> Iterator[Calls]:
        """Keep each record's unusual dosages while it is still in the processor's cache."""
        sample = np.empty(PIECE_ENTRIES + self.n_samples, np.int32)
        dosage = np.empty(len(sample), np.float32)
        while True:
            usual, offsets = [], [at := 0]
            for record in islice(records, PIECE_RECORDS):
                count, is_alt = list_dosages(*record, self.ref_is_last, sample[at:], dosage[at:])
                usual.append(is_alt)
                offsets.append(at := at + count)
                if at > PIECE_ENTRIES:
                    break
            if not usual:
                return
            listed = sample[:at].copy(), np.array(usual, np.int8), dosage[:at, None].copy()
            yield Calls.of_unusual_dosages(
                str(self.bgen), self.n_samples, np.array(offsets), *listed
            )

    def _others(self, records: Iterator[Any]) -> Iterator[Calls]:
        while group := list(islice(records, max(PIECE_CALLS // self.n_samples, 1))):
            n_alts = np.array([max(len(record.alleles) - 1, 1) for record in group])
            dosage = np.full((len(group), self.n_samples, n_alts.max()), np.nan, np.float32)
            for row, n, record in zip(dosage, n_alts, group, strict=True):
                row[:, :n] = self._alt_dosages(record)
            haploid = np.array([record.ploidy == 1 for record in group])
            yield Calls.of_dosages(str(self.bgen), n_alts, dosage, haploid)

    def _alt_dosages(self, record: Any) -> np.ndarray:
        n_alleles, ploidy = len(record.alleles), record.ploidy
        if _has_own_dosage(record) and 1 <= ploidy.min() <= ploidy.max() <= 2:
            second = record.alt_dosage
            return np.maximum(ploidy - second if self.ref_is_last else second, 0)[:, None]
        if n_alleles == 1:
            return np.zeros((self.n_samples, 1), np.float32)
        dosage = _allele_dosages(record, n_alleles, ploidy)
        return dosage[:, :-1] if self.ref_is_last else dosage[:, 1:]


def _has_own_dosage(record: Any) -> bool:
    """The package's dosage is for two alleles, and takes layout 1 to sum to 1."""
    return len(record.alleles) == 2 and record.layout == 2


def _allele_dosages(record: Any, n_alleles: int, ploidy: np.ndarray) -> np.ndarray:
    """Return shape (samples, alleles). A call that is neither haploid nor diploid is missing."""
    probabilities = record.probabilities
    dosage = np.full((len(ploidy), n_alleles), np.nan, np.float32)
    for copies in {1, 2}.intersection(np.unique(ploidy).tolist()):
        each_haplotype = np.tile(np.eye(n_alleles), (copies, 1))
        counts = each_haplotype if record.is_phased else allele_counts(copies, n_alleles)
        sums = np.maximum(probabilities[ploidy == copies, : len(counts)], 0) @ counts
        total = sums.sum(axis=1, keepdims=True)
        dosage[ploidy == copies] = copies * sums / np.where(total, total, np.nan)
    return dosage


def _ids(reader: Any) -> list[str] | None:
    try:
        return reader.samples if reader.header.has_sample_ids else None
    except UnicodeDecodeError:
        return None


def _samples(
    bgen: Location, n_samples: int, ids: list[str] | None, given: list[Location]
) -> tuple[Location | None, pd.DataFrame]:
    """Return the .sample file that has the BGEN's number of samples, if any, and the samples."""
    files = given or list(filter(None, [beside(bgen, ".bgen", ".sample")]))
    if not files:
        if not ids or ids[0].startswith("(anonymous"):
            raise InputError(
                f"{bgen} holds no sample IDs in UTF-8. Name its .sample with --bgen-sample."
            )
        return None, sample_table(str(bgen), ids)
    tables = [(file, _read_sample_file(Columns(file))) for file in files]
    fitting = [(file, table) for file, table in tables if len(table) == n_samples]
    if not fitting:
        sizes = "; ".join(f"{file} lists {len(table):,} samples" for file, table in tables)
        raise InputError(
            f"{sizes}, but {bgen} has {n_samples:,}. Name the right file with --bgen-sample, "
            "which takes several if the BGENs hold different people."
        )
    (file, samples), *others = fitting
    listed = samples["iid"].tolist()
    if any(table["iid"].tolist() != listed for _, table in others):
        raise InputError(
            f"Several files of --bgen-sample list {n_samples:,} samples, so that of {bgen} cannot "
            "be told. Put each beside its BGEN, under the same name, and leave out the option."
        )
    if ids and listed != ids and set(listed) == set(ids):
        raise InputError(
            f"{file} lists the samples of {bgen} in another order than the BGEN itself. "
            "Use the .sample that was written with it."
        )
    return file, samples


def _read_sample_file(table: Columns) -> pd.DataFrame:
    lines = table.first_lines(2)
    if len(lines) < 2 or lines[1][0] != "0" or not lines[0][0].upper().startswith(("ID", "FID")):
        return sample_table(table.name, **table.read(["iid"]))
    known = {"sex": "sex", "father": "father", "mother": "mother"}
    names = [known.get(word.lower()) for word in lines[0]]
    has_two_ids = lines[0][1:2] and lines[0][1].upper() in ("ID_2", "IID", "ID2")
    names[: 2 if has_two_ids else 1] = ["fid", "iid"] if has_two_ids else ["iid"]
    return sample_table(table.name, **table.read(names, skip=2))
